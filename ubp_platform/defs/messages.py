"""What a run says: progress into Dagster's log, and a failure as one message."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import dagster as dg

from ubp_platform.errors import UbpError, explained, printable
from ubp_platform.progress import log

PROGRESS_SECONDS = 10
QUIET: dict[str, Any] = {"loggers": {"quiet": {}}}


@dg.logger(None, description="Prints nothing. The UI still has the run's whole log.")
def quiet_logger(context: dg.InitLoggerContext) -> logging.Logger:
    logger = logging.Logger("quiet")
    logger.addHandler(logging.NullHandler())
    return logger


class _DagsterHandler(logging.Handler):
    def __init__(self, target: dg.DagsterLogManager) -> None:
        super().__init__()
        self.target, self.said_at = target, time.monotonic()

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.INFO or time.monotonic() - self.said_at > PROGRESS_SECONDS:
            self.target.log(max(record.levelno, logging.INFO), printable(record.getMessage()))
            self.said_at = time.monotonic()


@contextmanager
def sent_to(target: dg.DagsterLogManager) -> Iterator[None]:
    """Copy the platform's messages into a step's log. While a child run works, its parent gets them too."""
    log.addHandler(handler := _DagsterHandler(target))
    try:
        yield
    finally:
        log.removeHandler(handler)


@contextmanager
def plain_failure() -> Iterator[None]:
    try:
        with explained():
            yield
    except UbpError as error:
        raise dg.Failure(str(error), allow_retries=False) from None


def failed_check(asset: str, check: str, cause: str) -> str:
    return f"The check {check} of {asset} failed. {cause}"


def failure_message(events: Iterable[Any], shorten: Callable[[str], str] = str) -> str:
    """Why a run failed, in the words of its failed checks or of its first error."""
    events = list(events)
    checks = [event.event_specific_data for event in events if event.event_type_value == "ASSET_CHECK_EVALUATION"]
    if failed := [check for check in checks if not check.passed and check.severity == dg.AssetCheckSeverity.ERROR]:
        lines = [
            failed_check(check.asset_key.path[-1], check.check_name, shorten(check.description)) for check in failed
        ]
        return "\n".join([*lines, "Nothing was published."])
    for event in events:
        if error := getattr(event.event_specific_data, "error", None):
            while error.cause and error.cls_name != "Failure":
                error = error.cause
            if error.cls_name == "DagsterExecutionInterruptedError":
                break
            text = error.message.partition(": ")[2].strip() if error.cls_name == "Failure" else error.to_string()
            return shorten(text)
    return "The run was interrupted."
