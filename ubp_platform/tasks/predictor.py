"""The built-in predictions: churn, and the propensity to buy each product, category and price bucket."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl
from scipy import sparse

from ubp_platform.errors import UbpError
from ubp_platform.features.customers import Past, take_rows
from ubp_platform.features.dataset import Dataset
from ubp_platform.features.items import positions
from ubp_platform.features.linear import indicator
from ubp_platform.files import read_json, write_json
from ubp_platform.methods.network_scores import Networks
from ubp_platform.tasks.churn import Churn, ChurnScorer, cycle_note
from ubp_platform.tasks.demand import Demand, Sales
from ubp_platform.tasks.engine import FittedTask, draw_examples, fit_task
from ubp_platform.tasks.probabilities import NO_LABEL, Probabilities
from ubp_platform.tasks.propensity import LABELS_PER_CUTOFF, LabelSet, Propensity, PropensityScorer
from ubp_platform.tasks.shop import Cutoff, Shop

CUSTOMERS_PER_PASS = 50_000  # through the networks


@dataclass
class Predictor:
    horizon_days: int
    fitted: dict[str, FittedTask]  # `churn`; and `buyers` and `demand`, unless the purchases name under two products
    notes: list[str]
    networks: Networks
    _latest: "DayPredictor | None" = field(default=None, repr=False, compare=False)

    @classmethod
    def fit(cls, data: Dataset, until: date, networks: Networks) -> "Predictor":
        shop, horizon_days = Shop(data, until, networks), data.config.time.horizon_days
        churn, propensity = Churn(horizon_days), Propensity(horizon_days)
        buyers, pairs = draw_examples([churn, propensity], shop, ahead=True)
        if not buyers:
            raise UbpError(churn.lacks)
        fitted = {"churn": churn.fit(shop, buyers)}
        if pairs:
            every_label = sparse.hstack(list(map(shop.labels, LABELS_PER_CUTOFF)), format="csr")
            fitted["buyers"] = propensity.fit(shop, pairs)
            fitted["demand"] = fit_task(Demand(horizon_days, Sales(shop, every_label)), shop)
        notes = shop.calendar.notes(horizon_days)
        if cycle := shop.visits.cycle_days():
            notes.append(cycle_note(cycle, horizon_days))
        return cls(horizon_days, fitted, notes, networks)

    def at(self, data: Dataset, as_of: date) -> "DayPredictor":
        """The shop-wide facts are kept for the next call, which is often for the next shard."""
        if not self._latest or self._latest.now.shop.data is not data or self._latest.now.date != as_of:
            self._latest = DayPredictor(self.fitted, Shop(data, as_of, self.networks).now(self.horizon_days))
        return self._latest

    def probabilities(self, data: Dataset, snapshots: pl.DataFrame, tasks: Sequence[str]) -> dict[str, Probabilities]:
        """The snapshots share one cut-off. A task with no labels is left out."""
        if snapshots.is_empty():
            return {}
        day, churn = self.at(data, snapshots["cutoff"][0]), (NO_LABEL, None)
        asked = {task: found for task in tasks if (found := churn if task == "churn" else day.candidates(task))}
        values = day.probabilities(snapshots, [labels for _, labels in asked.values()]) if asked else []
        ids = snapshots["client_id"]
        return {task: Probabilities(ids, asked[task][0], each) for task, each in zip(asked, values, strict=True)}

    def save(self, folder: Path) -> None:
        write_json(folder / "predictor.json", {"horizon_days": self.horizon_days, "notes": self.notes})
        for name, fitted in self.fitted.items():
            fitted.save(folder, name)

    @classmethod
    def load(cls, folder: Path, networks: Networks) -> "Predictor":
        names = [name for name in ("churn", "buyers", "demand") if (folder / f"{name}.json").exists()]
        fitted = {name: FittedTask.load(folder, name) for name in names}
        return cls(fitted=fitted, networks=networks, **read_json(folder / "predictor.json"))


@dataclass
class DayPredictor:
    """A predictor on one date. Its tasks share the reading of the customers."""

    fitted: dict[str, FittedTask]
    now: Cutoff
    _candidates: dict[str, tuple[pl.Series, LabelSet] | None] = field(default_factory=dict)

    @cached_property
    def churn(self) -> ChurnScorer:
        return ChurnScorer(self.fitted["churn"], self.now)

    @property
    def propensity(self) -> PropensityScorer:
        if "buyers" not in self.fitted:
            raise UbpError(Propensity.lacks)
        return PropensityScorer(self.fitted["buyers"], self.fitted["demand"], self.now)

    def candidates(self, task: str) -> tuple[pl.Series, LabelSet] | None:
        """The task's labels on this date, unless it has only one, which would just be the opposite of churn."""
        if task not in self._candidates:
            items, rows = self.now.shop.data.items, self._best_sellers.filter(task=task)
            self._candidates[task] = None
            if len(rows) > 1 and "buyers" in self.fitted:
                members = indicator(positions(items[rows["attribute"][0]], rows["label"].to_list()), len(rows))
                self._candidates[task] = rows["label"], self.propensity.describe(members)
        return self._candidates[task]

    def probabilities(self, customers: pl.DataFrame, wanted: list[LabelSet | None]) -> list[np.ndarray]:
        """Customers by labels, for each set of labels. None stands for churn."""
        sets = [labels for labels in wanted if labels]
        churn, labels = self.churn if None in wanted else None, LabelSet.concat(sets) if sets else None
        parts = [
            part for group in customers.iter_slices(CUSTOMERS_PER_PASS) for part in self._pass(group, churn, labels)
        ]
        churned, propensities = (np.vstack(each) for each in zip(*parts, strict=True))
        of_sets = iter(np.hsplit(propensities, np.cumsum([len(each.levels) for each in sets], dtype=int)))
        return [np.ascontiguousarray(next(of_sets)) if each else churned for each in wanted]

    def of_buying(self, customers: pl.DataFrame, members: sparse.csr_array) -> np.ndarray:
        """Customers by any labels, which are given as items by labels."""
        return self.probabilities(customers, [self.propensity.describe(members)])[0]

    def _pass(
        self, customers: pl.DataFrame, churn: ChurnScorer | None, labels: LabelSet | None
    ) -> list[list[np.ndarray]]:
        """For each chunk, churn and the propensities. What is not wanted has no columns."""
        shop, statistics = self.now.shop, self.now.statistics
        vectors = shop.networks.client_vectors(shop.data, shop.as_of, customers)

        def of_chunk(chunk: pl.DataFrame, past: Past) -> list[np.ndarray]:
            own, found = take_rows(vectors, chunk["index"].to_numpy()), [np.empty((len(chunk), 0))] * 2
            if churn:
                found[0] = churn.probabilities(statistics.client_features(past), own["network_purchase"])[:, None]
            if labels:
                found[1] = self.propensity.probabilities(past, own, labels)
            return [each.astype(np.float32) for each in found]

        numbered = customers.select("client_index").with_row_index()
        return self.now.for_each_chunk(numbered, of_chunk, len(labels.levels) if labels else 1)

    @cached_property
    def _best_sellers(self) -> pl.DataFrame:
        warehouse = self.now.shop.data.warehouse
        return warehouse.run("candidates", timeline=warehouse.read("timeline").with_columns(as_of=self.now.date))
