"""The small files that commands take: lists of ids, and labels."""

import re
from collections.abc import Iterator

import polars as pl

from ubp_platform.config.source import EventTable, Table
from ubp_platform.errors import UbpError
from ubp_platform.sources.mapping import as_text, cell_types, open_source
from ubp_platform.sources.readers import find_files, open_rows, plain_name
from ubp_platform.sources.recognition import HEADER_WORDS, named_as
from ubp_platform.warehouse.engine import Warehouse, connect
from ubp_platform.warehouse.models import render_text

TRUTH = dict.fromkeys(["1", "1.0", "true", "t", "yes", "y"], 1.0) | dict.fromkeys(
    ["0", "0.0", "false", "f", "no", "n"], 0.0
)
_STOCK_LEVEL = (
    r"(is)?(in)?(stock(level|count)?|inventory|available|availability|onhand|(stock)?(quantity|qty|units)\w*)"
)


def read_ids(table: Table, role: str) -> list[str]:
    """A file's `client_id` or `product_id` column, by any usual name; or a bare list, one id to a line."""
    return [each for each, _ in _listed(table, role)]


def read_in_stock(table: Table) -> list[str]:
    """The listed products, less those that a column such as `stock` or `quantity` says are sold out."""
    ids = []
    for product, level in _listed(table, "product_id", beside=_STOCK_LEVEL):
        number = TRUTH.get(level.lower(), level.replace(",", "."))
        if not re.fullmatch(r"-?\d[\d.]*", str(number)):
            raise UbpError(f"{table.path}: the stock of {product} is {level!r}. It must be a number, or yes or no.")
        if re.match(r"[0.]*[1-9]", str(number)):
            ids.append(product)
    return ids


def _listed(table: Table, role: str, beside: str = "$^") -> Iterator[tuple[str, str]]:
    """Each id, with its cell in the column whose name matches `beside`: "yes" if there is no such column."""
    for file in find_files(table.path):
        with connect() as connection, open_rows(connection, file, table, [role, *HEADER_WORDS]) as names:
            if not names:
                continue
            named = [name for name in names if plain_name(name) == plain_name(role)] or named_as(role, names)
            named = named or [name for name in names if plain_name(name) == "id"]
            if len(named) != 1 and len(names) > 1:
                raise UbpError(
                    f"{file} needs one column named {role}. Its columns are {', '.join(map(repr, names[:30]))}."
                )
            cells = dict(zip(names, (as_text(*cell) for cell in cell_types(connection).items()), strict=True))
            ids = cells.pop((named or names)[0])
            other = next((cell for name, cell in cells.items() if re.fullmatch(beside, plain_name(name))), "'yes'")
            rows = connection.sql(
                f"select {ids}, coalesce({other}, '0'), source_row, broken_line from file_rows order by 3"
            )
            if not named and file.suffix != ".parquet":  # a bare list has no header
                yield names[0], "yes"
            for each, value, line, broken in rows.fetchall():
                if broken is not None:
                    raise UbpError(f"{file}, line {line}: its cells do not match the header: {broken!r}")
                if each is not None:
                    yield each, value


def read_labels(warehouse: Warehouse, table: Table) -> pl.DataFrame:
    """`client_id` and `label` as text, `number` where the label is one, and `cutoff`: the day of `as_of`."""
    mapped = EventTable(**table.model_dump(), client_id="client_id", timestamp="as_of", amount="label")
    sql = render_text("""
        {% from 'macros/parsing.sql' import local_time, number %}
        select source_row, client_id, ({{ local_time('source.timestamp', 'source.date_order') }})::date as cutoff,
            amount as label, ({{ number('source.amount', 'source.decimal') }})::double as number
        from source order by source_row
    """)
    parts = []
    for file in find_files(table.path):
        with warehouse.connect() as connection, open_source(connection, file, mapped, "varchar"):
            rows = connection.sql(sql).pl()
        if len(wrong := rows.filter(pl.any_horizontal(pl.col("client_id", "cutoff", "label").is_null()))):
            raise UbpError(f"{file}, row {wrong['source_row'][0]}: it needs a client_id, a date as as_of, and a label.")
        parts.append(rows.drop("source_row"))
    labels = pl.concat(parts).unique()
    if labels.is_empty() or labels.select("client_id", "cutoff").is_duplicated().any():
        raise UbpError(f"{table.path} must have labels, and only one for each client and date.")
    return labels
