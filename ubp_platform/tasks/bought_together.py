"""What is bought in the same order as some products."""

from dataclasses import dataclass
from datetime import date

import numpy as np
import polars as pl
from scipy import sparse

from ubp_platform.errors import UbpError
from ubp_platform.evaluation.intervals import Trial
from ubp_platform.evaluation.metrics import list_metric
from ubp_platform.features.dataset import Dataset
from ubp_platform.features.linear import indicator
from ubp_platform.history.timeline import EPOCH, SECONDS_PER_DAY, window_end
from ubp_platform.methods.top_products import chunks, top_columns
from ubp_platform.tasks.backtest import Question
from ubp_platform.tasks.shop import Shop

HALF_LIFE_DAYS, POPULAR_HALF_LIFE_DAYS = 60, 14
PRIOR_ORDERS = 3  # of the shop's usual mix, which a rare product's few orders are blended with
MAX_EVENTS, TESTED_ORDERS, TESTED_K = 20_000_000, 2_000, 10


@dataclass(frozen=True)
class Baskets:
    contents: sparse.csr_array  # orders by items, 1 where the order has the product
    age_days: np.ndarray

    @classmethod
    def between(cls, data: Dataset, start: date, end: date) -> "Baskets":
        """Of a very large log, those of the first customers."""
        history, first, last = data.history, *((day - EPOCH).days * SECONDS_PER_DAY for day in (start, end))
        starts = history.basket_start[: np.searchsorted(history.basket_start, min(MAX_EVENTS, history.size), "right")]
        items = history.item[: starts[-1]]
        rows = sparse.csr_array(
            (data.is_product[items].astype(np.float32), items.copy(), starts.copy()), (len(starts) - 1, len(data.items))
        )
        seconds = history.second(starts[:-1])
        chosen = history.is_type(starts[:-1], ["purchase"]) & (seconds >= first) & (seconds < last)
        contents = rows[chosen]
        contents.sum_duplicates()
        contents.eliminate_zeros()
        return cls(contents.sign(), (last - seconds[chosen]) / SECONDS_PER_DAY)

    def partners(self, is_given: np.ndarray, count: int) -> pl.DataFrame:
        """`item_index`, `orders`, `share` and `lift` of what goes best with some items."""
        given = sparse.csr_array(is_given[None].astype(np.float32))
        orders = (((self.contents @ given.T).toarray()[:, 0] > 0) @ self.contents).astype(int)
        shares, scores = self.shares(given)[0], self.scores(given)[0]
        items = np.flatnonzero(scores * orders)
        items = items[np.argsort(-scores[items], kind="stable")[:count]]
        lifts = shares[items] / self.popularity()[items]
        return pl.DataFrame({"item_index": items, "orders": orders[items], "share": shares[items], "lift": lifts})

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


@dataclass(frozen=True)
class BoughtTogether(Question):
    """From one product of each later order, name the others."""

    def trial(self, before: Shop, today: Shop, days: int) -> Trial:
        data, rng = today.data, np.random.default_rng(today.seed)
        known = Baskets.between(data, data.timeline.first_day, before.as_of)
        later = Baskets.between(data, before.as_of, window_end(before.as_of, days)).contents
        later = later[rng.permutation(np.flatnonzero(np.diff(later.indptr) > 1))[:TESTED_ORDERS]]
        if not later.shape[0]:
            raise UbpError(f"There is nothing to test on: no order from {before.as_of} on has two products.")
        given = indicator(later.indices[rng.integers(later.indptr[:-1], later.indptr[1:])], later.shape[1])
        popular = known.popularity(POPULAR_HALF_LIFE_DAYS)
        scorers = {"profile": known.scores, "popularity": lambda part: np.where(part.toarray() > 0, 0, popular)}
        parts = [given[rows] for rows in chunks(np.arange(later.shape[0]), later.shape[1])]
        lists = {
            name: np.vstack([top_columns(scorer(part), TESTED_K) for part in parts]) for name, scorer in scorers.items()
        }
        return Trial(lists, later - given, {f"{name}_at_10": list_metric(name) for name in ("recall", "hit_rate")})
