"""The shop's whole revenue over a horizon: its interval, the plain rules, and how all three did in the past."""

from dataclasses import dataclass
from datetime import date
from functools import cached_property
from statistics import mean
from typing import Any

import numpy as np
import polars as pl
from scipy.special import gammaincinv

from ubp_platform.errors import UbpError
from ubp_platform.forecasting.outlook import Outlook, has_anonymous
from ubp_platform.forecasting.rules import YEAR_DAYS
from ubp_platform.history.timeline import DAY
from ubp_platform.warehouse.engine import Warehouse

CUSTOMERS = ("existing", "new", "anonymous")
TAIL = 0.1  # on each side of an interval
WIDER = 1.35  # than the curve's own doubt, which takes the sizes of its parts as known
SPLIT_DOUBT = 0.3  # how far the odds of new customers' revenue against the existing ones' may be off
ANONYMOUS_CORRELATION = 0.5
ORIGINS, MIN_STEP_DAYS, MIN_HISTORY_DAYS, FAR_OFF = 6, 14, 28, 0.2
RULES = ("same_weeks_last_year", "last_period")


def interval(value: np.ndarray, variance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """By the gamma distribution, which reaches down to 0 for a small group."""
    shape = (value**2 / (variance + 1e-12)).clip(1e-6, 1e9)
    low, high = (gammaincinv(shape, chance) / shape * value for chance in (TAIL, 1 - TAIL))
    return low, np.maximum(high, value)


@dataclass(frozen=True)
class Totals:
    outlook: Outlook
    days: int

    @cached_property
    def daily(self) -> dict[str, np.ndarray]:
        """For each of `CUSTOMERS`."""
        parts = self.outlook.existing_revenue, self.outlook.new_revenue, self.outlook.anonymous.ahead
        return {name: each[: self.days] for name, each in zip(CUSTOMERS, parts, strict=True)}

    @cached_property
    def covariances(self) -> dict[str, np.ndarray]:
        """The same, days by days; and under `all`, of their sum."""
        flows, (existing, new, _) = (self.outlook.revenue, self.outlook.anonymous), self.daily.values()
        known, anonymous = (WIDER**2 * flow.covariance(self.days) for flow in flows)
        moved, found = SPLIT_DOUBT * existing * new / (existing + new + 1e-12), {}
        for name, part in {"existing": existing, "new": new}.items():
            share = part / (existing + new + 1e-12)
            chance = np.diag(part * (1 - share) * 2 * self.outlook.revenue.order_value)
            found[name] = known * np.outer(share, share) + np.outer(moved, moved) + chance
        together = 2 * ANONYMOUS_CORRELATION * np.sqrt(known.clip(0) * anonymous.clip(0))
        return found | {"anonymous": anonymous, "all": known + anonymous + together}

    def between(self, start: int, end: int) -> dict[str, float]:
        """`value`, `low` and `high` of the sum of those days ahead."""
        value = np.array(sum(each[start:end].sum() for each in self.daily.values()))
        low, high = interval(value, self.covariances["all"][start:end, start:end].sum())
        return {"value": float(value), "low": float(low), "high": float(high)}

    def summary(self) -> dict[str, Any]:
        """A rule is None where the history is too short for it."""
        past = self.outlook.revenue.past + self.outlook.anonymous.past
        last_year = float(np.resize(past[-YEAR_DAYS:], self.days).sum()) if self.outlook.knows_season else None
        last_period = float(past[-self.days :].sum()) if len(past) >= self.days else None
        return (
            {"as_of": str(self.outlook.as_of), "horizon_days": self.days}
            | self.between(0, self.days)
            | {name: float(each.sum()) for name, each in self.daily.items()}
            | dict(zip(RULES, (last_year, last_period), strict=True))
            | {"knows_season": self.outlook.knows_season}
        )


def actual(events: Warehouse, start: date, days: int) -> dict[str, float]:
    """The net revenue of a window, and the part of it from those who had bought before."""
    window = pl.col("day").is_between(start, start + days * DAY, "left")
    known = events.read("daily_sales").filter(window)
    anonymous = events.read("anonymous_sales").filter(window)["revenue"].sum() if has_anonymous(events) else 0
    existing = known.filter(pl.col("cohort") < start)["revenue"].sum()
    return {"actual": float(known["revenue"].sum()) + float(anonymous), "actual_existing": float(existing)}


def rolling_backtest(today: Outlook, days: int) -> dict[str, Any]:
    """From several origins: the latest, and the same date of last year. `scores` are on those that every rule has."""
    step, latest = max(MIN_STEP_DAYS, days // 2), today.as_of - days * DAY
    origins = {latest - back * step * DAY for back in range(ORIGINS)} | {min(latest, today.as_of - YEAR_DAYS * DAY)}
    rows = [
        Totals(Outlook(today.events, day), days).summary() | actual(today.events, day, days)
        for day in sorted(origins)
        if (day - today.first_day).days >= max(MIN_HISTORY_DAYS, days // 2)
    ]
    if not (rows := [row for row in rows if row["actual"] > 0]):
        raise UbpError(f"The history has no room to test a forecast of {days} days. Try a shorter horizon.")
    # An origin that knew no season says little of a forecast that does.
    alike = [row for row in rows if row["knows_season"] == today.knows_season] or rows
    alike = [row for row in alike if row["last_period"] is not None] or alike
    models = {"profile": "value"} | {rule: rule for rule in RULES if all(row[rule] is not None for row in alike)}
    scores = {
        name: {"mean_error": mean(abs(row[key] / row["actual"] - 1) for row in alike)} for name, key in models.items()
    }
    scores["profile"]["coverage"] = mean(row["low"] <= row["actual"] <= row["high"] for row in alike)
    far_off = [
        f"In the backtest from {row['as_of']}, the total was {abs(error):.0%} too {'high' if error > 0 else 'low'}."
        for row in alike
        if abs(error := row["value"] / row["actual"] - 1) > FAR_OFF
    ]
    return {
        "kind": "forecast",
        "horizon_days": days,
        "origins": rows,
        "scored_origins": [row["as_of"] for row in alike],
        "scores": scores,
        "warnings": far_off,
    }
