"""Work that a server's requests do not wait for, and the warnings that it gives."""

import multiprocessing
import os
import signal
import threading
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future, ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Generic, TypeVar

from ubp_platform.errors import UbpError, UbpWarning, explained

Result = TypeVar("Result")
_notes: ContextVar[list[str]] = ContextVar("notes")
_threads, _processes = ThreadPoolExecutor(2), ThreadPoolExecutor(1)


class Pending(UbpError):
    def __str__(self) -> str:
        return "This is still being worked out. Ask again in a moment."


def keep_warnings_as_notes() -> None:
    """They may quote customers' ids, so they go to whoever asked, and never into a log."""

    def keep(message: Warning | str, category: type[Warning], *_: Any, **__: Any) -> None:
        if category is UbpWarning:
            _notes.get([]).append(str(message))

    warnings.simplefilter("always", UbpWarning)
    warnings.showwarning = keep


@contextmanager
def noting() -> Iterator[list[str]]:
    token = _notes.set(notes := list[str]())
    try:
        yield notes
    finally:
        _notes.reset(token)


class Job(Generic[Result]):
    def __init__(self, work: Callable[[], Result], is_fit: bool = False) -> None:
        """A fit gets a process of its own, which holds up no request and gives its memory back."""
        self.future: Future[tuple[Result, list[str]]] = (
            _processes.submit(_in_process, work) if is_fit else _threads.submit(_noted, work)
        )

    def result(self, wait_seconds: float | None = 0) -> Result:
        try:
            result, notes = self.future.result(wait_seconds)
        except (TimeoutError, CancelledError):
            raise Pending from None
        _notes.get([]).extend(notes)
        return result


def stop_fits() -> None:
    for process in multiprocessing.active_children():
        process.terminate()


def _noted(work: Callable[[], Result]) -> tuple[Result, list[str]]:
    with noting() as notes, explained():
        return work(), notes


def _in_process(work: Callable[[], Result]) -> tuple[Result, list[str]]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _begin) as pool:
        try:
            return pool.submit(_noted, work).result()
        except BrokenProcessPool:
            raise UbpError("The work was stopped before it ended, perhaps for lack of memory.") from None


def _begin() -> None:
    def end_with_the_server() -> None:
        if server := multiprocessing.parent_process():
            server.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=end_with_the_server, daemon=True).start()
    keep_warnings_as_notes()
