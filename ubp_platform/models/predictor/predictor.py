"""The built-in predictions: churn, and the propensity to buy each product, category and price bucket."""

from dataclasses import dataclass, field
from datetime import date
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl
from scipy import sparse
from scipy.special import expit

from ubp_platform.errors import UbpError
from ubp_platform.features.dataset import Dataset
from ubp_platform.features.items import positions
from ubp_platform.features.linear import indicator
from ubp_platform.files import read_json, write_json
from ubp_platform.models.contrastive.encoder import ContrastiveEncoder
from ubp_platform.models.predictor.learner import CLIENT_TREES, Learner, joined, logit_shift, recency_weights, taken
from ubp_platform.models.predictor.market import LabelFacts, Market
from ubp_platform.models.predictor.network import Network
from ubp_platform.models.predictor.pairs import pair_features
from ubp_platform.models.predictor.past import Features
from ubp_platform.models.predictor.propensity import LABELS_PER_CUTOFF, Propensity, pair_examples
from ubp_platform.models.predictor.shop import Shop
from ubp_platform.progress import track

CHURN_CUTOFFS, PAIR_CUTOFFS = 20, 10
CHURN_EXAMPLES = 4_000  # of each outcome, at each cut-off


@dataclass
class Predictor:
    horizon_days: int
    churn: Learner
    propensity: Propensity | None  # none where the purchases name no product
    typical: dict[str, float]  # each of churn's features, for the median buyer
    notes: list[str]
    network: Network
    _latest: "Forecast | None" = field(default=None, repr=False, compare=False)

    @classmethod
    def fit(cls, data: Dataset, until: date, network: ContrastiveEncoder | None) -> "Predictor":
        shop, horizon_days = Shop(data, until), data.config.time.horizon_days
        families = {attribute: shop.labels(attribute) for attribute in LABELS_PER_CUTOFF}
        cutoffs, rng = shop.calendar.cutoffs(horizon_days, CHURN_CUTOFFS), np.random.default_rng(data.config.seed)
        clients, pairs = [], []
        for cutoff in track(cutoffs, "predictor", len(cutoffs)):
            market = shop.market(cutoff, horizon_days)
            clients.append(_balanced(*_churn_examples(shop, market), rng))
            clients[-1]["age"] = np.full(len(clients[-1]["churned"]), shop.today - cutoff)
            if len(pairs) < PAIR_CUTOFFS and (found := pair_examples(shop, market, Network(network), families, rng)):
                pairs.append(found)
        if not sum(len(part["age"]) for part in clients):
            raise UbpError(f"There is nothing to learn churn from: nobody bought {horizon_days} days before {until}.")
        rows = joined(clients)
        churned, weights = rows.pop("churned"), rows.pop("weight") * recency_weights(rows.pop("age"))
        churn = Learner.fit(rows, churned, data.config.seed, weights=weights, **CLIENT_TREES)
        latest = pl.DataFrame(max(clients[:1], key=len)).fill_nan(None).median().fill_null(0).row(0, named=True)
        notes = shop.calendar.notes(horizon_days)
        if cycle := shop.visits.cycle_days():
            notes.append(cycle_note(cycle, horizon_days))
        propensity = Propensity.fit(shop, pairs, horizon_days) if pairs else None
        return cls(horizon_days, churn, propensity, {name: latest[name] for name in rows}, notes, Network(network))

    def at(self, data: Dataset, as_of: date) -> "Forecast":
        """The shop-wide facts are kept for the next call, which is often for the next shard."""
        if self._latest is None or self._latest.shop.data is not data or self._latest.shop.as_of != as_of:
            self._latest = Forecast(self, Shop(data, as_of))
        return self._latest

    def predict(self, data: Dataset, snapshots: pl.DataFrame, task: str) -> pl.DataFrame:
        """`client_id`, `label` and `probability`. The snapshots share one cut-off."""
        names, values = pl.Series("label", [], pl.String), np.empty(0)
        if len(snapshots) and task == "churn":
            names, values = names.extend_constant(None, 1), self.at(data, snapshots["cutoff"][0]).churn(snapshots)
        elif len(snapshots) and self.propensity:
            forecast = self.at(data, snapshots["cutoff"][0])
            if task in forecast.candidates:
                names, labels = forecast.candidates[task]
                values = forecast.propensities(snapshots, labels)
        pairs = snapshots.select("client_id").join(names.to_frame(), how="cross", maintain_order="left_right")
        return pairs.with_columns(probability=values.astype(np.float32).ravel())

    def churn_effects(self, data: Dataset, snapshot: pl.DataFrame) -> pl.DataFrame:
        """For each feature of one snapshot: its churn, less what it would be with a typical value there."""
        forecast, names = self.at(data, snapshot["cutoff"][0]), self.churn.trees.feature_name()
        own = forecast.market.client_features(next(forecast.shop.chunks(forecast.market, snapshot))[1])
        rows = np.arange(-1, len(names))
        varied = {name: np.where(rows == row, self.typical[name], own[name]) for row, name in enumerate(names)}
        churn = expit(self.churn.score(varied) + forecast.churn_shift)
        values = {"value": [float(own[name][0]) for name in names], "typical": [self.typical[name] for name in names]}
        return pl.DataFrame({"feature": names, **values, "effect": churn[0] - churn[1:]}).fill_nan(None)

    def save(self, folder: Path) -> None:
        facts = {"horizon_days": self.horizon_days, "typical": self.typical, "notes": self.notes}
        write_json(folder / "predictor.json", facts)
        self.churn.save(folder / "churn.json")
        if self.propensity:
            self.propensity.save(folder)

    @classmethod
    def load(cls, folder: Path, network: ContrastiveEncoder | None) -> "Predictor":
        propensity = Propensity.load(folder) if (folder / "buyers.json").exists() else None
        facts = read_json(folder / "predictor.json")
        return cls(churn=Learner.load(folder / "churn.json"), propensity=propensity, network=Network(network), **facts)


