"""Reading a table or a query from PostgreSQL, MySQL or SQLite."""

import json
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import sqlalchemy as sa

from ubp_platform.config.source import Table
from ubp_platform.errors import UbpError, choose_table
from ubp_platform.remote.addresses import reaching, resolved
from ubp_platform.remote.piece import Piece

BATCH_ROWS, CONNECT_SECONDS = 50_000, 15
BLOCKS_PER_PIECE = 30
_DRIVERS = {"postgres": "postgresql+psycopg2", "mysql": "mysql+pymysql", "mariadb": "mysql+pymysql"}
_DRIVERS["postgresql"] = _DRIVERS["postgres"]
_READ_ONLY = {
    "postgresql": "set transaction read only",
    "mysql": "set transaction read only",
    "sqlite": "pragma query_only = on",
}


@contextmanager
def transaction(place: str | Path, writes: bool = False) -> Iterator[sa.Connection]:
    with reaching(place, "write to" if writes else "read"):
        if isinstance(place, Path):
            address = f"{place.as_uri()}?mode={'rwc' if writes else 'ro'}"
            engine = sa.create_engine(
                "sqlite://", creator=partial(sqlite3.connect, address, uri=True), poolclass=sa.NullPool
            )
        else:
            url = sa.make_url(resolved(place))
            url = url.set(drivername=_DRIVERS.get(url.drivername, url.drivername))
            timeout = {} if url.get_backend_name() == "sqlite" else {"connect_timeout": CONNECT_SECONDS}
            engine = sa.create_engine(url, connect_args=timeout, poolclass=sa.NullPool)
        with engine.begin() as connection:
            if not writes:
                connection.exec_driver_sql(_READ_ONLY[engine.name])
            yield connection


def table_names(place: str | Path) -> list[str]:
    with transaction(place) as connection:
        inspector = sa.inspect(connection)
        return sorted([*inspector.get_table_names(), *inspector.get_view_names()])


def first_rows(table: Table, count: int) -> Piece:
    query = sa.select(sa.text("*")).select_from(_rows(table)).limit(count)
    return Piece(table.label, None, partial(_fetch, table, query))


def pieces(table: Table) -> list[Piece]:
    """Without `new_rows_by`, one piece that is read every time. With it, the server counts the rows of each day or
    block of ids, and a piece is read again only if its counts have changed, as they do for a late or deleted row."""
    rows, name = _rows(table), table.table or "the query"
    if not table.new_rows_by:
        return [Piece(name, None, partial(_fetch, table, sa.select(sa.text("*")).select_from(rows)))]
    column: sa.ColumnClause[Any] = sa.column(table.new_rows_by)
    with transaction(table.path) as connection:
        block = _block_of(column, connection.scalar(sa.select(sa.func.max(column)).select_from(rows)))
        counted = sa.select(block.label("block"), sa.func.count(), sa.func.min(column), sa.func.max(column))
        counts = connection.execute(counted.select_from(rows).group_by(sa.text("1")).order_by(sa.text("1"))).all()

    def piece(group: Sequence[Sequence[Any]]) -> Piece:
        first, last, blocks = group[0][2], group[-1][3], [row[0] for row in group]
        chosen = column.is_(None) if first is None else column.between(first, last) & block.in_(blocks)
        query = sa.select(sa.text("*")).select_from(rows).where(chosen)
        return Piece(f"{name} from {first}", list(map(tuple, group)), partial(_fetch, table, query))

    # Older blocks are gathered into months, since every piece has a cost of its own.
    months = [list(group) for _, group in groupby(counts, lambda row: _month_of(row[0]))]
    latest = next((month for month in months[::-1] if month[0][0] is not None), [])
    return [piece(month) for month in months if month is not latest] + [piece([row]) for row in latest]


def _rows(table: Table) -> sa.FromClause:
    if table.sql:  # a colon would start a parameter
        return sa.text(table.sql.strip().rstrip(";").replace(":", r"\:") + "\n").columns().subquery("given")
    if not table.table:
        if len(names := table_names(table.path)) != 1:
            raise UbpError(choose_table(table.path, "tables", names))
        return sa.table(names[0])
    schema, _, name = table.table.rpartition(".")
    return sa.table(name, schema=schema or None)


def _block_of(column: sa.ColumnClause[Any], largest: Any) -> sa.ColumnElement[Any]:
    """The day of a time. For a number, whether an id or an epoch, a block that keeps its first five digits."""
    if isinstance(largest, str) or not hasattr(largest, "__int__"):
        return sa.func.substr(sa.cast(column, sa.String), 1, 10)
    size = 10 ** max(3, len(str(int(largest))) - 5)
    return sa.cast(column, sa.BigInteger) // sa.literal(size, sa.BigInteger)


def _month_of(block: Any) -> Any:
    return block if block is None else block[:7] if isinstance(block, str) else block // BLOCKS_PER_PIECE


def _fetch(table: Table, query: sa.Select[Any], folder: Path) -> Path:
    """As text, like every other source. SQLite's columns do not even keep to one type."""
    with transaction(table.path) as connection:
        result = connection.execution_options(yield_per=BATCH_ROWS).execute(query)
        schema = pa.schema([(name, pa.string()) for name in result.keys()])  # noqa: SIM118
        with pq.ParquetWriter(folder / "rows.parquet", schema) as writer:
            for batch in result.partitions():
                columns = [list(map(_text, column)) for column in zip(*batch, strict=True)]
                writer.write_batch(pa.record_batch(columns, schema=schema))
    return folder / "rows.parquet"


def _text(value: Any) -> str | None:
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, (dict, list)):
        return json.dumps(value, default=str)
    if isinstance(value, (bytes, memoryview)):
        return value.hex()
    return str(value).removesuffix(".0")
