"""A task that is worked out from the events: whom it is about, what it counts, and its features."""

from dataclasses import dataclass, field, replace
from datetime import date
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse
from scipy.special import logit

from ubp_platform.config.tasks import OwnTask
from ubp_platform.errors import UbpError
from ubp_platform.evaluation.outcome import NET_SPEND, Lines, Outcome
from ubp_platform.features.customers import Features, Past, take_rows
from ubp_platform.features.dataset import Dataset
from ubp_platform.features.named_items import named_items
from ubp_platform.features.pairs import pair_features
from ubp_platform.history.visits import PURCHASE
from ubp_platform.schema import EVENT_NAMES, ORDER_EVENTS
from ubp_platform.tasks.calibration import busier, log_shift, logit_shift
from ubp_platform.tasks.custom import CustomTask, linked
from ubp_platform.tasks.engine import FittedTask, TrainingSet
from ubp_platform.tasks.own_past import own_past
from ubp_platform.tasks.population import common_values, is_among
from ubp_platform.tasks.shop import Cutoff, Shop
from ubp_platform.warehouse.expressions import names_in
from ubp_platform.warehouse.models import literal

CUTOFFS, CUSTOMERS_PER_CUTOFF = 16, 20_000


@dataclass(frozen=True)
class DeclaredTask(CustomTask):
    outcome: Outcome = field(kw_only=True)

    max_classes = 20
    reads_the_shop = True

    @classmethod
    def of(cls, definition: OwnTask, horizon_days: int, data: Dataset) -> "DeclaredTask":
        return cls(horizon_days, definition, outcome=_outcome(definition, data))

    @property
    def kind(self) -> str:
        return self.outcome.kind

    def cutoffs(self, shop: Shop) -> list[int]:
        return shop.calendar.cutoffs(self.horizon_days, CUTOFFS, step_days=max(7, self.horizon_days // 2))[::-1]

    def drawn(self, shop: Shop) -> TrainingSet:
        among, today = self.definition.among, shop.data.snapshots_at(shop.sample.customers, shop.as_of)
        if among and not is_among(shop.data, among, today).any():
            raise UbpError(f"Nobody meets among = {among!r}.{common_values(shop.data, among)}")
        return super().drawn(shop)

    def examples(self, at: Cutoff, rng: np.random.Generator) -> TrainingSet | None:
        shop = at.shop
        rows = np.sort(rng.permutation(self._population(at, shop.sample.customers, at.past))[:CUSTOMERS_PER_CUTOFF])
        if not len(rows):
            return None
        lines, snapshots = self._sampled_lines(shop), shop.data.snapshots_at(shop.sample.customers[rows], at.date)
        target = lines.following(at.day, self.horizon_days)[rows]
        return TrainingSet(self._features(at, at.past, rows, lines), target, snapshots=snapshots)

    def features(self, at: Cutoff, customers: pl.DataFrame, past: Past) -> tuple[np.ndarray, Features]:
        if not len(rows := self._population(at, customers, past)):
            return rows, {}
        is_the_sample = np.array_equal(past.visits.customers, at.shop.sample.visits.customers)
        lines = self._sampled_lines(at.shop) if is_the_sample else self._lines(at.shop, customers)
        return rows, self._features(at, past, rows, lines)

    def fit(self, shop: Shop, examples: TrainingSet, **options: Any) -> FittedTask:
        return self._levelled(super().fit(shop, examples), shop, examples)

    def updated(self, fitted: FittedTask, shop: Shop) -> FittedTask:
        day = shop.calendar.level_cutoff(self.horizon_days, self.cutoffs(shop)[::-1])
        latest = self.examples(Cutoff(shop, day, self.horizon_days), np.random.default_rng(shop.seed))
        return self._levelled(fitted, shop, replace(latest, day=np.full(len(latest.target), day))) if latest else fitted

    def tested_window(self, shop: Shop) -> tuple[date, int]:
        if not (days := self.cutoffs(shop)):
            raise UbpError(self.lacks)
        return shop.calendar.date(days[-1]), self.horizon_days

    def split(self, before: Shop, today: Shop) -> tuple[TrainingSet, TrainingSet]:
        """Today's examples serve, since none has a feature from after its own cut-off."""
        examples, day = self.drawn(today), today.calendar.day(before.as_of)
        if not (is_tested := examples.day == day).any():
            raise UbpError(f"There is nothing to test on: the task was about nobody on {before.as_of}.")
        if not (is_finished := examples.day + self.horizon_days <= day).any():
            raise UbpError("A backtest needs more history than twice the horizon.")
        return examples.where(is_finished), examples.where(is_tested)

    def _levelled(self, fitted: FittedTask, shop: Shop, examples: TrainingSet) -> FittedTask:
        """Brought to the level of the latest usual window, changed as the forecast expects it to change.

        In a subscription, it is the trees that know who is due, so only their error on that window is taken over.
        """
        if fitted.state["objective"] == "regression":
            return fitted
        assert examples.snapshots is not None
        plain, is_cyclic = replace(fitted, state=fitted.state | {"shift": 0}), bool(shop.visits.cycle_days())
        usual = shop.calendar.level_cutoff(self.horizon_days, np.unique(examples.day)[::-1].tolist())
        rows = np.flatnonzero(examples.day == usual)
        snapshots, features = (
            (examples.snapshots[rows], take_rows(examples.features, rows)) if is_cyclic else self._today(shop)
        )
        if snapshots.is_empty():
            return fitted
        expected, actual = linked(plain, self.inputs_of(plain.state, shop, snapshots, features)), examples.target[rows]
        orders, revenue = (1, 1) if is_cyclic else self._change_since(shop, usual)
        shift = _shift(self.outcome, fitted.state["classes"], expected, actual, orders, revenue)
        return replace(fitted, state=fitted.state | {"shift": shift})

    def _today(self, shop: Shop) -> tuple[pl.DataFrame, Features]:
        """The sample's snapshots and features."""

        def compute() -> tuple[pl.DataFrame, Features]:
            now = shop.now(self.horizon_days)
            rows, features = self.features(now, shop.sample.customers, now.past)
            return shop.data.snapshots_at(shop.sample.customers[rows], shop.as_of), features

        return shop.kept(("today", repr(self)), compute)

    def _change_since(self, shop: Shop, day: int) -> tuple[float, float]:
        """With any season that the counted events have of their own."""
        orders, revenue = shop.change_since(day, self.horizon_days)
        daily = sparse.csr_array(self._sampled_lines(shop).daily(shop.today)[:, None])
        [season] = shop.own_season(daily, shop.calendar.buyers, day, self.horizon_days, (0, self.horizon_days))
        return orders * season, revenue * season

    def _population(self, at: Cutoff, customers: pl.DataFrame, past: Past) -> np.ndarray:
        """Past buyers, unless the definition says otherwise: by `who`, or by naming `orders` in `among`."""
        definition, dates = self.definition, at.shop.calendar.open_dates
        is_anyone = definition.who == "all" or "orders" in names_in(definition.among, "among")
        is_active = dates[at.day] - dates[past.visits.day.clip(0)] <= (definition.active_within_days or np.inf)
        rows = np.unique(past.visits.client[((past.visits.kind == PURCHASE) | is_anyone) & is_active])
        return rows[is_among(at.shop.data, definition.among, at.shop.data.snapshots_at(customers[rows], at.date))]

    def _lines(self, shop: Shop, customers: pl.DataFrame) -> Lines:
        return Lines(shop.data.warehouse, self.outcome, customers, shop.calendar)

    def _sampled_lines(self, shop: Shop) -> Lines:
        return shop.kept(self.outcome, lambda: self._lines(shop, shop.sample.customers))

    def _counted_items(self, data: Dataset) -> np.ndarray | None:
        """For each item, unless `where` picks out no products."""

        def counted() -> np.ndarray | None:
            is_counted, items = self.outcome.may_count(data.products), np.zeros(len(data.items), bool)
            items[data.products["item_index"].to_numpy()] = is_counted
            return items if 0 < is_counted.sum() < len(is_counted) else None

        return data.cached(self.outcome, counted)

    def _features(self, at: Cutoff, past: Past, rows: np.ndarray, lines: Lines) -> Features:
        if (counted := self._counted_items(at.shop.data)) is not None:
            label = at.statistics.describe_one(counted)
            features = pair_features(at.statistics, label, past, rows, np.zeros_like(rows))
        else:
            features = take_rows(at.statistics.client_features(past), rows)
        known_days = np.zeros(past.visits.clients)
        np.maximum.at(known_days, past.visits.client, past.age)
        return features | take_rows(own_past(lines, at.day, self.horizon_days, known_days), rows)


def _shift(
    outcome: Outcome, classes: list[str], expected: np.ndarray, actual: np.ndarray, orders: float, revenue: float
) -> float | list[float]:
    """What to add to the scores that gave `expected`, for the level of `actual` in a window so much busier."""
    nothing = outcome.of_nothing
    if outcome.kind == "binary":
        sign, rate = -1 if nothing else 1, np.mean(actual != nothing)
        return sign * logit_shift(logits := sign * logit(expected), busier(logits, rate, orders))
    if outcome.kind == "multiclass":
        if nothing not in classes:
            return 0
        logits = -logit(expected[:, classes.index(str(nothing))])
        shift = logit_shift(logits, busier(logits, np.mean(actual != nothing), orders))
        return [shift * (name != nothing) for name in classes]
    if outcome.adds_up:
        return log_shift(expected, actual) + float(np.log(revenue if "amount" in outcome.names else orders))
    rate = np.mean(actual != nothing) + 1e-9
    return log_shift(expected, actual) + float(np.log(busier(np.log(expected), rate, orders) / rate)) * (nothing == 0)


def _outcome(definition: OwnTask, data: Dataset) -> Outcome:
    """With the shorthand spelt out. An amount of purchases is net of returns."""
    event, conditions = EVENT_NAMES.get(definition.event, definition.event), []
    is_amount = definition.measure == "amount"
    if event != "purchase" or (is_amount and "event" not in names_in(definition.where, "where")):
        conditions.append(_is_in("event", list(ORDER_EVENTS) if event == "purchase" else [event]))
    if definition.products or definition.categories:
        named_items(data, [], definition.categories)
        products = data.items["product"].filter(named_items(data, definition.products, [])).to_list()
        lists = {"product_id": products, "category": definition.categories}
        conditions.append(" or ".join(_is_in(column, values) for column, values in lists.items() if values))
    if definition.where:
        conditions.append(definition.where)
    amount = "abs(sum(amount))" if event == "return" else NET_SPEND[0]
    target = definition.target or {"any": "count(*) > 0", "count": "count(*)", "amount": amount}[definition.measure]
    return Outcome(
        target, " and ".join(f"({each}\n)" for each in conditions) if conditions[1:] else next(iter(conditions), None)
    )


def _is_in(column: str, values: list[str]) -> str:
    return f"{column} in ({', '.join(map(literal, values))})"
