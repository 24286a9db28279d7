"""BUHS, for the long tail."""

from typing import Any

import numpy as np
import polars as pl
import torch
from scipy.special import softmax

from ubp_platform.config.models import Buhs
from ubp_platform.embedding.feature_blocks import activity_vectors
from ubp_platform.embedding.loading import Load
from ubp_platform.embedding.tokens import learned_ids
from ubp_platform.embedding.training import Trainer
from ubp_platform.features.dataset import Dataset
from ubp_platform.features.purchases import Purchases
from ubp_platform.methods.buhs.network import BuhsNetwork
from ubp_platform.methods.purchase_examples import ChoiceSampler, PurchaseExamples
from ubp_platform.methods.ranker import Ranker

MAX_HISTORY = 200
TARGETS, UNIFORM_NEGATIVES = 8, 256


def biased_sample(counts: np.ndarray, temperature: float, size: int, rng: np.random.Generator) -> np.ndarray:
    """Places in a history, in order, drawn by the softmax of 1 / (temperature x count) over that history."""
    logits = 1 / (temperature * np.maximum(counts, 1))
    if len(counts) < size:
        return np.sort(np.searchsorted(softmax(logits).cumsum()[:-1], rng.random(size)))
    # The largest after Gumbel noise are a draw without replacement, even where the softmax would round to 0.
    return np.sort(np.argpartition(-logits - rng.gumbel(size=len(counts)), size - 1)[:size])


def usual_temperature(counts: np.ndarray) -> float:
    """The softmax of 1 / count is all but uniform unless it is scaled. With this, a quarter of all purchases are of
    products that are at least e times as likely to be drawn as a best seller."""
    return 1 / float(np.quantile(counts, 0.25, weights=counts, method="inverted_cdf"))


class BuhsEncoder(Ranker):
    name, model_name, section = "buhs_embedding", "buhs_model", "buhs"
    learns_repeats = False  # so a target is never in the sample
    weight_decay = 0.3
    network: BuhsNetwork

    @property
    def settings(self) -> Buhs:
        return Buhs(**self.spec["settings"])

    def build(self) -> BuhsNetwork:
        return BuhsNetwork(**self.spec["shape"])

    def describe(self, data: Dataset, examples: PurchaseExamples) -> None:
        settings, self.spec["seed"] = data.config.buhs, examples.seed
        self.spec["shape"] = settings.model_dump(include={"width", "pooling"}) | {
            "ids": learned_ids(data, settings.max_learned_ids)[1],
            "content_width": data.item_content.shape[1],
            "features": activity_vectors(data, examples.snapshots.head(1)).shape[1],
        }

    def begin(self, data: Dataset, examples: PurchaseExamples, trainer: Trainer) -> BuhsNetwork:
        self.network.standardise.fit(
            torch.from_numpy(activity_vectors(data, examples.snapshots[examples.stages.first]))
        )
        return self.network

    def loader(self, data: Dataset, examples: PurchaseExamples, rows: np.ndarray) -> Load:
        reader, features = _Reader(self, data), activity_vectors(data, examples.snapshots)
        sampler = ChoiceSampler(data, examples, rows, reader.settings.popularity)

        def load(batch: np.ndarray) -> tuple[Any, ...]:
            rng = examples.generator(batch)
            items, *choice = sampler.draw(batch, TARGETS, UNIFORM_NEGATIVES, rng)
            histories = [examples.purchases.past(row).latest(MAX_HISTORY) for row in batch]
            held = np.array([rng.choice(history) for history in histories])
            rests = [history[history != out] for history, out in zip(histories, held, strict=True)]
            whole, rest = (
                reader.clients(features[batch], [reader.sample(each, rng) for each in part])
                for part in (histories, rests)
            )
            return whole, reader.products(items), *choice, rest, reader.products(held)

        return load

    def client_vectors(self, data: Dataset, snapshots: pl.DataFrame) -> np.ndarray:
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
        self.settings = encoder.settings
        self.counts, self.content = encoder.training_counts(data), data.item_content
        self.ids = learned_ids(data, self.settings.max_learned_ids)[0]
        self.ids[self.counts == 0, 0] = -1  # its own vector was never trained
        self.temperature = self.settings.temperature or usual_temperature(encoder.tables["counts"])

    def sample(self, newest_first: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        settings, history = self.settings, newest_first[::-1]
        if not len(history):
            return np.zeros(settings.sample_size, int)
        temperature = self.temperature if settings.sampling == "biased" else np.inf
        return history[biased_sample(self.counts[history], temperature, settings.sample_size, rng)]

    def products(self, items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.ids[items], self.content[items]

    def clients(self, features: np.ndarray, samples: list[np.ndarray]) -> tuple[Any, ...]:
        items = np.array(samples)
        return features, self.products(items), items.any(1)
