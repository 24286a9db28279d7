"""Blocks that also have a vector for each product, and so can recommend."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
import torch

from ubp_platform.config.models import Training
from ubp_platform.errors import UbpError
from ubp_platform.features.dataset import Dataset
from ubp_platform.features.purchases import Purchases
from ubp_platform.models.block import Encoder, budget
from ubp_platform.models.loading import Load, choose_device, in_batches
from ubp_platform.models.splits import Examples, validation_window
from ubp_platform.models.training import Trainer


@dataclass(frozen=True)
class PurchaseExamples:
    """The encoders' snapshots. The rows are those whose client had bought a product, and bought one in the horizon."""

    snapshots: pl.DataFrame
    purchases: Purchases
    rows: np.ndarray
    validation_rows: np.ndarray
    latest_rows: np.ndarray  # the last of each training client's rows
    seed: int

    def generator(self, batch: np.ndarray) -> np.random.Generator:
        """Fresh draws for every batch, and the same ones when training is repeated or resumed."""
        return np.random.default_rng([self.seed, *batch])

    def targets(self, batch: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
        """Rows by `count` items bought in the horizon."""
        bought = (self.purchases.future(row).items for row in batch)
        return np.array([items[rng.integers(0, len(items), count)] for items in bought])


class Ranker(Encoder):
    """A product's score for a client is the dot product of their vectors."""

    @abstractmethod
    def product_vectors(self, data: Dataset) -> np.ndarray:
        """A row for each item."""

    def examples(self, data: Dataset, drawn: Examples, seed: int) -> PurchaseExamples:
        """The training examples. How often their clients bought each product is kept with the model."""
        snapshots = drawn.of("encoder")
        both = validation_window(snapshots, data.config.time.horizon_days)
        purchases = Purchases(data, snapshots)
        rows, validation_rows = (
            np.array([row for row in part if len(purchases.future(row).items) and len(purchases.past(row).items)], int)
            for part in both
        )
        if not len(rows) or not len(validation_rows):
            raise UbpError(
                f"{self.section} needs clients who bought products more than once, and this log has too few."
            )
        latest = rows[::-1][
            np.unique(snapshots["client_id"].rank("dense").to_numpy()[rows[::-1]], return_index=True)[1]
        ]
        places = data.item_places["product"][np.concatenate([purchases.past_and_future(row).items for row in latest])]
        self.tables = {
            "counts": np.bincount(places[places >= 0], minlength=len(data.item_vectors.vocabularies["product"]))
        }
        return PurchaseExamples(snapshots, purchases, rows, validation_rows, latest, seed)

    def training_counts(self, data: Dataset) -> np.ndarray:
        """For each item; 0 for one that training never saw."""
        return np.r_[self.tables["counts"], 0][data.item_places["product"]]

    def product_ids(self, data: Dataset, limit: int) -> np.ndarray:
        """For each item, from 1 for the most bought products that training saw, and 0 for the rest."""
        places = data.item_places["product"]
        return np.where((self.training_counts(data) > 0) & (places < limit), places + 1, 0)

    def for_every_item(self, data: Dataset, method: Callable[..., torch.Tensor], load: Load) -> np.ndarray:
        device = choose_device(data.config.compute.device)
        self.network.to(device)
        return in_batches(method, load, len(data.items), device)


def fit_with_adam(
    trainer: Trainer, network: Any, load: Load, rows: np.ndarray, validation_rows: np.ndarray, settings: Training
) -> None:
    weights = [weight for weight in network.parameters() if weight.requires_grad]
    optimizer = torch.optim.Adam(weights, lr=settings.learning_rate, fused=True)
    trainer.fit(network, optimizer, load, network.losses, rows, validation_rows, budget(settings, trainer.device))
