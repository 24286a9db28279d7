"""When a customer will order next, or next buy one of their products.

Trees learn the hazard: the chance of an order in each step ahead, if there was none before it. A step that runs past
the data's end is left out, so a wait that has not ended teaches only what is known of it.
"""

from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from ubp_platform.errors import UbpError
from ubp_platform.features.customers import Features, Past, concat, take_rows
from ubp_platform.features.dataset import Dataset
from ubp_platform.features.linear import indicator
from ubp_platform.features.pairs import own_history
from ubp_platform.files import read_json, write_json
from ubp_platform.history.timeline import DAY
from ubp_platform.history.visits import PURCHASE, Visits
from ubp_platform.serving.questions.facts import backtest_facts, means_of
from ubp_platform.tasks.learner import Learner
from ubp_platform.tasks.shop import Shop
from ubp_platform.threads import in_threads

STEP_ENDS = (2, 4, 7, 10, 14, 21, 28, 42, 60, 90, 130, 180, 270, 365)
CUTOFFS, WAITS_PER_CUTOFF, CLIENTS_PER_CUTOFF = 12, 4_000, 1_500
TREES = {"rounds": 200, "learning_rate": 0.07, "num_leaves": 16, "feature_fraction": 0.5, "lambda_l2": 30}
OVERDUE_GAPS, MIN_GAPS = 1.5, 2
MAX_TESTED_DAYS, MAX_TESTED = 90, 30_000
KEYS = ["row", "item"]  # of a series of purchases: a client's of one product, or of anything, which is item 0


