"""Who will buy a label, given how many will.

The trees are told each label's true rate in each training window, as an offset. So they learn nothing of seasons,
promotions or stock, and only who the buyers are. In use, the forecast of demand takes the true rate's place.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.special import expit

from ubp_platform.features.customers import Features, Past, concat
from ubp_platform.features.pairs import pair_features
from ubp_platform.features.shop_statistics import LabelFacts
from ubp_platform.history.visits import present
from ubp_platform.methods.network_scores import network_features
from ubp_platform.tasks.calibration import logit_shift
from ubp_platform.tasks.demand import Demand, Sales, draw
from ubp_platform.tasks.engine import CUSTOMER_TREES, FittedTask, Task, TrainingSet
from ubp_platform.tasks.shop import Cutoff, Shop

LABELS_PER_CUTOFF = {"product": 150, "category": 70, "price": 20}
CUTOFFS, BUYERS_PER_LABEL, OTHERS_PER_LABEL, POOL = 10, 40, 80, 4_000
TREES = CUSTOMER_TREES | {"rounds": 140, "learning_rate": 0.07, "num_leaves": 16, "max_bin": 31}
BLEND = 0.12  # the trees learned from the network's earlier weights, and so trust the later ones too little
LEVEL_CUSTOMERS, LEVEL_PAIRS = 1_000, 20_000


class Propensity(Task):
    trees = TREES | {"random_splits": True}
    grows = True
    lacks = "The purchases name no product, or only one, so there is nothing to choose between."

    def cutoffs(self, shop: Shop) -> list[int]:
        sold = shop.visits.bought(-1, shop.today - self.horizon_days).sum(0) * shop.data.is_product
        return shop.calendar.cutoffs(self.horizon_days, CUTOFFS) if np.count_nonzero(sold) > 1 else []

    def examples(self, at: Cutoff, rng: np.random.Generator) -> TrainingSet | None:
        """For some labels that sold in the window: a sample of their buyers, and of everyone else."""
        shop, past = at.shop, at.past
        known = np.flatnonzero(past.is_known)
        future, chosen = at.bought_next()[known], []
        for attribute, count in LABELS_PER_CUTOFF.items():
            labels = shop.labels(attribute)
            chosen.append(labels[:, draw(present(future @ labels).sum(0) ** 2, count, rng)])
        members = sparse.hstack(chosen, format="csr")
        if not members.shape[1]:
            return None
        bought = (future @ members).toarray() > 0
        buyers = bought.sum(0)
        # Of the others, the active are the hardest to tell from buyers. They come from one pool, as the network's
        # cost is by the customer.
        odds = np.sqrt(np.bincount(past.visits.client, np.exp2(-past.age / 30))[known] + 0.05)
        pool, others, most = (
            shop.data.growth.grown(each, 1 / 2) for each in (POOL, OTHERS_PER_LABEL, BUYERS_PER_LABEL)
        )
        pooled, drawn = ((count * odds / odds.sum()).clip(max=1)[:, None] for count in (pool, others))
        in_pool, kept = rng.random(pooled.shape) < pooled, np.minimum(buyers, most)
        chance = np.where(bought, np.float32(kept / buyers), np.float32(in_pool * drawn / pooled))
        columns, rows = np.nonzero((rng.random(bought.shape, np.float32) < chance).T)

        features = pair_features(at.statistics, at.statistics.describe(members), past, known[rows], columns)
        asked, places = np.unique(known[rows], return_inverse=True)
        vectors = shop.networks.client_vectors(shop.data, at.date, shop.sample.customers[asked])
        features |= network_features(vectors, shop.networks.label_vectors(shop.data, at.date, members), places, columns)
        # The logit of the label's rate, plus the logarithm of how much likelier a buyer was to be drawn.
        offsets = np.log((kept / (len(known) - buyers + 1))[columns] / drawn[rows, 0])
        return TrainingSet(features, bought[rows, columns], offset=offsets)


@dataclass(frozen=True, eq=False)
class LabelSet:
    facts: LabelFacts
    vectors: Features  # the networks'
    levels: np.ndarray  # added to each label's scores, to make them logits

    @classmethod
    def concat(cls, parts: list["LabelSet"]) -> "LabelSet":
        facts, vectors = LabelFacts.concat([each.facts for each in parts]), concat([each.vectors for each in parts])
        return cls(facts, vectors, np.concatenate([each.levels for each in parts]))


@dataclass(frozen=True)
class PropensityScorer:
    """For any customers and any labels, with one day's trends and levels."""

    buyers: FittedTask
    demand: FittedTask
    now: Cutoff

    def describe(self, members: sparse.csr_array) -> LabelSet:
        """Any labels, given as items by labels. On a sample of pairs, the probabilities add up to their demand."""
        shop, statistics = self.now.shop, self.now.statistics
        levels = Demand(self.now.horizon_days, Sales(shop, members)).logits(self.demand, self.now)
        labels = LabelSet(
            statistics.describe(members), shop.networks.label_vectors(shop.data, shop.as_of, members), levels
        )
        by_activity = np.argsort(statistics.past.long.sum(1) * (1 + statistics.activity), kind="stable")
        step = len(by_activity) // LEVEL_CUSTOMERS + 1
        customers = by_activity[step // 2 :: step]
        cells = np.sort(np.random.default_rng(shop.seed).permutation(len(customers) * len(levels))[:LEVEL_PAIRS])
        columns, rows = np.divmod(cells, len(customers))
        vectors = shop.networks.client_vectors(shop.data, shop.as_of, shop.panel[customers])
        features = pair_features(statistics, labels.facts, statistics.past, customers[rows], columns)
        scores = self._scores(features | network_features(vectors, labels.vectors, rows, columns))
        return replace(labels, levels=levels + logit_shift(scores + levels[columns], expit(levels[columns]).mean()))

    def probabilities(self, past: Past, vectors: Features, labels: LabelSet) -> np.ndarray:
        """The customers of `past`, whose networks' `vectors` these are, by labels."""
        columns, rows = np.ogrid[: len(labels.levels), : past.visits.clients]
        features = pair_features(self.now.statistics, labels.facts, past, rows, columns)
        scores = self._scores(features | network_features(vectors, labels.vectors, rows, columns))
        return np.asarray(expit(scores + labels.levels[columns]).T)

    def _scores(self, features: Features) -> np.ndarray:
        scores = self.buyers.score(features)
        return np.asarray(scores + BLEND * np.nan_to_num(features["network_label"] - scores))
