"""When a customer will order next, or next buy one of their products.

Trees learn the hazard: the chance of an order in each step ahead, if there was none before it. A step that runs past
the data's end is left out, so a wait that has not ended teaches only what is known of it.
"""

from dataclasses import dataclass
from datetime import date
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from ubp_platform.errors import UbpError
from ubp_platform.evaluation.intervals import Trial
from ubp_platform.evaluation.metrics import VALUE_METRICS, mean_of
from ubp_platform.features.customers import Features, Past, take_rows
from ubp_platform.features.linear import indicator
from ubp_platform.features.pairs import own_history
from ubp_platform.history.timeline import DAY
from ubp_platform.history.visits import PURCHASE, Visits
from ubp_platform.tasks.backtest import Question
from ubp_platform.tasks.engine import FittedTask, Task, TrainingSet, fit_task
from ubp_platform.tasks.shop import Cutoff, Shop

STEP_ENDS = (2, 4, 7, 10, 14, 21, 28, 42, 60, 90, 130, 180, 270, 365)
CUTOFFS, WAITS_PER_CUTOFF, CLIENTS_PER_CUTOFF = 12, 4_000, 1_500
TREES = {"rounds": 200, "learning_rate": 0.07, "num_leaves": 16, "feature_fraction": 0.5, "lambda_l2": 30}
OVERDUE_GAPS, MIN_GAPS = 1.5, 2
MAX_TESTED_DAYS, MAX_TESTED = 90, 30_000
METRICS = {
    "mae_days": VALUE_METRICS["mae"],
    "within_a_week": mean_of(lambda predicted, actual: abs(predicted - actual) <= 7),
}
KEYS = ["row", "item"]  # of a series of purchases: a customer's of one product, or of anything, which is item 0


