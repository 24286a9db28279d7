"""Which named features matter for each task, by LightGBM's gain."""

import numpy as np
import polars as pl

from ubp_platform.features.labels import Labels
from ubp_platform.features.trees import fit_trees

MAX_EXAMPLES = 8_000
LABELS_PER_EXAMPLE = 2


def feature_importance(features: pl.DataFrame, snapshots: pl.DataFrame, labels: Labels, seed: int) -> pl.DataFrame:
    """A row for each task and feature, with its share of the task's gain.

    A task with many labels gets one model, over sampled client and label pairs, which is also told each label's rate.
    """
    rng = np.random.default_rng(seed)
    values, churned = features.cast(pl.Float32).to_numpy(), ~labels.matrix(snapshots, "any")
    everyone = np.arange(len(snapshots))
    tasks = {"churn": (everyone[snapshots["has_bought"].to_numpy()], churned), "conversion": (everyone, churned)}
    for task in labels.candidates["task"].unique(maintain_order=True):
        if len(labels.names(task)) > 1:
            tasks[task] = everyone, labels.matrix(snapshots, task)
    tables = []
    for task, (rows, targets) in tasks.items():
        rows = rng.permutation(rows)[:MAX_EXAMPLES].repeat(min(LABELS_PER_EXAMPLE, targets.shape[1]))
        columns = rng.integers(0, targets.shape[1], len(rows))
        pairs = np.column_stack([values[rows], targets.mean(0)[columns]])
        gain = fit_trees(pairs, targets[rows, columns], seed, rounds=40).feature_importance("gain")[:-1]
        tables.append(pl.DataFrame({"task": task, "feature": features.columns, "share": gain / (gain.sum() or 1)}))
    return pl.concat(tables).sort("task", "share", "feature", descending=[False, True, False])
