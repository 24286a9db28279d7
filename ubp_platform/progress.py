"""What long work says while it runs. It goes to Python's logging, and Dagster or the terminal shows it."""

import logging
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeVar

log = logging.getLogger("ubp_platform")
log.setLevel(logging.DEBUG)
log.propagate = False

Item = TypeVar("Item")


class Progress(NamedTuple):
    name: str
    done: int
    total: int | None  # none as a step starts


def track(items: Iterable[Item], name: str, total: int, done: int = 0) -> Iterator[Item]:
    """Yield the items, and log a `Progress` at debug level as each one is finished."""
    for count, item in enumerate(items, done + 1):
        yield item
        log.debug("%s: %d of %d", name, count, total, extra={"progress": Progress(name, count, total)})
