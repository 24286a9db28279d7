"""What each buyer will spend over a long horizon, net of returns.

BG/NBD and Gamma-Gamma give a first guess for any horizon, and so can reach past the history. Trees then learn, on the
windows that the history has, who spends more or less than that guess. The shop's total stays the first guess's: a
past window's level is mostly its season.
"""

from dataclasses import replace
from datetime import date
from typing import Any

import numpy as np
import polars as pl

from ubp_platform.errors import UbpError
from ubp_platform.evaluation.intervals import Metric, Trial
from ubp_platform.evaluation.metrics import VALUE_METRICS, mean_of
from ubp_platform.features.customers import Features, Past, take_rows
from ubp_platform.history.timeline import DAY
from ubp_platform.history.visits import PAID, Visits
from ubp_platform.schema import MIN_BUYERS, ORDER_EVENTS
from ubp_platform.tasks.backtest import Question
from ubp_platform.tasks.bg_nbd import BgNbd, Buyers
from ubp_platform.tasks.calibration import interval_ends
from ubp_platform.tasks.engine import CUSTOMER_TREES, FittedTask, Task, TrainingSet, fit_task
from ubp_platform.tasks.shop import Cutoff, Shop

CUTOFFS, CLIENTS_PER_CUTOFF, MAX_REACH_DAYS = 8, 8_000, 250
RHYTHM_DAYS = 14  # the window of the features that count windows
TREES = CUSTOMER_TREES | {"objective": "tweedie", "rounds": 150, "num_leaves": 6}
MIN_TEST_HISTORY_DAYS = 90


