"""Some rows from all over a table, as text, with its nested fields as columns."""

import json
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from functools import cached_property

import polars as pl

from ubp_platform.config.source import Table
from ubp_platform.errors import UbpError
from ubp_platform.remote.addresses import kind_of
from ubp_platform.remote.piece import Piece
from ubp_platform.sources import notation, zones
from ubp_platform.sources.column_names import HEADER_WORDS, has_a_role, named_as
from ubp_platform.sources.nested import EACH, is_nested, paths_in, with_fields
from ubp_platform.sources.pieces import pieces_of
from ubp_platform.sources.readers import open_sheet
from ubp_platform.sources.readers.sheet import Sheet, plain_name
from ubp_platform.warehouse.engine import connect
from ubp_platform.warehouse.models import render_text

SAMPLE_ROWS, MAX_PIECES = 50_000, 40
BLOCK_ROWS = 500  # that follow each other, so that an order's lines stay together
TIMES_TRIED = 300  # of each column


@dataclass(frozen=True)
class Sample:
    table: Table
    rows: pl.DataFrame
    has_real_numbers: bool
    other_lists: tuple[str, ...] = ()  # the paths of refunds that are in another list than the lines

    @cached_property
    def numbers(self) -> pl.DataFrame:
        """The columns that are mostly numbers, or empty, as numbers."""
        texts = [column for column in self.rows if column.str.contains(notation.NUMBER).sum() >= column.count() / 2]
        return pl.DataFrame(height=len(self.rows)).with_columns(notation.as_numbers(pl.DataFrame(texts)))

    @cached_property
    def times(self) -> dict[str, date]:
        """The columns whose values are times, each with its latest day."""
        tried = {column.name: column.drop_nulls() for column in self.rows}
        tried = {name: values.gather_every(len(values) // TIMES_TRIED + 1) for name, values in tried.items()}
        cells = pl.concat(values.to_frame("value").with_columns(name=pl.lit(name)) for name, values in tried.items())
        cells = cells.filter(pl.col("value").str.contains(r"\d\d"))
        template = """
            {% from 'macros/parsing.sql' import local_time %}
            select name, count(distinct row) filter (year(time) between 1990 and 2100), max(time)::date
            from (select rowid as row, name, {{ tidy }} as value from cells),
                (values ('day_first'), ('month_first')) as orders(date_order),
                lateral (select {{ local_time('value', 'date_order') }} as time)
            group by name
        """
        with connect() as connection:
            connection.from_arrow(cells.to_arrow()).create("cells")
            tidy = zones.without_abbreviation(notation.with_plain_digits("value"))
            found = connection.sql(render_text(template, tidy=tidy)).fetchall()
        return {name: last for name, parsed, last in found if parsed >= 0.8 * len(tried[name])}


def sample_of(table: Table) -> Sample:
    pieces = _some_pieces(table)
    parts, spelling, has_real_numbers, other_lists = [], dict[str, str](), True, set[str]()
    for piece in pieces:
        with connect() as connection, open_sheet(connection, piece, table, HEADER_WORDS) as sheet:
            if any(sheet.names):
                sheet, unread = _flat(_thinned(sheet, SAMPLE_ROWS // len(pieces)))
                other_lists |= {path.partition(EACH)[0] for path in unread if "refund" in path.lower()}
                names = [spelling.setdefault(plain_name(name), name) for name in sheet.names]  # as the first file's
                cells = {name: text for name, text in zip(names, sheet.texts.values(), strict=True) if name}
                rows = connection.sql(f"select {', '.join(cells.values())} from {sheet.view} order by source_row").pl()
                parts.append(rows.rename(dict(zip(rows.columns, cells, strict=True))))
                has_real_numbers &= sheet.has_real_numbers
    if not any(column.count() for part in parts for column in part):
        raise UbpError(f"{table.path} has no rows.")
    rows = pl.concat(parts, how="diagonal")
    return Sample(
        table, rows.filter(pl.any_horizontal(pl.all().is_not_null())), has_real_numbers, tuple(sorted(other_lists))
    )


def _some_pieces(table: Table) -> list[Piece]:
    if kind_of(table.path) == "database":
        from ubp_platform.remote import database

        return [database.first_rows(table, SAMPLE_ROWS)]
    pieces = pieces_of(table)
    return pieces[:: len(pieces) // MAX_PIECES + 1]


def _thinned(sheet: Sheet, size: int) -> Sheet:
    [(rows,)] = sheet.connection.sql(f"select count(*) from {sheet.view}").fetchall()
    sheet.connection.sql(f"""
        create temp table sampled as
        from {sheet.view} where broken_line is null and source_row // {BLOCK_ROWS} % {rows // size + 1} = 0
    """)
    return sheet.with_columns({}, "sampled")


def _flat(sheet: Sheet) -> tuple[Sheet, list[str]]:
    """With the nested fields whose names may matter, and a row for each item of the list that is most like lines.

    The paths through other lists are returned beside it.
    """
    paths: dict[str, None] = {}
    for name, (cell, sql_type) in zip(sheet.names, sheet.types.items(), strict=True):
        text = f"to_json({cell})::varchar" if is_nested(sql_type) else f"{cell}::varchar"
        values = sheet.connection.sql(f"select distinct {text} as text from {sheet.view} where text[1] in ('{{', '[')")
        for (value,) in values.fetchall():
            with suppress(ValueError):
                paths |= dict.fromkeys(paths_in(json.loads(value), name))
    wanted = sorted(path for path in paths if path.count(EACH) < 2 and has_a_role(path))
    lists = Counter(
        path.partition(EACH)[0] + EACH
        for role in ("product_id", "product_id", "quantity", "price", "name")
        for path in wanted
        if EACH in path and named_as(role, [path])
    )
    lines = max(lists, key=lambda name: (bool(re.search("item|product", name.lower())), lists[name]), default=EACH)
    unread = [path for path in paths if EACH in path and not path.startswith(lines)]
    return with_fields(sheet, [path for path in wanted if path not in unread]), unread
