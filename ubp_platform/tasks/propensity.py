"""Who will buy a label, given how many will.

The trees are told each label's true rate in each training window, as an offset. So they learn nothing of seasons,
promotions or stock, and only who the buyers are. In use, the forecast of demand takes the true rate's place.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import sparse

from ubp_platform.features.customers import Features, Past, concat
from ubp_platform.features.pairs import pair_features
from ubp_platform.features.shop_statistics import ShopStatistics
from ubp_platform.history.visits import present
from ubp_platform.tasks.demand import Demand, draw
from ubp_platform.tasks.learner import Learner
from ubp_platform.tasks.network_scores import Networks
from ubp_platform.tasks.shop import Shop

LABELS_PER_CUTOFF = {"product": 150, "category": 70, "price": 20}
BUYERS_PER_LABEL, OTHERS_PER_LABEL, POOL = 40, 80, 4_000
TREES = {
    "rounds": 140,
    "learning_rate": 0.07,
    "num_leaves": 16,
    "feature_fraction": 0.35,
    "lambda_l2": 30,
    "max_bin": 31,
}


@dataclass(frozen=True)
class Propensity:
    buyers: Learner
    demand: Demand

    @classmethod
    def fit(cls, shop: Shop, examples: list[Features], horizon_days: int) -> "Propensity":
        rows = concat(examples)
        offsets, bought = rows.pop("offset"), rows.pop("bought")
        members = sparse.hstack([shop.labels(attribute) for attribute in LABELS_PER_CUTOFF], format="csr")
        buyers = Learner.fit(rows, bought, shop.data.config.seed, offsets=offsets, **TREES)
        return cls(buyers, Demand.fit(shop, members, horizon_days))

    def save(self, folder: Path) -> None:
        self.buyers.save(folder / "buyers.json")
        self.demand.learner.save(folder / "demand.json")

    @classmethod
    def load(cls, folder: Path) -> "Propensity":
        return cls(Learner.load(folder / "buyers.json"), Demand(Learner.load(folder / "demand.json")))


def pair_examples(
    shop: Shop,
    market: ShopStatistics,
    past: Past,
    networks: Networks,
    families: dict[str, sparse.csr_array],
    rng: np.random.Generator,
) -> Features:
    """For some labels that sold in the market's window: a sample of their buyers, and of everyone else."""
    cutoff, known = past.cutoff, np.flatnonzero(past.is_known)
    future = shop.learners[1].bought(cutoff, cutoff + past.horizon_days)[known]
    members = sparse.hstack(
        [
            labels[:, draw(present(future @ labels).sum(0) ** 2, LABELS_PER_CUTOFF[attribute], rng)]
            for attribute, labels in families.items()
        ],
        format="csr",
    )
    if not members.shape[1]:
        return {}
    bought = (future @ members).toarray() > 0
    buyers = bought.sum(0)
    # Of the others, the active are the hardest to tell from buyers. They come from one pool, as the network's cost
    # is by the client.
    odds = np.sqrt(np.bincount(past.visits.client, np.exp2(-past.age / 30))[known] + 0.05)
    pooled, drawn = ((count * odds / odds.sum()).clip(max=1)[:, None] for count in (POOL, OTHERS_PER_LABEL))
    in_pool, kept = rng.random(pooled.shape) < pooled, np.minimum(buyers, BUYERS_PER_LABEL)
    chance = np.where(bought, np.float32(kept / buyers), np.float32(in_pool * drawn / pooled))
    columns, rows = np.nonzero((rng.random(bought.shape, np.float32) < chance).T)
    features = pair_features(market, market.describe(members), past, known[rows], columns)
    features |= networks.features(shop, cutoff, shop.learners[0], members, known[rows], columns)
    # The logit of the label's rate, plus the logarithm of how much likelier a buyer was to be drawn.
    offsets = np.log((kept / (len(known) - buyers + 1))[columns] / drawn[rows, 0])
    return features | {"bought": bought[rows, columns], "offset": offsets}
