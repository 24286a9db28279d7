"""A table is read in pieces, such as its files, so that a night reads only those that are new."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple


class Piece(NamedTuple):
    name: str  # for messages, and for the table `rejects`
    stamp: Any  # alone, it changes whenever the rows do. With None nothing tells, so the piece is read every time
    fetch: Callable[[Path], Path]  # given an empty folder, it returns a local file of the rows
    is_slice: bool = False  # of one table, and not a file that somebody exported
    modified: float = 1e12  # in seconds since 1970. A database is newer than any file
