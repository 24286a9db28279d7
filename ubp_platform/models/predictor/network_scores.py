"""The contrastive network's own scores, as features. They are always out of sample, or else missing."""

from dataclasses import dataclass
from datetime import date

import numpy as np
import polars as pl
from scipy import sparse
from scipy.special import log_expit

from ubp_platform.models.contrastive.encoder import ContrastiveEncoder
from ubp_platform.models.predictor.past import Features
from ubp_platform.models.predictor.shop import Shop


@dataclass(frozen=True)
class Network:
    encoder: ContrastiveEncoder | None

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
        day, purchase = shop.calendar.date(cutoff), np.full(len(rows), np.nan, np.float32)
        label = purchase
        if self.encoder and day >= date.fromisoformat(self.encoder.spec["labels_until"][0]):
            asked, rows = np.unique(rows, return_inverse=True)
            scores = self.encoder.before(day).pair_scores(
                shop.data, shop.data.snapshots_at(clients[asked], day), members
            )
            label, purchase = scores.labels[rows, columns], scores.purchase[rows]
        return {"network_label": label, "network_purchase": purchase, "network_lift": label - log_expit(purchase)}

    def purchase(self, shop: Shop, cutoff: int, clients: pl.DataFrame) -> np.ndarray:
        """Each client's logit of buying anything."""
        rows, nothing = np.arange(len(clients)), sparse.csr_array((len(shop.data.items), 1), dtype=np.float32)
        return self.features(shop, cutoff, clients, nothing, rows, np.zeros_like(rows))["network_purchase"]
