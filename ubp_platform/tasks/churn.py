"""The label that holds every item. It needs no pair features, so it has small trees of its own, on more cut-offs."""

import numpy as np
import polars as pl

from ubp_platform.features.customers import Features, Past, concat, take_rows
from ubp_platform.features.shop_statistics import ShopStatistics
from ubp_platform.tasks.learner import CLIENT_TREES, Learner, recency_weights
from ubp_platform.tasks.shop import Shop

EXAMPLES_PER_OUTCOME = 4_000  # at each cut-off


def churn_examples(
    shop: Shop, market: ShopStatistics, past: Past | None = None
) -> tuple[pl.DataFrame, Features, np.ndarray]:
    """The past buyers at the market's cut-off, their features, and whether each bought nothing in its window."""
    clients, visits = shop.learners
    past = past or shop.past(market, visits)
    buyers = np.flatnonzero(past.activity["purchase_days"])
    bought = np.diff(visits.bought(past.cutoff, past.cutoff + past.horizon_days).indptr)
    return clients[buyers], take_rows(market.client_features(past), buyers), bought[buyers] == 0


def churn_sample(shop: Shop, market: ShopStatistics, past: Past, rng: np.random.Generator) -> Features:
    """A bounded sample of each outcome, with the weights that undo the sampling."""
    _, features, churned = churn_examples(shop, market, past)
    weights = (np.bincount(churned, minlength=2) / EXAMPLES_PER_OUTCOME).clip(1)[churned.astype(int)]
    features |= {"churned": churned, "weight": weights, "age": np.full(len(churned), shop.today - market.past.cutoff)}
    return take_rows(features, np.flatnonzero(rng.random(len(weights)) < 1 / weights))


def fit_churn(samples: list[Features], seed: int) -> Learner:
    rows = concat(samples)
    churned, weights = rows.pop("churned"), rows.pop("weight") * recency_weights(rows.pop("age"))
    return Learner.fit(rows, churned, seed, weights=weights, **CLIENT_TREES)


def cycle_note(cycle_days: int, horizon_days: int) -> str:
    found = f"Most repeat purchases come {cycle_days} days after the one before, as in a subscription."
    if horizon_days >= cycle_days:
        return found
    return (
        f"{found} Churn over {horizon_days} days is near 1 for everyone who is not due to renew in them. To ask who "
        f"will cancel, set time.horizon_days to {cycle_days}."
    )
