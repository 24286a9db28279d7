"""How a file writes its dates and numbers. Where its own values do not tell, the user is asked."""

from contextlib import suppress

import duckdb
import polars as pl

from ubp_platform.config.source import Table
from ubp_platform.errors import UbpError
from ubp_platform.sources.readers.sheet import Sheet, as_text
from ubp_platform.warehouse.engine import connect
from ubp_platform.warehouse.models import render_text

_SIGN = r"(\p{Sc}|[A-Z]{1,2}\$|zł|Kč|kr\.?)"
NUMBER = rf"^[-+\x{{2212}}(]?({_SIGN}|[A-Z]{{3}} )? ?-?\.?\d[\d.,'’\s]*([eE][-+]?\d+)? ?({_SIGN}|%|[A-Z]{{3}})?[-)]?$"
_PLAIN = "0123456789.,-:/"
_FULL_WIDTH = "".join(chr(ord(character) + 0xFEE0) for character in _PLAIN)  # as East Asian keyboards type them
_BEGINS_WITH_YEAR = "value between '200' and '20:'"  # of this century, which is quickly told


class AmbiguousError(UbpError):
    """The values could be read in two ways. `setting` resolves it, by one of `choices`."""

    def __init__(self, message: str, setting: str, choices: tuple[str, str]) -> None:
        super().__init__(f'{message} Set {setting} = "{choices[0]}" or "{choices[1]}" beside the path.')
        self.finding, self.setting, self.choices = message, setting, choices


def with_plain_digits(text: str) -> str:
    return f"if(strlen({text}) = length({text}), {text}, translate({text}, '{_FULL_WIDTH}', '{_PLAIN}'))"


def tidied(values: duckdb.DuckDBPyRelation) -> duckdb.DuckDBPyRelation:
    return values.select(f"{as_text('value')} as value").select(f"{with_plain_digits('value')} as value")


def of_sheet(sheet: Sheet, table: Table, numbers: list[str], times: list[str]) -> tuple[str, str | None]:
    """The decimal mark and the date order: as they are set, or else as these cells tell."""

    def written(cells: list[str], unless: str = "false") -> duckdb.DuckDBPyRelation | None:
        texts = [cell for cell in cells if sheet.types[cell] == "VARCHAR"]
        selects = [f"select distinct {cell} as value from {sheet.view} where not ({unless})" for cell in texts]
        return tidied(sheet.connection.sql(" union all ".join(selects))) if texts else None

    mark: str | None = table.decimal
    order: str | None = table.date_order
    if not mark and (values := written(numbers)) is not None:
        mark = decimal_mark(values, sheet.where, default="." if sheet.has_real_numbers else None)
    if not order and (values := written(times, unless=_BEGINS_WITH_YEAR)) is not None:
        order = date_order(values, sheet.where)
    return mark or ".", order


def as_numbers(texts: pl.DataFrame, decimal: str | None = None) -> pl.DataFrame:
    """Columns of text as numbers, with null for what is none. Where the values cannot tell the mark, it is a point."""
    cells = pl.concat([pl.Series(dtype=pl.String), *(column.unique() for column in texts)]).unique()
    template = """
        {% from 'macros/parsing.sql' import number %}
        select value, ({{ number('bare', decimal | literal) }})::double
        from (select value, {{ bare }} as bare from cells)
    """
    with connect() as connection:
        connection.from_arrow(cells.drop_nulls().to_frame("value").to_arrow()).create("cells")
        with suppress(AmbiguousError):
            decimal = decimal or decimal_mark(tidied(connection.table("cells")), "", default=".")
        bare = with_plain_digits("rtrim(value, ' %')")
        written, values = connection.sql(render_text(template, decimal=decimal or ".", bare=bare)).pl()
    return texts.select(pl.all().replace_strict(written, values, default=None, return_dtype=pl.Float64))


def date_order(values: duckdb.DuckDBPyRelation, where: str) -> str | None:
    """'day_first' or 'month_first', or None if no date needs one. `values` has one text column, `value`."""
    part = r"regexp_extract(value, '^(\d\d?)[-/.] ?(\d\d?)[-/.]', {})::integer".format
    [(example, day_first, month_first)] = (
        values.filter(r"regexp_matches(value, '^\d\d?[-/.] ?\d\d?[-/.]')")
        .aggregate(f"min(value), count(*) filter ({part(1)} > 12), count(*) filter ({part(2)} > 12)")
        .fetchall()
    )
    if example is None:
        return None
    if _prevails(day_first, month_first) or _prevails(month_first, day_first):
        return "day_first" if day_first > month_first else "month_first"
    problem = "mix day-first and month-first" if day_first else f"such as '{example}' may be day-first or month-first"
    raise AmbiguousError(f"{where}: dates {problem}.", "date_order", ("day_first", "month_first"))


def decimal_mark(values: duckdb.DuckDBPyRelation, where: str, default: str | None = None) -> str:
    """'.' or ','. `values` has one text column, `value`. Only a number such as 1,234 or 1.234 can be either."""
    either = r"regexp_matches(value, '^\D*[1-9]\d{0,2}[.,]\d{3}\D*$')"
    [(example, points, commas)] = (
        values.filter(r"regexp_matches(value, '\d[.,]\d')")
        .aggregate(rf"""
            min(value) filter ({either}),
            count(*) filter (not {either} and regexp_matches(value, '^[^.]*\.\d+\D*$')),
            count(*) filter (not {either} and regexp_matches(value, '^[^,]*,\d+\D*$'))
        """)
        .fetchall()
    )
    if _prevails(points, commas) or _prevails(commas, points):
        return "." if points > commas else ","
    if points or (example and not default):
        problem = "mix decimal points and commas" if points else f"such as '{example}' may hold decimals or thousands"
        raise AmbiguousError(f"{where}: numbers {problem}.", "decimal", (".", ","))
    return default or "."


def _prevails(evidence: int, against: int) -> bool:
    """A few contrary values are malformed rows, and are rejected as such."""
    return evidence > 100 * against