@dataclass(frozen=True)
class NextOrder(Task, Question):
    horizon_days: int = 14  # of the features that count windows
    by_product: bool = False

    trees = TREES
    kind = "timing"
    lacks = "There is nothing to learn from: nobody bought twice, or bought the same product twice."

    def cutoffs(self, shop: Shop) -> list[int]:
        last = shop.today - min(7, _step_ends(shop)[-1])
        return list(np.unique(np.linspace(shop.today // 4, last, CUTOFFS).astype(int)).tolist())

    def examples(self, at: Cutoff, rng: np.random.Generator) -> TrainingSet | None:
        shop, visits = at.shop, at.shop.sample.visits
        some = visits.where((rng.random(visits.clients) < CLIENTS_PER_CUTOFF / visits.clients)[visits.client])
        visits = some if self.by_product else visits
        series = _series(shop, visits, at.day, self.by_product)
        if series.is_empty():
            return None
        # Most products are bought once, and would crowd out those that have a rhythm.
        odds = series["orders"].clip(1, 4).to_numpy() ** (2 * self.by_product)
        series = series[np.sort(np.argsort(rng.exponential(size=len(series)) / odds)[:WAITS_PER_CUTOFF])]
        waits, ends = series["wait"].fill_null(shop.today).to_numpy(), _step_ends(shop)
        rows, steps = np.nonzero((np.r_[0, ends[:-1]] <= waits[:, None]) & (ends <= shop.today - at.day))
        features = _features(shop, at.past_of(visits), series, self.by_product)
        return TrainingSet(_at_steps(features, rows, ends[steps]), waits[rows] < ends[steps])

    def fit(self, shop: Shop, examples: TrainingSet, **options: Any) -> FittedTask:
        if not examples.target.any():
            raise UbpError(self.lacks)
        return super().fit(shop, examples)

    def predict(self, fitted: FittedTask, shop: Shop, customers: pl.DataFrame, item: int | None) -> pl.DataFrame:
        """A row for each buyer, or for each buyer and product of theirs."""

        def of_chunk(chunk: pl.DataFrame, past: Past) -> pl.DataFrame:
            series = _series(shop, past.visits, shop.today, self.by_product)
            series = series if item is None else series.filter(item=item)
            days = pl.Series(self._median_days(fitted, shop, past, series).round()).fill_nan(None).cast(pl.Int64)
            return series.select(
                client_id=chunk["client_id"].gather(series["row"]),
                item_index="item",
                days=days,
                date=pl.lit(shop.as_of) + pl.duration(days=pl.lit(days)),
                orders="orders",
                days_since_last="since",
                usual_gap_days="gap",
                is_overdue=(pl.col("orders") > MIN_GAPS) & (pl.col("since") > OVERDUE_GAPS * pl.col("gap") + 1),
            )

        return pl.concat(shop.now(self.horizon_days).for_each_chunk(customers, of_chunk))

    def tested_window(self, shop: Shop) -> tuple[date, int]:
        timeline = shop.data.timeline
        days = min(MAX_TESTED_DAYS, (timeline.holdout_end - timeline.first_day).days // 3)
        return timeline.holdout_end - days * DAY, days

    def trial(self, before: Shop, today: Shop, days: int) -> Trial:
        """On those who have a gap of their own. Every wait and every guess is cut at the window's end."""
        customers, visits = before.sample
        series = _series(before, visits, before.today, self.by_product).filter(pl.col("orders") > 1)
        if series.is_empty():
            raise UbpError(f"There is nothing to test on: nobody had bought twice by {before.as_of}.")
        series = series.sample(min(len(series), MAX_TESTED), seed=before.seed).sort(KEYS)
        longer = pl.col("gaps").list.eval(pl.element().filter(pl.element() >= 0))
        remaining = series.with_columns(pl.col("gaps") - pl.col("since")).select(longer.list.median()).to_series()
        guesses = {
            "profile": self._median_days(fit_task(self, before), before, before.now(self.horizon_days).past, series),
            "own_median_gap": (series["gap"] - series["since"]).clip(0).to_numpy(),
            "own_gaps_longer_than_the_wait": remaining.to_numpy(),  # with none, they are taken to be gone
        }
        start, end = (today.calendar.day(before.as_of + each * DAY) for each in (0, days))
        later = series.select(KEYS).join(
            _series(today, today.read(customers), start, self.by_product), KEYS, maintain_order="left"
        )
        actual = later["wait"].fill_null(end - start).to_numpy()
        return Trial({name: np.fmin(each, end - start) for name, each in guesses.items()}, actual, METRICS)

    def _median_days(self, fitted: FittedTask, shop: Shop, past: Past, series: pl.DataFrame) -> np.ndarray:
        """By when an order is as likely as not; NaN if that is beyond the last step."""
        if series.is_empty():
            return np.empty(0)
        features = _features(shop, past, series, self.by_product)
        rows, days, waiting = np.arange(len(series)), np.full(len(series), np.nan), np.ones(len(series))
        for start, end in pairwise([0, *_step_ends(shop)]):
            still = waiting * (1 - fitted.probability(_at_steps(features, rows, np.full(len(rows), end))))
            done = still <= 0.5
            share = np.log(0.5 / waiting[done]) / np.log(still[done].clip(1e-9) / waiting[done])
            days[rows[done]] = (start + share * (end - start) - 0.5).clip(0)
            if not len(rows := rows[~done]):
                break
            waiting = still[~done]
        return days


def _step_ends(shop: Shop) -> np.ndarray:
    return np.array([end for end in STEP_ENDS if end <= max(shop.today * 0.6, STEP_ENDS[0])])


def _series(shop: Shop, visits: Visits, cutoff: int, by_product: bool) -> pl.DataFrame:
    """Each one that began before the cut-off: its past, and the `wait` from the cut-off, if the visits tell."""
    bought = visits.where(visits.kind == PURCHASE)
    visit, item = np.arange(len(bought.day)), np.zeros(len(bought.day), int)
    if by_product:
        visit, item = (each[shop.data.is_product[bought.items.indices]] for each in bought.items.nonzero())
    days = pl.DataFrame({"row": bought.client[visit], "item": item.astype(int), "day": bought.day[visit]})
    earlier = (
        days.filter(bought.known_day[visit] < cutoff)
        .group_by(KEYS)
        .agg(orders=pl.len().cast(pl.Int64), since=cutoff - pl.col("day").max(), gaps=pl.col("day").diff().drop_nulls())
    )
    waits = days.filter(pl.col("day") >= cutoff).group_by(KEYS).agg(wait=pl.col("day").min() - cutoff)
    return earlier.join(waits, KEYS, "left").with_columns(gap=pl.col("gaps").list.median()).sort(KEYS)


def _features(shop: Shop, past: Past, series: pl.DataFrame, by_product: bool) -> Features:
    rows, gaps = series["row"].to_numpy(), pl.col("gaps").list
    own = series.select("since", "gap", last_gap=gaps.last(), longest_gap=gaps.max(), shortest_gap=gaps.min())
    features = {name: values[rows] for name, values in past.activity.items() if "price" not in name}
    features |= {column.name: column.cast(pl.Float32).to_numpy() for column in own}
    if by_product:
        items, columns = np.unique(series["item"].to_numpy(), return_inverse=True)
        members = indicator(items, len(shop.data.items)).T.tocsr()
        features |= {f"own_{name}": each for name, each in own_history(past, PURCHASE, members, rows, columns).items()}
        features |= take_rows(_product_facts(shop.visits, past.cutoff), items[columns])
    return features


def _product_facts(visits: Visits, cutoff: int) -> Features:
    ever, lately = (visits.bought(start, cutoff) for start in (-1, cutoff - 21))
    buyers, sales, recent = np.bincount(ever.indices, minlength=ever.shape[1]), ever.sum(0), lately.sum(0)
    return {
        "product_repeat_rate": (sales + 2) / (buyers + 2),
        "product_share_lately": recent / (recent.sum() + 1),
        "product_trend": (recent + 1) / (sales * recent.sum() / (sales.sum() + 1) + 1),
    }


def _at_steps(features: Features, rows: np.ndarray, ends: np.ndarray) -> Features:
    at = take_rows(features, rows)
    return at | {"step_end": ends, "gaps_by_then": (at["since"] + ends) / at["gap"], "step_in_gaps": ends / at["gap"]}
