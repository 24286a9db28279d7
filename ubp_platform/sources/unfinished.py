"""Telling where the whole days of a log end. A model would read part of a day as a day on which hardly anybody came.

The clock settles today. An export may also have been cut at any earlier hour, or hold an order that is dated ahead, so
the last days are compared with the same weekdays before them. A day that is held wrongly only waits for the next one.
"""

from dataclasses import dataclass
from datetime import date, time
from math import ceil

import numpy as np
import polars as pl
from scipy.special import pdtr

from ubp_platform.history.timeline import DAY, days_between

REFERENCE_DAYS, MIN_REFERENCE_DAYS = 28, 7
MAX_HELD_DAYS = 7  # so many thin days are the shop's new level or a broken export, which is for the checks to judge
SAMPLED_ROWS_PER_DAY = 50_000
CHANCE = {1 / 2: 0.001, 1 / 4: 0.01}  # a day with up to this share of its usual customers is thin, if that is so rare


def first_unfinished_day(rows: pl.LazyFrame, rows_by_day: dict[date, int]) -> date | None:
    """Among `rows_by_day`. Purchases are also judged alone, since they often come by another way than page views."""
    days = sorted(rows_by_day)[-REFERENCE_DAYS - MAX_HELD_DAYS :]
    if len(days) <= MIN_REFERENCE_DAYS:
        return None
    every = ceil(np.median([rows_by_day[day] for day in days]) / SAMPLED_ROWS_PER_DAY)
    moment = pl.col("occurred_at")
    rows = rows.filter(moment.is_between(days[0], days[-1] + DAY, "left"), pl.col("client_id").hash(0) % every == 0)
    latest = rows.group_by("client_id", day=moment.dt.date()).agg(
        event=moment.max().dt.time(), purchase=moment.filter(event_type="purchase").max().dt.time()
    )
    visits = latest.collect(engine="streaming")
    held = [_Visits.of(visits, kind, days).first_unfinished() for kind in ("event", "purchase")]
    return min(filter(None, held), default=None)


@dataclass
class _Visits:
    times: dict[date, pl.Series]  # for each day that has rows, in order: when each customer was last seen

    @classmethod
    def of(cls, visits: pl.DataFrame, kind: str, days: list[date]) -> "_Visits":
        return cls({day: visits.filter(day=day)[kind].drop_nulls() for day in days})

    def first_unfinished(self) -> date | None:
        days = list(self.times)
        held: list[date] = []
        seen_since = usual_since = 0.0
        for index in reversed(range(MIN_REFERENCE_DAYS, len(days))):
            day, earlier = days[index], days[max(index - REFERENCE_DAYS, 0) : index]
            alike = self._on_weekday(day, earlier)
            alike = alike if len(alike) > 1 else [self.times[each] for each in earlier]
            seen, usual = len(self.times[day]), _median_size(alike)
            last: time | None = max(self.times[day], default=None)
            missed = _median_size([times.filter(times > last) for times in alike]) if last is not None else 0
            seen_since, usual_since = seen_since + seen, usual_since + usual
            stops_early = missed >= max(10, 0.05 * usual)
            if day + DAY in held:  # the export went on past this day, so a quiet holiday is the likelier cause
                is_thin = seen <= usual / 2 and seen_since <= usual_since / 5 and _is_thin(seen_since, [usual_since])
            else:
                stops_early |= missed >= max(2, 0.9 * usual)
                is_thin = _is_thin(seen, [usual, *self._usual_in_silence(earlier, day)])
            if not (stops_early or is_thin):
                break
            if len(held := [*held, day]) == MAX_HELD_DAYS:
                return None
        return min(held, default=None)

    def _on_weekday(self, day: date, among: list[date]) -> list[pl.Series]:
        return [self.times[each] for each in among if each.weekday() == day.weekday()]

    def _usual_in_silence(self, earlier: list[date], day: date) -> list[float]:
        """The usual number of customers for each day without rows that comes just before `day`."""
        weeks = ((earlier[-1] - earlier[0]).days + 1) / 7
        return [sum(map(len, self._on_weekday(each, earlier))) / weeks for each in days_between(earlier[-1] + DAY, day)]


def _median_size(days: list[pl.Series]) -> float:
    return float(np.median([len(times) for times in days]))


def _is_thin(seen: float, usual_by_day: list[float]) -> bool:
    chance = pdtr(seen, sum(usual_by_day))
    return any(seen <= share * max(usual_by_day) and chance < limit for share, limit in CHANCE.items())
