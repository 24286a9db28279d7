"""Blocks that also have a vector for each product, and so can recommend."""

import copy
from abc import abstractmethod
from collections.abc import Callable
from datetime import date
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl
import torch

from ubp_platform.config.models import Ranking
from ubp_platform.embedding.block import Encoder, budget
from ubp_platform.embedding.examples import Examples
from ubp_platform.embedding.loading import Load, in_batches
from ubp_platform.embedding.training import Budget, Trainer
from ubp_platform.features.dataset import Dataset
from ubp_platform.features.purchases import sales_signals
from ubp_platform.methods.purchase_examples import PurchaseExamples
from ubp_platform.methods.signal_weights import Signals, fit_weights


class Ranker(Encoder):
    """It trains in the two stages of `walk_forward`. The stack reads the earlier weights, and ranking the later.

    A product's score is a weighted sum of *signals*. The first is the dot product of its vector and the customer's.
    """

    learns_repeats = True  # whether a product that the customer has had is a target
    weight_decay = 0.0
    earlier: Any = None  # itself, as it was after the first stage

    @property
    @abstractmethod
    def settings(self) -> Ranking:
        """Those that it was trained with."""

    @abstractmethod
    def describe(self, data: Dataset, examples: PurchaseExamples) -> None:
        """Fill in `spec`, so that `build` works."""

    @abstractmethod
    def loader(self, data: Dataset, examples: PurchaseExamples, rows: np.ndarray) -> Load:
        """Fit to these rows whatever is not fitted by gradients, and give what loads the arguments of `losses`."""

    @abstractmethod
    def client_vectors(self, data: Dataset, snapshots: pl.DataFrame) -> np.ndarray: ...

    @abstractmethod
    def product_vectors(self, data: Dataset) -> np.ndarray:
        """A row for each item."""

    def begin(self, data: Dataset, examples: PurchaseExamples, trainer: Trainer) -> Any:
        """Give the new network its starting weights. It returns the module that has the `losses`."""
        return self.network

    def budget(self) -> Budget:
        return budget(self.settings)

    def optimizer(self, task: torch.nn.Module) -> torch.optim.Optimizer:
        return torch.optim.AdamW(
            task.parameters(), self.settings.learning_rate, weight_decay=self.weight_decay, fused=True
        )

    def finish(self, data: Dataset) -> None:
        """After each stage."""

    def fit(self, data: Dataset, drawn: Examples, trainer: Trainer) -> None:
        examples = PurchaseExamples.of(data, drawn, trainer.seed, self.section, new_only=not self.learns_repeats)
        stages, loaders = examples.stages, []
        self.spec = {"settings": getattr(data.config, self.section).model_dump()}
        self.spec["labels_until"] = [str(drawn.stack_start), str(drawn.until)]
        self._count(data, examples, stages.first)
        self.describe(data, examples)
        self.network = trainer.create(self.build)
        loaders.append(self.loader(data, examples, stages.first))
        task = self.begin(data, examples, trainer)

        def between() -> None:
            self.finish(data)
            self.tables["weights"] = fit_weights(data, drawn, self.signals, self.client_vectors)
            self.earlier = self._copy()
            self._count(data, examples, every := np.arange(len(examples.snapshots)))
            loaders.append(self.loader(data, examples, every))

        steps = self.budget()
        stages.train(trainer, task, lambda: self.optimizer(task), lambda rows: loaders[-1](rows), steps, between)
        self.finish(data)

    def before(self, cutoff: date) -> Self:
        return self.earlier if self.earlier and cutoff < date.fromisoformat(self.spec["labels_until"][1]) else self

    def embed(self, data: Dataset, snapshots: pl.DataFrame) -> np.ndarray:
        return (self.earlier or self).client_vectors(data, snapshots)

    def signals(self, data: Dataset, cutoff: date) -> Signals:
        products, sales = self.product_vectors(data), sales_signals(data, cutoff) if self.settings.popularity else []
        return lambda snapshots, vectors: [vectors @ products.T, *sales]

    def scorer(self, data: Dataset, cutoff: date, repeats: bool) -> Callable[[pl.DataFrame, np.ndarray], np.ndarray]:
        """From snapshots at the cut-off, and their `client_vectors`, to their scores for every item."""
        signals, weights = self.signals(data, cutoff), self.tables["weights"][int(repeats)]
        return lambda *clients: np.asarray(sum(w * each for w, each in zip(weights, signals(*clients), strict=True)))

    def save(self, folder: Path) -> None:
        super().save(folder)
        if self.earlier:
            (folder / "earlier").mkdir()
            Encoder.save(self.earlier, folder / "earlier")

    def load(self, folder: Path) -> None:
        super().load(folder)
        self.earlier = earlier = copy.copy(self)
        Encoder.load(earlier, folder / "earlier")

    def training_counts(self, data: Dataset) -> np.ndarray:
        """For each item; 0 for one that training never saw."""
        return np.r_[self.tables["counts"], 0][data.item_places["product"]]

    def product_ids(self, data: Dataset, limit: int) -> np.ndarray:
        """For each item, from 1 for the most bought products that training saw, and 0 for the rest."""
        places = data.item_places["product"]
        return np.where((self.training_counts(data) > 0) & (places < limit), places + 1, 0)

    def for_every_item(self, data: Dataset, method: Callable[..., torch.Tensor], load: Load) -> np.ndarray:
        return in_batches(method, load, len(data.items), self.placed(data))

    def _copy(self) -> Self:
        other = copy.copy(self)
        other.network, other.tables = copy.deepcopy(self.network).cpu(), dict(self.tables)
        return other

    def _count(self, data: Dataset, examples: PurchaseExamples, rows: np.ndarray) -> None:
        bought = np.concatenate([examples.purchases.past_and_future(row).items for row in examples.latest(rows)])
        places = data.item_places["product"][bought]
        self.tables["counts"] = np.bincount(
            places[places >= 0], minlength=len(data.item_vectors.vocabularies["product"])
        )
