"""The statistics of one random group against another, adjusted for what was known of each customer before."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import binomtest, norm

POWER, PERMUTATIONS = 0.8, 4_000
FINAL_RISK, EARLY_RISK = 0.045, 0.005  # of a false verdict. All the looks before the end share the second
LEAST_DRAWN_RISK = 0.005  # the permutations say little of a smaller one
DRAWN_CUSTOMERS = 1_000  # who differ most from their prediction. The sum of all the others is as good as normal
WORTHWHILE_LIFT = 0.1  # of the other group's mean: an interval that leaves room for more has not settled anything


class Lift(NamedTuple):
    lift: float
    low: float
    high: float

    def verdict(self, usual: float) -> str:
        if self.low > 0 or self.high < 0:
            return "higher" if self.low > 0 else "lower"
        return "no effect" if max(self.high, -self.low) < WORTHWHILE_LIFT * usual else "too small to tell"


def risk_on(day: int, horizon_days: int, comparisons: int = 1) -> float:
    """The chance that one interval misses, such that of all of them, on all the days, any does at most once in 20."""
    return (FINAL_RISK if day >= horizon_days else EARLY_RISK / (horizon_days - 1)) / comparisons


def detectable_lift(rate: float, mailed: int, control: int, comparisons: int = 1) -> float:
    """The rise in a purchase rate that the last report finds four times in five, by Cohen's arcsine formula."""
    angle = (norm.isf(FINAL_RISK / comparisons / 2) + norm.ppf(POWER)) * np.sqrt(1 / mailed + 1 / control) / 2
    return float(np.sin(min(np.arcsin(np.sqrt(rate)) + angle, np.pi / 2)) ** 2 - rate)


@dataclass(frozen=True)
class Comparison:
    is_mailed: np.ndarray
    before: Sequence[Any]  # columns, of what was known or predicted of each customer at the start
    risk: float

    def of_rate(self, bought: np.ndarray) -> Lift:
        """With Newcombe's interval, which holds where few or none buy, narrowed by what the adjustment explains."""
        groups, left = (bought[self.is_mailed], bought[~self.is_mailed]), self._unexplained(bought)
        mailed, control = (group.mean() for group in groups)
        ours, theirs = (binomtest(int(each.sum()), len(each)).proportion_ci(1 - self.risk, "wilson") for each in groups)
        narrowed = (left.std() + 1e-9) / (bought.std() + 1e-9) * self.is_mailed.std() / self._arm.std()
        below = np.hypot(mailed - ours.low, theirs.high - control) * narrowed
        above = np.hypot(ours.high - mailed, control - theirs.low) * narrowed
        return Lift(lift := self._lift(left), float(lift - below), float(lift + above))

    def of_spend(self, spend: np.ndarray, seed: int = 0) -> Lift:
        """With the lifts that a permutation test does not reject. A few huge orders would mislead a t-interval."""
        left = np.column_stack([self._unexplained(spend), self._arm])
        gaps = left[self.is_mailed].sum(0) - _redrawn_sums(left, int(self.is_mailed.sum()), seed)
        # For each other draw, the lift at which it would look just as the real one does.
        bounds = np.divide(*gaps[gaps[:, 1] > 1e-9].T)
        lift, drawn = self._lift(left[:, 0]), max(self.risk, LEAST_DRAWN_RISK)
        ends = np.quantile(bounds, [drawn / 2, 1 - drawn / 2], method="weibull") - lift
        return Lift(lift, *(lift + ends * norm.isf(self.risk / 2) / norm.isf(drawn / 2)).tolist())

    def _lift(self, left: np.ndarray) -> float:
        return float(left @ self._arm / (self._arm @ self._arm))

    @cached_property
    def _arm(self) -> np.ndarray:
        return self._unexplained(self.is_mailed)

    def _unexplained(self, values: np.ndarray) -> np.ndarray:
        known = np.column_stack([np.ones(len(values)), *self.before])
        return np.asarray(values - known @ np.linalg.lstsq(known, values.astype(float), rcond=None)[0])


def _redrawn_sums(values: np.ndarray, mailed: int, seed: int) -> np.ndarray:
    """Draws by columns: the sums over the mailed group, had chance chosen another."""
    rng = np.random.default_rng(seed)
    large, rest = np.split(values[np.argsort(-abs(values[:, 0]), kind="stable")], [DRAWN_CUSTOMERS])
    chosen = np.array([rng.choice(len(values), len(large), replace=False) < mailed for _ in range(PERMUTATIONS)])
    others = mailed - chosen.sum(1, keepdims=True)
    if len(rest) < 2:
        return np.asarray(chosen @ large + others * rest.sum(0))
    noise = rng.multivariate_normal(np.zeros(2), np.cov(rest.T), PERMUTATIONS, check_valid="ignore")
    return np.asarray(chosen @ large + others * rest.mean(0) + noise * np.sqrt(others * (1 - others / len(rest))))
