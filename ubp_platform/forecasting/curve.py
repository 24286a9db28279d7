"""One rate over time: a Gaussian process on its weekly logarithm.

It is a sum of parts, whose sizes are those that make the history likeliest. So a shop gets a season only if its years
resemble each other, and growth only if that has lasted.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.optimize import minimize

YEAR_DAYS = 365.25
# Each part's usual size, as a standard deviation of the logarithm. A shop's own may be some times more or less.
USUAL = {"growth": 0.3, "bends": 0.1, "drift": 0.1, "season": 0.15, "spells": 0.06, "noise": 0.06}
SPREAD = 0.8  # of the logarithms of those sizes
BEND_YEARS, SEASON_YEARS, SPELL_YEARS = 1.0, 0.15, 0.04
TREND_REACH = 0.3  # a trend dies down over this share of the time for which it has been seen
UNKNOWN_SEASON = 0.2  # the size of one that a short history cannot show
OUTLIER_DEVIATIONS, LAUNCHED_SHARE = 2.5, 0.4


@dataclass(frozen=True)
class Curve:
    """Days count from the as-of date, so those of the history are negative."""

    years: np.ndarray  # of each week that it has seen
    sizes: np.ndarray
    covariance: np.ndarray
    weights: np.ndarray
    centre: float
    is_seasonal: bool

    @classmethod
    def fit(cls, totals: np.ndarray, exposure: np.ndarray, counts: np.ndarray, is_seasonal: bool) -> "Curve":
        """Of `totals` over `exposure`, each with a value for every past day. `counts` are the events behind a total."""
        week = (np.arange(len(totals)) - len(totals)) // 7
        week, is_seen = week - week[0], exposure > 0
        sums = [
            np.bincount(week, each * is_seen)
            for each in (totals, exposure, counts, np.arange(-len(week), 0) + 0.5, 1.0)
        ]
        is_read = sums[1] > 0
        # A shop's first steps multiply its sales as nothing later does.
        is_read &= np.maximum.accumulate(sums[2] >= LAUNCHED_SHARE * np.median(sums[2]))
        total, exposed, count, days, seen = (each[is_read] for each in sums)
        # A week with nothing, or with more returned than sold, counts as half an event.
        least = 0.5 * max(total.sum(), 1e-9) / max(count.sum(), 1)
        logs = np.log(np.maximum(total, least) / exposed)
        years, centre = days / seen / YEAR_DAYS, float(np.median(logs)) if len(logs) else -30.0
        parts = np.stack([*_kernels(years, years, is_seasonal), np.diag(7 / seen)])
        chance = 1 / (np.convolve(count, np.ones(5) / 5, "full")[2:-2] + 0.5) if len(count) else count
        sizes = np.array(list(USUAL.values()))
        for _ in range(2):  # a week that stands out alone is then taken to have been noisier
            sizes = _likeliest(parts, chance, logs - centre, sizes)
            inverse = np.linalg.inv(_covariance(parts, chance, sizes))
            surprise = (inverse @ (logs - centre)) ** 2 / inverse.diagonal()
            chance = chance + (surprise / OUTLIER_DEVIATIONS**2 - 1).clip(0) * 2 / inverse.diagonal()
        covariance = _covariance(parts, chance, sizes)
        curve = cls(years, sizes, covariance, np.linalg.solve(covariance, logs - centre), centre, is_seasonal)
        # A mean of logarithms is less than the mean, and leaves out the rare large week.
        fitted = curve._between(curve.years) @ curve.weights + centre
        ratio = np.clip(total.sum() / (np.exp(fitted) @ exposed + 1e-12), 0.5, 1.1 if total.any() else 0.5)
        return cls(years, sizes, covariance, curve.weights, centre + np.log(ratio), is_seasonal)

    def at(self, days: np.ndarray) -> np.ndarray:
        """Nothing is known beyond the next year, so later ones are taken to be like it."""
        distinct, places = np.unique(np.where(days > YEAR_DAYS, days % 364, days), return_inverse=True)
        years, reach = (distinct + 0.5) / YEAR_DAYS, -TREND_REACH * self.years.min(initial=-0.1)
        damped = np.where(years > 0, -reach * np.expm1(-years.clip(0) / reach), years)
        parts = np.r_[_kernels(damped, self.years, False)[:2], _kernels(years, self.years, self.is_seasonal)[2:]]
        logs = (1 + np.tensordot(self.sizes[:-1] ** 2, parts, 1)) @ self.weights + self.centre
        return np.asarray(np.exp(logs)[places])

    def doubt(self, days: int) -> np.ndarray:
        """The days ahead by the same: the covariance of their errors, each as a share of its day's rate."""
        ahead = (np.arange(days) + 0.5) / YEAR_DAYS
        between = self._between(ahead)
        own = 1 + np.tensordot(self.sizes[:-1] ** 2, _kernels(ahead, ahead, self.is_seasonal), 1)
        unknown = own - between @ np.linalg.solve(self.covariance, between.T) + np.eye(days) * 7 * self.sizes[-1] ** 2
        if not self.is_seasonal:
            from_now = np.exp(-ahead / SEASON_YEARS)
            season = np.exp(-abs(ahead[:, None] - ahead) / SEASON_YEARS) - np.outer(from_now, from_now)
            unknown += UNKNOWN_SEASON**2 * season
        return np.asarray(unknown)

    def _between(self, years: np.ndarray) -> np.ndarray:
        return np.asarray(1 + np.tensordot(self.sizes[:-1] ** 2, _kernels(years, self.years, self.is_seasonal), 1))


def _kernels(one: np.ndarray, other: np.ndarray, is_seasonal: bool) -> np.ndarray:
    """How each part of `USUAL` but the noise goes together at two times."""
    apart = abs(one[:, None] - other)
    bent, in_year = np.sqrt(3) * apart / BEND_YEARS, abs((apart + 0.5) % 1 - 0.5)
    season = np.cosh((0.5 - in_year) / SEASON_YEARS) / np.cosh(0.5 / SEASON_YEARS)
    return np.stack(
        [
            np.outer(one, other),
            (1 + bent) * np.exp(-bent),
            (abs(one[:, None]) + abs(other) - apart) / 2,
            season * is_seasonal,
            np.exp(-apart / SPELL_YEARS),
        ]
    )


def _covariance(parts: np.ndarray, chance: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    return np.asarray(1 + np.tensordot(sizes**2, parts, 1) + np.diag(chance))


def _likeliest(parts: np.ndarray, chance: np.ndarray, logs: np.ndarray, start: np.ndarray) -> np.ndarray:
    usual = np.log(list(USUAL.values()))

    def loss(log_sizes: np.ndarray) -> tuple[float, np.ndarray]:
        factor = cho_factor(_covariance(parts, chance, np.exp(log_sizes)))
        inverse, off = cho_solve(factor, np.eye(len(logs))), (log_sizes - usual) / SPREAD
        weights = inverse @ logs
        slopes = np.exp(2 * log_sizes) * np.tensordot(parts, inverse - np.outer(weights, weights), 2)
        return logs @ weights / 2 + np.log(factor[0].diagonal()).sum() + off @ off / 2, slopes + off / SPREAD

    return (
        np.asarray(np.exp(minimize(loss, np.log(start), jac=True, bounds=[(-7, 2)] * len(usual)).x))
        if len(logs)
        else start
    )
