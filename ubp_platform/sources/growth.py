"""Noticing that an export has stopped growing. Each version keeps when it last grew, and how often it does."""

from datetime import date, datetime, timedelta
from itertools import pairwise
from statistics import median_high
from typing import Any, TypedDict

from ubp_platform.history import timeline
from ubp_platform.history.timeline import DAY

LIVE_DAYS = 3  # an export that ends so recently is taken to be one that grows
SLACK = timedelta(hours=4)  # for a night that starts earlier than the one before
KEPT_GAPS, COUNTED_WAITING_DAYS = 9, 3


class Growth(TypedDict):
    mark: str  # it changes when the export grows
    at: str  # when that was first seen
    gaps: list[int]  # the days between the latest times that it did


def growth_of(as_of: date, account: dict[str, Any], before: Growth | None) -> Growth:
    """A trickle of rows that never makes a whole day counts as growth for a few days only."""
    mark, now = f"{as_of} + {sum(list(account['waiting'].values())[:COUNTED_WAITING_DAYS])}", timeline.now()
    if before and before["mark"] == mark:
        return before
    gaps = [*before["gaps"], max(round((now - datetime.fromisoformat(before["at"])) / DAY), 1)] if before else []
    return Growth(mark=mark, at=now.isoformat(timespec="seconds"), gaps=gaps[-KEPT_GAPS:])


def has_stopped(growth: Growth, open_days: list[date]) -> bool:
    """It may rest for as long as it usually does, and for as long as the shop has lately been closed."""
    since, recent = datetime.fromisoformat(growth["at"]), sorted(open_days)[-28:]
    if not growth["gaps"] and (since.date() - recent[-1]).days > LIVE_DAYS:
        return False
    closed = max(((later - day).days for day, later in pairwise(recent)), default=1)
    return timeline.now() - since >= max(median_high(growth["gaps"] or [LIVE_DAYS]), closed) * DAY - SLACK
