"""What each buyer will spend over a long horizon, net of returns.

BG/NBD and Gamma-Gamma give a first guess for any horizon, and so can reach past the history. Trees then learn, on the
windows that the history has, who spends more or less than that guess. The shop's total stays the first guess's: a
past window's level is mostly its season.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from ubp_platform.errors import UbpError
from ubp_platform.evaluation.metrics import value_scores
from ubp_platform.features.customers import Features, Past, concat, take_rows
from ubp_platform.features.dataset import Dataset
from ubp_platform.files import read_json, write_json
from ubp_platform.history.calendar import EPOCH
from ubp_platform.history.timeline import DAY, SECONDS_PER_DAY
from ubp_platform.history.visits import PURCHASE, RETURN, Visits, events_before
from ubp_platform.schema import MIN_BUYERS, ORDER_EVENTS
from ubp_platform.serving.questions.facts import Scores, backtest_facts
from ubp_platform.tasks.bg_nbd import BgNbd, Buyers
from ubp_platform.tasks.learner import CLIENT_TREES, Learner
from ubp_platform.tasks.shop import Shop
from ubp_platform.threads import in_threads

CUTOFFS, CLIENTS_PER_CUTOFF, MAX_REACH_DAYS = 8, 8_000, 250
RHYTHM_DAYS = 14  # the window of the features that count windows
TREES = CLIENT_TREES | {"objective": "tweedie", "rounds": 150, "num_leaves": 6}
COVERAGE, INTERVAL_GROUPS = 0.8, 20
MIN_TEST_HISTORY_DAYS = 90


@dataclass(frozen=True)
class ValueModel:
    horizon_days: int
    learned_days: int  # the longest window that the trees saw
    classic: BgNbd
    trees: Learner
    level: float
    ends: list[list[float]]  # numbers of expected orders; and at each, the interval's ends as multiples of the value

    @classmethod
    def fit(cls, shop: Shop, horizon_days: int) -> "ValueModel":
        visits, today, rng = shop.learners[1], shop.today, np.random.default_rng(shop.data.config.seed)
        window = max(1, min(horizon_days, today // 2))
        first, last = max(today // 4, today - window - MAX_REACH_DAYS), today - min(window, max(28, window // 2))
        parts, learned_days = [], 0
        for cutoff in np.unique(np.linspace(first, last, CUTOFFS).astype(int)).tolist():
            past, days = _past(shop, visits, cutoff), min(horizon_days, today - cutoff)
            rows, buyers = _buyers(past)
            spent = _spend(visits, cutoff, cutoff + days)[rows]
            if np.count_nonzero(buyers.order_value) >= MIN_BUYERS and spent.any():
                features = _features(past, BgNbd.fit(buyers), days)
                guess = features["guess"]
                level = spent.clip(max=30 * np.quantile(guess, 0.98)).sum() / guess.sum()  # no one order sets it
                examples = features | {"guess": guess * level, "spent": spent}
                parts.append(take_rows(examples, rng.permutation(len(rows))[:CLIENTS_PER_CUTOFF]))
                learned_days = max(learned_days, days)
        if not parts:
            raise UbpError(f"Customer value needs {MIN_BUYERS} paying customers, some of whom came back.")
        examples = concat(parts)
        spent, guess = examples.pop("spent"), examples.pop("guess")
        options = TREES | {"min_data_in_leaf": min(200, len(spent) // 20), "weights": np.sqrt(guess / np.median(guess))}
        trees = Learner.fit(examples, spent / guess, shop.data.config.seed, **options)
        fitted = guess * np.exp(trees.score(examples))

        past = _past(shop, visits, today)
        classic = BgNbd.fit(_buyers(past)[1])
        now = _features(past, classic, horizon_days)
        level = 1 / np.average(np.exp(trees.score(now)), weights=now["guess"])
        ends = _interval_ends(fitted / examples["order_value"], spent / fitted)
        return cls(horizon_days, learned_days, classic, trees, float(level), ends)

    def predict(self, shop: Shop, clients: pl.DataFrame) -> pl.DataFrame:
        """For the past buyers among them: `value`, its interval from `low` to `high`, and the first `guess`."""

        def of_chunk(chunk: pl.DataFrame) -> pl.DataFrame:
            past = _past(shop, shop.read(chunk), shop.today)
            columns = dict.fromkeys(("value", "low", "high", "guess"), np.empty(0))
            if len(rows := _buyers(past)[0]):
                features = _features(past, self.classic, self.horizon_days)
                value = features["guess"] * np.exp(self.trees.score(features)) * self.level
                orders, *ends = self.ends
                # More orders narrow the interval, but not those beyond the history: a rate may change by then.
                known_orders = value / features["order_value"] * self.learned_days / self.horizon_days
                low, high = (value * np.interp(known_orders, orders, end) for end in ends)
                columns = {"value": value, "low": low, "high": high, "guess": features["guess"]}
            return chunk[rows].select("client_id", "client_index").hstack(pl.DataFrame(columns).cast(pl.Float64))

        return pl.concat(in_threads(of_chunk, shop.data.history.chunks(shop.data.snapshots_at(clients, shop.as_of))))

    def caveats(self) -> list[str]:
        extrapolates = (
            f"This extrapolates: the history has no window longer than {self.learned_days} days to learn from, and the "
            f"horizon is {self.horizon_days}. It knows of no season or growth ahead."
        )
        return [extrapolates] * (self.learned_days < self.horizon_days)

    def save(self, folder: Path) -> None:
        self.trees.save(folder / "trees.json")
        write_json(folder / "value.json", {**vars(self), "classic": vars(self.classic), "trees": None})

    @classmethod
    def load(cls, folder: Path) -> "ValueModel":
        saved = read_json(folder / "value.json")
        return cls(**saved | {"classic": BgNbd(**saved["classic"]), "trees": Learner.load(folder / "trees.json")})


def backtest_value(data: Dataset, horizon_days: int) -> dict[str, Any]:
    end = data.timeline.holdout_end
    history_days = (end - data.timeline.first_day).days
    days = min(horizon_days, max(history_days // 2, history_days - max(MIN_TEST_HISTORY_DAYS, horizon_days)))
    shop = Shop(data, end - days * DAY)
    model = ValueModel.fit(shop, days)
    rows = model.predict(shop, shop.learners[0])
    owners, events = events_before(data.history, rows["client_index"].to_numpy(), (end - EPOCH).days)
    is_order = np.isin(data.history.event_types, ORDER_EVENTS)[data.history.kind[events]]
    is_later = data.history.second(events) >= (shop.as_of - EPOCH).days * SECONDS_PER_DAY
    actual = np.bincount(owners, data.history.amount[events] * (is_order & is_later), len(rows)).clip(0)
    if not actual.any():
        raise UbpError(f"Customer value cannot be tested: no earlier buyer spent anything from {shop.as_of} on.")
    value, low, high, guess = rows.select("value", "low", "high", "guess").to_numpy().T

    def scores(predicted: np.ndarray, at: np.ndarray) -> Scores:
        return value_scores(predicted[at], actual[at]) | {"total_ratio": float(predicted[at].sum() / actual[at].sum())}

    def ours(at: np.ndarray) -> Scores:
        is_inside = ((low <= actual) & (actual <= high))[at]
        # An interval of nothing but 0 holds whenever the customer stays away, which may be far more often than 80%.
        above_zero = is_inside[high[at] > 0] if (high[at] > 0).any() else is_inside
        return scores(value, at) | {"coverage": float(is_inside.mean()), "coverage_above_0": float(above_zero.mean())}

    shorter = [f"The history has no room to test {horizon_days} days, so this is a test of {days}."]
    methods = {"profile": ours, "bg_nbd_gamma_gamma": lambda at: scores(guess, at)}
    return backtest_facts("numeric", shop.as_of, days, len(rows), methods, shorter * (days < horizon_days))


def _past(shop: Shop, visits: Visits, cutoff: int) -> Past:
    return Past(visits, cutoff, RHYTHM_DAYS, shop.catalogue)


def _buyers(past: Past) -> tuple[np.ndarray, Buyers]:
    rows = np.flatnonzero(past.activity["purchase_days"])
    days, first, last, value = (
        past.activity[f"purchase_{name}"][rows].astype(float)
        for name in ("days", "days_since_first", "days_since_last", "amount_per_day")
    )
    return rows, Buyers(days - 1, (first - last) / 7, first / 7, value)


def _features(past: Past, classic: BgNbd, days: int) -> Features:
    """Of the buyers, with the first `guess`. Amounts are relative to their own, which trees could not extrapolate."""
    rows, buyers = _buyers(past)
    own = take_rows(past.activity, rows)
    orders, order_value = classic.expected_orders(buyers, days / 7), classic.expected_order_value(buyers)
    features = {name: values for name, values in own.items() if "amount" not in name and "price" not in name}
    for span in ("10d", "100d"):
        lately = own[f"purchase_amount_decayed_{span}"] / (own[f"purchase_days_decayed_{span}"] + 1e-9)
        features[f"relative_order_value_{span}"] = lately / order_value
    return features | {
        "alive": classic.alive(buyers),
        "expected_daily_orders": orders / days,
        "order_value": order_value,
        "relative_order_value": buyers.order_value / order_value,
        "guess": (orders + 1e-6) * order_value,
    }


def _spend(visits: Visits, start: int, end: int) -> np.ndarray:
    counted = (visits.day >= start) & (visits.day < end) & np.isin(visits.kind, (PURCHASE, RETURN))
    return np.bincount(visits.client, visits.amount * counted, visits.clients).clip(0)


def _interval_ends(expected_orders: np.ndarray, outcomes: np.ndarray) -> list[list[float]]:
    """Spend varies less, for its size, the more orders it is made of. `outcomes` are multiples of the expected."""
    ends, tail = [], (1 - COVERAGE) / 2
    for group in np.array_split(np.argsort(expected_orders), min(INTERVAL_GROUPS, len(outcomes) // 100 + 1)):
        low = np.quantile(outcomes[group], tail)
        # An interval that starts at 0 has nothing below it, so all its misses are above.
        ends.append(
            [np.median(expected_orders[group]), low, np.quantile(outcomes[group], 1 - tail if low else COVERAGE)]
        )
    return list(np.transpose(ends).tolist())
