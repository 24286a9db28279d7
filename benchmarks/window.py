"""The first hold-out window, on which the extra blocks are scored with three seeds."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from benchmarks.logs import Backtest
from ubp_platform.features.dataset import Dataset
from ubp_platform.features.purchases import Purchases
from ubp_platform.models.pisa import memory
from ubp_platform.models.registry import ENCODERS
from ubp_platform.models.training import Trainer
from ubp_platform.serving.ranking import Scorer, as_lists, bought_next, purchases, top_products
from ubp_platform.serving.recommender_scores import K, next_buyers

SEEDS = (0, 1, 2)
Figures = dict[str, float]


@dataclass
class Window:
    """The clients who had bought before the hold-out and bought in its first window."""

    backtest: Backtest

    def __post_init__(self) -> None:
        self.data: Dataset = self.backtest.data
        self.cutoff, horizon_days = self.data.timeline.holdout_start, self.data.config.time.horizon_days
        self.snapshots = next_buyers(self.data, self.cutoff, horizon_days)[1]
        self.clients, self.purchases = self.snapshots["client_index"].to_numpy(), Purchases(self.data, self.snapshots)
        self.had = purchases(self.data, self.clients, self.cutoff, np.inf).sign()
        self.bought = bought_next(self.data, self.clients, self.cutoff, horizon_days)
        self.novel = sparse.csr_array(self.bought - self.bought.multiply(self.had))

    @cached_property
    def next_baskets(self) -> sparse.csr_array:
        futures = map(self.purchases.future, range(len(self.clients)))
        baskets = [np.unique(each.items[memory.session_numbers(each.seconds) == 0]) for each in futures]
        starts = np.cumsum([0, *map(len, baskets)])
        return sparse.csr_array((np.ones(starts[-1]), np.concatenate(baskets), starts), self.bought.shape)

    def lists(self, scorer: Scorer, repeats: bool, allowed: np.ndarray | None = None) -> np.ndarray:
        allowed = self.data.is_product if allowed is None else allowed
        return as_lists(
            top_products(self.data, scorer, self.clients, self.cutoff, allowed, repeats, K), self.clients, K
        )

    def fitted(self, name: str, seed: int, **settings: Any) -> Any:
        block, model = ENCODERS[name](), self.backtest.model
        data = model.vocabulary.dataset(self.backtest.events, model.settings.changed(**{name: settings}))
        block.fit(data, self.backtest.examples, Trainer(name, seed))
        return block

    def compare(
        self, name: str, variants: dict[str, dict[str, Any]], score: Callable[["Window", Any], Figures]
    ) -> dict[str, Any]:
        def once(seed: int, settings: dict[str, Any]) -> Figures:
            started = time.monotonic()
            block = self.fitted(name, seed, **settings)
            return {"seconds": time.monotonic() - started} | score(self, block)

        return {variant: over_seeds([once(seed, settings) for seed in SEEDS]) for variant, settings in variants.items()}


def over_seeds(runs: list[Figures]) -> dict[str, str]:
    """The mean, and the standard deviation between seeds."""
    return {
        key: f"{np.mean(values := [run[key] for run in runs]):.4f} ± {np.std(values, ddof=1):.4f}" for key in runs[0]
    }
