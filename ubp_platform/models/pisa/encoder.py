"""PISA, for repeat purchases."""

from typing import Any

import numpy as np
import polars as pl
import torch
from scipy import sparse
from sklearn.preprocessing import normalize

from ubp_platform.config.models import Pisa
from ubp_platform.features.dataset import Dataset
from ubp_platform.features.linear import indicator, principal_axes
from ubp_platform.features.purchases import Bought, Purchases, padded
from ubp_platform.models.pisa import memory
from ubp_platform.models.pisa.network import PisaNetwork
from ubp_platform.models.ranker import PurchaseExamples, Ranker, fit_with_adam
from ubp_platform.models.splits import Examples
from ubp_platform.models.training import Trainer

COMPONENTS = ("base_level", "spreading", "matching")
UNKNOWN = 1  # the id of all rare and new products; 0 is padding
MAX_COUNTED_SESSION = 64


class PisaEncoder(Ranker):
    name, model_name, section = "pisa_embedding", "pisa_model", "pisa"
    network: PisaNetwork

    @property
    def settings(self) -> Pisa:
        return Pisa(**self.spec["settings"])

    def build(self) -> PisaNetwork:
        counted = [name in self.settings.components for name in COMPONENTS]
        return PisaNetwork(self.spec["products"], self.settings.width, self.settings.sessions + 1, counted)

    def fit(self, data: Dataset, drawn: Examples, trainer: Trainer) -> None:
        settings, examples = data.config.pisa, self.examples(data, drawn, trainer.seed)
        size = min(len(self.tables["counts"]), settings.max_learned_ids) + 2
        self.spec = {"settings": settings.model_dump(), "products": size}
        ids = self._ids(data)
        by_session, by_client = _held(examples, ids, size)
        associated = memory.associations(by_session)
        self.tables |= {"strengths": associated.data, "partners": associated.indices, "starts": associated.indptr}
        self.network = network = trainer.create(self.build)
        with torch.no_grad():
            factors = normalize(principal_axes(normalize(by_client.log1p()), settings.width, trainer.seed))
            # Half of each vector is random, or a product could not be told from those that sell beside it.
            vectors = normalize(factors + normalize(network.products.weight.numpy(force=True)))
            vectors[UNKNOWN] = 1e-3
            network.products.weight.copy_(torch.from_numpy(vectors))
            counts = torch.from_numpy(by_session.sum(0))
            network.negative_weights.copy_(counts.sqrt() if settings.negatives == "popular" else counts.sign())
        is_held = np.isin(np.arange(len(examples.snapshots)), examples.validation_rows)

        def load(batch: np.ndarray) -> tuple[Any, ...]:
            bought = [examples.purchases.past_and_future(row) for row in batch]
            seconds, inputs = self._inputs(bought, ids, settings.sessions + 1)
            # In the validation window, only the sessions that training has not seen count.
            return seconds >= np.where(is_held[batch], examples.purchases.cutoff[batch], 1)[:, None], *inputs

        fit_with_adam(trainer, network, load, examples.rows, examples.validation_rows, settings)

    def embed(self, data: Dataset, snapshots: pl.DataFrame) -> np.ndarray:
        purchases, ids, count = Purchases(data, snapshots), self._ids(data), self.settings.sessions
        return self.apply(
            data, lambda rows: self._inputs(list(map(purchases.past, rows)), ids, count)[1], len(snapshots)
        )

    def product_vectors(self, data: Dataset) -> np.ndarray:
        ids = self._ids(data)
        return self.network.products.weight.numpy(force=True)[np.where(ids == UNKNOWN, 0, ids)]

    def _ids(self, data: Dataset) -> np.ndarray:
        return self.product_ids(data, self.settings.max_learned_ids) + UNKNOWN

    def _inputs(self, clients: list[Bought], ids: np.ndarray, count: int) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
        """Each session's time, and the network's arguments."""
        size, tables = self.settings.max_session_products, self.tables
        each = [memory.sessions(ids[bought.items], bought.seconds, count, size) for bought in clients]
        seconds, products, base_levels, remembered, levels = (padded(list(part)) for part in zip(*each, strict=True))
        associated = sparse.csr_array(
            (tables["strengths"], tables["partners"], tables["starts"]), (self.spec["products"],) * 2
        )
        return seconds, (
            products,
            base_levels,
            memory.spreading(products, associated),
            remembered,
            levels * (remembered != UNKNOWN),
        )


def _held(examples: PurchaseExamples, ids: np.ndarray, size: int) -> tuple[sparse.csr_array, sparse.csr_array]:
    """Training sessions by the known products that they hold; and clients by how many of their sessions hold each."""
    bought = [examples.purchases.past_and_future(row) for row in examples.latest_rows]
    numbers = [memory.session_numbers(each.seconds) for each in bought]
    counts = np.array([each[-1] + 1 for each in numbers])
    session = np.concatenate([each + first for each, first in zip(numbers, counts.cumsum() - counts, strict=True)])
    products = ids[np.concatenate([each.items for each in bought])]
    by_session = (
        (indicator(session, counts.sum()).T @ indicator(np.where(products > UNKNOWN, products, -1), size))
        .sign()
        .tocsr()
    )
    by_client = indicator(np.repeat(np.arange(len(counts)), counts), len(counts)).T @ by_session
    # A huge order ties everything to everything, at a cost that is the square of its size.
    return by_session[by_session.sum(1) <= MAX_COUNTED_SESSION], by_client.tocsr()
