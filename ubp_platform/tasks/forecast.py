"""Fitted trees on one date: with that date's trends, labels and levels, for any clients and any labels."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import polars as pl
from scipy import sparse
from scipy.special import expit

from ubp_platform.features.customers import Features, Past, concat, take_rows
from ubp_platform.features.items import positions
from ubp_platform.features.linear import indicator
from ubp_platform.features.pairs import pair_features
from ubp_platform.features.shop_statistics import LabelFacts, ShopStatistics
from ubp_platform.tasks.churn import churn_examples
from ubp_platform.tasks.learner import Learner, logit_shift
from ubp_platform.tasks.network_scores import Networks, network_features
from ubp_platform.tasks.propensity import Propensity
from ubp_platform.tasks.shop import Shop

# The trees learned from the network's earlier weights, and so trust the later ones too little.
PAIR_BLEND, CHURN_BLEND = 0.12, 0.15
MAX_CHURN_PULL = 1.0  # in logits, so that a network cannot undo what the trees are sure of
LEVEL_CLIENTS, LEVEL_PAIRS = 1_000, 20_000
CLIENTS_PER_PASS = 50_000  # through the networks


@dataclass(frozen=True, eq=False)
class Labels:
    facts: LabelFacts
    vectors: Features  # the networks'
    levels: np.ndarray  # added to each label's scores, to make them logits

    @classmethod
    def concat(cls, parts: list["Labels"]) -> "Labels":
        facts, vectors = LabelFacts.concat([each.facts for each in parts]), concat([each.vectors for each in parts])
        return cls(facts, vectors, np.concatenate([each.levels for each in parts]))


@dataclass
class Forecast:
    shop: Shop
    horizon_days: int
    churn_trees: Learner
    propensity: Propensity | None
    networks: Networks
    _usual_gaps: dict[int, float] = field(default_factory=dict)
    _candidates: dict[str, tuple[pl.Series, Labels] | None] = field(default_factory=dict)

    @cached_property
    def market(self) -> ShopStatistics:
        return self.shop.market(self.shop.today, self.horizon_days)

    def candidates(self, task: str) -> tuple[pl.Series, Labels] | None:
        """The task's labels on this date, unless it has only one, which would just be the opposite of churn."""
        if task not in self._candidates:
            data, rows = self.shop.data, self._best_sellers.filter(task=task)
            self._candidates[task] = None
            if len(rows) > 1 and self.propensity:
                members = indicator(positions(data.items[rows["attribute"][0]], rows["label"].to_list()), len(rows))
                self._candidates[task] = rows["label"], self.describe(members)
        return self._candidates[task]

    def describe(self, members: sparse.csr_array) -> Labels:
        """Any labels, given as items by labels. On a sample of pairs, the probabilities add up to their demand."""
        assert self.propensity
        facts, vectors = self.market.describe(members), self.networks.label_vectors(self.shop, self.shop.today, members)
        levels = self.propensity.demand.logits(self.shop, members, self.horizon_days)
        by_activity = np.argsort(self.market.past.long.sum(1) * (1 + self.market.activity), kind="stable")
        step = len(by_activity) // LEVEL_CLIENTS + 1
        clients, rng = by_activity[step // 2 :: step], np.random.default_rng(self.shop.data.config.seed)
        cells = np.sort(rng.permutation(len(clients) * len(levels))[:LEVEL_PAIRS])
        columns, rows = np.divmod(cells, len(clients))
        known = self.networks.client_vectors(self.shop, self.shop.today, self.shop.sample[clients])
        features = pair_features(self.market, facts, self.market.past, clients[rows], columns)
        scores = self._pair_scores(features | network_features(known, vectors, rows, columns))
        return Labels(facts, vectors, levels + logit_shift(scores + levels[columns], expit(levels[columns]).mean()))

    def probabilities(self, clients: pl.DataFrame, wanted: list[Labels | None]) -> list[np.ndarray]:
        """Clients by labels, for each set of labels. None stands for churn. They share the reading of the clients."""
        sets = [labels for labels in wanted if labels]
        labels = Labels.concat(sets) if sets else None
        parts = [self._one_pass(group, None in wanted, labels) for group in clients.iter_slices(CLIENTS_PER_PASS)]
        churn, propensities = (np.vstack(each) for each in zip(*parts, strict=True))
        of_sets = iter(np.hsplit(propensities, np.cumsum([len(each.levels) for each in sets], dtype=int)))
        return [np.ascontiguousarray(next(of_sets)) if each else churn for each in wanted]

    def churn_given(self, features: Features, network_purchase: np.ndarray) -> np.ndarray:
        return np.asarray(expit(self._churn_scores(features, network_purchase, self.market) + self._churn_shift))

    def _one_pass(self, clients: pl.DataFrame, with_churn: bool, labels: Labels | None) -> list[np.ndarray]:
        """Churn and the propensities. What is not wanted has no columns."""
        shop, market = self.shop, self.market
        vectors = self.networks.client_vectors(shop, shop.today, clients)
        if with_churn:  # it runs the network too, which is best done before the threads start
            _ = self._churn_shift, self._usual_gap(market)

        def of_chunk(chunk: pl.DataFrame, past: Past) -> tuple[np.ndarray, np.ndarray]:
            own, nothing = take_rows(vectors, chunk["index"].to_numpy()), np.empty((len(chunk), 0))
            return (
                self.churn_given(market.client_features(past), own["network_purchase"])[:, None]
                if with_churn
                else nothing,
                self._propensities(past, own, labels) if labels else nothing,
            )

        numbered = clients.select("client_index").with_row_index()
        parts = shop.for_each_chunk(market, numbered, of_chunk, len(labels.levels) if labels else 1)
        return [np.vstack(each, dtype=np.float32) for each in zip(*parts, strict=True)]

    def _propensities(self, past: Past, vectors: Features, labels: Labels) -> np.ndarray:
        columns, rows = np.ogrid[: len(labels.levels), : past.visits.clients]
        features = pair_features(self.market, labels.facts, past, rows, columns)
        scores = self._pair_scores(features | network_features(vectors, labels.vectors, rows, columns))
        return np.asarray(expit(scores + labels.levels[columns]).T)

    @cached_property
    def _best_sellers(self) -> pl.DataFrame:
        warehouse = self.shop.data.warehouse
        return warehouse.run("candidates", timeline=warehouse.read("timeline").with_columns(as_of=self.shop.as_of))

    @cached_property
    def _churn_shift(self) -> float:
        """What brings churn to the shop's current rate: the error on the latest usual window."""
        shop, cutoff = self.shop, self.shop.calendar.level_cutoff(self.horizon_days)
        market = shop.market(cutoff, self.horizon_days)
        clients, features, churned = churn_examples(shop, market)
        if cutoff < shop.today - self.horizon_days:  # an unusual week since then has moved today's features
            market, (clients, features, _) = self.market, churn_examples(shop, self.market)
        if not len(churned):
            return 0
        purchase = self.networks.purchase(shop, market.past.cutoff, clients)
        return logit_shift(self._churn_scores(features, purchase, market), churned.mean())

    def _churn_scores(self, features: Features, network_purchase: np.ndarray, market: ShopStatistics) -> np.ndarray:
        scores = self.churn_trees.score(features)
        gap = np.nan_to_num(-network_purchase - scores) - self._usual_gap(market)
        return np.asarray(scores + CHURN_BLEND * gap.clip(-MAX_CHURN_PULL, MAX_CHURN_PULL))

    def _usual_gap(self, market: ShopStatistics) -> float:
        """The network saw buyers more often than they occur, so all its logits are off by about this much."""
        if market.past.cutoff not in self._usual_gaps:
            clients, features, _ = churn_examples(self.shop, market)
            rows, gaps = np.arange(0, len(clients), len(clients) // LEVEL_CLIENTS + 1), np.zeros(1)
            if len(rows):
                purchase = self.networks.purchase(self.shop, market.past.cutoff, clients[rows])
                gaps = np.nan_to_num(-purchase - self.churn_trees.score(take_rows(features, rows)))
            self._usual_gaps[market.past.cutoff] = float(np.median(gaps))
        return self._usual_gaps[market.past.cutoff]

    def _pair_scores(self, features: Features) -> np.ndarray:
        assert self.propensity
        scores = self.propensity.buyers.score(features)
        return np.asarray(scores + PAIR_BLEND * np.nan_to_num(features["network_label"] - scores))
