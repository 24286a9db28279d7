"""The blocks of named features: ours, and the user's own."""

import numpy as np
import polars as pl

from ubp_platform.embedding.block import FeatureBlock
from ubp_platform.errors import UbpError
from ubp_platform.features.behaviour import FACTOR_COLUMNS, LABEL_HISTORY_COLUMNS, activity_features, behaviour_features
from ubp_platform.features.dataset import Dataset
from ubp_platform.features.linear import signed_log
from ubp_platform.warehouse.models import SqlModel


def activity_vectors(data: Dataset, snapshots: pl.DataFrame) -> np.ndarray:
    return signed_log(activity_features(data, snapshots).cast(pl.Float32).fill_null(0).to_numpy(order="c"))


class SqlFeatures(FeatureBlock):
    """An SQL model that reads `snapshots` and gives `client_id`, `cutoff` and numbers."""

    def __init__(self, model: SqlModel) -> None:
        if "snapshots" not in model.refs:
            raise UbpError(
                f"The model {model.name} must read ref('snapshots') to be a block, so that it can be run at past dates."
            )
        self.name = model.name

    def table(self, data: Dataset, snapshots: pl.DataFrame) -> pl.DataFrame:
        return data.sql_features(self.name, snapshots)


class BehaviourFeatures(FeatureBlock):
    name = "behaviour_features"
    stack_share = 0.3

    def table(self, data: Dataset, snapshots: pl.DataFrame) -> pl.DataFrame:
        return behaviour_features(data, snapshots)

    def groups(self, table: pl.DataFrame) -> list[np.ndarray]:
        """Activity, and SVD factors. A log with no products has no factors, and gets a column of zeros."""
        factors = table.select(FACTOR_COLUMNS)
        activity = self.vectors(table.drop(FACTOR_COLUMNS, LABEL_HISTORY_COLUMNS))
        return [activity, self.vectors(factors) if factors.width else np.zeros((len(table), 1), np.float32)]

    def for_stack(self, table: pl.DataFrame) -> np.ndarray:
        return self.vectors(table.drop(FACTOR_COLUMNS))

    def bypass(self, table: pl.DataFrame) -> list[np.ndarray]:
        """The SVD is fitted up to the end of the data, so no trained layer may read its factors."""
        return self.groups(table)[1:] if table.select(FACTOR_COLUMNS).width else []


class FileFeatures(FeatureBlock):
    """A table under [source.features]. A snapshot gets the customer's latest row that was known before its cut-off."""

    def __init__(self, name: str) -> None:
        self.name = name

    def table(self, data: Dataset, snapshots: pl.DataFrame) -> pl.DataFrame:
        rows = data.warehouse.read(f"stg_{self.name}").with_columns(pl.col("known_at").fill_null(pl.datetime(1, 1, 1)))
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
