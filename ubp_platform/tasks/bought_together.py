"""What is bought in the same order as some products."""

from dataclasses import dataclass
from datetime import date
from typing import Any

import numpy as np
from scipy import sparse

from ubp_platform.errors import UbpError
from ubp_platform.features.dataset import Dataset
from ubp_platform.features.linear import indicator
from ubp_platform.history.calendar import EPOCH
from ubp_platform.history.timeline import SECONDS_PER_DAY
from ubp_platform.methods.top_products import chunks, top_columns
from ubp_platform.serving.questions.facts import backtest_facts, means_of

HALF_LIFE_DAYS, POPULAR_HALF_LIFE_DAYS = 60, 14
PRIOR_ORDERS = 3  # of the shop's usual mix, which a rare product's few orders are blended with
MAX_EVENTS, TESTED_ORDERS, TESTED_K = 20_000_000, 2_000, 10


@dataclass(frozen=True)
class Baskets:
    contents: sparse.csr_array  # orders by items, 1 where the order has the product
    age_days: np.ndarray

    @classmethod
    def between(cls, data: Dataset, start: date, end: date) -> "Baskets":
        """Of a very large log, those of the first clients."""
        history, first, last = data.history, *((day - EPOCH).days * SECONDS_PER_DAY for day in (start, end))
        starts = history.basket_start[: np.searchsorted(history.basket_start, MAX_EVENTS, "right")]
        items = history.item[: starts[-1]]
        rows = sparse.csr_array(
            (data.is_product[items].astype(np.float32), items.copy(), starts.copy()), (len(starts) - 1, len(data.items))
        )
        seconds, is_order = (
            history.second(starts[:-1]),
            np.equal(history.event_types, "purchase")[history.kind[starts[:-1]]],
        )
        chosen = is_order & (seconds >= first) & (seconds < last)
        contents = rows[chosen]
        contents.sum_duplicates()
        contents.eliminate_zeros()
        return cls(contents.sign(), (last - seconds[chosen]) / SECONDS_PER_DAY)

    def popularity(self, half_life_days: float = HALF_LIFE_DAYS) -> np.ndarray:
        """For each item, the share of recent orders that have it."""
        weights = np.exp2(-self.age_days / half_life_days)
        return np.asarray(weights @ self.contents / weights.sum())

    def shares(self, given: sparse.csr_array) -> np.ndarray:
        """For each row of given items: the share of the orders with one of them that have each item."""
        weights = sparse.csr_array(given @ self.contents.T * np.exp2(-self.age_days / HALF_LIFE_DAYS))
        together = (weights @ self.contents).toarray() + PRIOR_ORDERS * self.popularity()
        return np.asarray(together / (weights.sum(1) + PRIOR_ORDERS)[:, None])

    def scores(self, given: sparse.csr_array) -> np.ndarray:
        """The shares, with half of each product's latest trend; 0 for the given products themselves."""
        trend = (self.popularity(POPULAR_HALF_LIFE_DAYS) + 1e-4) / (self.popularity() + 1e-4)
        return np.where(given.toarray() > 0, 0, self.shares(given) * np.sqrt(trend))


def backtest_baskets(data: Dataset) -> dict[str, Any]:
    """From one product of each later order, name the others."""
    timeline, rng = data.timeline, np.random.default_rng(0)
    known = Baskets.between(data, timeline.first_day, timeline.holdout_start)
    later = Baskets.between(data, timeline.holdout_start, timeline.holdout_end).contents
    later = later[rng.permutation(np.flatnonzero(np.diff(later.indptr) > 1))[:TESTED_ORDERS]]
    if not later.shape[0]:
        raise UbpError(f"There is nothing to test on: no order from {timeline.holdout_start} on has two products.")
    given = indicator(later.indices[rng.integers(later.indptr[:-1], later.indptr[1:])], later.shape[1])
    rest, popular = later - given, known.popularity(POPULAR_HALF_LIFE_DAYS)
    scorers = {"profile": known.scores, "popularity": lambda part: np.where(part.toarray() > 0, 0, popular)}
    methods = {}
    for name, scorer in scorers.items():
        parts = chunks(np.arange(later.shape[0]), later.shape[1])
        lists = np.vstack([top_columns(scorer(given[part]), TESTED_K) for part in parts])
        hits = rest[np.arange(len(lists)).repeat(lists.shape[1]), lists.ravel()].reshape(lists.shape).sum(1)
        methods[name] = means_of({"recall_at_10": hits / rest.sum(1), "hit_rate_at_10": hits > 0})
    days = (timeline.holdout_end - timeline.holdout_start).days
    return backtest_facts("ranking", timeline.holdout_start, days, later.shape[0], methods)
