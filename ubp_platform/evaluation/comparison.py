"""A retrained model beside the published one: the alignment between them, and what it costs their users."""

from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize

from ubp_platform.embedding.alignment import Alignment
from ubp_platform.embedding.loading import choose_device
from ubp_platform.evaluation.holdout import Holdout, ProbeVectors
from ubp_platform.evaluation.scoring import lead_over
from ubp_platform.warehouse.engine import Warehouse

if TYPE_CHECKING:
    from ubp_platform.model import Model

NEIGHBOURS = 10
MAX_NEIGHBOUR_CLIENTS = 5_000
Comparison = dict[str, Any]


def align_backtest(new: "Model", published: "Model", events: Warehouse) -> tuple[Alignment, Comparison]:
    """Neither model has seen the second hold-out window, so both are scored on it."""
    holdout = Holdout.read(events)
    old_vectors, new_vectors = (
        ProbeVectors(*holdout.at_each_date(_Embedder(m, events, holdout))) for m in (published, new)
    )
    alignment = Alignment.fit(new_vectors.train, old_vectors.train)
    new_vectors = ProbeVectors(*map(alignment, new_vectors))
    settings = events.config
    comparison: Comparison = movement(old_vectors.train, new_vectors.train)
    comparison["lead"] = lead_over(
        new_vectors, old_vectors, holdout, choose_device(settings.compute.device), settings.seed
    )
    if churn := holdout.churn():
        downstream = DownstreamModel(old_vectors.train[churn.rows], churn.train_labels[:, 0])
        before, after = (
            roc_auc_score(churn.test_labels[:, 0], downstream(each.test[churn.rows]))
            for each in (old_vectors, new_vectors)
        )
        comparison |= {"downstream_auroc": float(before), "compatibility_loss": float(before - after)}
    return alignment, comparison


def align_final(new: "Model", published: "Model", events: Warehouse) -> tuple[Alignment, Comparison]:
    """The new model has seen every outcome, so the downstream model's own probabilities stand in for tomorrow's."""
    holdout, timeline = Holdout.read(events), events.timeline
    today, embed_old = holdout.snapshots.with_columns(cutoff=timeline.as_of), _Embedder(published, events, holdout)
    old_vectors, new_vectors = embed_old(today), _Embedder(new, events, holdout)(today)
    alignment = Alignment.fit(new_vectors, old_vectors)
    new_vectors = alignment(new_vectors)
    comparison: Comparison = movement(old_vectors, new_vectors)
    if churn := holdout.churn():
        latest = holdout.snapshots[churn.rows].with_columns(cutoff=timeline.scored_start)
        downstream = DownstreamModel(embed_old(latest), churn.test_labels[:, 0])
        before, after = downstream(old_vectors[churn.rows]), downstream(new_vectors[churn.rows])
        comparison["compatibility_loss"] = expected_auroc(before, before) - expected_auroc(after, before)
    return alignment, comparison


class _Embedder:
    """A model's vectors of the hold-out's customers. Tables that only this model needs are derived for them alone."""

    def __init__(self, model: "Model", events: Warehouse, holdout: Holdout) -> None:
        self.model, self.events = model, events
        if "history" not in model.dataset(events).warehouse.tables:
            clients = events.read("clients").join(holdout.snapshots, "client_id", "semi").sort("client_index")
            self.events = events.replacing({"clients": clients})

    def __call__(self, snapshots: pl.DataFrame) -> np.ndarray:
        return self.model.embed(self.events, snapshots)["embedding"].to_numpy()


class DownstreamModel:
    """A user's churn model on the published vectors: a logistic regression, regularised whatever their scale."""

    def __init__(self, vectors: np.ndarray, churned: np.ndarray) -> None:
        self.scale = np.sqrt(vectors.var(0).sum())
        self.regression = LogisticRegression(max_iter=1_000).fit(vectors / self.scale, churned)

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        return np.asarray(self.regression.predict_proba(vectors / self.scale)[:, 1])


def expected_auroc(scores: np.ndarray, probabilities: np.ndarray) -> float:
    """The AUROC of the scores, if each customer's outcome were drawn with its probability."""
    outcomes = np.repeat([1, 0], len(scores))
    return float(roc_auc_score(outcomes, np.tile(scores, 2), sample_weight=np.r_[probabilities, 1 - probabilities]))


def movement(published: np.ndarray, new: np.ndarray) -> dict[str, float]:
    """The share of each customer's nearest neighbours that stay so, and their vectors' mean cosine distance."""
    every = len(new) // MAX_NEIGHBOUR_CLIENTS + 1
    centre, count = published.mean(0), min(NEIGHBOURS, len(new[::every]) - 1)
    before, after = (
        NearestNeighbors(n_neighbors=count).fit(each[::every]).kneighbors()[1] for each in (published, new)
    )
    return {
        "neighbour_overlap": float((before[:, :, None] == after[:, None]).any(2).mean()),
        "drift": float(1 - (normalize(published - centre) * normalize(new - centre)).sum(1).mean()),
    }
