"""The forecast in groups. Every way of grouping shares out the same totals, so they all add up."""

from dataclasses import dataclass
from datetime import date
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy import sparse

from ubp_platform.errors import UbpError
from ubp_platform.features.linear import indicator, ratio
from ubp_platform.forecasting.totals import CUSTOMERS, Totals, interval
from ubp_platform.history.timeline import DAY
from ubp_platform.tasks.demand import Sales
from ubp_platform.tasks.shop import Shop
from ubp_platform.tasks.value import RECENT_DAYS, shares, span_of

PERIODS = {"week": "1w", "month": "1mo"}
GROUPS = (*PERIODS, "cohort", "category", "segment")
MAX_ROWS = 500_000
LATELY_DAYS, TASTE_HALF_LIFE_DAYS, BALANCING_ROUNDS = 56, 180, 8
MIX_DOUBT = 0.12  # how far a group's share may drift, beyond the chance in who happens to order


class Cells(NamedTuple):
    """Some groups of one kind of customer."""

    keys: pl.DataFrame
    shares: np.ndarray  # groups by pieces
    order_value: np.ndarray  # of each group: the larger its orders, the more is left to chance


@dataclass(frozen=True)
class Breakdown:
    """The days ahead are cut into *pieces*, each within one week, one month and one span of the value model."""

    totals: Totals
    by: list[str]
    shop: Shop | None = None  # these two are needed only for other groups than periods
    customers: pl.DataFrame | None = None  # the value model's weights, with each one's cohort and other groups

    def rows(self) -> pl.DataFrame:
        """The groups, `customers`, `value`, `low` and `high`. Only a period has a row if it expects nothing."""
        parts = [self._rows_of(kind) for kind in CUSTOMERS if self.totals.daily[kind].any() or kind == "existing"]
        rows = pl.concat(parts, how="diagonal_relaxed").select(*self.by, "customers", "value", "low", "high")
        return rows.sort(self.by, nulls_last=True, maintain_order=True) if self.by else rows

    def _rows_of(self, kind: str) -> pl.DataFrame:
        cells, periods = self._cells(kind), [name for name in self.by if name in PERIODS]
        if len(cells.keys) * len(self._pieces.unique(periods or "week")) > MAX_ROWS:
            raise UbpError(f"Grouping by {', '.join(self.by)} gives over {MAX_ROWS:,} rows. Choose fewer groups.")
        expected = self.totals.daily[kind] @ self._days
        covariance, parts = self._days.T @ self.totals.covariances[kind] @ self._days, []
        for pieces in self._pieces.partition_by(periods) if periods else [self._pieces]:
            chosen = pieces["index"].to_numpy()
            share, whole = cells.shares[:, chosen], expected[chosen]
            value = share @ whole
            own = (2 * value * cells.order_value + (MIX_DOUBT * value) ** 2) * (1 - value / (whole.sum() + 1e-12)).clip(
                0
            )
            low, high = interval(value, (share @ covariance[np.ix_(chosen, chosen)] * share).sum(1) + own)
            named = {name: pl.lit(pieces[name][0]) for name in periods} | {"customers": pl.lit(kind)}
            parts.append(cells.keys.with_columns(value=value, low=low, high=high).with_columns(**named))
        rows = pl.concat(parts)
        return rows.filter(pl.col("value") > 0) if cells.keys.width else rows

    def _cells(self, kind: str) -> Cells:
        whole = Cells(
            pl.DataFrame(height=1), np.ones((1, len(self._pieces))), np.array([self.totals.outlook.revenue.order_value])
        )
        if self.customers is None:
            return whole
        if kind == "existing":
            return self._existing(self.customers)
        cells = whole if kind == "anonymous" else self._new(self.customers, whole)
        return _crossed(cells, *self._categories) if "category" in self.by else cells

    def _existing(self, customers: pl.DataFrame) -> Cells:
        """The sums of their own values. Any customers who get no vector are one group with no name."""
        weights = shares(customers, self.totals.outlook)[:, self._pieces["span"].to_numpy()]
        keys, members = _grouped(customers, [name for name in self.by if name not in (*PERIODS, "category")])
        order_value = ratio(
            members.T @ (weights.sum(1) * customers["order_value"].to_numpy()), members.T @ weights.sum(1)
        )
        cells = Cells(keys, members.T @ weights, np.nan_to_num(order_value))
        if "category" in self.by:
            cells = self._by_their_tastes(cells, members, weights, customers)
        if (rest := 1 - weights.sum(0)).max() < 1e-6:
            return cells
        if not cells.keys.width:
            return cells._replace(shares=cells.shares + rest)
        keys = cells.keys.vstack(cells.keys.clear(1))
        return Cells(
            keys, np.vstack([cells.shares, rest]), np.r_[cells.order_value, self.totals.outlook.revenue.order_value]
        )

    def _new(self, customers: pl.DataFrame, whole: Cells) -> Cells:
        """Their cohort is the month in which they come. In their attributes, they are like the latest who came."""
        cells, attributes = whole, [name for name in self.by if name not in GROUPS]
        young = customers.filter(
            pl.col("first_order") >= self.totals.outlook.as_of - RECENT_DAYS * DAY, pl.col("recent") > 0
        )
        if attributes and len(young):
            keys, members = _grouped(young, attributes)
            cells = _crossed(
                cells, keys, np.outer(members.T @ young["recent"].to_numpy() / young["recent"].sum(), whole.shares)
            )
        if "cohort" in self.by:
            keys, members = _grouped(self._calendar.select(cohort="month"), ["cohort"])
            revenue = (
                members.T @ self.totals.outlook.new_by_arrival(self.totals.days) * self.totals.daily["new"] @ self._days
            )
            cells = _crossed(cells, keys, revenue / (revenue.sum(0) + 1e-12))
        return cells

    def _by_their_tastes(
        self, cells: Cells, members: sparse.csr_array, weights: np.ndarray, customers: pl.DataFrame
    ) -> Cells:
        """Each customer's revenue goes to the categories that they buy, tilted until every category has its share."""
        assert self.shop
        names, wanted = self._categories
        bought = self.shop.data.history.before(customers["client_index"], self.shop.as_of).events(["purchase"])
        spent = bought.amount.clip(1e-6) * np.exp2(-bought.age_seconds / (TASTE_HALF_LIFE_DAYS * DAY.total_seconds()))
        tastes = (bought.by_item(spent, len(self.shop.data.items)) @ self._items).astype(float)
        tilts = np.ones_like(wanted)
        for _ in range(BALANCING_ROUNDS):
            tilts *= (wanted + 1e-9) / (tilts * (tastes.T @ (weights / (tastes @ tilts))) + 1e-9)
        scaled = weights / (tastes @ tilts)
        group, category = (members.T @ tastes).nonzero()
        found = [((members.T * each) @ tastes).tocsr()[group, category] for each in scaled.T]
        keys = names[category].hstack(cells.keys[group]) if cells.keys.width else names[category]
        return Cells(
            keys, np.column_stack(found) * tilts[category], cells.order_value[group] * wanted.mean(1)[category] ** 0.5
        )

    @cached_property
    def _categories(self) -> tuple[pl.DataFrame, np.ndarray]:
        """Their names, and their shares of each piece: as lately, and with any season of their own."""
        assert self.shop
        shop, start = self.shop, max(0, self.shop.today - LATELY_DAYS)
        lately = shop.data.history.before(shop.panel["client_index"], shop.calendar.date(start))
        bought = lately.following((shop.as_of - shop.calendar.date(start)).days).events(["purchase"])
        revenue = np.bincount(bought.item, bought.amount.clip(1e-6), len(shop.data.items)) @ self._items
        sales = Sales(shop, self._items)
        # A piece is too short to show a season, so each is judged with the days around it.
        around = [(max(0, first - 10), first + 18) for first in self._pieces["first"]]
        seasons = np.column_stack(
            [shop.own_season(sales.daily, sales.daily_buyers, start, LATELY_DAYS, each) for each in around]
        )
        found = (revenue + 0.1 * self.totals.outlook.revenue.order_value * (sales.daily.sum(0) > 0) / len(revenue))[
            :, None
        ] * seasons
        return shop.data.items["category"].unique().sort(nulls_last=True).to_frame(), found / found.sum(0)

    @cached_property
    def _items(self) -> sparse.csr_array:
        """Items by categories. The last is for those that have none."""
        assert self.shop
        ranks = self.shop.data.items["category"].rank("dense").cast(pl.Int64)
        return indicator(ranks.fill_null(ranks.n_unique()).to_numpy() - 1, ranks.n_unique())

    @cached_property
    def _calendar(self) -> pl.DataFrame:
        """A row for each day ahead."""
        as_of: date = self.totals.outlook.as_of
        days = pl.date_range(as_of, as_of + (self.totals.days - 1) * DAY, eager=True)
        periods = {name: days.dt.truncate(every) for name, every in PERIODS.items()}
        return pl.DataFrame(periods | {"span": span_of(len(days))})

    @cached_property
    def _pieces(self) -> pl.DataFrame:
        days = self._calendar.with_row_index("first").cast({"first": pl.Int64})
        return days.unique([*PERIODS, "span"], keep="first", maintain_order=True).with_row_index()

    @cached_property
    def _days(self) -> np.ndarray:
        """Days by pieces."""
        piece = np.searchsorted(self._pieces["first"], np.arange(self.totals.days), "right") - 1
        return np.eye(len(self._pieces))[piece]


def _grouped(rows: pl.DataFrame, names: list[str]) -> tuple[pl.DataFrame, sparse.csr_array]:
    """The groups, and rows by groups."""
    if not names:
        return pl.DataFrame(height=1), indicator(np.zeros(len(rows), int), 1)
    keys = rows.select(names).unique().sort(names)
    places = rows.join(keys.with_row_index(":"), names, nulls_equal=True, maintain_order="left")[":"]
    return keys, indicator(places.cast(pl.Int64).to_numpy(), len(keys))


def _crossed(cells: Cells, keys: pl.DataFrame, shares: np.ndarray) -> Cells:
    """Each cell, split in the same way."""
    one, other = np.divmod(np.arange(len(cells.keys) * len(keys)), len(keys))
    both = keys[other].hstack(cells.keys[one]) if cells.keys.width else keys[other]
    return Cells(both, cells.shares[one] * shares[other], cells.order_value[one])
