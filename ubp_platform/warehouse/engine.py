"""The warehouse: a shop's events, and the tables that SQL models derive from them."""

import glob
import shutil
import weakref
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from graphlib import TopologicalSorter
from os.path import getsize
from pathlib import Path
from uuid import uuid4

import duckdb
import polars as pl

from ubp_platform.config import Config
from ubp_platform.errors import UbpError
from ubp_platform.files import remove
from ubp_platform.history.timeline import Timeline
from ubp_platform.warehouse.models import SqlModel, cleaning, downstream, identifier, literal, upstream
from ubp_platform.warehouse.tables import TABLE_FILE, files_of, shard_file

SNAPSHOTS_PER_GB = 60_000  # that one query may take
_KNOWN_EVENTS = "select events.* from events join snapshots using (client_id) where (known_at >= cutoff) is not true"


def connect(zone: str = "UTC", **options: str) -> duckdb.DuckDBPyConnection:
    return _in_zone(duckdb.connect(config={"autoinstall_known_extensions": False, **options}), zone)


def _in_zone(connection: duckdb.DuckDBPyConnection, zone: str) -> duckdb.DuckDBPyConnection:
    with suppress(duckdb.InvalidInputException):  # in a notebook with no ipywidgets, where it is off already
        connection.sql("set enable_progress_bar = false")
    connection.sql(f"set TimeZone = {literal(zone)}")
    connection.sql("set Calendar = 'gregorian'")  # the default follows the host's locale
    return connection


def scan(files: list[Path], columns: str = "*") -> str:
    """The largest comes first: DuckDB takes every file to be of that one's size, and plans its joins by it."""
    paths = ", ".join(literal(glob.escape(str(file))) for file in sorted(files, key=getsize, reverse=True))
    return f"select {columns} from read_parquet([{paths}], hive_partitioning = false)"


def copy_to(connection: duckdb.DuckDBPyConnection, sql: str, file: Path, options: str = "") -> None:
    """Rows are in order only if the query says so. That, and these encodings, write twice as fast as the defaults."""
    connection.sql("set session preserve_insertion_order = false")
    encodings = "parquet_version v2, dictionary_size_limit 2000"
    connection.sql(f"copy (\n{sql}\n) to {literal(file)} (format parquet, {encodings}{options})")


