"""Whom to send which offer, and whether that is known to earn more than one offer for everyone.

A *prediction* has a row for each customer: their usual spend, and what each offer adds to it.
A *policy* gives each customer an arm.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
from scipy.stats import norm

from ubp_platform.marketing.campaigns.offers import Terms

BISECTIONS = 40
_DEVIATIONS = norm.isf(0.025)


@dataclass(frozen=True)
class Judgement:
    """Policies, tried on the campaign's own customers. Each one's prediction is by a model that had not seen them."""

    terms: Terms
    arms: np.ndarray
    spend: np.ndarray
    prediction: np.ndarray
    budget: float = np.inf  # for each customer

    @cached_property
    def is_targeted(self) -> bool:
        """It must beat every offer and sending nothing, so it gains nothing from a runner-up's bad luck."""
        return all(_estimate(self._targeted - each)[1] > 0 for each in self._single.T)

    @cached_property
    def best(self) -> int:
        """The best single arm, which may be to send nothing."""
        return int(self._single.mean(0).argmax())

    def table(self, churn: np.ndarray) -> pl.DataFrame:
        """Each policy's profit for each customer, over sending nothing; and its lead over the best single offer."""
        offer, count = self.best or int(self._gains.mean(0)[1:].argmax()) + 1, len(self.arms)
        mailed = min(np.count_nonzero(self._policy), round(self._reach[offer] * count))
        is_at_risk = np.argsort(np.argsort(-churn, kind="stable")) < mailed
        policies = {
            "targeted": (None, self._policy > 0, self._targeted),
            "the best single offer": (self.best, self._reach[self.best] * (self.best > 0), self._single[:, self.best]),
            "the highest churn first": (offer, is_at_risk, self._gains[:, offer] * is_at_risk),
        }
        rows = [
            (name, self.terms.names[arm] if arm else None, np.mean(share), *_estimate(gains), *lead)
            for name, (arm, share, gains) in policies.items()
            for lead in [_estimate(gains - self._single[:, self.best])]
        ]
        figures = dict.fromkeys(["mailed_share", "profit", "low", "high", "lead", "lead_low", "lead_high"], pl.Float64)
        return pl.DataFrame(rows, {"policy": pl.String, "offer": pl.String} | figures, orient="row")

    @property
    def targeted_range(self) -> tuple[float, float]:
        """Of what targeting earns over sending nothing, for each customer, mailed or not."""
        return _estimate(self._targeted)[1:]

    def verdict(self) -> str:
        lead, low, high = _estimate(self._targeted - self._single[:, self.best])
        rule = f"{self.terms.names[self.best]} for everyone" if self.best else "sending nothing"
        rule += " whom the budget reaches" * bool(self._reach[self.best] < 1)
        found = f"{lead:+,.2f} for each customer, out of sample (95% interval: {low:+,.2f} to {high:+,.2f})"
        if self.is_targeted:
            return f"Targeting beats the best single choice, which is {rule}, by {found}."
        unsure = ", but it may not beat the next best choice" * (low > 0)
        return (
            f"Targeting could not be shown to beat the best single choice, so that is what is recommended: {rule}. "
            f"Targeting differs from it by {found}{unsure}."
        )

    def recommend(self, prediction: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For other customers: an arm each, what it is expected to earn over sending nothing, and to cost."""
        (gains, costs), rows = self._expected(prediction), np.arange(len(prediction))
        budget = self.budget * max(1, len(rows)) * (1 + 1e-9)
        if self.is_targeted:
            policy = allocate(gains, costs, budget)
            return policy, gains[rows, policy], costs[rows, policy]
        order, policy = np.argsort(-gains[:, self.best], kind="stable"), np.zeros(len(rows), int)
        policy[order[costs[order, self.best].cumsum() <= budget]] = self.best
        return policy, self._gains[:, self.best].mean() * (policy > 0), costs[rows, policy]

    @cached_property
    def _shares(self) -> np.ndarray:
        return np.asarray(np.bincount(self.arms) / len(self.arms))

    def _spends(self, prediction: np.ndarray) -> np.ndarray:
        """Under each arm. The usual spend is a mean over them all."""
        effects = np.column_stack([np.zeros(len(prediction)), prediction[:, 1:]])
        return np.asarray(prediction[:, :1] + effects - (effects @ self._shares)[:, None])

    def _expected(self, prediction: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each arm's gain over the control, and its cost."""
        profits = self.terms.profit(spends := self._spends(prediction))
        return profits - profits[:, :1], self.terms.cost(spends.clip(0))

    @cached_property
    def _gains(self) -> np.ndarray:
        """Doubly robust: the prediction, corrected by its error in the arm that the customer was really drawn for."""
        spends, is_drawn = self._spends(self.prediction), np.eye(len(self._shares))[self.arms]
        profits = self.terms.profit(spends + is_drawn / self._shares * (self.spend[:, None] - spends))
        return np.asarray(profits - profits[:, :1])

    @cached_property
    def _policy(self) -> np.ndarray:
        return allocate(*self._expected(self.prediction), self.budget * len(self.arms))

    @cached_property
    def _targeted(self) -> np.ndarray:
        return np.asarray(self._gains[np.arange(len(self.arms)), self._policy])

    @cached_property
    def _reach(self) -> np.ndarray:
        """The share of the customers to whom the budget can send each offer."""
        costs = self._expected(self.prediction)[1].mean(0)
        return np.divide(self.budget, costs, out=np.ones(len(costs)), where=costs > self.budget)

    @cached_property
    def _single(self) -> np.ndarray:
        return np.asarray(self._gains * self._reach)


def allocate(gains: np.ndarray, costs: np.ndarray, budget: float) -> np.ndarray:
    """The policy that gains most within a budget: money is given a price, which rises until the budget holds."""
    rows = np.arange(len(gains))

    def at(price: float) -> np.ndarray:
        return np.asarray((gains - price * costs).argmax(1))

    if costs[rows, at(0)].sum() <= budget:
        return at(0)
    low, high = 0.0, 2 * float((gains[costs > 0] / costs[costs > 0]).max())
    for _ in range(BISECTIONS):
        middle = np.sqrt(low * high) or high / 1_000
        low, high = (middle, high) if costs[rows, at(middle)].sum() > budget else (low, middle)
    # Those who are on the edge share what is left.
    over, within = at(low), at(high)
    fits = (costs[rows, over] - costs[rows, within]).cumsum() <= budget - costs[rows, within].sum()
    return np.where(fits, over, within)


def _estimate(values: np.ndarray) -> tuple[float, float, float]:
    mean, reach = values.mean(), _DEVIATIONS * values.std() / np.sqrt(len(values) - 1)
    return float(mean), float(mean - reach), float(mean + reach)
