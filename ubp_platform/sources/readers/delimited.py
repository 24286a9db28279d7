"""CSV and its kin."""

import csv
import re
from itertools import chain, islice
from statistics import mode

import polars as pl

from ubp_platform.errors import UbpError
from ubp_platform.sources.readers.sheet import HEADER_WITHIN_ROWS, Reading, header_names, header_rank, no_rows
from ubp_platform.sources.readers.text import MAX_LINE_LENGTH, lines_of
from ubp_platform.temporary import temporary_folder
from ubp_platform.warehouse.models import literal

DELIMITERS = ",;\t|"
_QUOTED_CELL = re.compile(r'"(?:[^"]|"")*+"\s*')


def read_delimited(reading: Reading) -> list[str]:
    connection, lines = reading.connection, lines_of(reading)
    head = list(islice(lines, HEADER_WITHIN_ROWS))
    if not "".join(head).strip():
        return no_rows(reading)
    delimiter, header, header_end = _find_header(head, reading.table.delimiter or DELIMITERS, reading.expected)
    names = header_names(reading, header)
    blank_lines, quotes_as_text = [], 0
    with temporary_folder() as scratch:
        # DuckDB reads a copy that is UTF-8 throughout, with one kind of line end and nothing above the rows.
        body = scratch / "body.csv"
        with body.open("w", encoding="utf-8", newline="\n") as copy:
            for number, line in enumerate(chain(head[header_end:], lines), 1):
                if line.isspace():
                    blank_lines.append(number)
                    line = "\n"
                elif delimiter in "\t|" and '"' in line:
                    quotes_as_text += _quotes_are_text(line.split(delimiter), len(names))
                copy.write(line)
        columns = ", ".join(f"c{index}: 'varchar'" for index in range(len(names)))
        quote = literal("" if quotes_as_text > 0 else '"')
        connection.sql(f"""
            create temp table cells as
            select * from read_csv({literal(body)}, auto_detect = false, header = false, columns = {{{columns}}},
                delim = {literal(delimiter)}, quote = {quote}, escape = {quote}, store_rejects = true,
                max_line_size = {4 * MAX_LINE_LENGTH})
        """)
        if blank_lines and connection.sql("from cells where concat(*columns(*)) like e'%\\n%' limit 1").fetchall():
            with body.open(encoding="utf-8", newline="") as copy:  # a blank line may be inside a cell
                blank_lines = [number for number, row in enumerate(csv.reader(copy, delimiter=delimiter), 1) if not row]
    broken = connection.sql("select line, trim(min(csv_line), chr(10)) as text from reject_errors group by line").pl()
    if len(spanning := broken.filter(pl.col("text").str.contains("\n"))):
        # Such a line swallows the ones after it, so they could not be accounted for.
        number, text = spanning.sort("line").row(0)
        raise UbpError(
            f"{reading.where}, line {number + header_end}: a quote is not closed where it should be: {text[:80]!r}"
        )
    gaps = sorted({*blank_lines, *broken["line"]}) if len(names) > 1 else []
    if not gaps and broken.is_empty():
        connection.sql(f"""
            create temp view file_rows as
            select rowid + 1 + {header_end} as source_row, null::varchar as broken_line, * from cells
        """)
        return names
    connection.from_arrow(broken.to_arrow()).create("broken")
    connection.from_arrow(pl.DataFrame({"line": gaps}, {"line": pl.Int64}).to_arrow()).create("gaps")
    connection.sql(f"""
        create temp view file_rows as
        with skips as (select line, row_number() over (order by line) as skipped from gaps),
        steps as (select line - skipped as after_row, max(skipped) as skipped from skips group by all)
        select row + 1 + coalesce(skipped, 0) + {header_end} as source_row, null::varchar as broken_line,
            columns('^c\\d')
        from (select rowid as row, * from cells) asof left join steps on row >= after_row
        union all by name
        select line::bigint + {header_end} as source_row, text as broken_line from broken
    """)
    return names


def _quotes_are_text(cells: list[str], width: int) -> int:
    """Many tab-separated exports quote nothing. A line is evidence for that (1), against it (-1), or neither."""
    if len(cells) != width:
        return -1
    return any(cell.startswith('"') and not _QUOTED_CELL.fullmatch(cell) for cell in cells)


def _find_header(head: list[str], delimiters: str, expected: set[str]) -> tuple[str, list[str], int]:
    """The delimiter, the header's cells and the number of its last line."""
    csv.field_size_limit(MAX_LINE_LENGTH * HEADER_WITHIN_ROWS)
    choices = []
    for delimiter in delimiters:
        reader = csv.reader(head, delimiter=delimiter)
        rows, ends = zip(*((row, reader.line_num) for row in reader if row), strict=True)
        for rank, row, end in zip(header_rank(rows, expected), rows, ends, strict=True):
            splits = len(row) > 1 and len(row) == mode(map(len, rows))
            choices.append(((rank[0], splits, rank[1], -end, len(row)), delimiter, row, end))
    return max(choices, key=lambda choice: choice[0])[1:]
