"""The networks' own scores, as features. They are always out of sample, or else missing."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import date
from typing import TypeVar

import numpy as np
import polars as pl
from scipy import sparse
from scipy.special import log_expit

from ubp_platform.embedding.block import Block, Encoder
from ubp_platform.embedding.contrastive.encoder import ContrastiveEncoder
from ubp_platform.features.customers import Features
from ubp_platform.features.dataset import Dataset
from ubp_platform.features.linear import pair_products
from ubp_platform.methods.jepa4rec.encoder import Jepa4RecEncoder
from ubp_platform.methods.ranker import Ranker

Trained = TypeVar("Trained", bound=Encoder)


@dataclass(frozen=True)
class Networks:
    contrastive: ContrastiveEncoder | None = None
    rankers: tuple[Ranker, ...] = ()

    @classmethod
    def of(cls, blocks: Collection[Block]) -> "Networks":
        contrastive = next((block for block in blocks if isinstance(block, ContrastiveEncoder)), None)
        return cls(contrastive, tuple(block for block in blocks if isinstance(block, Ranker)))

    def client_vectors(self, data: Dataset, day: date, customers: pl.DataFrame) -> Features:
        """For each network, the vectors that give its scores with `label_vectors`; and `network_purchase`."""
        missing = np.full((len(customers), 1), np.nan, np.float32)
        snapshots, contrastive = data.snapshots_at(customers, day), _blind(self.contrastive, day)
        vectors, purchase = contrastive.client_scores(data, snapshots) if contrastive else (missing, missing[:, 0])
        return {"network_label": vectors, "network_purchase": purchase} | {
            name: ranker.client_vectors(data, snapshots) if ranker else missing
            for name, ranker in self._rankers(day).items()
        }

    def label_vectors(self, data: Dataset, day: date, members: sparse.csr_array) -> Features:
        """`members` is items by labels."""
        missing, contrastive = np.full((members.shape[1], 1), np.nan, np.float32), _blind(self.contrastive, day)
        return {"network_label": contrastive.label_vectors(data, members) if contrastive else missing} | {
            name: self._ranked_labels(ranker, data, members) if ranker else missing
            for name, ranker in self._rankers(day).items()
        }

    def purchase(self, data: Dataset, day: date, customers: pl.DataFrame) -> np.ndarray:
        """Each customer's logit of buying anything."""
        return Networks(self.contrastive).client_vectors(data, day, customers)["network_purchase"]

    def by_text(
        self,
        data: Dataset,
        day: date,
        customers: pl.DataFrame,
        new: pl.DataFrame,
        rows: np.ndarray,
        columns: np.ndarray,
    ) -> Features:
        """For pairs of a customer and a product that is known only by its `text`, `category` and `price`."""
        reader = _blind(next((each for each in self.rankers if isinstance(each, Jepa4RecEncoder)), None), day)
        if not reader or not len(rows):
            return {"jepa4rec_score": np.full(len(rows), np.nan, np.float32)}
        asked, rows = np.unique(rows, return_inverse=True)
        products = reader.described(pl.concat([new.clear(1), new]), reader.placed(data))
        vectors = reader.client_vectors(data, data.snapshots_at(customers[asked], day))
        return {"jepa4rec_score": (vectors @ products[1:].T)[rows, columns]}

    def _rankers(self, day: date) -> dict[str, Ranker | None]:
        return {f"{each.section}_score": _blind(each, day) for each in self.rankers}

    def _ranked_labels(self, ranker: Ranker, data: Dataset, members: sparse.csr_array) -> np.ndarray:
        """A label's vector is the mean of its products', weighted by their sales."""
        vectors = data.cached(("product_vectors", ranker), lambda: ranker.product_vectors(data))
        shares = members.T * (ranker.training_counts(data) + 1).astype(np.float32)
        return np.asarray(shares @ vectors / shares.sum(1).clip(1)[:, None])


def network_features(clients: Features, labels: Features, rows: np.ndarray, columns: np.ndarray) -> Features:
    """From `client_vectors` and `label_vectors`, for pairs of a row of the one and a row of the other."""
    purchase = clients["network_purchase"][rows]
    scores = {name: pair_products(clients[name], vectors, rows, columns) for name, vectors in labels.items()}
    label = scores.pop("network_label")
    return {"network_label": label, "network_purchase": purchase, "network_lift": label - log_expit(purchase)} | scores


def _blind(encoder: Trained | None, day: date) -> Trained | None:
    """With weights that saw no label from this day on, if it has any."""
    return encoder.before(day) if encoder and day >= date.fromisoformat(encoder.spec["labels_until"][0]) else None
