"""Scoring every block, the stack and the baselines on the hold-out, with the uncertainty of each figure."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import numpy as np
import polars as pl
import torch
from sklearn.decomposition import PCA

from ubp_platform.embedding.loading import choose_device
from ubp_platform.errors import UbpError
from ubp_platform.evaluation import baselines
from ubp_platform.evaluation.few_labels import few_label_scores, unseen_tasks
from ubp_platform.evaluation.findings import BASELINES, strongest_baseline
from ubp_platform.evaluation.holdout import Holdout, ProbeTask, ProbeVectors
from ubp_platform.evaluation.intervals import Estimate, draws, estimate
from ubp_platform.evaluation.metrics import resampled_aurocs
from ubp_platform.evaluation.probes import quick_logits
from ubp_platform.features.dataset import Dataset
from ubp_platform.schema import FINAL
from ubp_platform.threads import in_threads

MIN_SEGMENT = 30
MAP_POINTS = 3_000
NEW_DAYS = 28
Logits = dict[str, list[np.ndarray]]  # for each task, those of each probe


def evaluate(data: Dataset, holdout: Holdout, vectors: dict[str, ProbeVectors]) -> dict[str, Any]:
    """`vectors` are each block's, and the stack's under `final_embedding`."""
    device, seed = choose_device(data.config.compute.device), data.config.seed
    if not holdout.tasks:
        raise UbpError("No task can be scored: every customer does the same in the second hold-out window.")
    activity = data.sql_features("activity_features", holdout.snapshots)
    rfm = ProbeVectors(*holdout.at_each_date(partial(baselines.rfm, data)))
    vectors = vectors | {"counts_and_svd": baselines.counts_and_svd(data, holdout.snapshots, holdout.later_snapshots)}
    scorers: dict[str, Callable[[ProbeTask], list[np.ndarray]]] = {
        **{name: partial(quick_logits, matrix, device=device) for name, matrix in vectors.items()},
        "rfm_lightgbm": lambda task: [baselines.rfm_lightgbm(rfm, task, seed)],
        "recency_only": lambda task: [baselines.recency_only(rfm, task)],
    }
    counts, tasks = draws(len(activity), seed), holdout.averaged_tasks
    segments = {name: members for name, members in _segments(activity).items() if members.sum() >= MIN_SEGMENT}

    def measured_by(name: str) -> tuple[_Aurocs, dict[str, _Aurocs]]:
        """Among all customers, and in each segment if the vector is one that the report compares there."""
        logits = {task.name: scorers[name](task) for task in holdout.distinct_tasks}
        compared = segments if name in (FINAL, *BASELINES) else {}
        parts = {key: _measure(logits, tasks, counts, members) for key, members in compared.items()}
        return _measure(logits, holdout.distinct_tasks, counts), parts

    scores, measured, within = {}, {}, {}
    for name, (every, parts) in zip(scorers, in_threads(measured_by, list(scorers), "evaluation"), strict=True):
        within[name] = parts
        measured[name] = _Aurocs({task.name: every.values[task.name] for task in tasks})
        scores[name] = {task.name: found for task, found in holdout.each(partial(_task_score, every))}
    means = {name: found.mean() for name, found in measured.items()}
    strongest = strongest_baseline(means)
    ours, theirs = measured[FINAL], measured[strongest]
    return {
        "scores": scores,
        "tasks": [task.name for task in tasks],
        "skipped": holdout.skipped,
        "clients": len(activity),
        "buyers": holdout.buyers,
        "is_cyclic": holdout.later_snapshots is not None,
        "timeline": asdict(data.timeline),
        "means": means,
        "leads": {name: (ours - found).mean() for name, found in measured.items() if name != FINAL},
        "task_leads": {task.name: (ours - theirs).of(task.name) for task in tasks},
        "segments": {
            key: {
                "clients": int(members.sum()),
                "auroc": {name: within[name][key].mean()["auroc"] for name in (FINAL, strongest)},
                "lead": (within[FINAL][key] - within[strongest][key]).mean(),
            }
            for key, members in segments.items()
            if within[FINAL][key].values
        },
        "few_labels": few_label_scores(
            {name: vectors[name].train for name in (FINAL, "counts_and_svd")}, unseen_tasks(data, holdout), seed
        ),
        "map": _map(vectors[FINAL].train, activity),
    }


def lead_over(new: ProbeVectors, old: ProbeVectors, holdout: Holdout, device: torch.device, seed: int) -> Estimate:
    """By how much the mean AUROC of one set of vectors exceeds another's."""
    counts, tasks = draws(len(new.train), seed), holdout.averaged_tasks
    ours, theirs = (
        _measure({task.name: quick_logits(each, task, device) for task in tasks}, tasks, counts) for each in (new, old)
    )
    return (ours - theirs).mean()


def aurocs_over_probes(probes: list[np.ndarray], labels: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Their mean AUROC, and then each sample's. The probes share out the samples, so their own noise is in those."""
    shares = np.array_split(counts[:, 1:], len(probes), 1)
    found = [
        resampled_aurocs(logits, labels, np.hstack([counts[:, :1], share]))
        for logits, share in zip(probes, shares, strict=True)
    ]
    return np.concatenate([[np.mean([each[0] for each in found])], *(each[1:] for each in found)])


@dataclass(frozen=True)
class _Aurocs:
    """For each task: its AUROC, and then that of each bootstrap sample."""

    values: dict[str, np.ndarray]

    def __sub__(self, other: "_Aurocs") -> "_Aurocs":
        return _Aurocs({task: values - other.values[task] for task, values in self.values.items()})

    def of(self, *tasks: str) -> Estimate:
        mean = np.ma.masked_invalid([self.values[task] for task in tasks]).mean(0).filled(np.nan)
        return estimate("auroc", mean)

    def mean(self) -> Estimate:
        return self.of(*self.values)


def _measure(logits: Logits, tasks: list[ProbeTask], counts: np.ndarray, members: np.ndarray | None = None) -> _Aurocs:
    """Among the `members`, if given. A task that has only one outcome among them is left out."""
    values = {}
    for task in tasks:
        rows = slice(None) if members is None else members[task.rows]
        probes = [each[rows] for each in logits[task.name]]
        found = aurocs_over_probes(probes, task.test_labels[rows], counts[task.rows][rows])
        if np.isfinite(found[0]):
            values[task.name] = found
    return _Aurocs(values)


def _task_score(aurocs: _Aurocs, task: ProbeTask) -> dict[str, float]:
    is_constant = task.test_labels.all(0) | ~task.test_labels.any(0)
    return aurocs.of(task.name) | {"labels": is_constant.size, "labels_left_out": int(is_constant.sum())}


def _segments(activity: pl.DataFrame) -> dict[str, np.ndarray]:
    days, tenure = activity["purchase_active_days"].to_numpy(), activity["purchase_days_since_first"].to_numpy()
    heavy_from = np.quantile(days[days > 0], 0.9) if days.any() else 1
    return {"new": (days > 0) & (tenure <= NEW_DAYS), "one_time": days == 1, "heavy": days >= max(heavy_from, 2)}


def _map(vectors: np.ndarray, activity: pl.DataFrame) -> dict[str, list[float]]:
    """Anonymous points: the first two principal components, and how often each customer bought."""
    every = len(vectors) // MAP_POINTS + 1
    x, y = PCA(2, random_state=0).fit_transform(vectors[::every]).astype(float).round(3).T
    return {"x": x.tolist(), "y": y.tolist(), "purchase_days": activity["purchase_active_days"][::every].to_list()}
