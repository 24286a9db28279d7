"""A warehouse for a few customers at a time, where connecting and planning would take far longer than the queries."""

from dataclasses import dataclass, field

import duckdb
import polars as pl

from ubp_platform.errors import UbpError
from ubp_platform.warehouse.engine import Warehouse, connect
from ubp_platform.warehouse.models import SqlModel, downstream, identifier


class Session:
    """One connection. Its tables stay and only their rows change, so each query is planned once."""

    def __init__(self, zone: str, is_for_few_rows: bool) -> None:
        self.connection = connect(zone)
        self.connection.execute("create macro shard_of(id) as 0; create macro this_shard() as 0")
        if is_for_few_rows:  # DuckDB keeps a prepared plan only if it is not optimised
            self.connection.execute("set threads = 1; set enable_optimizer = false")
        self._plans: dict[str, str] = {}  # the SQL that is prepared for each table
        self._columns: dict[str, object] = {}

    def put(self, table: str, rows: pl.DataFrame) -> None:
        relation = self.connection.from_arrow(rows.to_arrow())
        self._make_room(table, relation)
        self.connection.execute(f"delete from {identifier(table)}")
        relation.insert_into(identifier(table))

    def fill(self, table: str, sql: str) -> None:
        name = identifier(table)
        if self._plans.get(table) != sql:
            self._make_room(table, self.connection.sql(sql))
            self.connection.execute(f"prepare {name} as insert into {name}\n{sql}\n")
            self._plans[table] = sql
        self.connection.execute(f"delete from {name}; execute {name}")

    def _make_room(self, table: str, rows: duckdb.DuckDBPyRelation) -> None:
        if self._columns.get(table) != (columns := (rows.columns, list(map(str, rows.types)))):
            self.connection.execute(f"drop table if exists {identifier(table)}")
            rows.limit(0).create(identifier(table))
            self._columns[table] = columns
            self._plans.clear()  # after any change of tables, DuckDB would plan them anew at every use


@dataclass(eq=False)
class InMemoryWarehouse(Warehouse):
    """It has one shard, and its tables are the session's until another warehouse fills them."""

    session: Session = field(kw_only=True)
    frames: dict[str, pl.DataFrame] = field(kw_only=True)  # of the tables that have been put in or read out

    def __post_init__(self) -> None:
        self.filled = set(self.frames)

    def add(self, name: str, rows: pl.DataFrame) -> None:
        self.session.put(name, rows)
        self.filled.add(name)
        self.frames[name] = rows

    def fill(self, name: str, sql: str | None = None) -> None:
        """From its model, or with other SQL."""
        if name not in self.filled:
            if name not in self.models:
                raise UbpError(f"The model reads the table {name}, which a frame of events lacks.")
            for ref in self.models[name].refs:
                self.fill(ref)
            try:
                self.session.fill(name, sql or self.models[name].sql)
            except duckdb.Error as error:
                raise UbpError(f"The SQL model {name} failed: {error}") from error
            self.filled.add(name)

    def read(self, table: str, shard: int | None = None) -> pl.DataFrame:
        if table not in self.frames:
            self.fill(table)
            self.frames[table] = self.session.connection.table(identifier(table)).pl()
        return self.frames[table]

    def scan(self, table: str, shard: int | None = None) -> pl.LazyFrame:
        return self.read(table).lazy()

    def query(self, name: str, snapshots: pl.DataFrame) -> pl.DataFrame:
        """It has one date, so these are among its own snapshots."""
        return self.read(name)

    def replacing(self, tables: dict[str, pl.DataFrame], models: dict[str, SqlModel] | None = None) -> "Warehouse":
        new_rows = {name: rows for name, rows in tables.items() if self.frames.get(name) is not rows}
        new_sql = {name: model for name, model in (models or {}).items() if model != self.models.get(name)}
        self.models = self.models | new_sql
        stale = downstream({*new_rows, *new_sql}, self.models)
        self.filled -= stale
        self.frames = {name: rows for name, rows in self.frames.items() if name not in stale}
        for name, rows in new_rows.items():
            self.add(name, rows)
        return self
