"""Replacing the rows of database tables, all in one transaction. The tables stay, with their grants and indexes."""

import io
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import polars as pl
import sqlalchemy as sa

from ubp_platform.errors import UbpError
from ubp_platform.remote.connection import writing
from ubp_platform.schema import EMBEDDING_WIDTH

_TYPES: dict[Any, Any] = {pl.Float32: sa.REAL, pl.Boolean: sa.Boolean, pl.Date: sa.Date, pl.String: sa.Text}


class _Named(sa.types.UserDefinedType[Any]):
    cache_ok = True

    def __init__(self, name: str) -> None:
        self.name = name

    def get_col_spec(self, **_: Any) -> str:
        return self.name


def replace_tables(place: str | Path, tables: dict[str, Iterator[pl.DataFrame]]) -> None:
    """Each table comes in parts, of which there is at least one."""
    with writing(place) as connection:
        firsts = {name: next(parts) for name, parts in tables.items()}
        # MySQL commits whenever a table is created, so that comes before any row is touched.
        targets = {name: _table(connection, name, first.schema) for name, first in firsts.items()}
        write = _copy if connection.dialect.driver == "psycopg2" else _insert
        for name, target in targets.items():
            connection.execute(target.delete())
            for part in filter(len, chain([firsts[name]], tables[name])):
                write(connection, target, part)


def _table(connection: sa.Connection, full_name: str, columns: pl.Schema) -> sa.Table:
    schema, _, name = full_name.rpartition(".")
    types = {
        column: _TYPES.get(kind, sa.BigInteger if kind.is_integer() else sa.Double) for column, kind in columns.items()
    }
    types |= {"embedding": _Named(_vector_type(connection))} if "embedding" in types else {}
    table = sa.Table(name, sa.MetaData(), *(sa.Column(*each) for each in types.items()), schema=schema or None)
    table.create(connection, checkfirst=True)
    found = connection.execute(sa.select(sa.text("*")).select_from(table).limit(0)).keys()
    if not set(types) <= set(found):
        raise UbpError(
            f"The table {full_name} is there already, with other columns ({', '.join(found)}), so it was left alone. "
            "Drop it, or give the output another prefix."
        )
    return table


def _vector_type(connection: sa.Connection) -> str:
    if connection.dialect.driver != "psycopg2":
        return "text"
    extension = "select extnamespace::regnamespace::text from pg_extension where extname = 'vector'"
    schema = connection.exec_driver_sql(extension).scalar()
    return f"{schema}.vector({EMBEDDING_WIDTH})" if schema else "real[]"


def _with_vectors_as_text(rows: pl.DataFrame, brackets: str) -> pl.DataFrame:
    if "embedding" not in rows.columns:
        return rows
    numbers = pl.col("embedding").cast(pl.List(pl.Float32)).cast(pl.List(pl.String)).list.join(",")
    return rows.with_columns(embedding=pl.lit(brackets[0]) + numbers + pl.lit(brackets[1]))


def _insert(connection: sa.Connection, table: sa.Table, rows: pl.DataFrame) -> None:
    connection.execute(table.insert(), _with_vectors_as_text(rows, "[]").to_dicts())


def _copy(connection: sa.Connection, table: sa.Table, rows: pl.DataFrame) -> None:
    """PostgreSQL's COPY is many times faster than inserts."""
    name = connection.dialect.identifier_preparer.format_table(table)
    if "embedding" in rows.columns:  # the table may be older than the extension
        kind = connection.exec_driver_sql(f"select pg_typeof((null::{name}).embedding)::text").scalar_one()
        rows = _with_vectors_as_text(rows, "{}" if kind.endswith("[]") else "[]")
    text = io.StringIO(rows.write_csv(include_header=False, quote_style="non_numeric"))
    columns = ", ".join(map(connection.dialect.identifier_preparer.quote, rows.columns))
    connection.connection.cursor().copy_expert(f"copy {name} ({columns}) from stdin csv", text)