class Value(Task, Question):
    trees = TREES
    kind = "numeric"
    lacks = f"Customer value needs {MIN_BUYERS} paying customers, some of whom came back."

    def cutoffs(self, shop: Shop) -> list[int]:
        window = max(1, min(self.horizon_days, shop.today // 2))
        first = max(shop.today // 4, shop.today - window - MAX_REACH_DAYS)
        last = shop.today - min(window, max(28, window // 2))
        return list(np.unique(np.linspace(first, last, CUTOFFS).astype(int)).tolist())

    def examples(self, at: Cutoff, rng: np.random.Generator) -> TrainingSet | None:
        past, days = replace(at, horizon_days=RHYTHM_DAYS).past, min(self.horizon_days, at.shop.today - at.day)
        rows, buyers = _buyers(past)
        spent = _spend(at.shop.sample.visits, at.day, at.day + days)[rows]
        if np.count_nonzero(buyers.order_value) < MIN_BUYERS or not spent.any():
            return None
        features, guess = _features(past, BgNbd.fit(buyers), days)
        level = spent.clip(max=30 * np.quantile(guess, 0.98)).sum() / guess.sum()  # no one order sets it
        drawn = rng.permutation(len(rows))[:CLIENTS_PER_CUTOFF]
        return TrainingSet(take_rows(features, drawn), spent[drawn], scale=guess[drawn] * level)

    def fit(self, shop: Shop, examples: TrainingSet, **options: Any) -> FittedTask:
        fitted = super().fit(shop, examples, min_data_in_leaf=min(200, len(examples.target) // 20))
        expected = examples.scale * np.exp(fitted.score(examples.features))
        state = {  # spend varies less, for its size, the more orders it is made of
            "ends": interval_ends(expected / examples.features["order_value"], examples.target / expected),
            "learned_days": min(self.horizon_days, shop.today - int(examples.day.min())),  # the longest window
        }
        return self.updated(replace(fitted, state=state), shop)

    def updated(self, fitted: FittedTask, shop: Shop) -> FittedTask:
        past = shop.now(RHYTHM_DAYS).past
        classic = BgNbd.fit(_buyers(past)[1])
        features, guess = _features(past, classic, self.horizon_days)
        level = float(1 / np.average(np.exp(fitted.score(features)), weights=guess))
        return replace(fitted, state=fitted.state | {"classic": vars(classic), "level": level})

    def predict(self, fitted: FittedTask, shop: Shop, customers: pl.DataFrame) -> pl.DataFrame:
        """For the past buyers among them: `value`, its interval from `low` to `high`, and the first `guess`."""
        state = fitted.state

        def of_chunk(chunk: pl.DataFrame, past: Past) -> pl.DataFrame:
            columns = dict.fromkeys(("value", "low", "high", "guess"), np.empty(0))
            if len(rows := _buyers(past)[0]):
                features, guess = _features(past, BgNbd(**state["classic"]), self.horizon_days)
                value = guess * np.exp(fitted.score(features)) * state["level"]
                orders, *ends = state["ends"]
                # More orders narrow the interval, but not those beyond the history: a rate may change by then.
                known_orders = value / features["order_value"] * state["learned_days"] / self.horizon_days
                low, high = (value * np.interp(known_orders, orders, end) for end in ends)
                columns = {"value": value, "low": low, "high": high, "guess": guess}
            return chunk[rows].select("client_id", "client_index").hstack(pl.DataFrame(columns).cast(pl.Float64))

        return pl.concat(shop.now(RHYTHM_DAYS).for_each_chunk(customers, of_chunk))

    def caveat(self, fitted: FittedTask) -> str | None:
        if (learned := fitted.state["learned_days"]) == self.horizon_days:
            return None
        return (
            f"This extrapolates: the history has no window longer than {learned} days to learn from, and the "
            f"horizon is {self.horizon_days}. It knows of no season or growth ahead."
        )

    def tested_window(self, shop: Shop) -> tuple[date, int]:
        end = shop.data.timeline.holdout_end
        history = (end - shop.data.timeline.first_day).days
        days = min(self.horizon_days, max(history // 2, history - max(MIN_TEST_HISTORY_DAYS, self.horizon_days)))
        return end - days * DAY, days

    def trial(self, before: Shop, today: Shop, days: int) -> Trial:
        task = Value(days)
        rows = task.predict(fit_task(task, before), before, before.sample.customers)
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
        return Trial({"profile": value, "bg_nbd_gamma_gamma": guess}, actual, metrics)

    def warnings(self, today: Shop, days: int) -> list[str]:
        shorter = f"The history has no room to test {self.horizon_days} days, so this is a test of {days}."
        return [shorter] if days < self.horizon_days else []


def _buyers(past: Past) -> tuple[np.ndarray, Buyers]:
    rows = np.flatnonzero(past.activity["purchase_days"])
    days, first, last, value = (
        past.activity[f"purchase_{name}"][rows].astype(float)
        for name in ("days", "days_since_first", "days_since_last", "amount_per_day")
    )
    return rows, Buyers(days - 1, (first - last) / 7, first / 7, value)


def _features(past: Past, classic: BgNbd, days: int) -> tuple[Features, np.ndarray]:
    """The buyers', and the first guess. Amounts are relative to their own, which trees could not extrapolate."""
    rows, buyers = _buyers(past)
    own = take_rows(past.activity, rows)
    orders, order_value = classic.expected_orders(buyers, days / 7), classic.expected_order_value(buyers)
    features = {name: values for name, values in own.items() if "amount" not in name and "price" not in name}
    for span in ("10d", "100d"):
        lately = own[f"purchase_amount_decayed_{span}"] / (own[f"purchase_days_decayed_{span}"] + 1e-9)
        features[f"relative_order_value_{span}"] = lately / order_value
    features |= {
        "alive": classic.alive(buyers),
        "expected_daily_orders": orders / days,
        "order_value": order_value,
        "relative_order_value": buyers.order_value / order_value,
    }
    return features, (orders + 1e-6) * order_value


def _spend(visits: Visits, start: int, end: int) -> np.ndarray:
    counted = (visits.day >= start) & (visits.day < end) & np.isin(visits.kind, PAID)
    return np.bincount(visits.client, visits.amount * counted, visits.clients).clip(0)
