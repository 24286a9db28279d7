"""Temporary folders. They hold customers' rows, so those of a killed process are found and deleted."""

import fcntl
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

_NAME = "ubp-temporary-"


@contextmanager
def temporary_folder() -> Iterator[Path]:
    """It is locked while it is in use, and gets its name only then. The system frees a dead process's lock."""
    _sweep_once()
    unnamed = Path(tempfile.mkdtemp())
    with _opened(unnamed) as handle:
        with suppress(OSError):  # on a file system with no such locks, nobody can sweep it either
            fcntl.flock(handle, fcntl.LOCK_EX)
        folder = unnamed.rename(unnamed.with_name(_NAME + unnamed.name))
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def lasting_folder(owner: object) -> Path:
    """A temporary folder that lasts as long as its owner."""
    weakref.finalize(owner, (held := ExitStack()).close)
    return held.enter_context(temporary_folder())


def sweep() -> None:
    for folder in Path(tempfile.gettempdir()).glob(f"{_NAME}*"):
        with suppress(OSError), _opened(folder) as handle:
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(folder)


_sweep_once = cache(sweep)


@contextmanager
def _opened(folder: Path) -> Iterator[int]:
    handle = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield handle
    finally:
        os.close(handle)
