"""The built-in predictions: churn, and the propensity to buy each product, category and price bucket."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

import numpy as np
import polars as pl

from ubp_platform.errors import UbpError
from ubp_platform.features.customers import Features, Past
from ubp_platform.features.dataset import Dataset
from ubp_platform.features.shop_statistics import ShopStatistics
from ubp_platform.files import read_json, write_json
from ubp_platform.progress import track
from ubp_platform.tasks.churn import churn_examples, churn_sample, cycle_note, fit_churn
from ubp_platform.tasks.forecast import Forecast
from ubp_platform.tasks.learner import Learner
from ubp_platform.tasks.network_scores import Networks
from ubp_platform.tasks.probabilities import CHURN_LABEL, Probabilities
from ubp_platform.tasks.propensity import LABELS_PER_CUTOFF, Propensity, pair_examples
from ubp_platform.tasks.shop import Shop
from ubp_platform.threads import one_ahead

CHURN_CUTOFFS, PAIR_CUTOFFS = 20, 10


@dataclass
class Predictor:
    horizon_days: int
    churn: Learner
    propensity: Propensity | None  # none where the purchases name no product, or only one
    notes: list[str]
    networks: Networks
    _latest: Forecast | None = field(default=None, repr=False, compare=False)

    @classmethod
    def fit(cls, data: Dataset, until: date, networks: Networks) -> "Predictor":
        shop, horizon_days = Shop(data, until), data.config.time.horizon_days
        families = {attribute: shop.labels(attribute) for attribute in LABELS_PER_CUTOFF}
        cutoffs, rng = shop.calendar.cutoffs(horizon_days, CHURN_CUTOFFS), np.random.default_rng(data.config.seed)
        sold = shop.visits.bought(-1, shop.today - horizon_days).sum(0) * data.is_product
        pair_cutoffs = PAIR_CUTOFFS if np.count_nonzero(sold) > 1 else 0
        clients: list[Features] = []
        pairs: list[Features] = []

        def as_it_stood(cutoff: int) -> tuple[ShopStatistics, Past]:
            """With the costly parts that draw nothing at random."""
            market = shop.market(cutoff, horizon_days)
            market.client_features(past := shop.past(market, shop.learners[1]))
            return market, past

        for market, past in track(one_ahead(as_it_stood, cutoffs), "predictor", len(cutoffs)):
            clients.append(churn_sample(shop, market, past, rng))
            if len(pairs) < pair_cutoffs and (found := pair_examples(shop, market, past, networks, families, rng)):
                pairs.append(found)
        if not sum(len(part["age"]) for part in clients):
            raise UbpError(f"There is nothing to learn churn from: nobody bought {horizon_days} days before {until}.")
        notes = shop.calendar.notes(horizon_days)
        if cycle := shop.visits.cycle_days():
            notes.append(cycle_note(cycle, horizon_days))
        propensity = Propensity.fit(shop, pairs, horizon_days) if pairs else None
        return cls(horizon_days, fit_churn(clients, data.config.seed), propensity, notes, networks)

    def at(self, data: Dataset, as_of: date) -> Forecast:
        """The shop-wide facts are kept for the next call, which is often for the next shard."""
        if self._latest is None or self._latest.shop.data is not data or self._latest.shop.as_of != as_of:
            self._latest = Forecast(Shop(data, as_of), self.horizon_days, self.churn, self.propensity, self.networks)
        return self._latest

    def probabilities(self, data: Dataset, snapshots: pl.DataFrame, tasks: Sequence[str]) -> dict[str, Probabilities]:
        """The snapshots share one cut-off. A task with no labels is left out."""
        if snapshots.is_empty():
            return {}
        forecast, churn = self.at(data, snapshots["cutoff"][0]), (CHURN_LABEL, None)
        asked = {task: found for task in tasks if (found := churn if task == "churn" else forecast.candidates(task))}
        values = forecast.probabilities(snapshots, [labels for _, labels in asked.values()]) if asked else []
        ids = snapshots["client_id"]
        return {task: Probabilities(ids, asked[task][0], each) for task, each in zip(asked, values, strict=True)}

    def churn_effects(self, data: Dataset, snapshot: pl.DataFrame) -> pl.DataFrame:
        """For each feature of one snapshot: its churn, less what it would be with the median buyer's value there."""
        forecast, names = self.at(data, snapshot["cutoff"][0]), self.churn.trees.feature_name()
        shop, market = forecast.shop, forecast.market
        own = market.client_features(shop.past(market, shop.read(snapshot)))
        typical = pl.DataFrame(churn_examples(shop, market)[1]).select(names).fill_nan(None).median().to_numpy()[0]
        rows = np.arange(-1, len(names))
        varied = {name: np.where(rows == row, typical[row], own[name]) for row, name in enumerate(names)}
        churn = forecast.churn_given(varied, self.networks.purchase(shop, shop.today, snapshot))
        columns = {"value": [float(own[name][0]) for name in names], "typical": typical, "effect": churn[0] - churn[1:]}
        return pl.DataFrame({"feature": names} | columns).fill_nan(None)

    def save(self, folder: Path) -> None:
        write_json(folder / "predictor.json", {"horizon_days": self.horizon_days, "notes": self.notes})
        self.churn.save(folder / "churn.json")
        if self.propensity:
            self.propensity.save(folder)

    @classmethod
    def load(cls, folder: Path, networks: Networks) -> "Predictor":
        propensity = Propensity.load(folder) if (folder / "buyers.json").exists() else None
        facts = read_json(folder / "predictor.json")
        return cls(churn=Learner.load(folder / "churn.json"), propensity=propensity, networks=networks, **facts)
