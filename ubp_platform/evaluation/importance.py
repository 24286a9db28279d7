"""Which named features matter for each task, by LightGBM's gain."""

import numpy as np
import polars as pl

from ubp_platform.boosting import fit_trees
from ubp_platform.embedding.block import Block, FeatureBlock
from ubp_platform.embedding.examples import Examples, at_most
from ubp_platform.features.dataset import Dataset

MAX_EXAMPLES = 8_000
LABELS_PER_EXAMPLE = 2


def feature_importance(data: Dataset, examples: Examples, blocks: dict[str, Block]) -> pl.DataFrame:
    """A row for each task and feature, with its share of the task's gain.

    A task with many labels gets one model, over sampled customer and label pairs, which is also told each label's rate.
    """
    seed, labels = data.config.seed, examples.labels
    rng, snapshots = np.random.default_rng(seed), at_most(examples.of("stack"), MAX_EXAMPLES, seed)
    features = _named_features(data, snapshots, blocks)
    values, churned = features.cast(pl.Float32).to_numpy(), ~labels.matrix(snapshots, "any")
    everyone = np.arange(len(snapshots))
    tasks = {"churn": (everyone[snapshots["has_bought"].to_numpy()], churned), "conversion": (everyone, churned)}
    for task in labels.candidates["task"].unique(maintain_order=True):
        if len(labels.names(task)) > 1:
            tasks[task] = everyone, labels.matrix(snapshots, task)
    tables = []
    for task, (rows, targets) in tasks.items():
        rows = rows.repeat(min(LABELS_PER_EXAMPLE, targets.shape[1]))
        columns = rng.integers(0, targets.shape[1], len(rows))
        pairs = np.column_stack([values[rows], targets.mean(0)[columns]])
        gain = fit_trees(pairs, targets[rows, columns], seed, rounds=40).feature_importance("gain")[:-1]
        tables.append(pl.DataFrame({"task": task, "feature": features.columns, "share": gain / (gain.sum() or 1)}))
    return pl.concat(tables).sort("task", "share", "feature", descending=[False, True, False])


def _named_features(data: Dataset, snapshots: pl.DataFrame, blocks: dict[str, Block]) -> pl.DataFrame:
    """The activity features, the 166, and the user's own blocks under their names."""
    tables = [data.sql_features("activity_features", snapshots)]
    for name, block in blocks.items():
        if isinstance(block, FeatureBlock) and name != "behaviour_features":
            prefix = "" if name == "aggregated_features" else f"{name}."
            tables.append(block.table(data, snapshots).select(pl.all().name.prefix(prefix)))
    return pl.DataFrame({column.name: column for table in tables for column in table})  # a few are in two tables
