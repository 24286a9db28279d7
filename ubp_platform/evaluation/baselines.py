"""What a data scientist would try first. Each gives scores for a task's rows and labels."""

import numpy as np
import polars as pl

from ubp_platform.evaluation.tasks import Task, Vectors
from ubp_platform.features.dataset import Dataset
from ubp_platform.features.trees import fit_trees, predict_trees

RFM = [
    "purchase_days_since_last",
    "purchase_active_days",
    "purchase_events",
    "purchase_amount",
    "purchase_days_since_first",
]
MAX_PAIRS = 200_000


def rfm(data: Dataset, snapshots: pl.DataFrame) -> np.ndarray:
    """Recency, frequency (days and lines), monetary value and tenure."""
    return data.sql_features("activity_features", snapshots).select(RFM).to_numpy()


def recency_only(features: Vectors, task: Task) -> np.ndarray:
    days = features.test[task.rows, :1]
    silence = np.where(days > 0, days, np.inf)  # 0 stands for never
    return np.broadcast_to(silence if task.popularity is None else -silence, task.test_labels.shape)


def rfm_lightgbm(features: Vectors, task: Task, seed: int) -> np.ndarray:
    """One model for a whole task, over client and label pairs, fitted to the same window as the probe."""
    clients, labels = task.train_labels.shape
    rates = np.tile(task.train_labels.mean(0), clients)
    pairs, test_pairs = (np.column_stack([each[task.rows].repeat(labels, 0), rates]) for each in features)
    sample = np.random.default_rng(seed).permutation(len(pairs))[:MAX_PAIRS]
    trees = fit_trees(pairs[sample], task.train_labels.ravel()[sample], seed, rounds=40, num_leaves=8)
    return predict_trees(trees, test_pairs).reshape(clients, labels)
