"""JEPA4Rec, for new products: it knows a product by its text alone."""

from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl
import torch

from ubp_platform.config.models import Jepa4Rec
from ubp_platform.errors import UbpError
from ubp_platform.features.dataset import Dataset
from ubp_platform.features.purchases import Purchases, padded
from ubp_platform.models.jepa4rec import pretrained
from ubp_platform.models.jepa4rec.network import FineTuning, Pretraining, SmallBody, TextEncoder
from ubp_platform.models.jepa4rec.sentences import HASHED_TOKENS, Sentences, hashed_tokens
from ubp_platform.models.ranker import Ranker, fit_with_adam
from ubp_platform.models.splits import Examples
from ubp_platform.models.training import Trainer

TARGETS = 8

Pairs = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]  # from rows to their histories, and some next items


class Jepa4RecEncoder(Ranker):
    name, model_name, section = "jepa4rec_embedding", "jepa4rec_model", "jepa4rec"
    network: TextEncoder

    @property
    def settings(self) -> Jepa4Rec:
        return Jepa4Rec(**self.spec["settings"])

    def build(self) -> TextEncoder:
        settings, described = self.settings, self.spec["pretrained"]
        small = (HASHED_TOKENS, settings.max_product_tokens, settings.width, settings.layers)
        body: Any = pretrained.PretrainedBody(described) if described else SmallBody(*small)
        return TextEncoder(body, settings.products)

    def fit(self, data: Dataset, drawn: Examples, trainer: Trainer) -> None:
        if not any(data.items.filter(data.is_product).select("text", "category").count().row(0)):
            raise UbpError("jepa4rec knows products by their names and categories, and this log has neither.")
        examples, settings = self.examples(data, drawn, trainer.seed), data.config.jepa4rec

        def pairs(batch: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            histories = padded([examples.purchases.past(row).latest(settings.products) for row in batch])
            return histories, examples.targets(batch, TARGETS, examples.generator(batch))

        bought = np.concatenate(
            [examples.purchases.future(row).items for row in np.r_[examples.rows, examples.validation_rows]]
        )
        self.learn(settings, data.items, trainer, pairs, np.unique(bought), examples.rows, examples.validation_rows)

    def learn(
        self,
        settings: Jepa4Rec,
        items: pl.DataFrame,
        trainer: Trainer,
        pairs: Pairs,
        catalogue: np.ndarray,
        rows: np.ndarray,
        validation_rows: np.ndarray,
    ) -> None:
        """Pre-train, then fine-tune. `catalogue` is the sorted items that `pairs` can give as next."""
        described, weights = pretrained.download(settings.model) if settings.model else (None, None)
        self.spec = {"settings": settings.model_dump(), "pretrained": described}
        self.network, sentences = trainer.create(self.build), self.sentences(items)
        if weights:
            self.network.get_submodule("body.model").load_state_dict(weights)

        def load_texts(batch: np.ndarray) -> tuple[np.ndarray, ...]:
            histories, following = pairs(batch)
            return sentences.of(histories), sentences.of(following[:, :1])

        def load_targets(batch: np.ndarray) -> tuple[np.ndarray, ...]:
            histories, following = pairs(batch)
            return sentences.of(histories), sentence_of[np.searchsorted(catalogue, following)]

        if steps := settings.pretraining_steps:
            stage = trainer.apart("pretraining") if settings.fine_tune else trainer
            task = trainer.create(lambda: Pretraining(self.network, steps, settings.mapping_loss))
            fit_with_adam(
                stage, task, load_texts, rows, validation_rows, settings.model_copy(update={"max_steps": steps})
            )
        if settings.fine_tune:
            texts, sentence_of = np.unique(sentences.of(catalogue[:, None]), axis=0, return_inverse=True)
            tuning = trainer.create(lambda: FineTuning(self.network, torch.from_numpy(texts)))
            fit_with_adam(trainer, tuning, load_targets, rows, validation_rows, settings)

    def embed(self, data: Dataset, snapshots: pl.DataFrame) -> np.ndarray:
        purchases, sentences, count = Purchases(data, snapshots), self.sentences(data.items), self.settings.products

        def load(rows: np.ndarray) -> tuple[np.ndarray]:
            return (sentences.of(padded([purchases.past(row).latest(count) for row in rows])),)

        return self.apply(data, load, len(snapshots), size=128)

    def product_vectors(self, data: Dataset) -> np.ndarray:
        sentences = self.sentences(data.items)
        return self.for_every_item(data, self.network, lambda items: (sentences.of(items[:, None]),))

    def sentences(self, items: pl.DataFrame) -> Sentences:
        tokenize = pretrained.tokenizer_of(self.spec["pretrained"]) if self.spec["pretrained"] else hashed_tokens
        return Sentences(items, tokenize, self.settings.max_product_tokens)