@dataclass(eq=False)
class Warehouse:
    """A table is a folder in `tables`. A model's table that is not there is derived when it is first read."""

    config: Config
    models: dict[str, SqlModel]
    tables: dict[str, Path]
    scratch: Path
    source: "Warehouse | None" = None  # that this one was made from, and whose temporary tables it may read
    database: duckdb.DuckDBPyConnection | None = None  # for all its models to run in, which saves starting one each
    stale: Collection[str] = ()  # the tables that differ from those of the `source`
    queries_at_once: int = 1  # which share out the cores

    @cached_property
    def timeline(self) -> Timeline:
        row = self.read("timeline").row(0, named=True)
        return Timeline(**{name: row[name] for name in Timeline.__dataclass_fields__})

    @cached_property
    def shards(self) -> range:
        return range(self.read("sharding")["shards"].item())

    def filled_shards(self, *conditions: pl.Expr) -> list[int]:
        """The shards that have a requested customer, who meets any conditions."""
        found = {shard: self.scan("snapshots", shard).filter(True, *conditions).head(1) for shard in self.shards}
        return [shard for shard, rows in found.items() if len(rows.collect())]

    def locate(self, name: str) -> Path:
        if name not in self.tables:
            if name not in self.models or name.startswith("stg_"):
                raise UbpError(f"The workspace lacks the table {name}. `ubp refresh` builds it.")
            self.derive(name, lambda folder: self._write_whole(name, folder))
        return self.tables[name]

    def derive(self, name: str, write: Callable[[Path], object]) -> Path:
        """The table's folder. If there is none, `write` fills one that lasts as long as this warehouse."""
        if name not in self.tables:
            folder = self.scratch / f"{name}.{uuid4().hex}"
            folder.mkdir(parents=True)
            weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
            write(folder)
            self.tables[name] = folder
        return self.tables[name]

    def replacing(self, tables: dict[str, pl.DataFrame], models: dict[str, SqlModel] | None = None) -> "Warehouse":
        """The same warehouse with other rows or other SQL for some tables. What follows from those is derived anew."""
        models = models or {}
        new_rows = {
            name for name, rows in tables.items() if name not in self.tables or not self.read(name).equals(rows)
        }
        new_sql = {name for name, model in models.items() if model != self.models.get(name)}
        stale = downstream(new_rows | new_sql, self.models | models)
        kept = {name: folder for name, folder in self.tables.items() if name not in stale}
        changed = replace(self, models=self.models | models, tables=kept, source=self, stale=stale)
        for name, rows in tables.items():
            changed.add(name, rows)
        return changed

    def add(self, name: str, rows: pl.DataFrame) -> None:
        self.derive(name, lambda folder: rows.write_parquet(folder / TABLE_FILE))

    def connect(self) -> duckdb.DuckDBPyConnection:
        self.scratch.mkdir(parents=True, exist_ok=True)
        limit, spill = f"{self.config.compute.memory_gb}GB", self.scratch / uuid4().hex  # workers share the workspace
        connection = connect(self.config.source.timezone, memory_limit=limit, temp_directory=str(spill))
        if self.queries_at_once > 1:
            [(cores,)] = connection.sql("select current_setting('threads')").fetchall()
            connection.sql(f"set threads = {-(-cores // self.queries_at_once)}")
        return connection

    def scan(self, table: str, shard: int | None = None) -> pl.LazyFrame:
        return pl.scan_parquet(files_of(self.locate(table), shard), glob=False)

    def read(self, table: str, shard: int | None = None) -> pl.DataFrame:
        return self.scan(table, shard).collect()

    def run(self, name: str, shard: int | None = None, **given: pl.DataFrame) -> pl.DataFrame:
        """A model's rows, when the `given` frames stand in for some of the tables that it reads."""
        model = self.models[name]
        with self._opened(model, tuple(ref for ref in model.refs if ref not in given), shard) as connection:
            for ref, rows in given.items():
                connection.register("given_rows", rows.to_arrow())
                connection.sql(f"create temp table {identifier(ref)} as from given_rows")
            return connection.sql(model.sql).pl()

    def query(self, name: str, snapshots: pl.DataFrame) -> pl.DataFrame:
        """Run a model on other snapshots than today's: this is how features are had at any cut-off."""
        model = self.models[name]
        if model.shards != "each" or len(self.shards) == 1 or snapshots.is_empty():
            return self.run(name, snapshots=snapshots)
        with self._opened(model, refs=()) as connection:
            placed = connection.from_arrow(snapshots.to_arrow()).select("*, shard_of(client_id) as shard").pl()
        # Our own models hold only their snapshots' rows, so a sample from most shards is best had in one query.
        is_small = len(snapshots) <= SNAPSHOTS_PER_GB * self.config.compute.memory_gb
        if is_small and not model.is_own and placed["shard"].n_unique() > len(self.shards) / 2:
            return self.run(name, snapshots=snapshots)
        return pl.concat(
            self.run(name, shard, snapshots=rows.drop("shard")) for (shard,), rows in placed.group_by("shard")
        )

    def as_then_known(self, name: str) -> "Warehouse":
        """In which a model sees only the events that were tied to each customer by their one snapshot's cut-off."""
        between = upstream({name}, self.models) & downstream({"events"}, self.models) - cleaning(self.models)
        of_customers = {each: self.models[each] for each in between - {name} if self.models[each].shards == "each"}
        order = TopologicalSorter({each: of_customers.keys() & model.refs for each, model in of_customers.items()})
        steps = [f"events as ({_KNOWN_EVENTS})"]
        steps += [f"{identifier(each)} as (\n{of_customers[each].sql}\n)" for each in order.static_order()]
        model = self.models[name]
        refs = {"events", "snapshots", *model.refs, *(ref for each in of_customers.values() for ref in each.refs)}
        for ref in refs - of_customers.keys():
            self.locate(ref)  # a derived table lasts only as long as the warehouse that asked for it
        sql = f"with {', '.join(steps)} from (\n{model.sql}\n)"
        narrowed = replace(model, sql=sql, refs=tuple(sorted(refs - of_customers.keys())))
        return replace(self, models=self.models | {name: narrowed}, source=self)

    def write(self, name: str, folder: Path, shard: int | None = None) -> None:
        model = self.models[name]
        with self._opened(model, model.refs, shard) as connection:
            if model.shards == "split":
                self._split(connection, model.sql, folder)
            else:
                copy_to(connection, model.sql, folder / (TABLE_FILE if shard is None else shard_file(shard)))

    def _write_whole(self, name: str, folder: Path) -> None:
        for shard in self.shards if self.models[name].shards == "each" else [None]:
            self.write(name, folder, shard)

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
        self, model: SqlModel, refs: tuple[str, ...], shard: int | None = None
    ) -> Iterator[duckdb.DuckDBPyConnection]:
        """Each query has a connection of its own."""
        files = {ref: files_of(self.locate(ref), shard) for ref in refs}
        try:
            zone = self.config.source.timezone
            with _in_zone(self.database.cursor(), zone) if self.database else self.connect() as connection:
                if model.shards:
                    connection.sql(f"create temp macro shard_of(id) as hash(id) % {len(self.shards)}")
                    connection.sql(f"create temp macro this_shard() as {shard or 0}")
                for ref in refs:
                    connection.sql(f"create temp view {identifier(ref)} as {scan(files[ref])}")
                yield connection
        except duckdb.Error as error:
            raise UbpError(f"The SQL model {model.name} failed: {error}") from error
