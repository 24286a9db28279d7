"""Errors that are shown as one message, with no traceback."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: object) -> str:
    """With what a terminal would obey spelt out, as JSON spells it."""
    return _CONTROLS.sub(lambda found: f"\\u{ord(found[0]):04x}", str(text))


class UbpError(Exception):
    """Something that the user can put right. The message says what, and how."""

    def __str__(self) -> str:
        return printable(super().__str__())


class UbpWarning(UserWarning):
    """The result stands, but may not be what the user meant."""


@contextmanager
def explained() -> Iterator[None]:
    """Name the cause of the faults of a machine, which each library words in its own way."""
    try:
        yield
    except Exception as error:
        if "No space left on device" in str(error) or "disk is full" in str(error):
            raise UbpError("The disk is full. Free some space and run again; what is published is unharmed.") from error
        if "disk I/O error" in str(error) or "unable to open database file" in str(error):  # as SQLite says
            raise UbpError("The disk is full, or cannot be written to. What is published is unharmed.") from error
        if isinstance(error, OSError):
            raise UbpError(f"Cannot use a file: {error}") from error
        raise


@contextmanager
def if_damaged(file: object, advice: str) -> Iterator[None]:
    """For reading a stored file that has no checksum. Each library has its own errors for one that it cannot parse."""
    try:
        yield
    except PermissionError:
        raise
    except Exception as error:
        raise UbpError(f"{file} is damaged. {advice}") from error


def choose_table(where: object, kind: str, names: list[str]) -> str:
    listed = ", ".join(names[:100]) or "none"
    return f'{where} has these {kind}: {listed}. Choose one with table = "NAME"; for `ubp init`, use --table.'