@dataclass(frozen=True)
class Labels:
    facts: LabelFacts
    levels: np.ndarray


@dataclass
class Forecast:
    """A predictor with one date's trends and levels."""

    predictor: Predictor
    shop: Shop

    @cached_property
    def market(self) -> Market:
        return self.shop.market(self.shop.today, self.predictor.horizon_days)

    @cached_property
    def churn_shift(self) -> float:
        """What brings churn to the shop's current rate: the trees' error on the latest usual window."""
        shop, horizon_days = self.shop, self.predictor.horizon_days
        cutoff = shop.calendar.level_cutoff(horizon_days)
        features, churned = _churn_examples(shop, shop.market(cutoff, horizon_days))
        if cutoff < shop.today - horizon_days:  # an unusual week since then has moved today's features
            features = _churn_examples(shop, self.market)[0]
        return logit_shift(self.predictor.churn.score(features), churned.mean()) if len(churned) else 0

    @cached_property
    def candidates(self) -> dict[str, tuple[pl.Series, Labels]]:
        """Each task's labels on this date. A lone label is left out, being just the opposite of churn."""
        data, found = self.shop.data, {}
        timeline = data.warehouse.read("timeline").with_columns(as_of=self.shop.as_of)
        rows = data.warehouse.run("candidates", timeline=timeline).filter(pl.len().over("task") > 1)
        for (task, attribute), labels in rows.group_by("task", "attribute"):
            members = indicator(positions(data.items[attribute], labels["label"].to_list()), len(labels))
            found[str(task)] = labels["label"], self.describe(members)
        return found

    def describe(self, members: sparse.csr_array) -> Labels:
        """Any labels, given as items by labels."""
        assert self.predictor.propensity
        levels = self.predictor.propensity.demand.logits(self.shop, members, self.predictor.horizon_days)
        return Labels(self.market.describe(members), levels)

    def churn(self, clients: pl.DataFrame) -> np.ndarray:
        features = (self.market.client_features(past) for _, past in self.shop.chunks(self.market, clients))
        return np.asarray(expit(np.concatenate(list(map(self.predictor.churn.score, features))) + self.churn_shift))

    def propensities(self, clients: pl.DataFrame, labels: Labels) -> np.ndarray:
        """Clients by labels."""
        assert self.predictor.propensity
        parts = []
        for chunk, past in self.shop.chunks(self.market, clients, len(labels.levels)):
            columns, rows = np.indices((len(labels.levels), len(chunk))).reshape(2, -1)
            features = pair_features(self.market, labels.facts, past, rows, columns)
            features |= self.predictor.network.features(
                self.shop, past.cutoff, chunk, labels.facts.members, rows, columns
            )
            scores = self.predictor.propensity.buyers.score(features)
            parts.append(expit(scores.reshape(-1, len(chunk)).T + labels.levels).astype(np.float32))
        return np.vstack(parts)


def cycle_note(cycle_days: int, horizon_days: int) -> str:
    found = f"Most repeat purchases come {cycle_days} days after the one before, as in a subscription."
    if horizon_days >= cycle_days:
        return found
    return (
        f"{found} Churn over {horizon_days} days is near 1 for everyone who is not due to renew in them. To ask who "
        f"will cancel, set time.horizon_days to {cycle_days}."
    )


def _churn_examples(shop: Shop, market: Market) -> tuple[Features, np.ndarray]:
    """The past buyers at the market's cut-off, and whether each bought nothing in its window."""
    past, visits = shop.past(market, shop.learners[1]), shop.learners[1]
    buyers = np.flatnonzero(past.activity["purchase_days"])
    bought = np.diff(visits.bought(past.cutoff, past.cutoff + past.horizon_days).indptr)
    return taken(market.client_features(past), buyers), bought[buyers] == 0


def _balanced(features: Features, churned: np.ndarray, rng: np.random.Generator) -> Features:
    """A bounded sample of each outcome, with the weights that undo the sampling."""
    weights = (np.bincount(churned, minlength=2) / CHURN_EXAMPLES).clip(1)[churned.astype(int)]
    return taken(
        features | {"churned": churned, "weight": weights}, np.flatnonzero(rng.random(len(weights)) < 1 / weights)
    )
