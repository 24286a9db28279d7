"""The first hold-out window, on which the extra blocks are scored with three seeds."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
from scipy import sparse

from benchmarks.logs import Backtest, Log
from ubp_platform.embedding.loading import choose_device
from ubp_platform.embedding.training import Trainer
from ubp_platform.evaluation.metrics import list_scores
from ubp_platform.features.dataset import Dataset
from ubp_platform.features.purchases import Purchases, bought_next, popularity, purchase_counts
from ubp_platform.methods.pisa import memory
from ubp_platform.methods.top_products import Scorer, Wish, as_lists, block_scorer, top_products
from ubp_platform.model import ENCODERS
from ubp_platform.tasks.recommendation_scores import K, next_buyers

SEEDS = (0, 1, 2)
Figures = dict[str, float]


@dataclass
class Window:
    """The clients who had bought before the hold-out and bought in its first window."""

    backtest: Backtest

    @staticmethod
    @cache
    def of(log: Log) -> "Window":
        return Window(log.backtest())

    def __post_init__(self) -> None:
        self.data: Dataset = self.backtest.data
        self.cutoff, horizon_days = self.data.timeline.holdout_start, self.data.config.time.horizon_days
        self.snapshots = next_buyers(self.data, self.cutoff, horizon_days)
        self.clients, self.purchases = self.snapshots["client_index"].to_numpy(), Purchases(self.data, self.snapshots)
        self.had = purchase_counts(self.data, self.clients, self.cutoff, np.inf).sign()
        self.bought = bought_next(self.data, self.clients, self.cutoff, horizon_days)
        self.novel = sparse.csr_array(self.bought - self.bought.multiply(self.had))
        sales, self.popularity = (popularity(self.data, self.cutoff, *ever) for ever in ([np.inf], []))
        self.is_sold, self.tie_break = self.data.is_product & (sales > 0), self.popularity / (self.popularity.max() + 1)
        self.is_tail = self.is_sold & (sales < np.quantile(sales[self.is_sold], 0.8))
        self._defaults: dict[tuple[str, int], Any] = {}

    @cached_property
    def next_baskets(self) -> sparse.csr_array:
        futures = map(self.purchases.future, range(len(self.clients)))
        baskets = [np.unique(each.items[memory.session_numbers(each.seconds) == 0]) for each in futures]
        starts = np.cumsum([0, *map(len, baskets)])
        return sparse.csr_array((np.ones(starts[-1]), np.concatenate(baskets), starts), self.bought.shape)

    def lists(self, scorer: Scorer, repeats: bool, allowed: np.ndarray | None = None) -> np.ndarray:
        allowed = self.is_sold if allowed is None else allowed
        return as_lists(top_products(self.data, scorer, self.snapshots, Wish(K, repeats, allowed)), self.clients, K)

    def by_popularity(self, chunk: np.ndarray) -> np.ndarray:
        return np.tile(self.popularity, (len(chunk), 1))

    def scorer(self, block: Any, repeats: bool) -> Scorer:
        return block_scorer(self.data, block, self.snapshots, repeats)

    def dot_product(self, block: Any) -> Scorer:
        """The network alone, with none of the block's other signals."""
        clients, products = block.client_vectors(self.data, self.snapshots), block.product_vectors(self.data)
        return lambda chunk: clients[np.searchsorted(self.clients, chunk)] @ products.T

    def fitted(self, name: str, seed: int, **settings: Any) -> Any:
        """A block with the default settings is fitted once for all the measures."""
        if not settings and (name, seed) in self._defaults:
            return self._defaults[name, seed]
        block, model = ENCODERS[name](), self.backtest.model
        data = model.vocabulary.dataset(self.backtest.events, self.backtest.events.config.changed(**{name: settings}))
        data.precomputed = self.backtest.examples.precomputed()
        block.fit(data, self.backtest.examples, Trainer(name, seed, choose_device(data.config.compute.device)))
        return block if settings else self._defaults.setdefault((name, seed), block)

    def compare(
        self, name: str, variants: dict[str, dict[str, Any]], score: Callable[["Window", Any], Figures]
    ) -> dict[str, Any]:
        return {
            variant: over_seeds([score(self, self.fitted(name, seed, **settings)) for seed in SEEDS])
            for variant, settings in variants.items()
        }


def over_seeds(runs: list[Figures]) -> dict[str, str]:
    """The mean, and the standard deviation between seeds."""
    return {
        key: f"{np.mean(values := [run[key] for run in runs]):.4f} ± {np.std(values, ddof=1):.4f}" for key in runs[0]
    }


def ndcg(lists: np.ndarray, targets: sparse.csr_array) -> float:
    return float(np.nanmean(list_scores(lists, targets)["ndcg"]))


def repeat_scores(lists: np.ndarray, targets: sparse.csr_array, had: sparse.csr_array) -> Figures:
    """NDCG of the same lists on what was and was not bought before; and the share of repeats, less the true one."""
    repeats, scored = sparse.csr_array(targets.multiply(had)), targets.sum(1) > 0
    listed = had[np.arange(len(lists)).repeat(lists.shape[1]), lists.ravel()].reshape(lists.shape).mean(1)
    bias = float((listed[scored] - repeats.sum(1)[scored] / targets.sum(1)[scored]).mean())
    return {"rep": ndcg(lists, repeats), "exp": ndcg(lists, targets - repeats), "rep_bias": bias}
