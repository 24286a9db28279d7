"""How often a whole day is held back, and part of one is not."""

from collections import Counter
from datetime import date

import polars as pl

from benchmarks.logs import Log
from ubp_platform.config.loader import load_config
from ubp_platform.history.timeline import DAY
from ubp_platform.sources.events import read_events
from ubp_platform.sources.unfinished import first_unfinished_day

NIGHTS, FIRST_DAYS = 120, 35


def whole_days(log: Log) -> dict[str, float]:
    """On evenly spread nights, the share on which the last day waits, when so much of it has come."""
    events = read_events(load_config(log.folder / "ubp.toml"), log.folder / "scratch")
    rows = events.read("events").with_columns(day=pl.col("occurred_at").dt.date()).sort("occurred_at")
    days = rows["day"].unique().sort().to_list()[FIRST_DAYS:]
    nights, waits = days[:: max(len(days) // NIGHTS, 1)], Counter[str]()
    for day in nights:
        before, last = rows.filter(pl.col("day").is_between(day - 70 * DAY, day, "left")), rows.filter(day=day)
        sizes = {"all": len(last), "half": len(last) // 2 + 1, "a tenth": len(last) // 10 + 1, "one row": 1}
        waits.update({name: int(bool(_held(before.vstack(last.head(size))))) for name, size in sizes.items()})
    return {"nights": len(nights)} | {name: round(count / len(nights), 3) for name, count in waits.items()}


def _held(rows: pl.DataFrame) -> date | None:
    return first_unfinished_day(rows.lazy(), dict(rows.group_by("day").len().rows()))
