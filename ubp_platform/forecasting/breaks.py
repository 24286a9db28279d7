"""Recent breaks in the orders that nobody has named. A smooth curve would follow them too little, or too far."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ubp_platform.forecasting.rules import YEAR_DAYS

WITHIN_DAYS, BEFORE_DAYS = 70, 28
MIN_RATIO, MIN_DEVIATIONS = 1.35, 4.5
MAX_PEAK_DAYS, DAYS_AFTER_PEAK = 24, 3
MIN_FALL_DAYS, LASTING_DAYS = 10, 21  # a rise must outlast any peak, since it may be a sale that is still on


@dataclass(frozen=True)
class Breaks:
    orders: np.ndarray
    usual: np.ndarray  # 0 for a day that says nothing

    def ended_peak(self) -> np.ndarray:
        """The days of a sale: far above the days on both sides, and not so a month or a year before."""
        days = len(self.orders)
        start, length = (each.ravel() for each in np.meshgrid(self._starts, np.arange(2, MAX_PEAK_DAYS)))
        start, end = (each[start + length <= days - DAYS_AFTER_PEAK] for each in (start, start + length))
        change, deviations = self._change(start, end)
        before = self._rate(start - BEFORE_DAYS, start)
        is_over = np.log(self._rate(end, end + 14) / before) < change / 2
        is_monthly = (start > 31) & (np.log(self._rate(start - 31, end - 29) / before) > change / 2)
        chosen = (change > 0) & is_over & ~is_monthly & self._is_news(start, end)
        found = np.zeros(days, bool)
        if chosen.any():
            best = np.argmax(deviations * chosen)
            found[start[best] : end[best]] = True
        return found

    def levels(self, ahead: int) -> np.ndarray:
        """For each day, past and ahead, against today. A fall that is still young is expected to pass, as most do."""
        (day, step), days = self._step(), len(self.orders)
        age = days - day
        undone = -np.expm1(-np.arange(ahead) / (2 * age)) * (age < LASTING_DAYS)
        return np.asarray(step ** -np.r_[np.arange(days) < day, undone])

    def _step(self) -> tuple[int, float]:
        """The day from which the orders have stayed at another level, and how many times the earlier one that is."""
        start, end = self._starts, np.full(len(self._starts), len(self.orders))
        change, deviations = self._change(start, end)
        # The end of a busy month is no fall, nor the end of a slow one a rise.
        is_new = (
            np.log(self._rate(start, end) / self._rate(start - 3 * BEFORE_DAYS, start - BEFORE_DAYS)) * change
            > 2 / 3 * change**2
        )
        still = np.log(self._rate(end - 7, end) / self._rate(start - BEFORE_DAYS, start))
        has_lasted = end - start >= np.where(change < 0, MIN_FALL_DAYS, MAX_PEAK_DAYS)
        if not (
            chosen := has_lasted
            & (is_new | (start < 2 * BEFORE_DAYS))
            & (abs(still - change) < abs(change) / 3)
            & self._is_news(start, end)
        ).any():
            return 0, 1
        best = np.argmax(abs(deviations) * chosen)
        return int(start[best]), float(np.exp(change[best] - self._a_year_before(start, end)[best]))

    def _is_news(self, start: np.ndarray, end: np.ndarray) -> np.ndarray:
        change, deviations = self._change(start, end)
        is_large = (abs(change) > np.log(MIN_RATIO)) & (abs(deviations) > MIN_DEVIATIONS)
        return np.asarray(is_large & (abs(self._a_year_before(start, end)) < abs(change) / 2))

    def _a_year_before(self, start: np.ndarray, end: np.ndarray) -> np.ndarray:
        return np.where(start >= YEAR_DAYS + 7, self._change(start - YEAR_DAYS, end - YEAR_DAYS)[0], 0)

    def _change(self, start: np.ndarray, end: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """In each window, against the weeks before it: in logarithms, and in standard deviations."""
        windows = (start, end), (start - BEFORE_DAYS, start)
        inside, before = (self._rate(*each) for each in windows)
        exposures = (self._total(self.usual, *each) + 1e-9 for each in windows)
        noise = np.sqrt(self._dispersion * sum(1 / each for each in exposures))
        return np.log(inside / before), 2 * (np.sqrt(inside) - np.sqrt(before)) / noise

    def _rate(self, start: np.ndarray, end: np.ndarray) -> np.ndarray:
        orders = self._total(self.orders * (self.usual > 0), start, end)
        return np.asarray((orders + 0.5) / (self._total(self.usual, start, end) + 1e-9))

    def _total(self, values: np.ndarray, start: np.ndarray, end: np.ndarray) -> np.ndarray:
        so_far = np.r_[0, values.cumsum()]
        return np.asarray(so_far[end.clip(0, len(values))] - so_far[start.clip(0, len(values))])

    @property
    def _starts(self) -> np.ndarray:
        return np.arange(max(BEFORE_DAYS, len(self.orders) - WITHIN_DAYS), len(self.orders))

    @cached_property
    def _dispersion(self) -> float:
        """How many times chance alone the usual difference between one day and the next is, as a variance."""
        is_read = self.usual > 0.3
        roots = 2 * np.sqrt((self.orders[is_read] / self.usual[is_read])[-2 * WITHIN_DAYS :])
        return float(max(1, np.median(np.diff(roots) ** 2) / 0.91)) if len(roots) > 1 else 1
