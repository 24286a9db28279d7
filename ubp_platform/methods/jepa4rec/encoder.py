"""JEPA4Rec, for new products: it knows a product by its text alone."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import torch
from schedulefree import RAdamScheduleFree

from ubp_platform.config.models import Jepa4Rec
from ubp_platform.embedding.loading import Load, in_batches, on
from ubp_platform.embedding.training import Budget, Trainer
from ubp_platform.errors import UbpError
from ubp_platform.features.dataset import Dataset
from ubp_platform.features.purchases import Purchases, padded
from ubp_platform.methods.jepa4rec.meanings import Meanings
from ubp_platform.methods.jepa4rec.network import Body, FineTuning, Pretraining, SentenceEncoder, Text
from ubp_platform.methods.jepa4rec.sentences import HASHED_TOKENS, Sentences
from ubp_platform.methods.purchase_examples import ChoiceSampler, PurchaseExamples
from ubp_platform.methods.ranker import Ranker

TARGETS, UNIFORM_NEGATIVES = 8, 128


class Jepa4RecEncoder(Ranker):
    name, model_name, section = "jepa4rec_embedding", "jepa4rec_model", "jepa4rec"
    network: SentenceEncoder
    meanings: Meanings | None = None
    _latest: tuple[Dataset, Sentences] | None = None

    @property
    def settings(self) -> Jepa4Rec:
        return Jepa4Rec(**self.spec["settings"])

    def build(self) -> SentenceEncoder:
        settings = self.settings
        body = Body(HASHED_TOKENS, settings.max_product_tokens, settings.width, settings.layers)
        return SentenceEncoder(body, settings.products, self.spec.get("meaning_width", 0))

    def describe(self, data: Dataset, examples: PurchaseExamples) -> None:
        if not any(data.items.filter(data.is_product).select("text", "category").count().row(0)):
            raise UbpError("jepa4rec knows products by their names and categories, and this log has neither.")
        self.download()

    def download(self) -> None:
        if name := self.settings.model:
            self.meanings = Meanings.download(name)
            self.spec["meaning_width"] = self.meanings.width

    def begin(self, data: Dataset, examples: PurchaseExamples, trainer: Trainer) -> FineTuning | Pretraining:
        if not self.settings.fine_tune:  # so both stages pre-train
            return self._pretraining(trainer)
        self.pretrain(trainer, self._pairs(data, examples), examples.stages.first, examples.stages.validation)
        return FineTuning(self.network)

    def pretrain(self, trainer: Trainer, pairs: Load, rows: np.ndarray, validation_rows: np.ndarray) -> None:
        """`pairs` loads each row's history, and a product that followed it."""
        if self.settings.pretraining_steps:
            task, steps = self._pretraining(trainer), self._pretraining_budget()
            trainer.apart("pretraining").fit(
                task, self.optimizer(task), pairs, task.losses, rows, validation_rows, steps
            )

    def optimizer(self, task: torch.nn.Module) -> torch.optim.Optimizer:
        weights = [weight for weight in task.parameters() if weight.requires_grad]
        return RAdamScheduleFree(weights, self.settings.learning_rate, betas=(0.9, 0.98))

    def budget(self) -> Budget:
        return super().budget() if self.settings.fine_tune else self._pretraining_budget()

    def loader(self, data: Dataset, examples: PurchaseExamples, rows: np.ndarray) -> Load:
        if not self.settings.fine_tune:
            return self._pairs(data, examples)
        sentences = self._catalogue(data)
        sampler = ChoiceSampler(data, examples, rows, self.settings.popularity)

        def load(batch: np.ndarray) -> tuple[Text | np.ndarray, ...]:
            items, *choice = sampler.draw(batch, TARGETS, UNIFORM_NEGATIVES, examples.generator(batch))
            return sentences.of(self._histories(examples.purchases, batch)), sentences.of(items[:, None]), *choice

        return load

    def client_vectors(self, data: Dataset, snapshots: pl.DataFrame) -> np.ndarray:
        purchases, sentences = Purchases(data, snapshots), self._catalogue(data)
        return self.apply(data, lambda rows: (sentences.of(self._histories(purchases, rows)),), len(snapshots))

    def product_vectors(self, data: Dataset) -> np.ndarray:
        return self.described(_products(data), self.placed(data))

    def described(self, items: pl.DataFrame, device: torch.device) -> np.ndarray:
        """The vectors of any products, sold or not, from their `text`, `category` and `price`. Row 0 is no product."""
        sentences = self.sentences(items)
        return in_batches(on(device, self.network), lambda rows: (sentences.of(rows[:, None]),), len(items), device)

    def sentences(self, items: pl.DataFrame) -> Sentences:
        return Sentences(items, self.settings.max_product_tokens, self.meanings.of(items) if self.meanings else None)

    def save(self, folder: Path) -> None:
        super().save(folder)
        if self.meanings:
            self.meanings.save(folder)

    def load(self, folder: Path) -> None:
        self.meanings = Meanings.load(folder) if (folder / "meanings.parquet").exists() else None
        super().load(folder)

    def _catalogue(self, data: Dataset) -> Sentences:
        """It is kept for the next call, which is often for the next shard."""
        if not self._latest or self._latest[0] is not data:
            self._latest = data, self.sentences(_products(data))
        return self._latest[1]

    def _histories(self, purchases: Purchases, rows: np.ndarray) -> np.ndarray:
        count = self.settings.products
        return padded([purchases.past(row).latest(count) for row in rows])

    def _pairs(self, data: Dataset, examples: PurchaseExamples) -> Load:
        sentences = self._catalogue(data)

        def load(batch: np.ndarray) -> tuple[Text, Text]:
            following = examples.draw_targets(batch, 1, examples.generator(batch))
            return sentences.of(self._histories(examples.purchases, batch)), sentences.of(following)

        return load

    def _pretraining(self, trainer: Trainer) -> Pretraining:
        settings = self.settings
        return trainer.create(lambda: Pretraining(self.network, settings.pretraining_steps, settings.mapping_loss))

    def _pretraining_budget(self) -> Budget:
        return replace(super().budget(), max_steps=self.settings.pretraining_steps)


def _products(data: Dataset) -> pl.DataFrame:
    """A search is an item too, but its text is a customer's own, and must not be kept with the model."""
    return data.items.with_columns(text=pl.when(pl.Series(data.is_product)).then("text"))
