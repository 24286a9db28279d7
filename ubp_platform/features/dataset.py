"""Everything that a block can read: the events as tables and arrays, seen through a model's vocabulary."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import polars as pl

from ubp_platform.config import Config
from ubp_platform.config.growth import Growth
from ubp_platform.errors import UbpError
from ubp_platform.features.attributes import Attributes
from ubp_platform.features.items import ItemVectors, describe_items
from ubp_platform.history.events import History
from ubp_platform.history.timeline import Timeline
from ubp_platform.schema import KEYS
from ubp_platform.warehouse.engine import Warehouse

Value = TypeVar("Value")


@dataclass
class Dataset:
    """A *snapshot* is a customer at a cut-off: a row of `client_id`, `client_index` and `cutoff`."""

    warehouse: Warehouse
    config: Config
    item_vectors: ItemVectors = field(init=False)  # these three are the vocabulary's, which sets them
    growth: Growth = field(init=False)
    candidates: pl.DataFrame = field(init=False)
    precomputed: dict[str, pl.DataFrame] = field(default_factory=dict)
    _latest: dict[str, tuple[pl.DataFrame, pl.DataFrame]] = field(default_factory=dict)
    _cached: dict[Hashable, Any] = field(default_factory=dict)

    @property
    def timeline(self) -> Timeline:
        return self.warehouse.timeline

    @cached_property
    def history(self) -> History:
        return History.open(self.warehouse.derive("history", partial(write_history, self.warehouse)))

    @cached_property
    def attributes(self) -> Attributes:
        return Attributes.read(self.warehouse)

    @cached_property
    def items(self) -> pl.DataFrame:
        return describe_items(self.warehouse.read("items"), self.warehouse.read("catalogue"))

    @cached_property
    def products(self) -> pl.DataFrame:
        """`item_index`, `product_id`, `name` and `category`, in the order of the ids."""
        rows = self.warehouse.read("items").join(self.warehouse.read("products"), "product_id").sort("product_id")
        return rows.select(pl.col("item_index").cast(pl.Int64), "product_id", "name", "category")

    @cached_property
    def is_product(self) -> np.ndarray:
        return self.items["product"].is_not_null().to_numpy()

    @cached_property
    def item_content(self) -> np.ndarray:
        return self.item_vectors.content(self.items)

    @property
    def item_text(self) -> np.ndarray:
        return self.item_content[:, -self.item_vectors.text.table.shape[1] :]

    @cached_property
    def item_places(self) -> dict[str, np.ndarray]:
        return self.item_vectors.locate(self.items)

    @cached_property
    def clients(self) -> pl.DataFrame:
        """In the order of their ids, so that a sample of them does not depend on the shards."""
        return self.warehouse.read("clients").sort("client_id")

    def seen_before(self, cutoff: date) -> np.ndarray:
        return self.clients.filter(pl.col("first_event_at") < cutoff)["client_index"].to_numpy()

    def snapshots_at(self, clients: pl.DataFrame, cutoff: date) -> pl.DataFrame:
        return clients.with_columns(cutoff=pl.lit(cutoff))

    def sql_features(self, model: str, snapshots: pl.DataFrame) -> pl.DataFrame:
        """A feature model's columns, without its keys, in the order of `snapshots`."""

        def run() -> pl.DataFrame:
            rows = self._query(model, snapshots.select(*KEYS, "client_index").unique())
            return aligned(rows, snapshots, model)

        return self.cached_table(model, snapshots, run)

    def _query(self, model: str, snapshots: pl.DataFrame) -> pl.DataFrame:
        """A snapshot from before one of its customer's links is worked out without the events that the link brings."""
        if "client_aliases" not in self.warehouse.models:
            return self.warehouse.query(model, snapshots)
        is_early = self.history.of(snapshots).awaits_link
        early = snapshots.filter(is_early).with_columns(turn=pl.col("cutoff").rank("dense").over("client_id"))
        parts = [
            self.warehouse.as_then_known(model).query(model, turn)
            for turn in early.partition_by("turn", include_key=False)
        ]
        return pl.concat([self.warehouse.query(model, snapshots.filter(~is_early)), *parts], how="vertical_relaxed")

    def cached(self, key: Hashable, compute: Callable[[], Value]) -> Value:
        """For what depends on the items alone. With a million of them, it would cost seconds for every shard."""
        if key not in self._cached:
            self._cached[key] = compute()
        value: Value = self._cached[key]
        return value

    def stored(self, name: str, snapshots: pl.DataFrame) -> pl.DataFrame | None:
        """The rows of a precomputed table, if it has them all."""
        if name in self.precomputed and snapshots.join(self.precomputed[name].select(KEYS), KEYS, "anti").is_empty():
            return aligned(self.precomputed[name], snapshots, name)
        return None

    def cached_table(self, name: str, snapshots: pl.DataFrame, compute: Callable[[], pl.DataFrame]) -> pl.DataFrame:
        """Several blocks read the same features of the same snapshots in a row, so the latest are kept."""
        if (rows := self.stored(name, snapshots)) is not None:
            return rows
        keys = snapshots.select(KEYS)
        if not (latest := self._latest.get(name)) or not latest[0].equals(keys):
            latest = self._latest[name] = keys, compute()
        return latest[1]


def write_history(warehouse: Warehouse, folder: Path) -> None:
    event_types = warehouse.read("event_counts")["event_type"].unique().sort().to_list()
    History.write([warehouse.scan("sequences", shard) for shard in warehouse.shards], event_types, folder)


def aligned(rows: pl.DataFrame, snapshots: pl.DataFrame, name: str) -> pl.DataFrame:
    """The other columns of `rows`, in the order of `snapshots`; null where a snapshot has no row."""
    if not set(KEYS) < set(rows.columns) or rows.select(KEYS).is_duplicated().any():
        raise UbpError(f"{name} must give one row for each client_id and cutoff, with its features beside them.")
    if text := [column for column, kind in rows.drop(KEYS).schema.items() if kind.is_temporal() or kind == pl.String]:
        raise UbpError(f"The features of {name} must be numbers, and these are not: {', '.join(text)}.")
    if rows.select(KEYS).equals(snapshots.select(KEYS)):
        return rows.drop(KEYS)
    return snapshots.select(KEYS).join(rows, on=KEYS, how="left", maintain_order="left").drop(KEYS)