@dataclass(frozen=True)
class Timing:
    by_product: bool
    step_ends: list[int]
    trees: Learner

    @classmethod
    def fit(cls, shop: Shop, by_product: bool) -> "Timing":
        rng, visits, today = np.random.default_rng(shop.data.config.seed), shop.learners[1], shop.today
        ends = np.array([end for end in STEP_ENDS if end <= max(today * 0.6, STEP_ENDS[0])])
        starts, parts = np.r_[0, ends[:-1]], []
        for cutoff in np.unique(np.linspace(today // 4, today - min(7, ends[-1]), CUTOFFS).astype(int)).tolist():
            some = visits.where((rng.random(visits.clients) < CLIENTS_PER_CUTOFF / visits.clients)[visits.client])
            chosen = some if by_product else visits
            series = _series(shop, chosen, cutoff, by_product)
            if len(series):
                # Most products are bought once, and would crowd out those that have a rhythm.
                order = np.argsort(
                    rng.exponential(size=len(series)) / series["orders"].clip(1, 4).to_numpy() ** (2 * by_product)
                )
                series = series[np.sort(order[:WAITS_PER_CUTOFF])]
                waits = series["wait"].fill_null(today).to_numpy()[:, None]
                rows, steps = np.nonzero((starts <= waits) & (ends <= today - cutoff))
                features = _at_steps(_features(shop, chosen, cutoff, series, by_product), rows, ends[steps])
                parts.append(features | {"ordered": waits[rows, 0] < ends[steps]})
        if not any(part["ordered"].any() for part in parts):
            raise UbpError(f"There is nothing to learn from: nobody bought {'a product ' * by_product}twice.")
        examples = concat(parts)
        return cls(
            by_product, ends.tolist(), Learner.fit(examples, examples.pop("ordered"), shop.data.config.seed, **TREES)
        )

    def predict(self, shop: Shop, clients: pl.DataFrame, item: int | None = None) -> pl.DataFrame:
        """A row for each buyer, or for each buyer and product of theirs."""

        def of_chunk(chunk: pl.DataFrame) -> pl.DataFrame:
            visits = shop.read(chunk)
            series = _series(shop, visits, shop.today, self.by_product)
            series = series if item is None else series.filter(item=item)
            return series.select(
                client_id=chunk["client_id"].gather(series["row"]),
                item_index="item",
                days=pl.Series(self.median_days(shop, visits, series).round()).fill_nan(None).cast(pl.Int64),
                orders="orders",
                days_since_last="since",
                usual_gap_days="gap",
                is_overdue=(pl.col("orders") > MIN_GAPS) & (pl.col("since") > OVERDUE_GAPS * pl.col("gap") + 1),
            )

        return pl.concat(in_threads(of_chunk, shop.data.history.chunks(shop.data.snapshots_at(clients, shop.as_of))))

    def median_days(self, shop: Shop, visits: Visits, series: pl.DataFrame) -> np.ndarray:
        """By when an order is as likely as not; NaN if that is beyond the last step."""
        if series.is_empty():
            return np.empty(0)
        features, ends = _features(shop, visits, shop.today, series, self.by_product), np.r_[0, self.step_ends]
        rows, days, waiting = np.arange(len(series)), np.full(len(series), np.nan), np.ones(len(series))
        for start, end in pairwise(ends):
            still = waiting * (1 - self.trees.probability(_at_steps(features, rows, np.full(len(rows), end))))
            done = still <= 0.5
            share = np.log(0.5 / waiting[done]) / np.log(still[done].clip(1e-9) / waiting[done])
            days[rows[done]] = (start + share * (end - start) - 0.5).clip(0)
            if not len(rows := rows[~done]):
                break
            waiting = still[~done]
        return days

    def save(self, folder: Path) -> None:
        self.trees.save(folder / "trees.json")
        write_json(folder / "timing.json", {"by_product": self.by_product, "step_ends": self.step_ends})

    @classmethod
    def load(cls, folder: Path) -> "Timing":
        return cls(trees=Learner.load(folder / "trees.json"), **read_json(folder / "timing.json"))


def backtest_timing(data: Dataset, by_product: bool) -> dict[str, Any]:
    """On those who have a gap of their own. Every wait and every guess is cut at the window's end, which all reach."""
    end = data.timeline.holdout_end
    window = min(MAX_TESTED_DAYS, (end - data.timeline.first_day).days // 3)
    shop, later = Shop(data, end - window * DAY), Shop(data, end)
    clients, visits = shop.learners
    series = _series(shop, visits, shop.today, by_product).filter(pl.col("orders") > 1)
    if series.is_empty():
        raise UbpError(f"There is nothing to test on: nobody had bought twice by {shop.as_of}.")
    series = series.sample(min(len(series), MAX_TESTED), seed=0).sort(KEYS)
    cutoff = later.calendar.day(shop.as_of)
    outcomes = series.select(KEYS).join(
        _series(later, later.read(clients), cutoff, by_product), KEYS, maintain_order="left"
    )
    open_days = later.today - cutoff
    actual = outcomes["wait"].fill_null(open_days).to_numpy()
    longer = pl.col("gaps").list.eval(pl.element().filter(pl.element() >= 0))
    remaining = series.with_columns(pl.col("gaps") - pl.col("since")).select(longer.list.median()).to_series()
    guesses = {
        "profile": Timing.fit(shop, by_product).median_days(shop, visits, series),
        "own_median_gap": (series["gap"] - series["since"]).clip(0).to_numpy(),
        "own_gaps_longer_than_the_wait": remaining.to_numpy(),  # with none, they are taken to be gone
    }
    errors = {name: abs(np.fmin(days, open_days) - actual) for name, days in guesses.items()}
    methods = {name: means_of({"mae_days": each, "within_a_week": each <= 7}) for name, each in errors.items()}
    return backtest_facts("timing", shop.as_of, window, len(series), methods)


def _series(shop: Shop, visits: Visits, cutoff: int, by_product: bool) -> pl.DataFrame:
    """Each one that began before the cut-off: its past, and the `wait` from the cut-off, if the visits tell."""
    bought = visits.where(visits.kind == PURCHASE)
    visit, item = np.arange(len(bought.day)), np.zeros(len(bought.day), int)
    if by_product:
        visit, item = (each[shop.data.is_product[bought.items.indices]] for each in bought.items.nonzero())
    days = pl.DataFrame({"row": bought.client[visit], "item": item.astype(int), "day": bought.day[visit]})
    earlier = (
        days.filter(pl.col("day") < cutoff)
        .group_by(KEYS)
        .agg(orders=pl.len().cast(pl.Int64), since=cutoff - pl.col("day").max(), gaps=pl.col("day").diff().drop_nulls())
    )
    waits = days.filter(pl.col("day") >= cutoff).group_by(KEYS).agg(wait=pl.col("day").min() - cutoff)
    return earlier.join(waits, KEYS, "left").with_columns(gap=pl.col("gaps").list.median()).sort(KEYS)


def _features(shop: Shop, visits: Visits, cutoff: int, series: pl.DataFrame, by_product: bool) -> Features:
    past, rows = Past(visits, cutoff, 14, shop.catalogue), series["row"].to_numpy()
    gaps = pl.col("gaps").list
    own = series.select("since", "gap", last_gap=gaps.last(), longest_gap=gaps.max(), shortest_gap=gaps.min())
    features = {name: values[rows] for name, values in past.activity.items() if "price" not in name}
    features |= {column.name: column.cast(pl.Float32).to_numpy() for column in own}
    if by_product:
        items, columns = np.unique(series["item"].to_numpy(), return_inverse=True)
        members = indicator(items, len(shop.data.items)).T.tocsr()
        features |= {f"own_{name}": each for name, each in own_history(past, PURCHASE, members, rows, columns).items()}
        features |= take_rows(_product_facts(shop.visits, cutoff), items[columns])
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
