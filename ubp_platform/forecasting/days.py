"""What kind of day each is: its weekday, and whether it has a sale, a holiday or a closure."""

from dataclasses import dataclass
from datetime import date

import numpy as np
import polars as pl
from scipy.ndimage import label, uniform_filter1d

from ubp_platform.config.calendar import ShopCalendar
from ubp_platform.forecasting.breaks import Breaks
from ubp_platform.history.calendar import closed_days
from ubp_platform.history.timeline import DAY, EPOCH, Timeline

SPECIAL_DAYS = pl.Schema({"day": pl.Date, "kind": pl.String, "name": pl.String})  # a `sale`, `holiday` or `closure`
WEEKDAY_WEEKS, PRIOR_ORDERS = 52, 20
MIN_MONTHS, MIN_AGREEMENT = 3, 0.5
YEAR_DAYS = 365


def special_days(calendar: ShopCalendar, timeline: Timeline) -> pl.DataFrame:
    holidays = calendar.holidays(range(timeline.first_day.year, timeline.as_of.year + 2))
    rows = [(day, "holiday", name) for day, name in holidays.items()]
    for kind, periods in {"sale": calendar.sales, "closure": calendar.closures}.items():
        for each in periods:
            days = ((each.end or each.start) - each.start).days + 1
            rows += [(each.start + day * DAY, kind, each.name) for day in range(days)]
    return pl.DataFrame(rows, SPECIAL_DAYS, orient="row").sort(pl.all())


@dataclass(frozen=True)
class Days:
    """Each array has the history's days, and then those ahead."""

    past: int
    usual: np.ndarray  # an ordinary day's trade by the week, the month and any recent step; 0 if the shop is closed
    occasion: np.ndarray  # the name of its sale or holiday, or ""
    kind: np.ndarray

    @classmethod
    def of(cls, orders: np.ndarray, as_of: date, ahead: int, special: pl.DataFrame) -> "Days":
        """`orders` has those of each past day."""
        past, today = len(orders), (as_of - EPOCH).days
        dates = np.arange(today - past, today + ahead)
        named = (
            pl.DataFrame({"day": dates})
            .cast(pl.Date)
            .join(
                special.sort(pl.col("kind") == "holiday", "kind", "name").unique("day", keep="first"),
                "day",
                "left",
                maintain_order="left",
            )
        )
        kind, occasion = (named[column].fill_null("").to_numpy().copy() for column in ("kind", "name"))
        was_closed = closed_days(orders)
        is_closed = (kind == "closure") | np.r_[was_closed, _closed_again(was_closed, dates)]
        is_ordinary = ~is_closed[:past] & (kind[:past] == "")
        usual = _by_weekday(orders, is_ordinary, dates)
        usual *= _by_day_of_month(orders, usual[:past] * is_ordinary, dates) * ~is_closed
        is_peak = np.r_[Breaks(orders, usual[:past] * is_ordinary).ended_peak(), np.zeros(ahead, bool)] & (kind == "")
        kind[is_peak] = occasion[is_peak] = "peak"
        usual *= Breaks(orders, usual[:past] * is_ordinary * ~is_peak[:past]).levels(ahead)
        return cls(past, usual, occasion, kind)

    @property
    def ordinary(self) -> np.ndarray:
        """`usual` of the past days, with 0 for those that say nothing of the level."""
        return np.asarray((self.usual * (self.kind == ""))[: self.past])

    def effects(self, actual: np.ndarray, expected: np.ndarray, prior: float) -> np.ndarray:
        """For every day, how many times the ordinary it is: as its namesakes were, or else as others of its kind.

        `prior` is as much of the expected as it takes to believe half of a difference.
        """
        effects = np.ones(len(self.kind))

        def ratio(days: np.ndarray, otherwise: float) -> float:
            chosen = days[: self.past] & (self.usual[: self.past] > 0)
            return float(max(0, actual[chosen].sum() + prior * otherwise) / (expected[chosen].sum() + prior))

        for kind, name in set(zip(self.kind, self.occasion, strict=True)) - {("", "")}:
            of_kind = self.kind == kind
            effects[of_kind & (self.occasion == name)] = ratio(of_kind & (self.occasion == name), ratio(of_kind, 1))
        return effects


def _by_weekday(orders: np.ndarray, is_ordinary: np.ndarray, dates: np.ndarray) -> np.ndarray:
    """Each day is compared with the week around it, so that growth is not taken for a weekday's."""
    around = uniform_filter1d(orders * is_ordinary, 7) / uniform_filter1d(1.0 * is_ordinary, 7).clip(1e-9)
    counted = is_ordinary & (np.arange(len(orders)) >= len(orders) - 7 * WEEKDAY_WEEKS)
    sold, expected = (np.bincount(dates[: len(orders)] % 7, each * counted, 7) for each in (orders, around))
    shares = (sold + PRIOR_ORDERS / 7) / (expected + PRIOR_ORDERS / 7)
    return np.asarray((shares / shares.mean())[dates % 7])


def _by_day_of_month(orders: np.ndarray, usual: np.ndarray, dates: np.ndarray) -> np.ndarray:
    """As for pay days, or billing. It counts as far as the odd months and the even ones agree on it."""
    days = pl.Series(dates).cast(pl.Date)
    day, is_odd = days.dt.day().to_numpy() - 1, (days.dt.month().to_numpy() % 2 > 0)[: len(orders)]
    if len(orders) < MIN_MONTHS * 30:
        return np.ones(len(dates))
    expected = usual * uniform_filter1d(orders * (usual > 0), 31) / uniform_filter1d(usual, 31).clip(1e-9)

    def shares(counted: np.ndarray) -> np.ndarray:
        sold, wanted = (np.bincount(day[: len(orders)], each * counted, 31) for each in (orders, expected))
        return np.asarray((sold + 1) / (wanted + 1) - 1)

    odd, even = shares((usual > 0) & is_odd), shares((usual > 0) & ~is_odd)
    agreement = odd @ even / (np.linalg.norm(odd) * np.linalg.norm(even) + 1e-9)
    return np.asarray(
        1 + shares(usual > 0)[day] * (2 * agreement / (1 + agreement) if agreement > MIN_AGREEMENT else 0)
    )


def _closed_again(was_closed: np.ndarray, dates: np.ndarray) -> np.ndarray:
    """For the days ahead. A closure comes again if it was over the new year, or on the same dates in two years."""
    runs, is_year_end = label(was_closed)[0], pl.Series(dates).cast(pl.Date).dt.ordinal_day().to_numpy() >= 359
    is_yearly = was_closed & np.isin(runs, runs[is_year_end[: len(runs)]])
    is_yearly[YEAR_DAYS:] |= was_closed[YEAR_DAYS:] & was_closed[: max(0, len(runs) - YEAR_DAYS)]
    last_time = len(runs) - YEAR_DAYS + np.arange(len(dates) - len(runs)) % YEAR_DAYS
    return np.asarray((last_time >= 0) & is_yearly[last_time.clip(0)])
