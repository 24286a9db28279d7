"""A list whose ids were respelt, as by a spreadsheet, would otherwise do nothing and say nothing."""

import warnings
from collections.abc import Iterable

import polars as pl

from ubp_platform.errors import UbpError, UbpWarning
from ubp_platform.sources.ids import look_alikes


def matched(ids: Iterable[str], known: pl.Series, what: str) -> list[str]:
    given = _distinct(ids)
    alike = _respelt(given, known, what)
    if len(alike) and len(alike) >= len(_unknown(given, known)) / 2:
        raise UbpError(f"Some of the {what} are spelt otherwise in the data: {_example(alike)}. Correct the list.")
    warn_of_unknown(given, known, what)
    return given.to_list()


def to_exclude(ids: Iterable[str], known: pl.Series, what: str) -> list[str]:
    """It is safer to leave out one too many than to mail somebody who has opted out."""
    given = _distinct(ids)
    alike = _respelt(given, known, what)
    outcome = f" Those that are nearly the same there are excluded: {_example(alike)}." if len(alike) else ""
    warn_of_unknown(given, known, what, outcome)
    return [*given, *alike["known"]]


def warn_of_unknown(ids: Iterable[str], known: pl.Series, what: str, outcome: str = "") -> None:
    given = _distinct(ids)
    if len(unknown := _unknown(given, known)):
        message = f"{len(unknown):,} of the {len(given):,} {what} are not in the data, such as {unknown[0]!r}."
        warnings.warn(message + outcome, UbpWarning, stacklevel=4)


def is_in(ids: pl.Series, known: pl.Series) -> pl.Series:
    """Polars indexes all of `known`, which for a million takes far longer than to look each of them up."""
    if len(ids) < len(known):
        known = known.filter(known.is_in(ids.implode())) if len(ids) else ids
    return ids.is_in(known.implode())


def _respelt(given: pl.Series, known: pl.Series, what: str) -> pl.DataFrame:
    """The unknown ids that look like known ones. It raises an error if none is known."""
    unknown = _unknown(given, known)
    alike = look_alikes(unknown, _unknown(known, given) if len(unknown) else unknown)
    if len(given) and len(unknown) == len(given):
        hint = f"They are spelt otherwise there: {_example(alike)}." if len(alike) else "Is it the right list?"
        raise UbpError(f"None of the {what} is in the data, such as {unknown[0]!r}. {hint}")
    return alike


def _distinct(ids: Iterable[str]) -> pl.Series:
    return pl.Series(list(ids), dtype=pl.String).unique(maintain_order=True)


def _unknown(ids: pl.Series, known: pl.Series) -> pl.Series:
    return ids.filter(~is_in(ids, known))


def _example(alike: pl.DataFrame) -> str:
    return "{!r} is {!r}".format(*alike.row(0))
