"""What each buyer will spend, net of returns: their share of what the forecast expects from all of them.

The days ahead are cut into spans. For each, BG/NBD and Gamma-Gamma give a first guess, and so can reach past the
history. Trees then learn, on the spans that the history has, who spends more or less than that guess. No horizon
enters the fit, so a longer one only adds days, and is never worth less.
"""

from dataclasses import dataclass, replace
from datetime import date
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from ubp_platform.errors import UbpError
from ubp_platform.evaluation.intervals import Metric, Trial
from ubp_platform.evaluation.metrics import VALUE_METRICS, mean_of
from ubp_platform.features.customers import Features, Past, take_rows
from ubp_platform.forecasting.outlook import Outlook
from ubp_platform.forecasting.rules import YEAR_DAYS
from ubp_platform.history.timeline import DAY
from ubp_platform.history.visits import PAID, Visits
from ubp_platform.schema import MIN_BUYERS, ORDER_EVENTS
from ubp_platform.tasks.backtest import Question
from ubp_platform.tasks.bg_nbd import BgNbd, Buyers
from ubp_platform.tasks.calibration import interval_ends
from ubp_platform.tasks.engine import CUSTOMER_TREES, FittedTask, Task, TrainingSet, fit_task
from ubp_platform.tasks.shop import Cutoff, Shop

SPANS = list(pairwise((0, 14, 30, 60, 120, 240, 480)))  # the last one's shares hold for all later days too
CUTOFFS, CLIENTS_PER_CUTOFF, MAX_REACH_DAYS, RECENT_DAYS = 10, 5_000, 450, 180
TREES = CUSTOMER_TREES | {"objective": "tweedie", "rounds": 150, "num_leaves": 8, "random_splits": True}
MIN_TEST_HISTORY_DAYS = 90
COMEBACK = 0.05  # of their old rate. BG/NBD gives a lapsed regular next to 0, and no multiple of that would be steady


