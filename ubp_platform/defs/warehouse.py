"""The SQL models, whose `ref()`s are their lineage, and the other tables that are made before any training."""

from collections.abc import Callable
from dataclasses import asdict, replace
from datetime import date
from functools import partial

import polars as pl

from ubp_platform.config import Config
from ubp_platform.defs.asset import Assets, Step, asset
from ubp_platform.defs.data_checks import CHECKS
from ubp_platform.files import digest, write_json
from ubp_platform.sources.aliases import PUBLISHED_IDS
from ubp_platform.sources.events import find_timeline, timeline_table
from ubp_platform.sources.quality import ACCOUNTED_TABLES, summarise
from ubp_platform.store.cache import CONTENT, NOTES, AssetOutput, Metadata
from ubp_platform.store.version import Version
from ubp_platform.store.version_data import kept_tables
from ubp_platform.warehouse import carried
from ubp_platform.warehouse.models import SqlModel
from ubp_platform.warehouse.tables import TABLE_FILE, files_of


def assets(settings: Config, sql: dict[str, SqlModel]) -> Assets:
    staged = {f"stg_{name}" for name in ("events", "products", *settings.source.conversation_tables)}
    writers: dict[str, Callable[..., Metadata | None]] = {"events": _events}
    # A user's own SQL may read across files and days, and so does the dropping of duplicates.
    if not sql["events"].is_own and settings.source.duplicates != "drop":
        writers = {"events": _carried_events} | (
            {} if sql["event_counts"].is_own else {"event_counts": _carried_counts}
        )
    tables = {
        name: asset(
            model.group,
            name=name,
            description=model.description,
            reads=(*model.refs, *["sharding"] * bool(model.shards), *["daily_counts"] * _reads_last_day(model)),
            code_version=digest(model.sql)[:8],
            kind="duckdb",
        )(writers.get(name, _fitted_table if model.fitted else _table))
        for name, model in sql.items()
        if name not in staged
    }
    accounted = [name for name in ("netted_orders", "shared_ids", "product_aliases") if name in sql]
    tables["data_quality"] = replace(data_quality, reads=(*data_quality.reads, *accounted))
    special = {} if settings.source.has_only_conversations else {"special_days": _special_days}
    return (
        tables
        | {"timeline": timeline}
        | special
        | ({"published_ids": published_ids} if settings.source.links_customers else {})
    )


def _reads_last_day(model: SqlModel) -> bool:
    return "timeline" in model.refs and "last_day" in model.sql


def _table(step: Step) -> None:
    name, out = step.name, step.out
    if step.warehouse.models[name].shards == "each":
        step.cluster.write_shards(name, step.warehouse, lambda tables, shard: tables.write(name, out, shard))
    else:
        step.warehouse.write(name, out)


def _fitted_table(step: Step, refreshed: Version | None) -> None:
    """A refresh takes it from the published model. It has the same bytes either way, so what follows stays valid."""
    file = refreshed and refreshed.fitted_table(step.name)
    if not file:
        _table(step)
    if file or not step.warehouse.models[step.name].shards:
        pl.read_parquet((file or step.out / TABLE_FILE).read_bytes()).rechunk().write_parquet(step.out / TABLE_FILE)


def _events(step: Step) -> Metadata:
    _table(step)
    return {CONTENT: carried.hash_of_rows(step.warehouse, files_of(step.out))}


def _carried_events(step: Step, stg_events: AssetOutput, previous: AssetOutput) -> Metadata:
    before = previous.metadata.get(NOTES, {})
    batches, rows = carried.write_events(step.warehouse, stg_events.checksums, before, previous.folder, step.out)
    return {"rows_carried_over": rows, NOTES: batches, CONTENT: sum(each["hash"] for each in batches.values())}


def _carried_counts(step: Step, events: AssetOutput, previous: AssetOutput) -> Metadata:
    keys = carried.day_keys(step.warehouse, events.metadata[NOTES])
    kept = {day for day, _ in keys.items() & previous.metadata.get(NOTES, {}).items()}
    write = partial(carried.write_counts, keys.keys() - kept, kept, previous.folder, step.out)
    step.cluster.write_shards("event_counts", step.warehouse, write)
    return {"days_carried_over": len(kept), NOTES: keys}


@asset("warehouse")
def published_ids(step: Step, baseline: Version | None) -> None:
    """Each id of the last published version, with the one that its customer was published under."""
    tables = kept_tables(baseline) if baseline else {}
    parts = [PUBLISHED_IDS.to_frame().lazy()] + [
        pl.scan_parquet(files_of(tables[name]), glob=False)
        .select(pl.col(alias).alias("alias"), "client_id")
        .cast(pl.String)
        for name, alias in {"clients": "client_id", "client_aliases": "alias"}.items()
        if name in tables
    ]
    pl.concat(parts).sink_parquet(step.out / TABLE_FILE)


@asset("warehouse", reads=("daily_counts", "stg_events"), settings=("time", "source.read_targets"))
def timeline(step: Step, days_ended: date) -> Metadata:
    """One row: the span of the data, the as-of date and the hold-out."""
    found = find_timeline(step.warehouse)
    timeline_table(found).write_parquet(step.out / TABLE_FILE)
    days = {name: str(day) for name, day in asdict(found).items()}
    # A day that waits moves `last_day` and no vector. Whatever reads that column also reads `daily_counts`.
    return days | {CONTENT: days | {"last_day": None}}


@asset("warehouse", name="special_days", reads=("timeline",), settings=("calendar",))
def _special_days(step: Step) -> None:
    """One row for each day of a sale, a closure or a holiday, past or planned."""
    from ubp_platform.forecasting.days import special_days

    special_days(step.settings.calendar, step.warehouse.timeline).write_parquet(step.out / TABLE_FILE)


@asset(
    "warehouse",
    reads=(*ACCOUNTED_TABLES, "daily_counts", "timeline", "sharding"),
    settings=("source", "time"),
    checks=CHECKS,
)
def data_quality(step: Step) -> Metadata:
    """What became of every source row, and what looks wrong with the log."""
    summary = summarise(step.warehouse, step.warehouse.timeline)
    write_json(step.out / "summary.json", summary)
    return summary
