"""The challenge's metrics. Scores and labels are clients by labels."""

import numpy as np
from scipy import sparse
from scipy.special import expit
from scipy.stats import entropy, rankdata

from ubp_platform.features.linear import indicator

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
    """`auroc` for each bootstrap sample. `counts` is clients by samples: how often each client is drawn."""
    each = []
    for score, label in zip(np.ascontiguousarray(scores.T), np.ascontiguousarray(labels.T), strict=True):
        # Negatives that stand between the same two positives are alike, and are summed first. An odd place is a tie.
        levels = np.unique(score[label])
        place = np.searchsorted(levels, score, "left") + np.searchsorted(levels, score, "right")
        negatives = indicator(np.where(label, -1, place), 2 * len(levels) + 1).T @ counts
        below = negatives.cumsum(0) - negatives / 2
        pairs = counts[label].sum(0) * negatives.sum(0)
        each.append((counts[label] * below[place[label]]).sum(0) / np.where(pairs > 0, pairs, np.nan))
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


def value_scores(predicted: np.ndarray, actual: np.ndarray) -> dict[str, float]:
    """Errors, and the share of the true total that falls to the tenth of clients predicted highest."""
    top = np.argsort(-predicted, kind="stable")[: max(1, len(actual) // 10)]
    scores = {
        "mae": float(np.abs(predicted - actual).mean()),
        "rmse": float(np.sqrt(np.square(predicted - actual).mean())),
    }
    return scores | ({"top_decile_capture": float(actual[top].sum() / actual.sum())} if actual.min() >= 0 else {})


def ranking_scores(lists: np.ndarray, targets: sparse.csr_array) -> dict[str, float]:
    """NDCG, recall, hit rate and reciprocal rank of lists of k items, over the clients that have a target."""
    wanted, k = targets.sum(1).astype(int), lists.shape[1]
    hits = targets[np.arange(len(lists)).repeat(k), lists.ravel()].reshape(lists.shape)[wanted > 0]
    discounts, wanted = 1 / np.log2(np.arange(k) + 2), wanted[wanted > 0]
    ideal = discounts.cumsum()[np.minimum(wanted, k) - 1]
    return {
        "ndcg": float((hits @ discounts / ideal).mean()),
        "recall": float((hits.sum(1) / wanted).mean()),
        "hit_rate": float(hits.any(1).mean()),
        "mrr": float((hits / np.arange(1, k + 1)).max(1).mean()),
    }


def repeat_scores(lists: np.ndarray, targets: sparse.csr_array, had: sparse.csr_array) -> dict[str, float]:
    """NDCG of the same lists on what the client had and had not bought; and the share of repeats, less the true one."""
    repeats, scored = sparse.csr_array(targets.multiply(had)), targets.sum(1) > 0
    listed = had[np.arange(len(lists)).repeat(lists.shape[1]), lists.ravel()].reshape(lists.shape).mean(1)
    return {
        "rep": ranking_scores(lists, repeats)["ndcg"],
        "exp": ranking_scores(lists, targets - repeats)["ndcg"],
        "rep_bias": float((listed[scored] - repeats.sum(1)[scored] / targets.sum(1)[scored]).mean()),
    }


def calibration_bins(probabilities: np.ndarray, labels: np.ndarray, bins: int = 10) -> list[dict[str, float]]:
    """The mean prediction and the true rate in groups of equal size, lowest predictions first."""
    groups = np.array_split(np.argsort(probabilities, kind="stable"), min(bins, len(labels)))
    return [{"predicted": float(probabilities[rows].mean()), "observed": float(labels[rows].mean())} for rows in groups]


def expected_calibration_error(probabilities: np.ndarray, labels: np.ndarray) -> float:
    return float(
        np.mean([abs(group["predicted"] - group["observed"]) for group in calibration_bins(probabilities, labels)])
    )
