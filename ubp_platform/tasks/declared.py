"""A task that is declared in the settings, or `spend`: whom it is about, what it counts, and its features."""

from datetime import date
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse
from scipy.special import logit

from ubp_platform.errors import UbpError
from ubp_platform.features.customers import Features, Past, take_rows
from ubp_platform.features.dataset import Dataset
from ubp_platform.features.named_items import named_items
from ubp_platform.features.pairs import pair_features
from ubp_platform.history.visits import PURCHASE
from ubp_platform.schema import EVENT_NAMES, ORDER_EVENTS
from ubp_platform.tasks.calibration import log_shift, logit_shift
from ubp_platform.tasks.custom import CustomTask
from ubp_platform.tasks.engine import FittedTask, TrainingSet
from ubp_platform.tasks.shop import Cutoff, Shop

CUTOFFS, CUSTOMERS_PER_CUTOFF = 16, 10_000
PAST_WINDOWS = (1, 4, 16)


class DeclaredTask(CustomTask):
    @property
    def kind(self) -> str:
        return "binary" if self.definition.measure == "any" else "numeric"

    def cutoffs(self, shop: Shop) -> list[int]:
        return shop.calendar.cutoffs(self.horizon_days, CUTOFFS, step_days=max(7, self.horizon_days // 2))[::-1]

    def examples(self, at: Cutoff, rng: np.random.Generator) -> TrainingSet | None:
        rows = np.sort(rng.permutation(self._population(at, at.past))[:CUSTOMERS_PER_CUTOFF])
        if not len(rows):
            return None
        snapshots = at.shop.data.snapshots_at(at.shop.sample.customers[rows], at.date)
        past, every = (self._daily(at.shop, snapshots, until) for until in (at.date, at.shop.as_of))
        return TrainingSet(self._features(at, at.past, rows, past), self._target(every, at.day), snapshots=snapshots)

    def features(self, at: Cutoff, customers: pl.DataFrame, past: Past) -> tuple[np.ndarray, Features]:
        rows = self._population(at, past)
        return rows, self._features(at, past, rows, self._daily(at.shop, customers[rows], at.date)) if len(rows) else {}

    def fit(self, shop: Shop, examples: TrainingSet, **options: Any) -> FittedTask:
        """Its level is brought to that of the latest usual window."""
        fitted, days = super().fit(shop, examples), np.unique(examples.day)[::-1].tolist()
        usual = shop.calendar.level_cutoff(self.horizon_days, days)
        # An unusual week since then has moved today's features, so it is those that must give the usual level.
        at = Cutoff(shop, usual if usual == days[0] else shop.today, self.horizon_days)
        assert examples.snapshots is not None
        snapshots = examples.snapshots.filter(examples.day == usual) if at.day == usual else shop.sample.customers
        expected = self.values(fitted, at, shop.data.snapshots_at(snapshots, at.date))[1]
        if len(expected):
            actual = examples.target[examples.day == usual]
            is_binary = self.kind == "binary"
            fitted.state["shift"] = (
                logit_shift(logit(expected), actual.mean()) if is_binary else log_shift(expected, actual)
            )
        return fitted

    def tested_window(self, shop: Shop) -> tuple[date, int]:
        if not (days := self.cutoffs(shop)):
            raise UbpError(self.lacks)
        return shop.calendar.date(days[-1]), self.horizon_days

    def tested(self, before: Shop, today: Shop) -> tuple[pl.DataFrame, np.ndarray]:
        at = Cutoff(today, today.calendar.day(before.as_of), self.horizon_days)
        latest = self.examples(at, np.random.default_rng(today.seed))
        if not latest or latest.snapshots is None:
            raise UbpError(f"There is nothing to test on: the task was about nobody on {before.as_of}.")
        return latest.snapshots, latest.target

    def _counted_items(self, data: Dataset) -> np.ndarray | None:
        """For each item, unless the task counts them all."""
        products, categories = self.definition.products, self.definition.categories
        if not (products or categories):
            return None
        return data.cached((*products, None, *categories), lambda: named_items(data, products, categories))

    def _population(self, at: Cutoff, past: Past) -> np.ndarray:
        counted = (past.visits.kind == PURCHASE) | (self.definition.who == "all")
        dates = at.shop.calendar.open_dates
        age_days = dates[at.day] - dates[past.visits.day.clip(0)]
        return np.unique(past.visits.client[counted & (age_days <= (self.definition.active_within_days or np.inf))])

    def _daily(self, shop: Shop, customers: pl.DataFrame, until: date) -> sparse.csr_array:
        """Customers by the shop's days: what the task measures. The amount of purchases is net of returns."""
        event_type = EVENT_NAMES.get(self.definition.event, self.definition.event)
        is_amount = self.definition.measure == "amount"
        types = ORDER_EVENTS if is_amount and event_type == "purchase" else [event_type]
        events = shop.data.history.before(customers["client_index"], until).events(types)
        if (counted := self._counted_items(shop.data)) is not None:
            events = events.where(counted[events.item])
        values = events.amount.astype(float) if is_amount else np.ones(len(events.row))
        cells = events.row, shop.calendar.days(events.date).clip(0)
        return sparse.csr_array(
            (abs(values) if event_type == "return" else values, cells), (len(customers), shop.today)
        )

    def _target(self, daily: sparse.csr_array, day: int) -> np.ndarray:
        totals = daily[:, day : day + self.horizon_days].sum(1)
        return np.asarray((totals > 0).astype(float) if self.kind == "binary" else totals.clip(0))

    def _features(self, at: Cutoff, past: Past, rows: np.ndarray, daily: sparse.csr_array) -> Features:
        """With the customer's own past of what is measured; and `scale`, a first guess at an amount or a count."""
        if (counted := self._counted_items(at.shop.data)) is not None:
            features = pair_features(
                at.statistics, at.statistics.describe_one(counted), past, rows, np.zeros_like(rows)
            )
        else:
            features = take_rows(at.statistics.client_features(past), rows)
        known = past.age[np.searchsorted(past.visits.client, rows)] / self.horizon_days
        for windows in PAST_WINDOWS:
            total = daily[:, max(0, at.day - windows * self.horizon_days) : at.day].sum(1)
            features[f"total_of_{windows}"] = total
            features[f"mean_of_{windows}"] = total.clip(0) / (np.minimum(known, windows) + 1)
        if self.kind == "numeric":
            # Half of it is the rate over their whole life, which a first order alone says little of.
            life = daily[:, : at.day]
            rate = life.sum(1).clip(0) * (1 - 0.5 / np.diff(life.indptr).clip(1)) / (known + 45 / self.horizon_days)
            features["scale"] = 0.5 + rate / 2 + (features["mean_of_4"] + features["mean_of_16"]) / 4
        return features
