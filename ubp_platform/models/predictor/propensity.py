"""Who will buy a label, given how many will.

The trees are told each label's true rate in each training window, as an offset. So they learn nothing of seasons,
promotions or stock, and only who the buyers are. In use, the forecast of demand takes the true rate's place.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import sparse

from ubp_platform.models.predictor.demand import Demand, draw
from ubp_platform.models.predictor.learner import Learner, joined
from ubp_platform.models.predictor.market import Market
from ubp_platform.models.predictor.network import Network
from ubp_platform.models.predictor.pairs import pair_features
from ubp_platform.models.predictor.past import Features
from ubp_platform.models.predictor.shop import Shop
from ubp_platform.models.predictor.visits import present

LABELS_PER_CUTOFF = {"product": 150, "category": 70, "price": 20}
BUYERS_PER_LABEL, OTHERS_PER_LABEL, MAX_OTHERS = 40, 80, 2_000
TREES = {
    "rounds": 100,
    "learning_rate": 0.1,
    "num_leaves": 24,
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
        rows = joined(examples)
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
    shop: Shop, market: Market, network: Network, families: dict[str, sparse.csr_array], rng: np.random.Generator
) -> Features:
    """For some labels that sold in the market's window: a sample of their buyers, and of everyone else."""
    past, cutoff = shop.past(market, shop.learners[1]), market.past.cutoff
    known = np.flatnonzero(past.is_known)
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
    # The others come from one pool, since the network's cost is by the client.
    others = ~bought & (rng.permutation(len(known)) < MAX_OTHERS)[:, None]
    kept = [np.minimum(side.sum(0), limit) for side, limit in ((bought, BUYERS_PER_LABEL), (others, OTHERS_PER_LABEL))]
    chance = bought * np.float32(kept[0] / bought.sum(0)) + others * np.float32(kept[1] / others.sum(0).clip(1))
    columns, rows = np.nonzero((rng.random(bought.shape, np.float32) < chance).T)
    features = pair_features(market, market.describe(members), past, known[rows], columns)
    features |= network.features(shop, cutoff, shop.learners[0], members, known[rows], columns)
    return features | {"bought": bought[rows, columns], "offset": np.log(kept[0] / kept[1].clip(1))[columns]}
