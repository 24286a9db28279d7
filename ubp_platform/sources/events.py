"""From a source to its events, outside any workspace: the tables are temporary, and derived as they are read."""

from dataclasses import asdict
from functools import partial
from pathlib import Path

import polars as pl

from ubp_platform.config import Config
from ubp_platform.errors import UbpError
from ubp_platform.sources import staging
from ubp_platform.sources.quality import examples_of
from ubp_platform.timeline import Timeline
from ubp_platform.warehouse.engine import Warehouse
from ubp_platform.warehouse.models import load_models


def read_events(config: Config, scratch: Path) -> Warehouse:
    events = Warehouse(config, load_models(config), {}, scratch)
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
    return Timeline.of(rows_by_day, purchase_days, config.time, may_shorten=not config.source.read_targets)


def timeline_table(timeline: Timeline) -> pl.DataFrame:
    return pl.DataFrame([asdict(timeline)])
