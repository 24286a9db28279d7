"""Customers' attributes as they were at any cut-off, for people to read and for trees."""

from dataclasses import dataclass, field
from datetime import date
from functools import cached_property

import numpy as np
import polars as pl

from ubp_platform.features.codes import CODED, codes
from ubp_platform.files import digest, read_json
from ubp_platform.schema import ATTRIBUTE_HISTORY
from ubp_platform.warehouse.engine import Warehouse

DOUBTS_FILE = "doubts.json"
PREFIX = "attribute_"  # of their features' names
MIN_CUSTOMERS = 20
_DAY_BITS = 20


@dataclass(frozen=True)
class Attributes:
    values: pl.DataFrame = field(default_factory=pl.DataFrame)  # a row for each change, in the order of the `keys`
    keys: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))  # of its customer and day
    kept_out: list[str] = field(default_factory=list)  # they give the future away, and so hold only for today
    doubted: list[str] = field(default_factory=list)  # they have no dates, and nobody vouches for them

    @classmethod
    def read(cls, warehouse: Warehouse) -> "Attributes":
        if ATTRIBUTE_HISTORY not in warehouse.tables:
            return cls()
        doubts = read_json(warehouse.locate(ATTRIBUTE_HISTORY) / DOUBTS_FILE)
        return cls.of(warehouse.read(ATTRIBUTE_HISTORY), warehouse.read("clients"), **doubts)

    @classmethod
    def of(cls, history: pl.DataFrame, clients: pl.DataFrame, **doubts: list[str]) -> "Attributes":
        rows = history.join(clients.select("client_id", "client_index"), "client_id").sort("client_index", "known_on")
        keys = _keys(rows["client_index"].to_numpy(), rows["known_on"])
        return cls(rows.drop("client_id", "client_index", "known_on"), keys, **doubts)

    def at(self, customers: np.ndarray, cutoff: date | pl.Series) -> pl.DataFrame:
        """A row for each `client_index`, with what was known before one cut-off or before one each."""
        return self._rows(self.values, customers, cutoff)

    def features(self, customers: np.ndarray, cutoff: date) -> dict[str, np.ndarray]:
        return {column.name: column.to_numpy() for column in self._rows(self._for_trees, customers, cutoff)}

    @cached_property
    def feature_names(self) -> dict[str, str]:
        """For each attribute that trees may read. LightGBM would refuse many a column's own name."""
        kinds = {name: kind for name, kind in self.values.schema.items() if name not in self.kept_out}
        return {name: PREFIX + digest(name)[:8] + CODED * (kind == pl.String) for name, kind in kinds.items()}

    @cached_property
    def _for_trees(self) -> pl.DataFrame:
        columns = {feature: self.values[name] for name, feature in self.feature_names.items()}
        numbers = {
            name: codes(self._common(each)) if each.dtype == pl.String else each for name, each in columns.items()
        }
        return pl.DataFrame(numbers).cast(pl.Float32)

    def _common(self, values: pl.Series) -> pl.Series:
        """The rare ones are taken together, or trees would learn their few customers by heart."""
        rows = values.to_frame("value").with_columns(customer=self.keys >> _DAY_BITS)
        is_rare = pl.col("value").is_not_null() & (pl.n_unique("customer").over("value") < MIN_CUSTOMERS)
        return rows.select(pl.when(is_rare).then(pl.lit("")).otherwise("value")).to_series()

    def _rows(self, table: pl.DataFrame, customers: np.ndarray, cutoff: date | pl.Series) -> pl.DataFrame:
        if not table.width:
            return pl.DataFrame(height=len(customers))
        wanted = _keys(customers, pl.Series([cutoff]) if isinstance(cutoff, date) else cutoff)
        places = np.searchsorted(self.keys, wanted) - 1
        is_theirs = (places >= 0) & (np.r_[self.keys, -1][places] >> _DAY_BITS == customers)
        return table.select(pl.all().gather(pl.Series(places).set(pl.Series(~is_theirs), None)))


def attributes_today(warehouse: Warehouse) -> pl.DataFrame:
    """`client_id` and each attribute, for every requested customer at the as-of date."""
    customers = warehouse.read("snapshots")
    known = Attributes.read(warehouse).at(customers["client_index"].to_numpy(), warehouse.timeline.as_of)
    return customers.select("client_id").hstack(known)


def _keys(customers: np.ndarray, days: pl.Series) -> np.ndarray:
    return (customers.astype(np.int64) << _DAY_BITS) + days.cast(pl.Int64).to_numpy() + (1 << _DAY_BITS - 1)
