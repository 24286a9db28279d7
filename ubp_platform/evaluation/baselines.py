"""What a data scientist would try first. Each gives vectors, or scores for a task's rows and labels."""

import numpy as np
import polars as pl
from sklearn.decomposition import TruncatedSVD
from sklearn.preprocessing import StandardScaler, normalize

from ubp_platform.boosting import fit_trees
from ubp_platform.evaluation.holdout import ProbeTask, ProbeVectors
from ubp_platform.features.dataset import Dataset
from ubp_platform.features.items import positions
from ubp_platform.features.linear import indicator
from ubp_platform.forest import Forest

RFM = [
    "purchase_days_since_last",
    "purchase_active_days",
    "purchase_events",
    "purchase_amount",
    "purchase_days_since_first",
]
MAX_PAIRS = 200_000
SVD_WIDTH, SVD_HALF_LIFE_DAYS = 64, 112
MAX_SVD_VALUES = 100_000  # of more, those that nobody met are left out, since each takes memory


def rfm(data: Dataset, snapshots: pl.DataFrame) -> np.ndarray:
    """Recency, frequency (days and lines), monetary value and tenure."""
    return data.sql_features("activity_features", snapshots).select(RFM).to_numpy()


def counts_and_svd(data: Dataset, snapshots: pl.DataFrame, later: pl.DataFrame | None) -> ProbeVectors:
    """Recency, tenure and decayed counts; and SVD factors of the products, categories and prices in the history."""
    dates = [snapshots] if later is None else [snapshots, later]
    activity = data.sql_features("activity_features", pl.concat(dates))
    counted = np.log1p(activity.select("^.*(half_life|recency|since_first|_events).*$").to_numpy())
    parts = [StandardScaler().fit(counted[: len(snapshots)]).transform(counted)]
    histories = data.history.of(pl.concat(dates)).decayed_counts(SVD_HALF_LIFE_DAYS, len(data.items))
    for field in ("product", "category", "price"):
        values = data.items[field].drop_nulls().unique().sort().to_list()
        if len(values) > 2:
            counts = (histories @ indicator(positions(data.items[field], values), len(values))).log1p()
            if len(values) > MAX_SVD_VALUES and len(met := np.unique(counts.indices)) > 2:
                counts = counts[:, met]
            svd = TruncatedSVD(min(SVD_WIDTH, counts.shape[1] - 1), random_state=0).fit(counts[: len(snapshots)])
            parts.append(4 * normalize(svd.transform(counts)))
    vectors = np.hstack(parts).astype(np.float32)
    return ProbeVectors(vectors[: len(snapshots)], vectors[-len(snapshots) :])


def recency_only(features: ProbeVectors, task: ProbeTask) -> np.ndarray:
    days = features.test[task.rows, :1]
    silence = np.where(days > 0, days, np.inf)  # 0 stands for never
    return np.broadcast_to(silence if task.popularity is None else -silence, task.test_labels.shape)


def rfm_lightgbm(features: ProbeVectors, task: ProbeTask, seed: int) -> np.ndarray:
    """One model for a whole task, over customer and label pairs, fitted to the same window as the probe."""
    rates, sample = task.train_labels.mean(0), np.random.default_rng(seed).permutation(task.train_labels.size)
    rows, columns = np.divmod(sample[:MAX_PAIRS], len(rates))
    pairs = np.column_stack([features.train[task.rows[rows]], rates[columns]]).astype(np.float32)
    trees = fit_trees(pairs, task.train_labels[rows, columns], seed, rounds=40, num_leaves=8)
    return Forest(trees).scores([*features.test[task.rows].T, rates[:, None]]).T
