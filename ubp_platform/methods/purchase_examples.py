"""What a ranking block trains on: customers at past cut-offs, and the products that they went on to buy."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy import sparse

from ubp_platform.embedding.examples import Examples
from ubp_platform.embedding.walk_forward import Stages
from ubp_platform.errors import UbpError
from ubp_platform.features.dataset import Dataset
from ubp_platform.features.purchases import Purchases, log_popularity

BARRED = -1e4  # the offset of a product that cannot be chosen


@dataclass(frozen=True)
class PurchaseExamples:
    """A row is a customer who had bought a product by the cut-off, and bought one in the horizon."""

    stages: Stages
    purchases: Purchases
    targets: sparse.csr_array  # rows by items
    barred: sparse.csr_array  # the same: what could not have been a target
    seed: int

    @classmethod
    def of(cls, data: Dataset, drawn: Examples, seed: int, name: str, new_only: bool) -> "PurchaseExamples":
        """With `new_only`, a target is a product that the customer had not bought before, if the log has any such."""
        purchases, bought, barred = Purchases(data, drawn.snapshots), {}, []
        for row in range(len(drawn.snapshots)):
            if len(items := purchases.future(row).items) and len(had := purchases.past(row).items):
                had = np.unique(had) if new_only else np.zeros(0, int)
                if len(items := np.setdiff1d(items, had)):
                    bought[row] = items
                    barred.append(had)
        snapshots = drawn.snapshots[list(bought)]
        is_early = (snapshots["role"] == "encoder").to_numpy()
        stages = Stages.of(snapshots, is_early, data.config.time.horizon_days) if is_early.any() else None
        if not stages or not len(stages.first) or not len(stages.validation):
            if new_only:
                return cls.of(data, drawn, seed, name, new_only=False)
            raise UbpError(f"{name} needs customers who bought products more than once, and this log has too few.")
        targets, had = (_as_rows(lists, len(data.items)) for lists in (list(bought.values()), barred))
        return cls(stages, Purchases(data, snapshots), targets, had, seed)

    @property
    def snapshots(self) -> pl.DataFrame:
        return self.stages.snapshots

    def latest(self, rows: np.ndarray) -> np.ndarray:
        """The last of each customer's rows."""
        clients = self.snapshots["client_id"].rank("dense").to_numpy()
        return rows[::-1][np.unique(clients[rows[::-1]], return_index=True)[1]]

    def generator(self, batch: np.ndarray) -> np.random.Generator:
        """Fresh draws for every batch, and the same ones when training is repeated or resumed."""
        return np.random.default_rng([self.seed, *batch])

    def draw_targets(self, batch: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
        """Rows by `count` items."""
        starts = self.targets.indptr
        return self.targets.indices[rng.integers(starts[batch, None], starts[batch + 1, None], (len(batch), count))]


def _as_rows(lists: list[np.ndarray], width: int) -> sparse.csr_array:
    starts = np.cumsum([0, *map(len, lists)])
    return sparse.csr_array((np.ones(starts[-1], np.float32), np.concatenate(lists), starts), (len(lists), width))


class ProductChoices(NamedTuple):
    """The U products that a batch of B customers chooses among."""

    items: np.ndarray  # U
    targets: np.ndarray  # B x some: places in `items`
    offsets: np.ndarray  # B x U: added to the logits


class ChoiceSampler:
    """A batch's choices are its own targets, and some products drawn evenly.

    A best seller is among them more often, and would be pushed down for it. So the offsets take away the logarithm of
    that chance. They add that of the product's popularity, so that a network learns taste and not the season.
    """

    def __init__(self, data: Dataset, examples: PurchaseExamples, rows: np.ndarray, with_popularity: bool) -> None:
        self.examples, self.seen = examples, np.unique(examples.targets[rows].indices)
        self.window = examples.snapshots["cutoff"].rank("dense").to_numpy() - 1
        shares = sparse.csr_array(examples.targets / examples.targets.sum(1)[:, None])
        by_window = sparse.csr_array((np.ones(len(self.window)), (self.window, np.arange(len(self.window)))))
        self.shares = sparse.csr_array(by_window @ shares / by_window.sum(1)[:, None])
        self.log_popularity = np.zeros(self.shares.shape, np.float32)
        for window, cutoff in enumerate(examples.snapshots["cutoff"].unique().sort() if with_popularity else []):
            self.log_popularity[window] = log_popularity(data, cutoff)

    def draw(self, batch: np.ndarray, targets: int, others: int, rng: np.random.Generator) -> ProductChoices:
        wanted = self.examples.draw_targets(batch, targets, rng)
        items, places = np.unique(np.r_[wanted.ravel(), rng.choice(self.seen, others)], return_inverse=True)
        windows = np.unique(self.window[batch])
        shares = self.shares[windows][:, items].mean(0)
        offsets = -np.log(-np.expm1(-(wanted.size * shares + others / len(self.seen))))
        offsets += self.log_popularity[np.ix_(windows, items)].mean(0)
        offsets = offsets + BARRED * self.examples.barred[batch][:, items].toarray()
        return ProductChoices(items, places[: wanted.size].reshape(wanted.shape), offsets.astype(np.float32))
