"""How a week's new customers go on ordering as they age, apart from what the calendar does to everyone."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

# A log begins with its shop's old customers, who only look new, and the best of them come first.
START_ENDS_DAYS = np.array([14, 28, 56, 91, 182, 364])
YOUNG_DAYS, LIFE_DAYS = 14, 60  # over which a first rush dies down, and the slow fading sets in
ROUNDS, PRIOR_ORDERS = 4, 30
STEADINESS = 50  # where fading and a falling calendar would explain the same, this makes it fading


@dataclass(frozen=True)
class Cohorts:
    fading: np.ndarray  # the size of a new customer's first rush, and the power of their age by which they then slow
    by_start: np.ndarray  # their rate when new, by how early in the log they came

    @classmethod
    def fit(cls, born: np.ndarray, exposure: np.ndarray, orders: np.ndarray) -> "Cohorts":
        """Both are cohorts by days: their customers times the day's usual trade, and their repeat orders."""
        weeks, start = np.arange(0, orders.shape[1], 7), _start(born)
        exposure, orders = (np.add.reduceat(each, weeks, 1) for each in (exposure, orders * (exposure > 0)))
        of_week, of_start = orders.sum(0), np.bincount(start, orders.sum(1), len(START_ENDS_DAYS) + 1)

        def given(fading: np.ndarray) -> tuple[float, np.ndarray]:
            aged, by_start = exposure * _aged(born, weeks + 3, fading), np.ones(len(of_start))
            for _ in range(ROUNDS):  # each of the two in turn, given the other
                by_week = (of_week + 1e-3) / (by_start[start] @ aged + 1e-3)
                by_start = _each_like_the_last(of_start, np.bincount(start, aged @ by_week, len(of_start)))
            expected, logs = by_start[start, None] * aged * by_week, np.log(by_week)
            unsteady = (logs - np.average(logs, weights=of_week + 1e-9)) ** 2 @ np.minimum(of_week, STEADINESS)
            return expected.sum() - (orders * np.log(expected + 1e-12)).sum() + unsteady, by_start

        fading = minimize(lambda each: given(each)[0] + each @ each, np.zeros(2), bounds=[(0, 4), (0, 3)]).x
        return cls(fading, given(fading)[1])

    def rates(self, born: np.ndarray, days: np.ndarray) -> np.ndarray:
        """Cohorts by days: a customer's orders, but for the calendar."""
        return np.asarray(_aged(born, days, self.fading) * self.by_start[_start(born), None])


def _aged(born: np.ndarray, days: np.ndarray, fading: np.ndarray) -> np.ndarray:
    age = (days - born[:, None]).clip(0)
    return np.asarray(np.exp(fading[0] * np.exp(-age / YOUNG_DAYS)) * (1 + age / LIFE_DAYS) ** -fading[1])


def _each_like_the_last(orders: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """A group with few orders, or one that has not been seen yet, is taken to be like the one before it."""
    rates = [(orders.sum() + 1e-3) / (expected.sum() + 1e-3)]
    for seen, wanted in zip(orders, expected, strict=True):
        rates.append((seen + PRIOR_ORDERS) / (wanted + PRIOR_ORDERS / rates[-1]))
    return np.array(rates[1:])


def _start(born: np.ndarray) -> np.ndarray:
    return np.asarray(np.searchsorted(START_ENDS_DAYS, born, "right"))
