"""Parquet and DuckDB files, whose columns have types."""

import glob

import duckdb

from ubp_platform.errors import UbpError, choose_table
from ubp_platform.sources.readers.sheet import Reading, header_names, number_rows
from ubp_platform.warehouse.models import identifier, literal


def read_parquet(reading: Reading) -> list[str]:
    file = literal(glob.escape(str(reading.file)))
    rows = f"read_parquet({file}, hive_partitioning = true, hive_types_autocast = false)"
    columns = reading.connection.sql(f"from {rows}").columns
    # Spark's INT96 times are in UTC, and do not say so.
    in_utc = reading.connection.sql(f"select name from parquet_schema({file}) where type = 'INT96'").fetchall()
    cells = [f"timezone('UTC', {identifier(name)})" if (name,) in in_utc else identifier(name) for name in columns]
    number_rows(reading, rows, cells, row="file_row_number + 1")
    return header_names(reading, columns)


def read_duckdb(reading: Reading) -> list[str]:
    connection, wanted = reading.connection, reading.table.table
    try:
        connection.sql(f"attach {literal(reading.file)} as shop (read_only, type duckdb)")
    except duckdb.Error as error:
        if "lock" not in str(error) and "already attached" not in str(error):
            raise
        raise UbpError(
            f"{reading.where} is locked: another program has it open for writing, and DuckDB then lets nobody read "
            "it. Close it there, or read a copy."
        ) from error
    connection.sql(f"set file_search_path = {literal(reading.file.parent)}")  # for a view on files beside it
    listed = "select table_schema, table_name from information_schema.tables where table_catalog = 'shop' order by all"
    tables = {
        f"{schema}.{name}".removeprefix("main."): (schema, name) for schema, name in connection.sql(listed).fetchall()
    }
    chosen = wanted.removeprefix("main.") if wanted else next(iter(tables)) if len(tables) == 1 else None
    if chosen not in tables:
        raise UbpError(choose_table(reading.where, "tables", list(tables)))
    rows = ".".join(map(identifier, ("shop", *tables[chosen])))
    columns = connection.sql(f"from {rows}").columns
    number_rows(reading, rows, list(map(identifier, columns)), row="row_number() over ()")
    return header_names(reading, columns)
