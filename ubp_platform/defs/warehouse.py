"""The SQL models, whose `ref()`s are their lineage, and the other tables that are made before any training."""

from collections.abc import Callable
from dataclasses import asdict, replace
from datetime import date
from functools import partial
from pathlib import Path
from typing import Any

import duckdb
import polars as pl

from ubp_platform.config import Config
from ubp_platform.defs import data_checks
from ubp_platform.defs.asset import Asset, asset
from ubp_platform.defs.run import Run
from ubp_platform.files import digest, write_json
from ubp_platform.history.timeline import DAY, today
from ubp_platform.sources.events import find_timeline, timeline_table
from ubp_platform.sources.quality import ACCOUNTED_TABLES, summarise
from ubp_platform.store.cache import NOTES, Metadata
from ubp_platform.warehouse import carried
from ubp_platform.warehouse.models import SqlModel, load_models
from ubp_platform.warehouse.tables import TABLE_FILE


def assets(settings: Config, sql: dict[str, SqlModel]) -> list[Asset]:
    staged = {f"stg_{name}" for name in ("events", "products", *settings.source.conversation_tables)}
    tables = {name: _sql_asset(model) for name, model in sql.items() if name not in staged}
    for name, write in {"events": _carried_events, "event_counts": _carried_counts}.items():
        tables[name] = _carrying(tables[name], write)
    return [*tables.values(), timeline, data_quality]


def _sql_asset(model: SqlModel) -> Asset:
    name = model.name

    def published_table(run: Run) -> Path | None:
        """A refresh takes a fitted table from the published model."""
        return run.refreshed.fitted_table(name) if model.fitted and run.refreshed else None

    def write(run: Run, out: Path) -> None:
        if file := published_table(run):
            _rewrite(file, out / TABLE_FILE)
        elif model.shards == "each":
            run.cluster.write_shards(name, run.events, lambda events, shard: events.write(name, out, shard))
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


def _carrying(table: Asset, write: Callable[[Run, Path], Metadata]) -> Asset:
    """A user's own SQL may read across files and days, and so does the dropping of duplicates."""

    def either(run: Run, out: Path) -> Metadata | None:
        ours = load_models(run.settings.changed(sql={"folder": None}))
        is_own = any(run.events.models[name].sql != ours[name].sql for name in ("events", table.name))
        return (table.write if is_own or run.settings.source.duplicates == "drop" else write)(run, out)

    return replace(table, write=either)


def _carried_events(run: Run, out: Path) -> Metadata:
    staged, before = run.cache.record("stg_events").checksums, run.cache.notes("events")
    batches, rows = carried.write_events(run.events, staged, before, run.cache.folder("events"), out)
    return {"rows_carried_over": rows, NOTES: batches}


def _carried_counts(run: Run, out: Path) -> Metadata:
    keys, before = carried.day_keys(run.events, run.cache.notes("events")), run.cache.notes("event_counts")
    kept, previous = {day for day, _ in keys.items() & before.items()}, run.cache.folder("event_counts")
    write = partial(carried.write_counts, keys.keys() - kept, kept, previous, out)
    run.cluster.write_shards("event_counts", run.events, write)
    return {"days_carried_over": len(kept), NOTES: keys}


def _rewrite(file: Path, target: Path) -> None:
    """A fitted table has the same bytes in training and in a refresh, so that what follows from it stays valid."""
    pl.read_parquet(file.read_bytes()).rechunk().write_parquet(target)


def _days_ended(run: Run) -> str:
    """The clock matters only while the source has rows of today or later."""
    last_day = run.events.read("daily_counts").select(pl.max("day")).item() or date.min
    return str(min(today(run.settings.source.timezone), last_day + DAY))


@asset("warehouse", settings=("time", "source"), outside=_days_ended, code_version="2")
def timeline(run: Run, out: Path, daily_counts: Path, stg_events: Path) -> Metadata:
    """One row: the span of the data, the as-of date and the hold-out."""
    found = find_timeline(run.events)
    timeline_table(found).write_parquet(out / TABLE_FILE)
    return {name: str(day) for name, day in asdict(found).items()}


@asset("warehouse", reads=ACCOUNTED_TABLES, settings=("source", "time"), checks=data_checks.CHECKS, code_version="3")
def data_quality(run: Run, out: Path, timeline: Path) -> Metadata:
    """What became of every source row, and what looks wrong with the log."""
    summary = summarise(run.events, run.events.timeline)
    write_json(out / "summary.json", summary)
    return summary
