"""Running SQL. A table is a folder of Parquet files, and each query has a connection of its own."""

import glob
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import duckdb
import polars as pl

from ubp_platform.config import Config
from ubp_platform.errors import UbpError
from ubp_platform.files import remove, replacing
from ubp_platform.warehouse.models import SqlModel, identifier, literal, load_models

TABLE_FILE = "table.parquet"


def connect(zone: str = "UTC", **options: str) -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(config={"autoinstall_known_extensions": False, **options})
    connection.sql(f"set TimeZone = {literal(zone)}; set enable_progress_bar = false")
    connection.sql("set Calendar = 'gregorian'")  # the default follows the host's locale
    return connection


def scan(path: Path) -> str:
    """A query for one Parquet file, or for a folder of them."""
    pattern = literal(glob.escape(str(path)) + ("/*.parquet" if path.is_dir() else ""))
    return f"select * from read_parquet({pattern}, hive_partitioning = false)"


def copy_to(connection: duckdb.DuckDBPyConnection, sql: str, file: Path) -> None:
    connection.sql(f"copy (\n{sql}\n) to {literal(file)} (format parquet)")


@dataclass
class Warehouse:
    config: Config
    locate: Callable[[str], Path]
    spill: Path

    @cached_property
    def models(self) -> dict[str, SqlModel]:
        return load_models(self.config)

    def connect(self) -> duckdb.DuckDBPyConnection:
        self.spill.parent.mkdir(parents=True, exist_ok=True)
        limit = f"{self.config.compute.memory_gb}GB"
        return connect(self.config.source.timezone, memory_limit=limit, temp_directory=str(self.spill))

    def scan(self, table: str) -> pl.LazyFrame:
        return pl.scan_parquet(sorted(self.locate(table).glob("*.parquet")), glob=False)

    def read(self, table: str) -> pl.DataFrame:
        return self.scan(table).collect()

    def query(self, name: str, **tables: pl.DataFrame) -> pl.DataFrame:
        """Run a model with some of its inputs replaced: this is how features are had at any cut-off."""
        with self._opened(self.models[name], tables) as connection:
            return connection.sql(self.models[name].sql).pl()

    def write(self, name: str, folder: Path) -> None:
        with self._opened(self.models[name], {}) as connection:
            copy_to(connection, self.models[name].sql, folder / TABLE_FILE)

    def present(self, tables: dict[str, Path], database: Path) -> None:
        """Copy tables into one file for analysts. It is replaced whole, so an open reader is never in the way."""
        with replacing(database) as draft, self.connect() as connection:
            remove(draft.with_name(f"{draft.name}.wal"))  # of a run that was killed here
            connection.sql(f"attach {literal(draft)} as presented")
            for table, path in tables.items():
                connection.sql(f"create table presented.{identifier(table)} as {scan(path)}")
            connection.sql("detach presented")
            remove(database.with_name(f"{database.name}.wal"))  # it belongs to the file being replaced

    @contextmanager
    def _opened(self, model: SqlModel, tables: dict[str, pl.DataFrame]) -> Iterator[duckdb.DuckDBPyConnection]:
        try:
            with self.connect() as connection:
                for ref in model.refs:
                    if ref in tables:
                        connection.from_arrow(tables[ref].to_arrow()).create(ref)
                    else:
                        connection.sql(f"create view {identifier(ref)} as {scan(self.locate(ref))}")
                yield connection
        except duckdb.Error as error:
            raise UbpError(f"The SQL model {model.name} failed: {error}") from error
