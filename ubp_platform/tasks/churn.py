"""Churn: whether a past buyer buys nothing in the horizon."""

from dataclasses import replace

import numpy as np
import polars as pl
from scipy.special import expit

from ubp_platform.features.customers import Features, take_rows
from ubp_platform.tasks.calibration import busier, logit_shift
from ubp_platform.tasks.engine import CUSTOMER_TREES, FittedTask, Task, TrainingSet
from ubp_platform.tasks.shop import Cutoff, Shop

CUTOFFS, EXAMPLES_PER_OUTCOME = 20, 4_000
BLEND = 0.15  # the trees learned from the network's earlier weights, and so trust the later ones too little
MAX_PULL = 1.0  # in logits, so that a network cannot undo what the trees are sure of
GAP_CUSTOMERS = 1_000


class Churn(Task):
    trees = CUSTOMER_TREES | {"random_splits": True}
    half_life_days = 70
    grows = True
    lacks = "There is nothing to learn churn from: nobody had bought a whole horizon before the end of the data."

    def cutoffs(self, shop: Shop) -> list[int]:
        return shop.calendar.cutoffs(self.horizon_days, CUTOFFS)

    def examples(self, at: Cutoff, rng: np.random.Generator) -> TrainingSet:
        """A bounded sample of each outcome, with the weights that undo the sampling."""
        _, features, churned = _buyers(at)
        most = at.shop.data.growth.grown(EXAMPLES_PER_OUTCOME, 1)
        weights = (np.bincount(churned, minlength=2) / most).clip(1)[churned.astype(int)]
        rows = np.flatnonzero(rng.random(len(weights)) < 1 / weights)
        return TrainingSet(take_rows(features, rows), churned[rows], weights[rows])


class ChurnScorer:
    """The trees, pulled a little towards the network, and brought to the rate that is forecast."""

    def __init__(self, fitted: FittedTask, now: Cutoff) -> None:
        self.fitted, self.shop = fitted, now.shop
        self.gap = self._usual_gap(now)
        self.shift = self._level_shift(now)

    def probabilities(self, features: Features, network_purchase: np.ndarray) -> np.ndarray:
        return np.asarray(expit(self._scores(features, network_purchase, self.gap) + self.shift))

    def _scores(self, features: Features, network_purchase: np.ndarray, usual_gap: float) -> np.ndarray:
        scores = self.fitted.score(features)
        gap = np.nan_to_num(-network_purchase - scores) - usual_gap
        return np.asarray(scores + BLEND * gap.clip(-MAX_PULL, MAX_PULL))

    def _usual_gap(self, at: Cutoff) -> float:
        """The network saw buyers more often than they occur, so all its logits are off by about this much."""
        customers, features, _ = _buyers(at)
        if not len(rows := np.arange(0, len(customers), len(customers) // GAP_CUSTOMERS + 1)):
            return 0
        purchase = self.shop.networks.purchase(self.shop.data, at.date, customers[rows])
        return float(np.median(np.nan_to_num(-purchase - self.fitted.score(take_rows(features, rows)))))

    def _level_shift(self, now: Cutoff) -> float:
        """To the rate of the latest usual window, changed as the forecast expects the orders to change.

        In a subscription, it is the trees that know who is due, so only their error on that window is taken over.
        """
        then = replace(now, day=self.shop.calendar.level_cutoff(now.horizon_days))
        if not len(churned := _buyers(then)[2]):
            return 0
        at = then if self.shop.visits.cycle_days() else now
        customers, features, _ = _buyers(at)
        purchase = self.shop.networks.purchase(self.shop.data, at.date, customers)
        scores = self._scores(features, purchase, self.gap if at is now else self._usual_gap(at))
        change = self.shop.change_since(then.day, now.horizon_days)[0] if at is now else 1
        return logit_shift(scores, 1 - busier(-scores, 1 - churned.mean(), change))


def _buyers(at: Cutoff) -> tuple[pl.DataFrame, Features, np.ndarray]:
    """The sample's past buyers, their features, and whether each bought nothing in the horizon."""
    rows = np.flatnonzero(at.past.activity["purchase_days"])
    churned = np.diff(at.bought_next().indptr)[rows] == 0
    return at.shop.sample.customers[rows], take_rows(at.statistics.client_features(at.past), rows), churned


def cycle_note(cycle_days: int, horizon_days: int) -> str:
    found = f"Most repeat purchases come {cycle_days} days after the one before, as in a subscription."
    if horizon_days >= cycle_days:
        return found
    return (
        f"{found} Churn over {horizon_days} days is near 1 for everyone who is not due to renew in them. To ask who "
        f"will cancel, set time.horizon_days to {cycle_days}."
    )
