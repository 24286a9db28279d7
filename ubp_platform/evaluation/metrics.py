"""The metrics. Scores and labels are customers by labels, and `counts` are `intervals.draws`."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import expit
from scipy.stats import entropy, rankdata

from ubp_platform.evaluation.intervals import Metric
from ubp_platform.features.linear import ratio, weighted_sums

NOVELTY_TOP = 10


def label_aurocs(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each label's AUROC; NaN where it has only one class."""
    positives = labels.sum(0)
    pairs = positives * (len(labels) - positives)
    wins = (rankdata(scores.T, axis=1) * labels.T).sum(1) - positives * (positives + 1) / 2
    return np.divide(wins, pairs, out=np.full(len(pairs), np.nan), where=pairs > 0)


def auroc(scores: np.ndarray, labels: np.ndarray) -> float:
    """The mean over the labels that have both classes."""
    each = label_aurocs(scores, labels)
    return float(np.nanmean(each)) if np.isfinite(each).any() else float("nan")


def resampled_aurocs(scores: np.ndarray, labels: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """`auroc` in each draw."""
    each = []
    for score, label in zip(np.ascontiguousarray(scores.T), np.ascontiguousarray(labels.T), strict=True):
        # Negatives that stand between the same two positives are alike, and are summed first. An odd place is a tie.
        order, (levels, level) = score.argsort(), np.unique(score[label], return_inverse=True)
        ends = np.column_stack([np.searchsorted(score[order], levels, side) for side in ("left", "right")])
        places = (~label[order]).astype(counts.dtype), order, np.r_[0, ends.ravel(), len(order)]
        negatives = weighted_sums(sparse.csr_array(places, (2 * len(levels) + 1, len(order))), counts)
        below, positives = negatives.cumsum(0) - negatives / 2, counts[label]
        pairs = positives.sum(0) * negatives.sum(0)
        each.append((positives * below[2 * level + 1]).sum(0) / np.where(pairs > 0, pairs, np.nan))
    return np.ma.masked_invalid(each).mean(0).filled(np.nan)


def novelty(logits: np.ndarray, popularity: np.ndarray) -> float:
    top = np.argsort(-logits, axis=1)[:, :NOVELTY_TOP]
    popular = (expit(np.take_along_axis(logits, top, 1)) * popularity[top]).sum(1)
    return float((1 - popular.mean() / np.sort(popularity)[-NOVELTY_TOP:].sum()) ** 100)


def diversity(logits: np.ndarray) -> float:
    return float(entropy(expit(logits), base=logits.shape[1], axis=1).mean())


def challenge_scores(logits: np.ndarray, labels: np.ndarray, popularity: np.ndarray | None) -> dict[str, float]:
    """As the organisers count: a label with one class scores 0. A binary task has no `popularity`."""
    scores = {"auroc": float(np.nan_to_num(label_aurocs(logits, labels)).mean())}
    if popularity is None:
        return scores | {"score": scores["auroc"]}
    scores |= {"novelty": novelty(logits, popularity), "diversity": diversity(logits)}
    return scores | {"score": 0.8 * scores["auroc"] + 0.1 * scores["novelty"] + 0.1 * scores["diversity"]}


def mean_of(per_case: Callable[[Any, Any], np.ndarray]) -> Metric:
    """The metric that is the mean of a figure for each case. A case whose figure is missing does not count."""

    def mean(predicted: Any, actual: Any, counts: np.ndarray) -> np.ndarray:
        values = per_case(predicted, actual).astype(float)
        known = ~np.isnan(values)
        return ratio(values[known] @ counts[known], counts[known].sum(0))

    return mean


def top_decile_capture(predicted: np.ndarray, actual: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The share of the true total that falls to the tenth of customers predicted highest, if none is negative."""
    order = np.argsort(-predicted, kind="stable")
    is_top = counts[order].cumsum(0) <= (counts.sum(0) // 10).clip(1)
    return ratio(actual[order] @ (counts[order] * is_top), actual @ counts * (actual.min() >= 0))


VALUE_METRICS: dict[str, Metric] = {
    "mae": mean_of(lambda predicted, actual: abs(predicted - actual)),
    "rmse": lambda predicted, actual, counts: np.sqrt(np.square(predicted - actual) @ counts / counts.sum(0)),
    "top_decile_capture": top_decile_capture,
}
# For audiences, a case is a product, with a score and an outcome for each customer.
AUDIENCE_METRICS = {
    "auroc": mean_of(lambda scores, bought: label_aurocs(scores.T, bought.T)),
    "buyers_in_top_tenth": mean_of(
        lambda scores, bought: ratio(
            (bought & (rankdata(scores, axis=1) > 0.9 * scores.shape[1])).sum(1), bought.sum(1)
        )
    ),
}


def list_scores(lists: np.ndarray, targets: sparse.csr_array) -> dict[str, np.ndarray]:
    """For each list of k items: its NDCG, recall, hit and reciprocal rank. They are missing where it has no target."""
    wanted, k = targets.sum(1).astype(int), lists.shape[1]
    hits = targets[np.arange(len(lists)).repeat(k), lists.ravel()].reshape(lists.shape)
    discounts = 1 / np.log2(np.arange(k) + 2)
    scores = {
        "ndcg": hits @ discounts / discounts.cumsum()[np.minimum(wanted, k) - 1],
        "recall": ratio(hits.sum(1), wanted),
        "hit_rate": hits.any(1),
        "mrr": (hits / np.arange(1, k + 1)).max(1),
    }
    return {name: np.where(wanted > 0, values, np.nan) for name, values in scores.items()}


def list_metric(name: str) -> Metric:
    return mean_of(lambda lists, targets: list_scores(lists, targets)[name])


def calibration_bins(probabilities: np.ndarray, labels: np.ndarray, bins: int = 10) -> list[dict[str, float]]:
    """The mean prediction and the true rate in groups of equal size, lowest predictions first."""
    groups = np.array_split(np.argsort(probabilities, kind="stable"), min(bins, len(labels)))
    return [{"predicted": float(probabilities[rows].mean()), "observed": float(labels[rows].mean())} for rows in groups]


def expected_calibration_error(probabilities: np.ndarray, labels: np.ndarray) -> float:
    return float(
        np.mean([abs(group["predicted"] - group["observed"]) for group in calibration_bins(probabilities, labels)])
    )
