"""Reading a table or a query from PostgreSQL, MySQL or SQLite."""

import hashlib
import json
import re
from collections.abc import Sequence
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import sqlalchemy as sa

from ubp_platform.config.source import Table
from ubp_platform.errors import UbpError, choose_table
from ubp_platform.remote.connection import read
from ubp_platform.remote.piece import Piece

BATCH_ROWS, BLOCKS_PER_PIECE = 50_000, 30
_IN_MYSQL = {  # by the protocol's type codes
    # TIMESTAMP is an instant, which the server would show in its own zone without saying so.
    7: "concat(timestampadd(microsecond, 1000000 * nullif(unix_timestamp({0}), 0), '1970-01-01 00:00:00'), '+00:00')",
    16: "{0} + 0",  # BIT comes as bytes
}


def table_names(place: str | Path) -> list[str]:
    def listed(connection: sa.Connection) -> list[str]:
        inspector = sa.inspect(connection)
        return sorted([*inspector.get_table_names(), *inspector.get_view_names()])

    return read(place, listed)


def first_rows(table: Table, count: int) -> Piece:
    return _piece(table.label, None, table, sa.select().select_from(_rows(table)).limit(count))


def pieces(table: Table) -> list[Piece]:
    """Without `new_rows_by`, one piece that is read every time. With it, the server sums a hash of the rows of each
    day or block of ids, and a piece is read again only if a sum has changed."""
    rows, name = _rows(table), table.table or "the query"
    everything = sa.select().select_from(rows)
    if not table.new_rows_by:
        return [_piece(name, None, table, everything)]
    column: sa.ColumnClause[Any] = sa.column(table.new_rows_by)

    def summed(connection: sa.Connection) -> tuple[sa.ColumnElement[Any], list[str], Sequence[Sequence[Any]]]:
        _keep_odd_values_as_text(connection)
        block = _block_of(column, connection.scalar(everything.add_columns(sa.func.max(column))))
        names = list(_column_types(connection, everything))
        facts = [sa.func.min(column), sa.func.max(column), sa.func.count(), sa.func.sum(_row_hash(connection, names))]
        query = everything.add_columns(block.label("block"), *facts).group_by(sa.text("1")).order_by(sa.text("1"))
        return block, names, connection.execute(query).all()

    def piece(group: Sequence[Sequence[Any]]) -> Piece:
        first, last, blocks = group[0][1], group[-1][2], [row[0] for row in group]
        chosen = column.is_(None) if first is None else column.between(first, last) & block.in_(blocks)
        return _piece(f"{name} from {first}", [names, *map(tuple, group)], table, everything.where(chosen))

    block, names, sums = read(table.path, summed)
    # Older blocks are gathered into months, since every piece has a cost of its own.
    months = [list(group) for _, group in groupby(sums, lambda row: _month_of(row[0]))]
    latest = next((month for month in months[::-1] if month[0][0] is not None), [])
    return [piece(month) for month in months if month is not latest] + [piece([row]) for row in latest]


def _piece(name: str, stamp: Any, table: Table, rows: sa.Select[Any]) -> Piece:
    return Piece(
        name, stamp, lambda folder: read(table.path, partial(_fetch, rows, folder / "rows.parquet")), is_slice=True
    )


def _rows(table: Table) -> sa.FromClause:
    if table.sql:  # a colon would start a parameter
        return sa.text(table.sql.strip().rstrip(";").replace(":", r"\:") + "\n").columns().subquery("given")
    if not table.table:
        if len(names := table_names(table.path)) != 1:
            raise UbpError(choose_table(table.path, "tables", names))
        return sa.table(names[0]).alias("given")
    schema, _, name = table.table.rpartition(".")
    return sa.table(name, schema=schema or None).alias("given")


def _block_of(column: sa.ColumnClause[Any], largest: Any) -> sa.ColumnElement[Any]:
    """The day of a time. For a number, whether an id or an epoch, a block that keeps its first five digits."""
    if isinstance(largest, str) or not hasattr(largest, "__int__"):
        return sa.func.substr(sa.cast(column, sa.String), 1, 10)
    size = 10 ** max(3, len(str(int(largest))) - 5)
    return sa.cast(column, sa.BigInteger) // sa.literal(size, sa.BigInteger)


def _month_of(block: Any) -> Any:
    return block if block is None else block[:7] if isinstance(block, str) else block // BLOCKS_PER_PIECE


def _column_types(connection: sa.Connection, rows: sa.Select[Any]) -> dict[str, Any]:
    with connection.execute(rows.add_columns(sa.text("*")).limit(0)) as result:
        return {name: kind for name, kind, *_ in result.cursor.description}


def _row_hash(connection: sa.Connection, names: list[str]) -> sa.ColumnElement[Any]:
    if connection.dialect.name == "postgresql":
        return sa.literal_column("hashtextextended(row(given.*)::text, 0)")
    quoted = list(map(connection.dialect.identifier_preparer.quote_identifier, names))
    if connection.dialect.name != "sqlite":
        row = ", ".join(f"quote(cast({name} as binary))" for name in quoted)
        return sa.literal_column(f"cast(conv(left(sha2(concat_ws(',', {row}), 256), 15), 16, 10) as unsigned)")
    driver: Any = connection.connection.driver_connection
    driver.create_function("row_hash", 1, lambda row: int.from_bytes(hashlib.blake2b(row, digest_size=4).digest()))
    row = " || ".join(f"(quote({name}) || ',')" for name in quoted)
    return sa.literal_column(f"row_hash(cast({row} as blob))")


def _fetch(rows: sa.Select[Any], file: Path, connection: sa.Connection) -> Path:
    """As text, like every other source. SQLite's columns do not even keep to one type."""
    _keep_odd_values_as_text(connection)
    columns: list[Any] = [sa.text("*")]
    if connection.dialect.name in ("mysql", "mariadb"):
        quoted = connection.dialect.identifier_preparer.quote_identifier
        columns = [
            sa.literal_column(_IN_MYSQL.get(kind, "{0}").format(quoted(name))).label(name)
            for name, kind in _column_types(connection, rows).items()
        ]
    result = connection.execution_options(yield_per=BATCH_ROWS).execute(rows.add_columns(*columns))
    schema = pa.schema([(name, pa.string()) for name in result.keys()])  # noqa: SIM118
    with pq.ParquetWriter(file, schema) as writer:
        for batch in result.partitions():
            texts = [list(map(_text, column)) for column in zip(*batch, strict=True)]
            writer.write_batch(pa.record_batch(texts, schema=schema))
    return file


def _keep_odd_values_as_text(connection: sa.Connection) -> None:
    """One that Python cannot hold, such as a date in the year 10000, would stop the read, whichever its column."""
    driver: Any = connection.connection.driver_connection
    if connection.dialect.name == "sqlite":
        driver.text_factory = partial(bytes.decode, errors="replace")
    elif connection.dialect.driver == "psycopg2":
        from psycopg2 import extensions

        for code, usual in list(extensions.string_types.items()):
            if re.search("date|time|interval|range", usual.name.lower()):
                extensions.register_type(extensions.new_type((code,), usual.name, partial(_or_text, usual)), driver)


def _or_text(convert: Any, text: str | None, cursor: Any) -> Any:
    try:
        return convert(text, cursor)
    except (ValueError, OverflowError):
        return text


def _text(value: Any) -> str | None:
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, (dict, list)):
        return json.dumps(value, default=str)
    if isinstance(value, (bytes, memoryview)):
        return value.hex()
    return str(value).removesuffix(".0")
