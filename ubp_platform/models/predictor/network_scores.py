"""The networks' own scores, as features. They are always out of sample, or else missing."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import date
from typing import TypeVar

import numpy as np
import polars as pl
from scipy import sparse
from scipy.special import log_expit

from ubp_platform.features.dataset import Dataset
from ubp_platform.models.block import Block, Encoder
from ubp_platform.models.contrastive.encoder import ContrastiveEncoder
from ubp_platform.models.jepa4rec.encoder import Jepa4RecEncoder
from ubp_platform.models.loading import choose_device
from ubp_platform.models.predictor.past import Features
from ubp_platform.models.predictor.shop import Shop
from ubp_platform.models.ranker import Ranker

Trained = TypeVar("Trained", bound=Encoder)


@dataclass(frozen=True)
class Networks:
    contrastive: ContrastiveEncoder | None = None
    rankers: tuple[Ranker, ...] = ()
    _products: dict[Ranker, tuple[Dataset, np.ndarray]] = field(default_factory=dict, repr=False, compare=False)

    @classmethod
    def of(cls, blocks: Iterable[Block]) -> "Networks":
        """A block of format 1 does not say which labels it saw, and is left out."""
        dated = [block for block in blocks if isinstance(block, Encoder) and "labels_until" in block.spec]
        contrastive = next((block for block in dated if isinstance(block, ContrastiveEncoder)), None)
        return cls(contrastive, tuple(block for block in dated if isinstance(block, Ranker)))

    def features(
        self,
        shop: Shop,
        cutoff: int,
        clients: pl.DataFrame,
        members: sparse.csr_array,
        rows: np.ndarray,
        columns: np.ndarray,
    ) -> Features:
        """For pairs of a row of `clients` and a column of `members`, which is items by labels."""
        day, (asked, rows) = shop.calendar.date(cutoff), np.unique(rows, return_inverse=True)
        snapshots, missing = shop.data.snapshots_at(clients[asked], day), np.full(len(rows), np.nan, np.float32)
        label = purchase = missing
        if contrastive := _blind(self.contrastive, day):
            scores = contrastive.pair_scores(shop.data, snapshots, members)
            label, purchase = scores.labels[rows, columns], scores.purchase[rows]
        features = {"network_label": label, "network_purchase": purchase, "network_lift": label - log_expit(purchase)}
        for each in self.rankers:
            ranker = _blind(each, day)
            found = self._label_scores(ranker, shop.data, snapshots, members)[rows, columns] if ranker else missing
            features[f"{each.section}_score"] = found
        return features

    def purchase(self, shop: Shop, cutoff: int, clients: pl.DataFrame) -> np.ndarray:
        """Each client's logit of buying anything."""
        day, nothing = shop.calendar.date(cutoff), sparse.csr_array((len(shop.data.items), 1), dtype=np.float32)
        if contrastive := _blind(self.contrastive, day):
            return contrastive.pair_scores(shop.data, shop.data.snapshots_at(clients, day), nothing).purchase
        return np.full(len(clients), np.nan, np.float32)

    def by_text(
        self, shop: Shop, cutoff: int, clients: pl.DataFrame, new: pl.DataFrame, rows: np.ndarray, columns: np.ndarray
    ) -> Features:
        """For pairs of a client and a product that is known only by its `text`, `category` and `price`."""
        day = shop.calendar.date(cutoff)
        reader = _blind(next((each for each in self.rankers if isinstance(each, Jepa4RecEncoder)), None), day)
        if not reader or not len(rows):
            return {"jepa4rec_score": np.full(len(rows), np.nan, np.float32)}
        asked, rows = np.unique(rows, return_inverse=True)
        products = reader.described(pl.concat([new.clear(1), new]), choose_device(shop.data.config.compute.device))
        vectors = reader.client_vectors(shop.data, shop.data.snapshots_at(clients[asked], day))
        return {"jepa4rec_score": (vectors @ products[1:].T)[rows, columns]}

    def _label_scores(
        self, ranker: Ranker, data: Dataset, snapshots: pl.DataFrame, members: sparse.csr_array
    ) -> np.ndarray:
        """Snapshots by labels. A label's vector is the mean of its products', weighted by their sales."""
        if ranker not in self._products or self._products[ranker][0] is not data:
            self._products[ranker] = data, ranker.product_vectors(data)
        shares = members.T * (ranker.training_counts(data) + 1).astype(np.float32)
        labels = shares @ self._products[ranker][1] / shares.sum(1).clip(1)[:, None]
        return np.asarray(ranker.client_vectors(data, snapshots) @ labels.T)


def _blind(encoder: Trained | None, day: date) -> Trained | None:
    """With weights that saw no label from this day on, if it has any."""
    return encoder.before(day) if encoder and day >= date.fromisoformat(encoder.spec["labels_until"][0]) else None
