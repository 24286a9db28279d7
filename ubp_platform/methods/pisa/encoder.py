"""PISA, for repeat purchases."""

from datetime import date
from typing import Any

import numpy as np
import polars as pl
import torch
from scipy import sparse
from sklearn.linear_model import Ridge
from sklearn.preprocessing import normalize

from ubp_platform.config.models import Pisa
from ubp_platform.embedding.loading import Load
from ubp_platform.embedding.training import Trainer
from ubp_platform.features.dataset import Dataset
from ubp_platform.features.linear import indicator, principal_axes
from ubp_platform.features.purchases import Bought, Purchases, padded, repeat_rates
from ubp_platform.methods.pisa import memory
from ubp_platform.methods.pisa.network import UNKNOWN, PisaNetwork
from ubp_platform.methods.purchase_examples import PurchaseExamples
from ubp_platform.methods.ranker import Ranker
from ubp_platform.methods.signal_weights import Signals

COMPONENTS = ("base_level", "spreading", "matching")
FAINT_LEVEL = 0.2  # the base level of one purchase, 25 days ago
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

    def describe(self, data: Dataset, examples: PurchaseExamples) -> None:
        self.spec["products"] = min(len(self.tables["counts"]), self.settings.max_learned_ids) + 2

    @torch.no_grad()
    def begin(self, data: Dataset, examples: PurchaseExamples, trainer: Trainer) -> PisaNetwork:
        by_client = _held(examples, examples.stages.first, self._ids(data), self.spec["products"])[1]
        factors = normalize(principal_axes(normalize(by_client.log1p()), self.settings.width, trainer.seed))
        # Half of each vector is random, or a product could not be told from those that sell beside it.
        vectors = normalize(factors + normalize(self.network.products.weight.numpy(force=True)))
        vectors[UNKNOWN] = 1e-3
        self.network.products.weight.copy_(torch.from_numpy(vectors))
        return self.network

    def loader(self, data: Dataset, examples: PurchaseExamples, rows: np.ndarray) -> Load:
        settings, ids = self.settings, self._ids(data)
        by_session = _held(examples, rows, ids, self.spec["products"])[0]
        associated = memory.associations(by_session)
        self.tables |= {"strengths": associated.data, "partners": associated.indices, "starts": associated.indptr}
        counts = torch.from_numpy(by_session.sum(0))
        self.network.negative_weights.copy_(counts.sqrt() if settings.negatives == "popular" else counts.sign())
        is_held = ~np.isin(np.arange(len(examples.snapshots)), rows)

        def load(batch: np.ndarray) -> tuple[Any, ...]:
            bought = [examples.purchases.past_and_future(row) for row in batch]
            seconds, inputs = self._inputs(bought, ids, settings.sessions + 1)
            # In the validation window, only the sessions that training has not seen count.
            return seconds >= np.where(is_held[batch], examples.purchases.cutoff[batch], 1)[:, None], *inputs

        return load

    def finish(self, data: Dataset) -> None:
        """A product with no vector of its own gets the one that its content predicts."""
        ids, content = self._ids(data), _content(data)
        known = np.flatnonzero(ids > UNKNOWN)
        known, vectors = known[np.argsort(ids[known])], self.network.products.weight.numpy(force=True)
        from_content = Ridge(fit_intercept=False).fit(content[known], vectors[ids[known]]).coef_.T
        self.tables["from_content"] = np.ascontiguousarray(from_content, np.float32)

    def signals(self, data: Dataset, cutoff: date) -> Signals:
        """One vector cannot hold a customer's hundreds of products exactly, so their activations are signals too."""
        network_signals, settings = super().signals(data, cutoff), self.settings
        ids, associated = self._ids(data), self._associated()
        to_ids = indicator(np.where(ids > UNKNOWN, ids, -1), self.spec["products"])
        repeated = np.log(repeat_rates(data, cutoff))

        def signals(snapshots: pl.DataFrame, vectors: np.ndarray) -> list[np.ndarray]:
            purchases, found = Purchases(data, snapshots), network_signals(snapshots, vectors)
            levels, counts = np.zeros((2, len(snapshots), len(ids)), np.float32)
            for row in range(len(snapshots)):
                items, levels[row, items], counts[row, items] = memory.recall(
                    *purchases.past(row), purchases.cutoff[row]
                )
            if settings.activations and "base_level" in settings.components:
                found += [np.log1p(levels / FAINT_LEVEL), np.log1p(counts), np.sign(counts), np.sign(counts) * repeated]
            if settings.activations and "spreading" in settings.components:
                sources = normalize(
                    sparse.csr_array(levels if "base_level" in settings.components else counts > 0), "l1"
                )
                found.append(np.sqrt((sources @ to_ids @ associated @ to_ids.T).toarray()))
            return found

        return signals

    def client_vectors(self, data: Dataset, snapshots: pl.DataFrame) -> np.ndarray:
        purchases, ids, count = Purchases(data, snapshots), self._ids(data), self.settings.sessions
        return self.apply(
            data, lambda rows: self._inputs(list(map(purchases.past, rows)), ids, count)[1], len(snapshots)
        )

    def product_vectors(self, data: Dataset) -> np.ndarray:
        ids = self._ids(data)
        learned = self.network.products.weight.numpy(force=True)[ids]
        return np.where((ids == UNKNOWN)[:, None], _content(data) @ self.tables["from_content"], learned)

    def _ids(self, data: Dataset) -> np.ndarray:
        return self.product_ids(data, self.settings.max_learned_ids) + UNKNOWN

    def _inputs(self, clients: list[Bought], ids: np.ndarray, count: int) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
        """Each session's time, and the network's arguments."""
        each = [self._sessions(bought, ids, count) for bought in clients]
        seconds, products, base_levels, remembered, levels = (padded(list(part)) for part in zip(*each, strict=True))
        spreading = memory.spreading(products, self._associated())
        return seconds, (products, base_levels, spreading, remembered, levels * (remembered != UNKNOWN))

    def _sessions(self, bought: Bought, ids: np.ndarray, count: int) -> memory.Sessions:
        """Products that share the unknown id each keep their own base level."""
        found = memory.sessions(*bought, count, self.settings.max_session_products)
        return found._replace(products=ids[found.products] * (found.products > 0), remembered=ids[found.remembered])

    def _associated(self) -> sparse.csr_array:
        arrays = self.tables["strengths"], self.tables["partners"], self.tables["starts"]
        return sparse.csr_array(arrays, (self.spec["products"],) * 2)


def _content(data: Dataset) -> np.ndarray:
    return np.column_stack([data.item_content, data.is_product])


def _held(
    examples: PurchaseExamples, rows: np.ndarray, ids: np.ndarray, size: int
) -> tuple[sparse.csr_array, sparse.csr_array]:
    """Training sessions by the known products that they hold; and customers by how many of their sessions hold each."""
    bought = [examples.purchases.past_and_future(row) for row in examples.latest(rows)]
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
