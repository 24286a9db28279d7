"""What every reader gives: a file's rows in DuckDB, with nothing guessed about their types."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import duckdb

from ubp_platform.config.source import Table
from ubp_platform.errors import UbpError

MAX_COLUMNS = 2_000
HEADER_WITHIN_ROWS = 50
FLOAT_TYPES = ("DOUBLE", "FLOAT", "DECIMAL")
_SPACES = ("chr(32)", "chr(9)", "chr(160)")


class Reading(NamedTuple):
    connection: duckdb.DuckDBPyConnection
    file: Path
    where: str  # what the user knows the file as
    table: Table
    expected: set[str]  # plain names: the header is the row with most of them


@dataclass(frozen=True)
class Sheet:
    """`view` has `source_row` (as a spreadsheet would number it), `broken_line` (the text of a line that could not be
    split into cells) and the named columns as `c0`, `c1`, ..., so that no name of the user's is ever SQL."""

    connection: duckdb.DuckDBPyConnection
    where: str
    names: list[str]
    view: str = "file_rows"
    has_real_numbers: bool = True  # then they reach us as text with a decimal point, whatever the user's locale

    @cached_property
    def types(self) -> dict[str, str]:
        rows = self.connection.sql(f"from {self.view}")
        found = dict(zip(rows.columns, map(str, rows.types), strict=True))
        return {f"c{index}": found[f"c{index}"] for index in range(len(self.names))}

    @cached_property
    def texts(self) -> dict[str, str]:
        """For each cell, the SQL of its trimmed text."""
        return {cell: as_text(cell, sql_type) for cell, sql_type in self.types.items()}

    def matches(self, name: str) -> list[str]:
        exact = [f"c{index}" for index, own in enumerate(self.names) if own == name.strip()]
        return exact or [f"c{index}" for index, own in enumerate(self.names) if plain_name(own) == plain_name(name)]

    def cell(self, name: str, setting: str) -> str:
        if len(matches := self.matches(name)) != 1:
            problem = "more than one column" if matches else "no column"
            found = ", ".join(repr(own[:40]) for own in self.names[:30])
            hint = ' If it is UTF-16 text, set encoding = "utf-16".' if "\0" in "".join(self.names) else ""
            raise UbpError(
                f"{self.where} has {problem} '{name}', which is set as {setting}. Its columns are {found}.{hint}"
            )
        return matches[0]

    def with_columns(self, columns: dict[str, str], rows: str | None = None) -> "Sheet":
        """From each new name to its SQL, which reads `rows`: by default, this sheet's."""
        own = ["source_row", "broken_line", *(f"c{index}" for index in range(len(self.names)))]
        added = [f"{sql} as c{index}" for index, sql in enumerate(columns.values(), len(self.names))]
        view = f"(select {', '.join(own + added)} from {rows or self.view})"
        return replace(self, view=view, names=[*self.names, *columns])

    def refuse_broken_lines(self) -> None:
        broken = self.connection.sql(f"select source_row, broken_line from {self.view} where broken_line is not null")
        for line, text in broken.order("source_row").limit(1).fetchall():
            raise UbpError(f"{self.where}, line {line}: its cells do not match the header: {text[:200]!r}")


def plain_name(column: str) -> str:
    """A column's name without what exports vary: letter case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", column.casefold()) or column.strip()


def as_text(cell: str, sql_type: str = "VARCHAR") -> str:
    """A cell as trimmed text, or null if blank. A whole number that was stored as a float loses its `.0`."""
    if sql_type.startswith(FLOAT_TYPES) and not sql_type.endswith("]"):
        return rf"nullif(regexp_replace({cell}::varchar, '\.0+$', ''), 'nan')"
    text = f"{cell}::varchar"
    # Trimming is slow, and seldom needed.
    is_tidy = f"unicode({text}) between 33 and 126" + "".join(f" and not suffix({text}, {end})" for end in _SPACES)
    return f"if({is_tidy}, {text}, nullif(trim({text}, {' || '.join(_SPACES)}), ''))"


def header_names(reading: Reading, names: Sequence[str | None]) -> list[str]:
    if len(names) > MAX_COLUMNS:
        raise UbpError(f"{reading.where} has {len(names):,} columns, and the limit is {MAX_COLUMNS:,}.")
    return [(name or "").strip() for name in names]


def header_rank(rows: Sequence[Sequence[str | None]], expected: set[str]) -> list[tuple[int, bool]]:
    """How like a header each row is: the names it shares with `expected`, then whether it is fuller than a title."""
    filled = [[cell for cell in row if cell and cell.strip()] for row in rows]
    widest = max(map(len, filled), default=0)
    # A row of data may have words such as "order" in it too, but has numbers beside them.
    shared = [len({*map(plain_name, row)} & expected) - sum(map(_is_number, row)) for row in filled]
    return [(max(names, 0), len(row) > widest / 2) for names, row in zip(shared, filled, strict=True)]


def _is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"-?\d+([.,]\d+)?", cell.strip()))


def number_rows(reading: Reading, rows: str, cells: list[str], row: str) -> None:
    """Create `file_rows` from a relation that has no broken lines."""
    columns = ", ".join(f"{cell} as c{index}" for index, cell in enumerate(cells))
    reading.connection.sql(
        f"create temp view file_rows as select {row} as source_row, null::varchar as broken_line, {columns} from {rows}"
    )


def no_rows(reading: Reading) -> list[str]:
    reading.connection.sql("create temp table file_rows (source_row bigint, broken_line varchar)")
    return []
