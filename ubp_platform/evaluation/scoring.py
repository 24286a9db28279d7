"""Scoring every block, the stack and the baselines on the hold-out, with the uncertainty of each figure."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial
from operator import call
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
from ubp_platform.evaluation.probes import quick_logits, shared_logits
from ubp_platform.features.dataset import Dataset
from ubp_platform.schema import FINAL
from ubp_platform.threads import in_threads

MIN_SEGMENT = 30
BLOCK_CUSTOMERS, BLOCK_BUYERS = 8_000, 1_000  # a block is tried on a sample that has at least so many of each
MAP_POINTS = 3_000
NEW_DAYS = 28
Logits = dict[str, list[np.ndarray]]  # for each task, those of each probe


def evaluate(data: Dataset, holdout: Holdout, vectors: dict[str, ProbeVectors]) -> dict[str, Any]:
    """`vectors` are each block's, and the stack's under `final_embedding`.

    The verdict is on the stack and the baselines, which get a probe for each task. The blocks get one for all tasks,
    on fewer customers, and so does the stack once more, for its lead over each of them.
    """
    device, seed = choose_device(data.config.compute.device), data.config.seed
    if not holdout.tasks:
        raise UbpError("No task can be scored: every customer does the same in the second hold-out window.")
    activity = data.sql_features("activity_features", holdout.snapshots)
    rfm = ProbeVectors(*holdout.at_each_date(partial(baselines.rfm, data)))
    counted = baselines.counts_and_svd(data, holdout.snapshots, holdout.later_snapshots)
    scorers: dict[str, Callable[[ProbeTask], list[np.ndarray]]] = {
        FINAL: partial(quick_logits, vectors[FINAL], device=device),
        "counts_and_svd": partial(quick_logits, counted, device=device),
        "rfm_lightgbm": lambda task: [baselines.rfm_lightgbm(rfm, task, seed)],
        "recency_only": lambda task: [baselines.recency_only(rfm, task)],
    }
    counts, distinct, tasks = draws(len(activity), seed), holdout.distinct_tasks, holdout.averaged_tasks
    segments = {name: members for name, members in _segments(activity).items() if members.sum() >= MIN_SEGMENT}
    is_sampled = _for_blocks(holdout, seed)

    def for_the_verdict(name: str) -> tuple[_Aurocs, Logits]:
        logits = {task.name: scorers[name](task) for task in distinct}
        return _measure(logits, distinct, counts), logits

    def in_segments(name: str) -> dict[str, _Aurocs]:
        return {key: _measure(judged[name][1], tasks, counts, members) for key, members in segments.items()}

    def as_a_block(name: str) -> _Aurocs:
        found = shared_logits(vectors[name], distinct, is_sampled, device)
        logits = {task.name: [each] for task, each in zip(distinct, found, strict=True)}
        return _measure(logits, distinct, counts, is_sampled)

    few = {FINAL: vectors[FINAL].train, "counts_and_svd": counted.train}
    work: list[Callable[[], Any]] = [partial(for_the_verdict, name) for name in scorers]
    work += [partial(few_label_scores, few, unseen_tasks(data, holdout), seed)]
    work += [partial(as_a_block, name) for name in vectors]
    done = iter(in_threads(call, work, "evaluation"))
    judged, few_labels, blocks = (
        {name: next(done) for name in scorers},
        next(done),
        dict(zip(vectors, done, strict=True)),
    )

    every = blocks | {name: found for name, (found, _) in judged.items()}
    measured = {name: found.among(tasks) for name, found in every.items()}
    scores = {
        name: {task.name: score for task, score in holdout.each(partial(_task_score, found))}
        for name, found in every.items()
    }
    means = {name: found.mean() for name, found in measured.items()}
    strongest = strongest_baseline(means)
    ours, theirs = measured[FINAL], measured[strongest]
    within = dict(zip((FINAL, strongest), in_threads(in_segments, (FINAL, strongest)), strict=True))
    return {
        "scores": scores,
        "tasks": [task.name for task in tasks],
        "skipped": holdout.skipped,
        "clients": len(activity),
        "buyers": holdout.buyers,
        "is_cyclic": holdout.later_snapshots is not None,
        "timeline": asdict(data.timeline),
        "means": means,
        "leads": {
            name: ((ours if name in BASELINES else blocks[FINAL].among(tasks)) - found).mean()
            for name, found in measured.items()
            if name != FINAL
        },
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
        "few_labels": few_labels,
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

    def among(self, tasks: list[ProbeTask]) -> "_Aurocs":
        return _Aurocs({task.name: self.values[task.name] for task in tasks})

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


def _for_blocks(holdout: Holdout, seed: int) -> np.ndarray:
    """A random sample of the customers, with one of either outcome for each label, so that none is left out."""
    count = len(holdout.snapshots)
    share = max(BLOCK_CUSTOMERS / count, BLOCK_BUYERS / max(1, holdout.buyers))
    is_sampled = np.random.default_rng(seed).random(count) < share
    for task in holdout.tasks:
        is_sampled[task.rows[np.r_[task.test_labels.argmax(0), task.test_labels.argmin(0)]]] = True
    return is_sampled


def _segments(activity: pl.DataFrame) -> dict[str, np.ndarray]:
    days, tenure = activity["purchase_active_days"].to_numpy(), activity["purchase_days_since_first"].to_numpy()
    heavy_from = np.quantile(days[days > 0], 0.9) if days.any() else 1
    return {"new": (days > 0) & (tenure <= NEW_DAYS), "one_time": days == 1, "heavy": days >= max(heavy_from, 2)}


def _map(vectors: np.ndarray, activity: pl.DataFrame) -> dict[str, list[float]]:
    """Anonymous points: the first two principal components, and how often each customer bought."""
    every = len(vectors) // MAP_POINTS + 1
    x, y = PCA(2, random_state=0).fit_transform(vectors[::every]).astype(float).round(3).T
    return {"x": x.tolist(), "y": y.tolist(), "purchase_days": activity["purchase_active_days"][::every].to_list()}
