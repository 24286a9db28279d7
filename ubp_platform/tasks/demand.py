"""How many customers will buy each label, from its sales so far."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import expit, logit

from ubp_platform.features.customers import Features, rhythm, take_rows
from ubp_platform.features.linear import ratio
from ubp_platform.history.visits import PURCHASE, present
from ubp_platform.tasks.calibration import busier
from ubp_platform.tasks.engine import FittedTask, Task, TrainingSet
from ubp_platform.tasks.shop import Cutoff, Shop

CUTOFFS, LABELS_PER_CUTOFF = 16, 1_000
LATELY_DAYS = 21  # about as long as a label's `share` looks back
WITHDRAWN_ODDS = 1e-3  # before a silence is heard; each sale that it lacks multiplies them by e
TREES = {"rounds": 80, "learning_rate": 0.12, "num_leaves": 8, "min_data_in_leaf": 10, "max_delta_step": 1.5}


class Sales:
    """The sample's purchases of some labels. `members` is items by labels."""

    def __init__(self, shop: Shop, members: sparse.csr_array) -> None:
        self.shop, self.members = shop, members
        self.visits = visits = shop.visits.where(shop.visits.kind == PURCHASE)
        by_day = sparse.csr_array(
            (np.ones(len(visits.day), np.float32), (visits.day.clip(0), np.arange(len(visits.day)))),
            (shop.today, len(visits.day)),
        )
        self.daily = by_day @ present(visits.items @ members)  # days by labels: buyers
        self.daily_buyers = by_day.sum(1)

    def window(self, start: int, end: int) -> tuple[np.ndarray, float, float]:
        """Each label's share of these days' buyers, how many those were, and how many orders each placed."""
        bought = self.visits.bought(start, end)
        buyers = np.count_nonzero(np.diff(bought.indptr)) + 1e-3
        orders = self.daily_buyers[start:end].sum() + 1e-3
        return present(bought @ self.members).sum(0) / buyers, buyers, orders / buyers

    def trend(self, cutoff: int) -> Features:
        """For each label. `share` is a first guess at the share of the next orders that will hold it."""
        daily, everyone, ages = self.daily[:cutoff], self.daily_buyers[:cutoff], cutoff - np.arange(cutoff)
        days = daily.tocsc()
        sold = rhythm(ages[days.indices].astype(np.float32), days.indptr[:-1], np.diff(days.indptr))
        first, last = (sold[f"days_since_{end}"].clip(0, cutoff).astype(int) for end in ("first", "last"))
        shares, counts = {}, {}
        for half_life in (2, 7, 28, 112):
            weights = np.exp2(-ages / half_life)
            exposure = np.r_[0, (weights * everyone)[::-1].cumsum()]  # the shop's orders up to each age
            counts[half_life] = weights @ daily
            shares[half_life] = (counts[half_life] + 0.02) / (exposure[np.where(first > 0, first, cutoff)] + 1)
        # The sales that are missing since the last one, at the rate that held until then.
        rate = np.nan_to_num(ratio(counts[112], exposure[first] - exposure[(last - 1).clip(0)] + 1))
        missing = rate * np.r_[0, everyone[::-1].cumsum()][(last - 1).clip(0)] * (sold["days"] > 1)
        on_sale = expit(-np.log(WITHDRAWN_ODDS) - missing)
        return {f"trend_{days}d": shares[days] / shares[28] for days in (2, 7, 112)} | {
            "share": (shares[7] + shares[28]) / 2 * on_sale.clip(1e-3),
            "sales_28d": counts[28],
            "missing_sales": missing,
            "days_since_first": np.where(first < cutoff - 7, first, np.nan),  # unless it was there from the start
            "days_since_last": sold["days_since_last"],
            "gap_variation": sold["gap_variation"],
            "items": self.members.sum(0),
        }


@dataclass(frozen=True)
class Demand(Task):
    """A label's level is its share of the window's buyers, which trees forecast, times the shop's rate of buying."""

    sales: Sales

    trees = TREES | {"objective": "cross_entropy"}
    half_life_days = 70
    lacks = "There is nothing to learn demand from: no product sold a whole horizon before the end of the data."

    def cutoffs(self, shop: Shop) -> list[int]:
        """They fall on every weekday, since a refresh does, and a product's life may be counted in weeks."""
        return shop.calendar.cutoffs(self.horizon_days, CUTOFFS, step_days=6)

    def examples(self, at: Cutoff, rng: np.random.Generator) -> TrainingSet:
        trend = self.sales.trend(at.day)
        shares, buyers, orders = self.sales.window(at.day, at.day + self.horizon_days)
        rows = draw(trend["sales_28d"], LABELS_PER_CUTOFF, rng)
        offsets = _first_guess(trend, orders)
        return TrainingSet(take_rows(trend, rows), shares[rows], np.full(len(rows), buyers), offsets[rows])

    def logits(self, fitted: FittedTask, now: Cutoff) -> np.ndarray:
        """For each label, the logit of the share of today's customers who will buy it in the next horizon."""
        shop = self.sales.shop
        start = shop.calendar.level_cutoff(self.horizon_days)
        end = start + self.horizon_days
        known, change = (
            np.unique(shop.visits.client[shop.visits.day < start]),
            shop.change_since(start, self.horizon_days)[0],
        )
        rate = (np.count_nonzero(np.diff(shop.visits.bought(start, end).indptr)[known]) + 0.5) / (len(known) + 1)
        # More orders come partly from more buyers, and partly from each of them more often.
        more_buyers = (
            busier(np.log(now.statistics.past.activity["purchase_days_decayed_100d"] + 0.1), rate, change) / rate
        )
        trend, orders = self.sales.trend(shop.today), self.sales.window(start, end)[2] * change / more_buyers
        lately = max(0, shop.today - LATELY_DAYS)
        season = shop.own_season(self.sales.daily, self.sales.daily_buyers, lately, LATELY_DAYS, (0, self.horizon_days))
        shares = expit(_first_guess(trend | {"share": trend["share"] * season}, orders) + fitted.score(trend))
        return np.asarray(logit((rate * more_buyers * shares).clip(1e-12, 1 - 1e-6)))


def _first_guess(trend: Features, orders_per_buyer: float) -> np.ndarray:
    """The logit of each label's share of a window's buyers."""
    return np.asarray(logit((-np.expm1(-trend["share"] * orders_per_buyer)).clip(1e-9, 0.99)))


def draw(weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Up to `count` places without replacement, by their weights, and none whose weight is 0."""
    places = np.flatnonzero(weights)
    return np.sort(places[np.argsort(rng.exponential(size=len(places)) / weights[places])[:count]])
