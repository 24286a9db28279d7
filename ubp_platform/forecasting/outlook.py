"""A shop's orders and revenue on each day ahead, and the part of them that today's customers will bring."""

from dataclasses import dataclass, field
from datetime import date
from functools import cached_property

import numpy as np
import polars as pl

from ubp_platform.forecasting.cohorts import Cohorts
from ubp_platform.forecasting.curve import Curve
from ubp_platform.forecasting.days import SPECIAL_DAYS, Days
from ubp_platform.forecasting.rules import YEAR_DAYS, plain_rule
from ubp_platform.history.timeline import DAY
from ubp_platform.schema import MAX_VALUE_DAYS
from ubp_platform.warehouse.engine import Warehouse

MAX_HISTORY_DAYS, RECENT_DAYS, YOUNG_DAYS = 4 * YEAR_DAYS, 56, 91
PRIOR_ORDERS = 10
SALE_DOUBT = 0.25  # how far a planned sale may be from the past ones


@dataclass(frozen=True)
class Flow:
    """Orders or revenue, day by day."""

    days: Days
    past: np.ndarray
    orders: np.ndarray  # behind each day's figure
    scale: np.ndarray = field(default_factory=lambda: np.ones(1))  # what is known of each day, past and ahead

    @cached_property
    def ahead(self) -> np.ndarray:
        if self.past.sum() <= 0 or not self.orders.any():
            return np.zeros(MAX_VALUE_DAYS)
        days, past = self.days, self.days.past
        rates, (rule, weight) = (
            self._curve.at(np.arange(-past, MAX_VALUE_DAYS)),
            plain_rule(self.past, self._exposure, MAX_VALUE_DAYS),
        )
        rates[past:] += weight * (rule - rates[past:])
        ordinary = rates * days.usual * self.scale
        return np.asarray((ordinary * days.effects(self.past, ordinary[:past], PRIOR_ORDERS * self.order_value))[past:])

    @property
    def order_value(self) -> float:
        return float(abs(self.past[-YEAR_DAYS:].sum()) / max(1, self.orders[-YEAR_DAYS:].sum()))

    def covariance(self, days: int) -> np.ndarray:
        """Of the first days ahead: the shop's common shocks, and the chance in who happens to order."""
        if not (expected := self.ahead[:days]).any():
            return np.zeros((days, days))
        is_sale = self.days.kind[self.days.past :][:days] == "sale"
        shared = self._curve.doubt(days) + SALE_DOUBT**2 * np.outer(is_sale, is_sale)
        return np.asarray(shared * np.outer(expected, expected) + np.diag(expected * self.order_value))

    @property
    def _exposure(self) -> np.ndarray:
        return np.asarray(self.days.ordinary * self.scale[: self.days.past])

    @cached_property
    def _curve(self) -> Curve:
        past, ordinary, orders = (each[-MAX_HISTORY_DAYS:] for each in (self.past, self._exposure, self.orders))
        return Curve.fit(past, ordinary, orders, is_seasonal=self.days.past >= YEAR_DAYS)


