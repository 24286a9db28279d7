"""Vectors that a data scientist could have in an afternoon, made from the events before the hold-out."""

import numpy as np
import polars as pl
from sklearn.decomposition import TruncatedSVD
from sklearn.preprocessing import StandardScaler, normalize

from ubp_platform.features.dataset import Dataset
from ubp_platform.features.items import positions
from ubp_platform.features.linear import indicator
from ubp_platform.serving.ranking import purchases


def counts_and_svd(data: Dataset, snapshots: pl.DataFrame) -> np.ndarray:
    """Recency, tenure and decayed counts; and 64 SVD factors each of the products, categories and prices bought."""
    activity = data.sql_features("activity_features", snapshots).select("^.*(half_life|recency|since_first|_events).*$")
    parts = [StandardScaler().fit_transform(np.log1p(activity.to_numpy()))]
    bought = purchases(data, snapshots["client_index"].to_numpy(), snapshots["cutoff"][0], 112)
    for field in ("product", "category", "price"):
        values = data.items[field].drop_nulls().unique().sort().to_list()
        if len(values) > 2:
            counts = (bought @ indicator(positions(data.items[field], values), len(values))).log1p()
            parts.append(4 * normalize(TruncatedSVD(min(64, len(values) - 1), random_state=0).fit_transform(counts)))
    return np.hstack(parts).astype(np.float32)
