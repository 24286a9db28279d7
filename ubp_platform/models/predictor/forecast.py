"""Fitted trees on one date: with that date's trends, labels and levels, for any clients and any labels."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import polars as pl
from scipy import sparse
from scipy.special import expit

from ubp_platform.features.items import positions
from ubp_platform.features.linear import indicator
from ubp_platform.models.predictor.churn import churn_examples
from ubp_platform.models.predictor.learner import Learner, logit_shift, taken
from ubp_platform.models.predictor.market import LabelFacts, Market
from ubp_platform.models.predictor.network_scores import Networks
from ubp_platform.models.predictor.pairs import pair_features
from ubp_platform.models.predictor.past import Features, Past
from ubp_platform.models.predictor.propensity import Propensity
from ubp_platform.models.predictor.shop import Shop

# The trees learned from the network's earlier weights, and so trust the later ones too little.
PAIR_BLEND, CHURN_BLEND = 0.12, 0.15
MAX_CHURN_PULL = 1.0  # in logits, so that a network cannot undo what the trees are sure of
LEVEL_CLIENTS, LEVEL_PAIRS = 1_000, 20_000


@dataclass(frozen=True)
class Labels:
    facts: LabelFacts
    levels: np.ndarray  # added to each label's scores, to make them logits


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
    def market(self) -> Market:
        return self.shop.market(self.shop.today, self.horizon_days)

    def candidates(self, task: str) -> tuple[pl.Series, Labels] | None:
        """The task's labels on this date, unless it has only one, which would just be the opposite of churn."""
        if task not in self._candidates:
            data = self.shop.data
            timeline = data.warehouse.read("timeline").with_columns(as_of=self.shop.as_of)
            rows = data.warehouse.run("candidates", timeline=timeline).filter(task=task)
            self._candidates[task] = None
            if len(rows) > 1 and self.propensity:
                members = indicator(positions(data.items[rows["attribute"][0]], rows["label"].to_list()), len(rows))
                self._candidates[task] = rows["label"], self.describe(members)
        return self._candidates[task]

    def describe(self, members: sparse.csr_array) -> Labels:
        """Any labels, given as items by labels. On a sample of pairs, the probabilities add up to their demand."""
        assert self.propensity
        facts = self.market.describe(members)
        levels = self.propensity.demand.logits(self.shop, members, self.horizon_days)
        by_activity = np.argsort(self.market.past.long.sum(1) * (1 + self.market.activity), kind="stable")
        step = len(by_activity) // LEVEL_CLIENTS + 1
        clients, rng = by_activity[step // 2 :: step], np.random.default_rng(self.shop.data.config.seed)
        cells = np.sort(rng.permutation(len(clients) * len(levels))[:LEVEL_PAIRS])
        columns, rows = np.divmod(cells, len(clients))
        scores = self._pair_scores(self.shop.sample, self.market.past, facts, clients[rows], columns)
        return Labels(facts, levels + logit_shift(scores + levels[columns], expit(levels[columns]).mean()))

    def propensities(self, clients: pl.DataFrame, labels: Labels) -> np.ndarray:
        """Clients by labels."""
        parts = []
        for chunk, past in self.shop.chunks(self.market, clients, len(labels.levels)):
            columns, rows = np.indices((len(labels.levels), len(chunk))).reshape(2, -1)
            scores = self._pair_scores(chunk, past, labels.facts, rows, columns).reshape(-1, len(chunk)).T
            parts.append(expit(scores + labels.levels).astype(np.float32))
        return np.vstack(parts)

    def churn(self, clients: pl.DataFrame) -> np.ndarray:
        chunks = self.shop.chunks(self.market, clients)
        return np.concatenate([self.churn_given(chunk, self.market.client_features(past)) for chunk, past in chunks])

    def churn_given(self, clients: pl.DataFrame, features: Features) -> np.ndarray:
        return np.asarray(expit(self._churn_scores(clients, features, self.market) + self._churn_shift))

    @cached_property
    def _churn_shift(self) -> float:
        """What brings churn to the shop's current rate: the error on the latest usual window."""
        shop, cutoff = self.shop, self.shop.calendar.level_cutoff(self.horizon_days)
        market = shop.market(cutoff, self.horizon_days)
        clients, features, churned = churn_examples(shop, market)
        if cutoff < shop.today - self.horizon_days:  # an unusual week since then has moved today's features
            market, (clients, features, _) = self.market, churn_examples(shop, self.market)
        return logit_shift(self._churn_scores(clients, features, market), churned.mean()) if len(churned) else 0

    def _churn_scores(self, clients: pl.DataFrame, features: Features, market: Market) -> np.ndarray:
        scores = self.churn_trees.score(features)
        gap = self._network_gap(clients, scores, market) - self._usual_gap(market)
        return np.asarray(scores + CHURN_BLEND * gap.clip(-MAX_CHURN_PULL, MAX_CHURN_PULL))

    def _network_gap(self, clients: pl.DataFrame, scores: np.ndarray, market: Market) -> np.ndarray:
        return np.asarray(np.nan_to_num(-self.networks.purchase(self.shop, market.past.cutoff, clients) - scores))

    def _usual_gap(self, market: Market) -> float:
        """The network saw buyers more often than they occur, so all its logits are off by about this much."""
        if market.past.cutoff not in self._usual_gaps:
            clients, features, _ = churn_examples(self.shop, market)
            rows, gaps = np.arange(0, len(clients), len(clients) // LEVEL_CLIENTS + 1), np.zeros(1)
            if len(rows):
                gaps = self._network_gap(clients[rows], self.churn_trees.score(taken(features, rows)), market)
            self._usual_gaps[market.past.cutoff] = float(np.median(gaps))
        return self._usual_gaps[market.past.cutoff]

    def _pair_scores(
        self, clients: pl.DataFrame, past: Past, labels: LabelFacts, rows: np.ndarray, columns: np.ndarray
    ) -> np.ndarray:
        assert self.propensity
        features = pair_features(self.market, labels, past, rows, columns)
        features |= self.networks.features(self.shop, past.cutoff, clients, labels.members, rows, columns)
        scores = self.propensity.buyers.score(features)
        return np.asarray(scores + PAIR_BLEND * np.nan_to_num(features["network_label"] - scores))
