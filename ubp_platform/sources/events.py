"""From a source to its events, outside any workspace: the tables are temporary, and derived as they are read."""

from dataclasses import asdict
from datetime import date
from functools import partial
from pathlib import Path

import polars as pl

from ubp_platform.config import Config
from ubp_platform.errors import UbpError
from ubp_platform.history.timeline import DAY, Timeline, span_without_strays, today
from ubp_platform.sources import staging
from ubp_platform.sources.aliases import PUBLISHED_IDS
from ubp_platform.sources.quality import examples_of
from ubp_platform.sources.unfinished import first_unfinished_day
from ubp_platform.warehouse.engine import Warehouse
from ubp_platform.warehouse.models import load_models


def read_events(config: Config, scratch: Path) -> Warehouse:
    events = Warehouse(config, load_models(config), {}, scratch)
    events.add("published_ids", PUBLISHED_IDS.to_frame())
    for name, stage in staging.stages(config.source).items():
        events.derive(name, partial(stage.write, events, []))
    events.add("timeline", timeline_table(find_timeline(events)))
    return events


def find_timeline(events: Warehouse) -> Timeline:
    counts, config = events.read("daily_counts"), events.config
    if counts.is_empty():
        rejects = events.scan("stg_events").rename({"reject_reason": "reason", "reject_value": "value"})
        raise UbpError("\n".join(["The source has no usable event.", *examples_of(rejects)]))
    rows_by_day = dict(counts.group_by("day").agg(pl.col("events").sum()).rows())
    purchase_days = counts.filter(event_type="purchase")["day"].to_list()
    if config.time.as_of or config.source.read_targets:
        return Timeline.of(rows_by_day, purchase_days, config.time, may_shorten=not config.source.read_targets)
    return Timeline.of(rows_by_day, purchase_days, config.time, whole_until=_whole_until(events, rows_by_day))


def _whole_until(events: Warehouse, rows_by_day: dict[date, int]) -> date:
    """The day after the last whole one that has rows."""
    (first_day, last_day), zone = span_without_strays(rows_by_day), events.config.source.timezone
    end = min(today(zone), last_day + DAY)
    if not (past := {day: rows for day, rows in rows_by_day.items() if first_day <= day < end}):
        raise UbpError(
            f"The source has no whole day: it begins on {first_day}, and today is {today(zone)} in {zone}. "
            "Are its dates read rightly?"
        )
    usable = events.scan("stg_events").filter(pl.col("reject_reason").is_null())
    end = first_unfinished_day(usable, past) or end
    return max(day for day in past if day < end) + DAY


def timeline_table(timeline: Timeline) -> pl.DataFrame:
    return pl.DataFrame([asdict(timeline)])
