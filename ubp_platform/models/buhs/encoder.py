"""BUHS, for the long tail."""

from typing import Any

import numpy as np
import polars as pl
import torch
from scipy.special import softmax

from ubp_platform.config.models import Buhs
from ubp_platform.features.dataset import Dataset
from ubp_platform.features.purchases import Purchases
from ubp_platform.models.buhs.network import BuhsNetwork
from ubp_platform.models.named import activity_vectors
from ubp_platform.models.ranker import Ranker, fit_with_adam
from ubp_platform.models.splits import Examples
from ubp_platform.models.tokens import learned_ids
from ubp_platform.models.training import Trainer

MAX_HISTORY = 200
UNIFORM_NEGATIVES = 256


def biased_sample(counts: np.ndarray, temperature: float, size: int, rng: np.random.Generator) -> np.ndarray:
    """Places in a history, in order, drawn by the softmax of 1 / (temperature x count) over that history."""
    logits = 1 / (temperature * np.maximum(counts, 1))
    if len(counts) < size:
        return np.sort(np.searchsorted(softmax(logits).cumsum()[:-1], rng.random(size)))
    # The largest after Gumbel noise are a draw without replacement, even where the softmax would round to 0.
    return np.sort(np.argpartition(-logits - rng.gumbel(size=len(counts)), size - 1)[:size])


class BuhsEncoder(Ranker):
    name, model_name, section = "buhs_embedding", "buhs_model", "buhs"
    network: BuhsNetwork

    def build(self) -> BuhsNetwork:
        return BuhsNetwork(**self.spec["shape"])

    def fit(self, data: Dataset, drawn: Examples, trainer: Trainer) -> None:
        settings, examples = data.config.buhs, self.examples(data, drawn, trainer.seed)
        self.spec = {"settings": settings.model_dump(), "seed": trainer.seed}
        reader, features = _Reader(self, data), activity_vectors(data, examples.snapshots)
        self.spec["shape"] = {
            "ids": reader.id_count,
            "content_width": data.item_content.shape[1],
            "features": features.shape[1],
        }
        self.spec["shape"] |= settings.model_dump(include={"width", "pooling"})
        self.network = trainer.create(self.build)
        self.network.standardise.fit(torch.from_numpy(features[examples.rows]))
        seen = np.flatnonzero(reader.counts)

        def load(batch: np.ndarray) -> tuple[Any, ...]:
            rng = examples.generator(batch)
            targets = examples.targets(batch, 1, rng)[:, 0]
            histories = (examples.purchases.past(row).latest(MAX_HISTORY) for row in batch)
            samples = [
                reader.sample(items[items != target], rng) for items, target in zip(histories, targets, strict=True)
            ]
            items = np.r_[targets, rng.choice(seen, UNIFORM_NEGATIVES)]
            return items, reader.products(items), *reader.clients(features[batch], samples)

        fit_with_adam(trainer, self.network, load, examples.rows, examples.validation_rows, settings)

    def embed(self, data: Dataset, snapshots: pl.DataFrame) -> np.ndarray:
        reader, features, purchases = _Reader(self, data), activity_vectors(data, snapshots), Purchases(data, snapshots)

        def sample(row: int) -> np.ndarray:
            """The draw is seeded by the model and the history, so the same history gives the same vector."""
            bought = purchases.past(row)
            rng = np.random.default_rng([self.spec["seed"], abs(int(bought.seconds.sum()))])
            return reader.sample(bought.latest(MAX_HISTORY), rng)

        return self.apply(data, lambda rows: reader.clients(features[rows], list(map(sample, rows))), len(snapshots))

    def product_vectors(self, data: Dataset) -> np.ndarray:
        reader = _Reader(self, data)
        return self.for_every_item(data, self.network.product_vectors, lambda items: (reader.products(items),))


class _Reader:
    def __init__(self, encoder: BuhsEncoder, data: Dataset) -> None:
        self.settings = Buhs(**encoder.spec["settings"])
        self.counts, self.content = encoder.training_counts(data), data.item_content
        self.ids, self.id_count = learned_ids(data, self.settings.max_learned_ids)
        self.ids[self.counts == 0, 0] = -1  # its own vector was never trained

    def sample(self, newest_first: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        settings, history = self.settings, newest_first[::-1]
        if not len(history):
            return np.zeros(settings.sample_size, int)
        temperature = settings.temperature if settings.sampling == "biased" else np.inf
        return history[biased_sample(self.counts[history], temperature, settings.sample_size, rng)]

    def products(self, items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.ids[items], self.content[items]

    def clients(self, features: np.ndarray, samples: list[np.ndarray]) -> tuple[Any, ...]:
        items = np.array(samples)
        return features, self.products(items), items.any(1)
