"""The blocks of named features: ours, and the user's own."""

import numpy as np
import polars as pl

from ubp_platform.encoders.base import ITEM_INPUTS, FeatureBlock
from ubp_platform.errors import UbpError
from ubp_platform.features.behaviour import HABIT_COLUMNS, TASTE_COLUMNS, behaviour_features
from ubp_platform.features.dataset import Dataset
from ubp_platform.warehouse.models import SqlModel

BEHAVIOUR_INPUTS = ("activity_features", "client_days", "candidates", *ITEM_INPUTS)


class SqlFeatures(FeatureBlock):
    """An SQL model that reads `snapshots` and gives `client_id`, `cutoff` and numbers."""

    def __init__(self, model: SqlModel) -> None:
        if "snapshots" not in model.refs:
            raise UbpError(
                f"The model {model.name} must read ref('snapshots') to be a block, so that it can be run at past dates."
            )
        self.name, self.description, self.inputs = model.name, model.description, model.refs

    def table(self, data: Dataset, snapshots: pl.DataFrame) -> pl.DataFrame:
        return data.sql_features(self.name, snapshots)


class BehaviourFeatures(FeatureBlock):
    name = "behaviour_features"
    description = "Recency, tenure, active days, decayed counts and the client's SVD factors."
    inputs = BEHAVIOUR_INPUTS
    reads = ("activity_features",)

    def table(self, data: Dataset, snapshots: pl.DataFrame) -> pl.DataFrame:
        return behaviour_features(data, snapshots)

    def groups(self, table: pl.DataFrame) -> list[np.ndarray]:
        """Activity, and tastes. A log with no products has no tastes, and gets a column of zeros."""
        tastes = table.select(TASTE_COLUMNS)
        activity = self.vectors(table.drop(TASTE_COLUMNS, HABIT_COLUMNS))
        return [activity, self.vectors(tastes) if tastes.width else np.zeros((len(table), 1), np.float32)]

    def kept(self, table: pl.DataFrame) -> list[np.ndarray]:
        return self.groups(table)


class FileFeatures(FeatureBlock):
    """A table under [source.features]. A snapshot gets the client's latest row that was known before its cut-off."""

    def __init__(self, name: str) -> None:
        self.name, self.description, self.inputs = name, f"The features in source.features.{name}.", (f"stg_{name}",)

    def table(self, data: Dataset, snapshots: pl.DataFrame) -> pl.DataFrame:
        rows = data.warehouse.read(self.inputs[0]).with_columns(pl.col("known_at").fill_null(pl.datetime(1, 1, 1)))
        wanted = snapshots.select("client_id", known_at=pl.col("cutoff").cast(rows["known_at"].dtype)).with_row_index(
            ":"
        )
        known = wanted.sort("known_at").join_asof(
            rows.sort(pl.all()).sort("known_at", maintain_order=True),
            on="known_at",
            by="client_id",
            allow_exact_matches=False,
            check_sortedness=False,
        )
        return known.sort(":").drop(":", "client_id", "known_at")
