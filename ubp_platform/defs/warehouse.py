"""The SQL models, whose `ref()`s are their lineage, and the other tables that are made before any training."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import duckdb
import polars as pl

from ubp_platform.config import Config
from ubp_platform.defs import data_checks
from ubp_platform.defs.asset import Asset, asset
from ubp_platform.defs.run import Run
from ubp_platform.files import digest, write_json
from ubp_platform.sources.events import find_timeline, timeline_table
from ubp_platform.sources.quality import ACCOUNTED_TABLES, summarise
from ubp_platform.store.cache import Metadata
from ubp_platform.warehouse.models import SqlModel
from ubp_platform.warehouse.tables import TABLE_FILE


def assets(settings: Config, sql: dict[str, SqlModel]) -> list[Asset]:
    staged = {f"stg_{name}" for name in ("events", "products", *settings.source.conversation_tables)}
    tables = [_sql_asset(model) for name, model in sql.items() if name not in staged]
    return [*tables, timeline, data_quality]


def _sql_asset(model: SqlModel) -> Asset:
    name = model.name

    def published_table(run: Run) -> Path | None:
        """A refresh takes a fitted table from the published model."""
        return run.refreshed.fitted_table(name) if model.fitted and run.refreshed else None

    def write(run: Run, out: Path) -> None:
        if file := published_table(run):
            _rewrite(file, out / TABLE_FILE)
        elif model.shards == "each":
            run.cluster.for_each_shard(name, run.events.shards, lambda shard: run.events.write(name, out, shard))
        else:
            run.events.write(name, out)
            if model.fitted and not model.shards:
                _rewrite(out / TABLE_FILE, out / TABLE_FILE)

    def outside(run: Run) -> Any:
        taken = published_table(run) and run.refreshed and run.refreshed.manifest["model_version"]
        # A client's shard is DuckDB's hash of their id, which another release may change.
        return run.events.models[name].sql, run.settings.source.timezone, duckdb.__version__, taken

    reads = (*model.refs, "sharding") if model.shards else model.refs
    version = digest(model.sql)[:8]
    return Asset(
        name, model.group, model.description, write, {}, reads, outside=outside, code_version=version, kind="duckdb"
    )


def _rewrite(file: Path, target: Path) -> None:
    """A fitted table has the same bytes in training and in a refresh, so that what follows from it stays valid."""
    pl.read_parquet(file.read_bytes()).rechunk().write_parquet(target)


@asset("warehouse", settings=("time", "source"))
def timeline(run: Run, out: Path, daily_counts: Path, stg_events: Path) -> Metadata:
    """One row: the span of the data, the as-of date and the hold-out."""
    found = find_timeline(run.events)
    timeline_table(found).write_parquet(out / TABLE_FILE)
    return {name: str(day) for name, day in asdict(found).items()}


@asset("warehouse", reads=ACCOUNTED_TABLES, settings=("source", "time"), checks=data_checks.CHECKS, code_version="2")
def data_quality(run: Run, out: Path, timeline: Path) -> Metadata:
    """What became of every source row, and what looks wrong with the log."""
    summary = summarise(run.events, run.events.timeline)
    write_json(out / "summary.json", summary)
    return summary
