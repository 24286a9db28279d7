"""The vector's promise: a task that it was not trained for, learned from a few labels by logistic regression."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression

from ubp_platform.evaluation.holdout import Holdout
from ubp_platform.evaluation.intervals import draws, estimate
from ubp_platform.evaluation.metrics import resampled_aurocs
from ubp_platform.features.dataset import Dataset

LABELLED = (100, 1_000)
MIN_SCORED, MIN_OUTCOME, MAX_CUSTOMERS = 200, 3, 6_000
HIGH_SHARE = 0.25

Targets = tuple[np.ndarray, np.ndarray]  # some rows of the vectors, and whether each of them is a positive


def unseen_tasks(data: Dataset, holdout: Holdout) -> dict[str, Targets]:
    """Questions about the hold-out's buyers that no network has a loss for. They do not ask who buys at all."""
    days = (data.timeline.holdout_end - data.timeline.holdout_start).days
    past = data.history.of(holdout.snapshots)
    bought = past.following(days).events(["purchase"])
    rows = np.flatnonzero((bought.totals() > 0) & (past.lengths > 0))[:MAX_CUSTOMERS]
    lines, items = bought.totals()[rows], len(data.items)
    before = past.decayed_counts(np.inf, items, "purchase")
    reach = np.bincount(before.indices, minlength=items)[bought.item]
    values = {
        "spend_per_line": bought.totals(bought.amount)[rows] / lines,
        "niche_products": -bought.totals(np.log1p(reach))[rows] / lines,
        "new_to_them": bought.totals(before[bought.row, bought.item] == 0)[rows] / lines,
        "weekends": bought.totals((bought.date + 3) % 7 >= 5)[rows] / lines,  # 1970 began on a Thursday
    }
    return {name: (rows, _highest(each)) for name, each in values.items() if len(rows)}


def few_label_scores(
    vectors: Mapping[str, np.ndarray], tasks: Mapping[str, Targets], seed: int
) -> list[dict[str, Any]]:
    """For each number of labels that some task has enough customers for: mean AUROCs, and the first vector's leads."""
    results = []
    counts, (ours, *others) = draws(len(next(iter(vectors.values()))), seed), vectors
    for labelled in LABELLED:
        found = {name: _aurocs(vectors, *task, labelled, counts, seed) for name, task in tasks.items()}
        if found := {name: each for name, each in found.items() if each}:
            means = {model: np.mean([each[model] for each in found.values()], 0) for model in vectors}
            results.append(
                {
                    "labels": labelled,
                    "tasks": {name: {model: float(each[model][0]) for model in each} for name, each in found.items()},
                    "means": {model: estimate("auroc", means[model]) for model in vectors},
                    "leads": {model: estimate("auroc", means[ours] - means[model]) for model in others},
                }
            )
    return results


def _aurocs(
    vectors: Mapping[str, np.ndarray], rows: np.ndarray, truth: np.ndarray, labelled: int, counts: np.ndarray, seed: int
) -> dict[str, np.ndarray]:
    """Each model's AUROC in each draw, as the mean of several sets of labels. Each is scored on all the others."""
    rng = np.random.default_rng(seed)
    found: dict[str, list[np.ndarray]] = {name: [] for name in vectors}
    splits = [np.split(rng.permutation(len(rows)), [labelled]) for _ in range(max(2, 1_000 // labelled))]
    for known, scored in splits:
        rarest = min(np.bincount(truth[part], minlength=2).min() for part in (known, scored))
        if len(scored) < MIN_SCORED or rarest < MIN_OUTCOME:
            continue
        for name, matrix in vectors.items():
            scores = _logistic(matrix[rows[known]], truth[known], matrix[rows[scored]])
            found[name].append(resampled_aurocs(scores[:, None], truth[scored, None], counts[rows[scored]]))
    return {name: np.mean(each, 0) for name, each in found.items() if each}


def _logistic(known: np.ndarray, truth: np.ndarray, scored: np.ndarray) -> np.ndarray:
    """One scale for all columns, so that the same penalty suits any vector and its own weighting of them stands."""
    mean, scale = known.mean(0), np.sqrt(known.var(0).sum()) + 1e-9
    model = LogisticRegression(max_iter=200).fit((known - mean) / scale, truth)
    return np.asarray(model.decision_function((scored - mean) / scale))


def _highest(values: np.ndarray) -> np.ndarray:
    """About the top quarter. Where more than that share the highest value, all of those."""
    edge = np.quantile(values, 1 - HIGH_SHARE)
    return np.asarray((values > edge) | (values == values.max()))