class Outlook:
    """It knows nothing from `as_of` on, but what the calendar plans. An order is a customer's day with a purchase."""

    def __init__(self, events: Warehouse, as_of: date) -> None:
        self.events, self.as_of = events, as_of
        self.first_day = min(events.timeline.first_day, as_of - DAY)
        self.past = (as_of - self.first_day).days
        self._sales = self._numbered(events.read("daily_sales"))
        orders, revenue = self._daily(self._sales)
        special = events.read("special_days") if "special_days" in events.tables else SPECIAL_DAYS.to_frame()
        self.days = Days.of(orders + self._anonymous[0], as_of, MAX_VALUE_DAYS, special)
        self.orders, self.revenue = Flow(self.days, orders, orders), Flow(self.days, revenue, orders)
        self.anonymous = Flow(self.days, self._anonymous[1], self._anonymous[0])

    @property
    def knows_season(self) -> bool:
        return self.past >= YEAR_DAYS

    @property
    def buyers(self) -> int:
        return int(self._arrivals.sum())

    @cached_property
    def existing_orders(self) -> np.ndarray:
        """On each day ahead, those of the customers who have bought by now."""
        return self._of_existing("orders", self.orders.ahead * _share(*self._by_existing_and_new))

    @cached_property
    def existing_revenue(self) -> np.ndarray:
        return self._of_existing("revenue", self.revenue.ahead - self.new_revenue)

    @cached_property
    def new_revenue(self) -> np.ndarray:
        """An existing customer's order is worth what repeat orders are lately, and a new one's what young ones' are."""
        recent, usual = self._sales.filter(pl.col("day") >= self.past - 2 * YOUNG_DAYS), self.revenue.order_value
        age = pl.col("day") - pl.col("cohort")
        totals = (recent.filter(each).select("orders", "revenue").sum().row(0) for each in (age > 0, age < YOUNG_DAYS))
        values = [max(0, revenue + PRIOR_ORDERS * usual) / (orders + PRIOR_ORDERS) for orders, revenue in totals]
        existing, new = self._by_existing_and_new
        return np.asarray(self.revenue.ahead * (1 - _share(existing * values[0], new * values[1])))

    def new_by_arrival(self, days: int) -> np.ndarray:
        """The days ahead on which new customers come, by those on which they order: their shares of each."""
        ahead, (arriving, repeating) = np.arange(days), self._pace
        later = self._cohorts.rates(self.past + ahead, self.past + ahead) * (ahead > ahead[:, None]) * repeating[:days]
        orders = arriving[:days, None] * (np.eye(days) + later)
        return np.asarray(orders / (orders.sum(0) + 1e-12))

    def change_since(self, start: date, end: date, days: int) -> tuple[float, float]:
        """How many times as much a past buyer will order in so many days as one did in that window; and spend."""
        first, last = ((each - self.first_day).days for each in (start, end))
        window = self._sales.filter(pl.col("day").is_between(first, last, "left"), pl.col("cohort") < first)
        then, (orders, revenue) = self._arrivals[: max(0, first)].sum(), window.select("orders", "revenue").sum().row(0)
        if not (then and self.buyers):
            return 1, 1
        scale, prior = then / self.buyers, PRIOR_ORDERS * self.revenue.order_value + 1e-9
        return (
            float((self.existing_orders[:days].sum() * scale + PRIOR_ORDERS) / (orders + PRIOR_ORDERS)),
            float((self.existing_revenue[:days].sum() * scale + prior) / (max(0, revenue) + prior)),
        )

    def caveats(self, days: int) -> list[str]:
        found, kinds = [], self.days.kind
        if not self.knows_season:
            found.append(
                f"The history has {self.past} days, which is less than a year, so the forecast knows no season. "
                "Its intervals are the wider for that."
            )
        if not has_anonymous(self.events):
            found.append("This version kept no sales without a customer, so they are left out. A refresh adds them.")
        if "sale" in kinds[self.past : self.past + days] and "sale" not in kinds[: self.past]:
            found.append("A sale is planned, but [calendar] has no past one to learn from, so it adds nothing.")
        return found

    @cached_property
    def _anonymous(self) -> tuple[np.ndarray, np.ndarray]:
        if not has_anonymous(self.events):
            return np.zeros(self.past), np.zeros(self.past)
        return self._daily(self._numbered(self.events.read("anonymous_sales")))

    @cached_property
    def _arrivals(self) -> np.ndarray:
        return self._daily(self._sales.filter(day=pl.col("cohort")))[0]

    @cached_property
    def _weeks(self) -> tuple[np.ndarray, np.ndarray]:
        """The middle day of each week's cohort, and how many it had before each day, up to the as-of date."""
        days, born = np.arange(self.past), np.arange(0, self.past, 7) + 3
        sizes = np.zeros((len(born), self.past + 1))
        sizes[days // 7, days + 1] = self._arrivals
        return born, sizes.cumsum(1)

    @cached_property
    def _cohorts(self) -> Cohorts:
        (born, sizes), repeats = self._weeks, self._sales.filter(pl.col("day") > pl.col("cohort"))
        orders = np.zeros((len(born), self.past))
        cohort, day, counts = repeats.select("cohort", "day", "orders").to_numpy().T
        np.add.at(orders, (cohort // 7, day), counts)
        return Cohorts.fit(born, sizes[:, :-1] * self.days.usual[: self.past], orders)

    @cached_property
    def _pace(self) -> tuple[np.ndarray, np.ndarray]:
        """For each day ahead, the new customers; and how many times their cohort's rate anyone orders again.

        Both are as they were lately, and then rise and fall with the shop's orders.
        """
        (born, sizes), recent = self._weeks, np.arange(self.past)[-min(RECENT_DAYS, self.past // 3 + 1) :]
        orders, first = self.orders.past[recent], self._arrivals[recent]
        expected = (self._cohorts.rates(born, recent) * sizes[:, recent]).sum(0)
        arriving = first.sum() / (orders.sum() + 1e-9) * self.orders.ahead
        repeating = (orders - first).sum() / (expected @ orders + 1e-9) * self.orders.ahead
        return arriving, repeating

    @cached_property
    def _by_existing_and_new(self) -> tuple[np.ndarray, np.ndarray]:
        """The orders that the cohorts would place on each day ahead. Only their proportion is used."""
        (born, sizes), (arriving, repeating), ahead = self._weeks, self._pace, np.arange(MAX_VALUE_DAYS)
        existing = sizes[:, -1] @ self._cohorts.rates(born, self.past + ahead)
        by_age = self._cohorts.rates(np.array([self.past]), self.past + ahead)[0] * (ahead > 0)
        return existing * repeating, arriving + np.convolve(arriving, by_age)[:MAX_VALUE_DAYS] * repeating

    def _of_existing(self, measure: str, part_of_all: np.ndarray) -> np.ndarray:
        """Midway between their part of the whole shop's curve, and a curve of repeat orders over the fading cohorts.

        The first is misled by a burst of new customers that has ended, and the second by a log that begins late.
        """
        (born, sizes), days = self._weeks, np.arange(self.past + MAX_VALUE_DAYS)
        customers = (self._cohorts.rates(born, days) * sizes[:, days.clip(max=self.past)]).sum(0)
        orders, revenue = self._daily(self._sales.filter(pl.col("day") > pl.col("cohort")))
        repeats = Flow(self.days, orders if measure == "orders" else revenue, orders, customers)
        return np.asarray(np.sqrt(part_of_all * repeats.ahead) if repeats.ahead.any() else part_of_all)

    def _numbered(self, rows: pl.DataFrame) -> pl.DataFrame:
        days = (pl.col("^(day|cohort)$") - self.first_day).dt.total_days().clip(0)
        return rows.filter(pl.col("day") < self.as_of).with_columns(days)

    def _daily(self, rows: pl.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        orders, revenue = (
            np.bincount(rows["day"], rows[name], self.past).astype(float) for name in ("orders", "revenue")
        )
        return orders, revenue


def has_anonymous(events: Warehouse) -> bool:
    """A version of an earlier release did not keep their sales."""
    return not {"anonymous_sales", "stg_events"}.isdisjoint(events.tables)


def _share(existing: np.ndarray, new: np.ndarray) -> np.ndarray:
    return np.asarray((existing + 1e-12) / (existing + new + 1e-12))