@dataclass(frozen=True)
class Value(Task):
    horizon_days: int = 14  # of the features that count windows

    trees = TREES
    lacks = f"Customer value needs {MIN_BUYERS} paying customers, some of whom came back."

    def cutoffs(self, shop: Shop) -> list[int]:
        first, last = max(shop.today // 4, shop.today - MAX_REACH_DAYS), shop.today - min(SPANS[0][1], shop.today // 3)
        return list(np.unique(np.linspace(first, last, CUTOFFS).astype(int)).tolist())

    def examples(self, at: Cutoff, rng: np.random.Generator) -> TrainingSet | None:
        """For each span of which the data has at least half."""
        (rows, buyers), left, parts = _buyers(at.past), at.shop.today - at.day, []
        if np.count_nonzero(buyers.order_value) < MIN_BUYERS:
            return None
        drawn, classic = rng.permutation(len(rows))[:CLIENTS_PER_CUTOFF], BgNbd.fit(buyers)
        for number, (start, end) in enumerate(SPANS):
            spent = _spend(at.shop.sample.visits, at.day + start, at.day + end)[rows]
            if 2 * left < start + end or not spent.any():
                break
            features, guess = span_features(at, at.past, classic, start, min(end, left))
            level = spent.clip(max=30 * np.quantile(guess, 0.98)).sum() / guess.sum()  # no one order sets it
            cases = pl.DataFrame({"cutoff": at.day, "row": drawn, "span": number, "days": min(end, left)})
            parts.append(
                TrainingSet(take_rows(features, drawn), spent[drawn], scale=guess[drawn] * level, snapshots=cases)
            )
        return TrainingSet.concat(parts) if parts else None

    def fit(self, shop: Shop, examples: TrainingSet, **options: Any) -> FittedTask:
        fitted = super().fit(shop, examples, min_data_in_leaf=min(200, len(examples.target) // 20))
        assert examples.snapshots is not None
        so_far = examples.snapshots.with_columns(
            expected=examples.scale * np.exp(fitted.score(examples.features)),
            spent=examples.target,
            order_value=examples.features["order_value"],
        ).with_columns(pl.col("expected", "spent").cum_sum().over("cutoff", "row"))
        # Spend varies less, for its size, the more orders it is made of.
        ends = [
            interval_ends(
                (rows["expected"] / rows["order_value"]).to_numpy(), (rows["spent"] / rows["expected"]).to_numpy()
            )
            for rows in so_far.sort("span").partition_by("span")
        ]
        return self.updated(replace(fitted, state={"ends": ends, "learned_days": so_far["days"].max()}), shop)

    def updated(self, fitted: FittedTask, shop: Shop) -> FittedTask:
        classic = BgNbd.fit(_buyers(shop.now(self.horizon_days).past)[1])
        return replace(fitted, state=fitted.state | {"classic": vars(classic)})

    def weights(self, fitted: FittedTask, shop: Shop, customers: pl.DataFrame, days: int) -> pl.DataFrame:
        """For the past buyers among them: a weight for each of those days' spans, and the classic models' `guess`."""
        now, classic = shop.now(self.horizon_days), BgNbd(**fitted.state["classic"])
        spans = {f"weight_{number}": span for number, span in enumerate(SPANS) if span[0] < days}

        def of_chunk(chunk: pl.DataFrame, past: Past) -> pl.DataFrame:
            rows, buyers = _buyers(past)
            columns = dict.fromkeys([*spans, "guess", "order_value", "recent"], np.empty(0))
            if len(rows):
                for name, span in spans.items():
                    features, guess = span_features(now, past, classic, *span)
                    columns[name] = guess * np.exp(fitted.score(features))
                recent = _spend(past.visits, shop.calendar.day(shop.as_of - RECENT_DAYS * DAY), shop.today)[rows]
                columns |= {
                    "guess": classic.expected_spend(buyers, days / 7),
                    "order_value": features["order_value"],
                    "recent": recent,
                }
            return chunk[rows].select("client_id", "client_index").hstack(pl.DataFrame(columns).cast(pl.Float64))

        return pl.concat(now.for_each_chunk(customers, of_chunk))

    def caveat(self, fitted: FittedTask, days: int) -> str | None:
        if (learned := fitted.state["learned_days"]) >= days:
            return None
        return f"This extrapolates to {days} days: the history has no window longer than {learned} to learn from."


def span_of(days: int) -> np.ndarray:
    """For each of so many days ahead."""
    return np.searchsorted([start for start, _ in SPANS], np.arange(days), "right") - 1


def shares(weights: pl.DataFrame, outlook: Outlook) -> np.ndarray:
    """Those buyers by spans: their shares of all existing customers' revenue. Any others keep their recent share."""
    matrix, recent = weights.select("^weight_.*$").to_numpy(), outlook.revenue.past[-RECENT_DAYS:].sum()
    theirs = 1 if len(weights) >= outlook.buyers else min(1, float(weights["recent"].sum()) / max(recent, 1e-9))
    return np.asarray(theirs * matrix / (matrix.sum(0) + 1e-12))


def valued(fitted: FittedTask, weights: pl.DataFrame, outlook: Outlook, days: int) -> pl.DataFrame:
    """With `value`, and its interval from `low` to `high`."""
    value = shares(weights, outlook) @ np.bincount(span_of(days), outlook.existing_revenue[:days])
    # More orders narrow the interval, but not those beyond the history: a rate may change by then.
    known_orders = value / weights["order_value"].to_numpy() * min(1, fitted.state["learned_days"] / days)
    orders, *ends = fitted.state["ends"][: span_of(days)[-1] + 1][-1]
    low, high = (value * np.interp(known_orders, orders, end) for end in ends)
    return weights.with_columns(value=value, low=low, high=high)


@dataclass(frozen=True)
class ValueQuestion(Question):
    horizon_days: int

    kind = "numeric"

    def tested_window(self, shop: Shop) -> tuple[date, int]:
        end = shop.data.timeline.holdout_end
        history = (end - shop.data.timeline.first_day).days
        days = min(self.horizon_days, max(history // 2, history - max(MIN_TEST_HISTORY_DAYS, self.horizon_days)))
        return end - days * DAY, days

    def trial(self, before: Shop, today: Shop, days: int) -> Trial:
        fitted = fit_task(Value(), before)
        rows = valued(fitted, Value().weights(fitted, before, before.sample.customers, days), before.outlook, days)
        orders = today.data.history.before(rows["client_index"], before.as_of).following(days).events(ORDER_EVENTS)
        actual = orders.totals(orders.amount).clip(0)
        if not actual.any():
            raise UbpError(f"Customer value cannot be tested: no earlier buyer spent anything from {before.as_of} on.")
        value, low, high, guess = rows.select("value", "low", "high", "guess").to_numpy().T
        is_inside = (low <= actual) & (actual <= high)

        def coverage(among: np.ndarray) -> Metric:
            """Only our values have intervals."""
            return mean_of(lambda predicted, _: np.where(among & (predicted is value), is_inside, np.nan))

        metrics = VALUE_METRICS | {
            "total_ratio": lambda predicted, actual, counts: predicted @ counts / (actual @ counts),
            "coverage": coverage(high >= 0),
            # An interval of nothing but 0 holds whenever the customer stays away, which may be far more often than 80%.
            "coverage_above_0": coverage(high > 0),
        }
        return Trial({"profile": value, "bg_nbd_gamma_gamma": guess}, actual, metrics, float(actual.mean()))

    def warnings(self, today: Shop, days: int) -> list[str]:
        shorter = f"The history has no room to test {self.horizon_days} days, so this is a test of {days}."
        return [shorter] if days < self.horizon_days else []


def span_features(at: Cutoff, past: Past, classic: BgNbd, start: int, end: int) -> tuple[Features, np.ndarray]:
    """The buyers', and the first guess. Amounts are relative to their own, which trees could not extrapolate."""
    rows, buyers = _buyers(past)
    own, order_value = take_rows(past.activity, rows), classic.expected_order_value(buyers)
    orders = classic.expected_orders(buyers, end / 7) - classic.expected_orders(buyers, start / 7)
    orders += COMEBACK * own["purchase_daily_rate"] * (end - start)
    features = {name: values for name, values in own.items() if "amount" not in name and "price" not in name}
    for span in ("10d", "100d"):
        lately = own[f"purchase_amount_decayed_{span}"] / (own[f"purchase_days_decayed_{span}"] + 1e-9)
        features[f"relative_order_value_{span}"] = lately / order_value
    # A customer may have a season of their own. A short span is widened, or it would seldom hold an order.
    middle, half = (start + end) // 2 - YEAR_DAYS, max(end - start, 60) // 2
    first, last = (at.shop.calendar.day(at.date + min(0, middle + each) * DAY) for each in (-half, half))
    last_year = _spend(past.visits, first, last)[rows] / max(1, last - first) / (orders / (end - start) * order_value)
    features |= {
        "days_ahead": np.full(len(rows), (start + end) / 2),
        "alive": classic.alive(buyers),
        "expected_daily_orders": orders / (end - start),
        "order_value": order_value,
        "relative_order_value": buyers.order_value / order_value,
        "last_year": np.where((own["purchase_days_since_first"] > at.day - last) & (last > first), last_year, np.nan),
    }
    return features, orders * order_value


def _buyers(past: Past) -> tuple[np.ndarray, Buyers]:
    rows = np.flatnonzero(past.activity["purchase_days"])
    days, first, last, value = (
        past.activity[f"purchase_{name}"][rows].astype(float)
        for name in ("days", "days_since_first", "days_since_last", "amount_per_day")
    )
    return rows, Buyers(days - 1, (first - last) / 7, first / 7, value)


def _spend(visits: Visits, start: int, end: int) -> np.ndarray:
    counted = (visits.day >= start) & (visits.day < end) & np.isin(visits.kind, PAID)
    return np.bincount(visits.client, visits.amount * counted, visits.clients).clip(0)
