"""Carrying the two tables that cover every event over from the night before, so that they cost what has changed.

`events` is written in batches, each from some of the staged parts. A batch whose parts would give the same rows is
linked, and not written again. `event_counts` keeps the days that are in the same batches as before.
"""

from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Any

import duckdb
import polars as pl

from ubp_platform.files import digest
from ubp_platform.warehouse.engine import Warehouse, scan
from ubp_platform.warehouse.models import literal
from ubp_platform.warehouse.tables import files_of, shard_file

MIN_BATCH_ROWS = 1_000_000  # a smaller batch is soon written again, and many small files would slow every reader

Batches = dict[
    str, dict[str, Any]
]  # by name: the keys of its `parts`, their `rows`, its events' `days` and their `hash`


def write_events(
    warehouse: Warehouse, checksums: dict[str, str], before: Batches, previous: Path, folder: Path
) -> tuple[Batches, int]:
    """`checksums` are the staged parts'. Returns the batches, and the number of staged rows that were carried over."""
    parts = _keyed_parts(warehouse, checksums)
    rows = {key: _rows(file) for key, file in parts.items()}
    batches = _worth_keeping({name: each for name, each in before.items() if rows.keys() >= set(each["parts"])}, rows)
    for file in (file for name in batches for file in previous.glob(f"*.{name}.parquet")):
        (folder / file.name).hardlink_to(file)
    carried = sum(each["rows"] for each in batches.values())

    if new := sorted(parts.keys() - {key for each in batches.values() for key in each["parts"]}):
        name, draft = digest(new)[:12], folder / "batch"
        draft.mkdir()
        staged = scan(sorted(parts[key] for key in new))
        _reading(warehouse, "events", "stg_events", staged).write("events", draft)
        files = [file.rename(folder / f"{file.stem}.{name}.parquet") for file in files_of(draft)]
        draft.rmdir()
        with warehouse.connect() as connection:
            days = connection.sql(f"select distinct occurred_at::date from ({scan(files)})").fetchall()
        batches[name] = {
            "parts": new,
            "rows": sum(rows[key] for key in new),
            "days": sorted(str(day) for (day,) in days),
            "hash": hash_of_rows(warehouse, files),
        }
    return batches, carried


def hash_of_rows(warehouse: Warehouse, files: list[Path]) -> int:
    """It is the same in any order, and those of several files add up."""
    with warehouse.connect() as connection:
        return int(connection.sql(f"select coalesce(sum(hash(*columns(*))), 0) from ({scan(files)})").fetchall()[0][0])


def day_keys(warehouse: Warehouse, batches: Batches) -> dict[str, str]:
    """For each day, a digest of all that its counts depend on."""
    holders: dict[str, list[str]] = {}
    for name, batch in sorted(batches.items()):
        for day in batch["days"]:
            holders.setdefault(day, []).append(name)
    recipe = digest(warehouse.models["event_counts"].sql)
    return {day: digest(recipe, names)[:8] for day, names in holders.items()}


def write_counts(
    changed_days: set[str], kept_days: set[str], previous: Path, folder: Path, warehouse: Warehouse, shard: int
) -> None:
    """The same counts give the same bytes, however they were had, so that what follows from them stays valid."""
    events, parts = scan(files_of(warehouse.locate("events"), shard)), []
    if kept_days:
        before = pl.read_parquet(files_of(previous, shard), glob=False)
        parts.append(before.filter(pl.col("day").cast(pl.String).is_in(kept_days)))
        since = literal(min(changed_days, default=date.max))  # which lets DuckDB skip the files of earlier days
        days = f"select unnest({sorted(changed_days)}::date[])"
        events = f"from ({events}) where occurred_at >= {since} and occurred_at::date in ({days})"
    parts.append(_reading(warehouse, "event_counts", "events", events).run("event_counts", shard))
    pl.concat(parts).sort(pl.all()).rechunk().write_parquet(folder / shard_file(shard))


def _keyed_parts(warehouse: Warehouse, checksums: dict[str, str]) -> dict[str, Path]:
    """The timeline moves every night, but all that matters to a part is how many of its rows lie beyond each end."""
    timeline, files = warehouse.timeline, files_of(warehouse.locate("stg_events"))
    start, end = timeline.first_day, min(timeline.as_of, timeline.last_day + date.resolution)
    model = warehouse.models["events"]
    across_files = [name for name in model.refs if name not in ("stg_events", "timeline")]
    hashes = [hash_of_rows(warehouse, files_of(warehouse.locate(name))) for name in across_files]
    linked_until = timeline.as_of if "client_aliases" in across_files else None
    recipe = model.sql, hashes, linked_until, len(warehouse.shards), duckdb.__version__

    def beyond(file: Path) -> list[int]:
        time = pl.col("occurred_at")
        return [_rows(file, time < start), _rows(file, time >= end)]

    return {digest(recipe, file.name, checksums[file.name], beyond(file))[:12]: file for file in files}


def _worth_keeping(batches: Batches, rows: dict[str, int]) -> Batches:
    """A batch joins the new one unless it is the larger, so there are few, and each row is rewritten a few times."""
    kept = sorted(batches.items(), key=lambda each: -each[1]["rows"])
    while kept and kept[-1][1]["rows"] < max(
        MIN_BATCH_ROWS, sum(rows.values()) - sum(each["rows"] for _, each in kept)
    ):
        kept.pop()
    return dict(kept)


def _rows(file: Path, *conditions: pl.Expr) -> int:
    return int(pl.scan_parquet(file, glob=False).filter(True, *conditions).select(pl.len()).collect().item())


def _reading(warehouse: Warehouse, name: str, table: str, rows: str) -> Warehouse:
    """In which the model `name` finds only these `rows`, which are SQL, in a table that it reads."""
    model = warehouse.models[name]
    narrowed = replace(model, sql=f"with {table} as ({rows}) from (\n{model.sql}\n)")
    return replace(warehouse, models=warehouse.models | {name: narrowed})
