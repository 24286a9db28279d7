"""Some of a table's purchases, with its columns of money as numbers: what the readings of the money are tried on."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from ubp_platform.config.source import Source
from ubp_platform.schema import ROUNDING, ROUNDING_SHARE
from ubp_platform.sources.column_names import is_named
from ubp_platform.sources.init.seen import Seen
from ubp_platform.sources.init.values import determines, is_unique, mostly
from ubp_platform.sources.nested import EACH
from ubp_platform.sources.statuses import meaning_of

MAX_ORDERS = 2_000

MoneyColumns = dict[str, str]  # by column, as `money` has them


class Asked(str):
    """A question for the user, in place of a meaning."""


@dataclass(frozen=True)
class SampledOrders:
    """A blank number is 0."""

    seen: Seen
    kinds: dict[str, str]  # of the unused columns of money: discount, refund, charge, total, other or unknown
    rows: pl.Series  # of the sample
    order: np.ndarray  # each line's, from 0
    amounts: np.ndarray
    of_orders: frozenset[str]  # the columns that are about a whole order

    @classmethod
    def draw(cls, seen: Seen, kinds: dict[str, str]) -> "SampledOrders | None":
        """Of the orders that stand and are no returns, if there are any."""
        lines = pl.DataFrame({"order": seen.orders(), "amount": seen.amounts().fill_null(0)}).with_row_index()
        stands = seen.is_event("purchase") if seen.has("event") else pl.repeat(True, len(lines), eager=True)
        for name in seen.found.get("status", []):
            off = [each for each in seen.rows[name].drop_nulls().unique() if meaning_of(each, Source()) == "cancelled"]
            stands &= ~lines["order"].is_in(lines["order"].filter(seen.rows[name].is_in(off)).implode())
        lines = lines.filter(stands).filter(pl.sum("amount").over("order") >= 0)
        lines = lines.with_columns(pl.col("order").rank("dense").cast(pl.Int64) - 1).filter(
            pl.col("order") < MAX_ORDERS
        )
        if lines.is_empty():
            return None
        numbers = seen.sample.numbers[lines["index"]]
        of_orders = frozenset(name for name in kinds if _is_of_orders(seen, lines["order"], numbers[name]))
        return cls(seen, kinds, lines["index"], lines["order"].to_numpy(), lines["amount"].to_numpy(), of_orders)

    @property
    def units(self) -> np.ndarray:
        return self.seen.number("quantity", 1)[self.rows].to_numpy()

    def values(self, name: str) -> np.ndarray:
        return self.seen.sample.numbers[name][self.rows].fill_null(0).abs().to_numpy()

    def named(self, *kinds: str, filled: bool = True) -> list[str]:
        """A line's columns come before an order's."""
        names = [name for name, kind in self.kinds.items() if kind in kinds and self.values(name).any() == filled]
        return sorted(names, key=lambda name: name in self.of_orders)

    def level(self, name: str) -> str:
        """What its meaning begins with."""
        return "order_" if name in self.of_orders else ""

    def summed(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.order, values)

    def by_order(self, name: str) -> np.ndarray:
        if name not in self.of_orders:
            return self.summed(self.values(name))
        largest = np.zeros(self.order.max() + 1)
        np.maximum.at(largest, self.order, self.values(name))
        return largest

    def net(self, discounts: MoneyColumns) -> np.ndarray:
        """Of each order. The lines' discounts come off first."""
        left = self.summed(self.amounts)
        for name in sorted(discounts, key=lambda name: name in self.of_orders):
            meaning = discounts[name]
            share = 0.01 if meaning.endswith("percent") else 1 if meaning.endswith("fraction") else None
            if name in self.of_orders:
                left = left - self.by_order(name) * (share * left if share else 1)
            else:
                factor = share * self.amounts if share else self.units if meaning == "unit_discount" else 1
                left = left - self.summed(self.values(name) * factor)
        return left

    def agreement(self, totals: np.ndarray, expected: np.ndarray) -> float:
        """The share of the orders with a total that have the expected one."""
        allowed = np.maximum(ROUNDING * (np.bincount(self.order) + 1), ROUNDING_SHARE * totals)
        return float(np.mean((abs(totals - expected) <= allowed)[totals > 0])) if totals.any() else 0.0

    def is_of_the_product(self, name: str) -> bool:
        """As its cost is, or another of its prices."""
        seen = self.seen
        if name in self.of_orders or not seen.has("product_id") or is_unique(seen.column("product_id")):
            return False
        return determines(seen.rows, seen.found["product_id"][:1], name)


def _is_of_orders(seen: Seen, order: pl.Series, values: pl.Series) -> bool:
    """An order's amount stands on one of its lines, or is the same on all."""
    if seen.joins:
        return values.name in seen.joined_columns
    if any(EACH in name for name in seen.rows.columns):
        return EACH not in values.name
    value = pl.col("value")
    lines = pl.DataFrame({"order": order, "value": values}).filter(pl.len().over("order") > 1)
    orders = lines.group_by("order").agg(
        is_filled=(value.fill_null(0) != 0).any(),
        is_on_each=value.n_unique() == 1,
        is_on_first=(value.slice(1).fill_null(0) == 0).all(),
        has_blanks=value.count() < pl.len(),
    )
    if is_named(values.name, r"(line|item|row|unit)\w*") or orders.is_empty():
        return False
    if len(filled := orders.filter("is_filled")):
        return mostly(filled["is_on_each"]) or mostly(filled["is_on_first"])
    return mostly(orders["has_blanks"]) or is_named(values.name, r"\w*(order|total|cart)\w*")
