"""Running SQL. Each query has a connection of its own."""

import glob
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from uuid import uuid4

import duckdb
import polars as pl

from ubp_platform.config import Config
from ubp_platform.errors import UbpError
from ubp_platform.files import remove, replacing
from ubp_platform.warehouse.models import SqlModel, identifier, literal, load_models
from ubp_platform.warehouse.tables import TABLE_FILE, files_of, shard_file

MAX_COPIED_BYTES = 200_000_000


def connect(zone: str = "UTC", **options: str) -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(config={"autoinstall_known_extensions": False, **options})
    connection.sql(f"set TimeZone = {literal(zone)}; set enable_progress_bar = false")
    connection.sql("set Calendar = 'gregorian'")  # the default follows the host's locale
    return connection


def scan(files: list[Path]) -> str:
    paths = ", ".join(literal(glob.escape(str(file))) for file in files)
    return f"select * from read_parquet([{paths}], hive_partitioning = false)"


def copy_to(connection: duckdb.DuckDBPyConnection, sql: str, file: Path, options: str = "") -> None:
    """Rows are in order only if the query says so. That, and these encodings, write twice as fast as the defaults."""
    connection.sql("set preserve_insertion_order = false")
    encodings = "parquet_version v2, dictionary_size_limit 2000"
    connection.sql(f"copy (\n{sql}\n) to {literal(file)} (format parquet, {encodings}{options})")


@dataclass
class Warehouse:
    config: Config
    locate: Callable[[str], Path]
    spill: Path

    @cached_property
    def models(self) -> dict[str, SqlModel]:
        return load_models(self.config)

    @property
    def shards(self) -> range:
        return range(self.read("sharding")["shards"].item())

    def connect(self) -> duckdb.DuckDBPyConnection:
        self.spill.mkdir(parents=True, exist_ok=True)
        limit, spill = f"{self.config.compute.memory_gb}GB", self.spill / uuid4().hex  # workers share the workspace
        return connect(self.config.source.timezone, memory_limit=limit, temp_directory=str(spill))

    def scan(self, table: str, shard: int | None = None) -> pl.LazyFrame:
        return pl.scan_parquet(files_of(self.locate(table), shard), glob=False)

    def read(self, table: str, shard: int | None = None) -> pl.DataFrame:
        return self.scan(table, shard).collect()

    def query(self, name: str, snapshots: pl.DataFrame) -> pl.DataFrame:
        """Run a model on other snapshots than today's: this is how features are had at any cut-off."""
        model, parts = self.models[name], []
        by_shard: dict[int | None, pl.DataFrame] = {None: snapshots}
        if model.shards == "each" and len(snapshots):
            with self._opened(model, with_refs=False) as connection:
                placed = connection.from_arrow(snapshots.to_arrow()).select("*, shard_of(client_id) as shard").pl()
            by_shard = {shard: rows.drop("shard") for (shard,), rows in placed.group_by("shard")}
        for shard, rows in by_shard.items():
            with self._opened(model, shard) as connection:
                connection.sql("drop view snapshots")
                connection.from_arrow(rows.to_arrow()).create("snapshots")
                parts.append(connection.sql(model.sql).pl())
        return pl.concat(parts)

    def write(self, name: str, folder: Path, shard: int | None = None) -> None:
        model = self.models[name]
        with self._opened(model, shard) as connection:
            if model.shards == "split":
                self._split(connection, model.sql, folder)
            else:
                copy_to(connection, model.sql, folder / (TABLE_FILE if shard is None else shard_file(shard)))

    def present(self, tables: dict[str, Path], database: Path) -> None:
        """Show tables in one file for analysts. It is replaced whole, so an open reader is never in the way.

        Copies work wherever the file is taken, but those of a large log would cost minutes, so it gets views.
        """
        size = sum(file.stat().st_size for table in tables.values() for file in files_of(table))
        kind = "table" if size <= MAX_COPIED_BYTES else "view"
        with replacing(database) as draft, self.connect() as connection:
            remove(draft.with_name(f"{draft.name}.wal"))  # of a run that was killed here
            connection.sql(f"attach {literal(draft)} as presented")
            for table, path in tables.items():
                connection.sql(f"create {kind} presented.{identifier(table)} as {scan(files_of(path))}")
            connection.sql("detach presented")
            remove(database.with_name(f"{database.name}.wal"))  # it belongs to the file being replaced

    def _split(self, connection: duckdb.DuckDBPyConnection, sql: str, folder: Path) -> None:
        if len(self.shards) == 1:
            copy_to(connection, sql, folder / shard_file(0))
            return
        parts = folder / "parts"
        copy_to(connection, f"select *, shard_of(client_id) as shard from (\n{sql}\n)", parts, ", partition_by shard")
        for shard in self.shards:
            for part, file in enumerate(sorted(parts.glob(f"shard={shard}/*"))):
                file.rename(folder / shard_file(shard, part))
            if not (folder / shard_file(shard)).exists():
                copy_to(connection, f"from (\n{sql}\n) limit 0", folder / shard_file(shard))
        remove(parts)

    @contextmanager
    def _opened(
        self, model: SqlModel, shard: int | None = None, with_refs: bool = True
    ) -> Iterator[duckdb.DuckDBPyConnection]:
        try:
            with self.connect() as connection:
                if model.shards:
                    connection.sql(f"create macro shard_of(id) as hash(id) % {len(self.shards)}")
                    connection.sql(f"create macro this_shard() as {shard or 0}")
                for ref in model.refs if with_refs else ():
                    connection.sql(f"create view {identifier(ref)} as {scan(files_of(self.locate(ref), shard))}")
                yield connection
        except duckdb.Error as error:
            raise UbpError(f"The SQL model {model.name} failed: {error}") from error
