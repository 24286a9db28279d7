"""Scoring every block, the stack and the baselines on the hold-out, with the uncertainty of each figure."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import polars as pl
import torch
from sklearn.decomposition import PCA

from ubp_platform.errors import UbpError
from ubp_platform.evaluation import baselines
from ubp_platform.evaluation.metrics import (
    auroc,
    label_aurocs,
    resampled_aurocs,
)
from ubp_platform.evaluation.probes import quick_logits
from ubp_platform.evaluation.tasks import Holdout, Task, Vectors
from ubp_platform.features.dataset import Dataset
from ubp_platform.models.loading import choose_device
from ubp_platform.progress import track
from ubp_platform.schema import FINAL

BASELINES = ("recency_only", "rfm_lightgbm")
BOOTSTRAP_SAMPLES = 100
MIN_SEGMENT = 30
MAP_POINTS = 3_000
NEW_DAYS = 28


def evaluate(data: Dataset, holdout: Holdout, vectors: dict[str, Vectors]) -> dict[str, Any]:
    """`vectors` are each block's, and the stack's under `final_embedding`."""
    device, seed = choose_device(data.config.compute.device), data.config.seed
    if not holdout.tasks:
        raise UbpError("No task can be scored: every client does the same in the second hold-out window.")
    activity = data.sql_features("activity_features", holdout.snapshots)
    rfm = Vectors(*holdout.at_each_date(partial(baselines.rfm, data)))
    scorers: dict[str, Callable[[Task], np.ndarray]] = {
        **{name: partial(quick_logits, matrix, device=device) for name, matrix in vectors.items()},
        "recency_only": partial(baselines.recency_only, rfm),
        "rfm_lightgbm": partial(baselines.rfm_lightgbm, rfm, seed=seed),
    }
    counts = _resampling(len(activity), seed)
    segments = _segments(activity)
    scores: dict[str, dict[str, Any]] = {}
    resampled, by_segment = {}, {}
    for name, scorer in track(scorers.items(), "evaluation", len(scorers)):
        predicted = list(holdout.each(scorer))
        samples = [resampled_aurocs(logits, task.test_labels, counts[task.rows]) for task, logits in predicted]
        scores[name] = {
            task.name: _task_score(logits, task) | _interval(sample)
            for (task, logits), sample in zip(predicted, samples, strict=True)
        }
        resampled[name] = np.nanmean(samples, 0)
        if name in (FINAL, *BASELINES):
            by_segment[name] = {segment: _mean_within(members, predicted) for segment, members in segments.items()}
    means = {name: mean_auroc(tasks) for name, tasks in scores.items()}
    return {
        "scores": scores,
        "skipped": holdout.skipped,
        "clients": len(activity),
        "is_cyclic": holdout.later_snapshots is not None,
        "means": {name: {"auroc": mean} | _interval(resampled[name]) for name, mean in means.items()},
        "leads": {
            name: {"auroc": means[FINAL] - mean} | _interval(resampled[FINAL] - resampled[name])
            for name, mean in means.items()
            if name != FINAL
        },
        "segments": {
            segment: {
                "clients": int(members.sum()),
                "auroc": {name: found[segment] for name, found in by_segment.items()},
            }
            for segment, members in segments.items()
        },
        "map": _map(vectors[FINAL].train, activity),
    }


def lead_over(new: Vectors, old: Vectors, holdout: Holdout, device: torch.device, seed: int) -> dict[str, float]:
    """By how much the mean AUROC of one set of vectors exceeds another's."""
    counts, leads, samples = _resampling(len(new.train), seed), [], []
    for task in holdout.tasks:
        ours, theirs = quick_logits(new, task, device), quick_logits(old, task, device)
        leads.append(auroc(ours, task.test_labels) - auroc(theirs, task.test_labels))
        samples.append(
            np.subtract(*(resampled_aurocs(each, task.test_labels, counts[task.rows]) for each in (ours, theirs)))
        )
    return {"auroc": float(np.mean(leads))} | _interval(np.nanmean(samples, 0))


def _resampling(clients: int, seed: int) -> np.ndarray:
    """Every model meets the same resampled clients, so that differences are paired."""
    return np.random.default_rng(seed).poisson(1, (clients, BOOTSTRAP_SAMPLES)).astype(np.float32)


def mean_auroc(tasks: dict[str, dict[str, float]]) -> float:
    return float(np.mean([score["auroc"] for score in tasks.values()]))


def _task_score(logits: np.ndarray, task: Task) -> dict[str, float]:
    each = label_aurocs(logits, task.test_labels)
    return {"auroc": float(np.nanmean(each)), "labels": len(each), "labels_left_out": int(np.isnan(each).sum())}


def _interval(samples: np.ndarray) -> dict[str, float]:
    low, high = np.nanpercentile(samples, [2.5, 97.5])
    return {"low": float(low), "high": float(high)}


def _segments(activity: pl.DataFrame) -> dict[str, np.ndarray]:
    days, tenure = activity["purchase_active_days"].to_numpy(), activity["purchase_days_since_first"].to_numpy()
    heavy_from = np.quantile(days[days > 0], 0.9) if days.any() else 1
    return {"new": (days > 0) & (tenure <= NEW_DAYS), "one_time": days == 1, "heavy": days >= max(heavy_from, 2)}


def _mean_within(members: np.ndarray, predicted: list[tuple[Task, np.ndarray]]) -> float | None:
    if members.sum() < MIN_SEGMENT:
        return None
    each = np.array(
        [auroc(logits[members[task.rows]], task.test_labels[members[task.rows]]) for task, logits in predicted]
    )
    return float(np.nanmean(each)) if np.isfinite(each).any() else None


def _map(vectors: np.ndarray, activity: pl.DataFrame) -> dict[str, list[float]]:
    """Anonymous points: the first two principal components, and how often each client bought."""
    every = len(vectors) // MAP_POINTS + 1
    x, y = PCA(2, random_state=0).fit_transform(vectors[::every]).astype(float).round(3).T
    return {"x": x.tolist(), "y": y.tolist(), "purchase_days": activity["purchase_active_days"][::every].to_list()}
