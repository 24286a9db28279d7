"""How far to trust each of a ranking block's signals, learned on cut-offs whose labels its network has not seen."""

from collections.abc import Callable, Iterator
from datetime import date
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.optimize import minimize
from scipy.special import log_softmax

from ubp_platform.embedding.examples import Examples, at_most
from ubp_platform.features.dataset import Dataset
from ubp_platform.features.purchases import bought_next, popularity, purchase_counts

Signals = Callable[[pl.DataFrame, np.ndarray], list[np.ndarray]]  # from snapshots and their vectors: customers by items
CUTOFFS, CLIENTS_PER_CUTOFF, CELLS_PER_CHUNK = 6, 400, 4_000_000
CANDIDATES, FINALISTS, LIST_LENGTH = 400, 30, 10
PENALTY = 2.0  # with few customers to learn from, it holds each weight near where it began


class Candidates(NamedTuple):
    """Customers by the products that might reach their list."""

    values: np.ndarray  # and by signals
    is_open: np.ndarray
    gains: np.ndarray  # what a product would add to the customer's NDCG


def fit_weights(
    data: Dataset,
    drawn: Examples,
    signals_at: Callable[[Dataset, date], Signals],
    vectors_of: Callable[[Dataset, pl.DataFrame], np.ndarray],
) -> np.ndarray:
    """Two rows of weights: for lists without the products that a customer has had, and for lists with them."""
    parts, size = [], max(1, CELLS_PER_CHUNK // len(data.items))
    known = np.flatnonzero(data.is_product & (popularity(data, drawn.until, np.inf) > 0))
    for snapshots in drawn.of("stack").partition_by("cutoff")[-CUTOFFS:]:
        cutoff, clients = snapshots["cutoff"][0], snapshots["client_index"].to_numpy()
        buys = bought_next(data, clients, cutoff, data.config.time.horizon_days).sum(1) > 0
        buyers = at_most(snapshots.filter(buys) if buys.any() else snapshots, CLIENTS_PER_CUTOFF, data.config.seed)
        signals, vectors = signals_at(data, cutoff), vectors_of(data, buyers)
        is_sold = popularity(data, cutoff, np.inf)[known] > 0
        for start in range(0, len(buyers), size):
            chunk = buyers.slice(start, size)
            parts.append(list(_candidates(data, chunk, signals(chunk, vectors[start : start + size]), known, is_sold)))
    kinds = [Candidates(*map(np.concatenate, zip(*kind, strict=True))) for kind in zip(*parts, strict=True)]
    # Three digits are all that they are good for, and the rest would differ with the order of a sum.
    return np.array([weights_for_the_top(candidates) for candidates in kinds], np.float16).astype(np.float32)


def _candidates(
    data: Dataset, snapshots: pl.DataFrame, signals: list[np.ndarray], known: np.ndarray, is_sold: np.ndarray
) -> Iterator[Candidates]:
    cutoff, clients = snapshots["cutoff"][0], snapshots["client_index"].to_numpy()
    had, rows = purchase_counts(data, clients, cutoff, np.inf)[:, known].toarray() > 0, np.arange(len(clients))[:, None]
    bought = bought_next(data, clients, cutoff, data.config.time.horizon_days)[:, known].toarray()
    signals, count = [each.take(known, 1) for each in signals], min(CANDIDATES, len(known))
    rough = sum(each / (np.ptp(each, 1, keepdims=True) + 1e-9) for each in signals)
    for is_open in (is_sold & ~had, np.broadcast_to(is_sold, had.shape)):
        items = np.sort(np.argpartition(np.where(is_open, -rough, np.inf), count - 1, 1)[:, :count], 1)
        values = np.stack([np.broadcast_to(each, had.shape)[rows, items] for each in signals], 2)
        hits = bought * is_open
        ideal = np.cumsum(1 / np.log2(np.arange(LIST_LENGTH) + 2))[hits.sum(1).clip(1, LIST_LENGTH).astype(int) - 1]
        yield Candidates(values, is_open[rows, items], hits[rows, items] / ideal[:, None])


def weights_for_the_top(candidates: Candidates) -> np.ndarray:
    """Only the top of a list counts, so the weights are fitted again to the products that a first fit puts there."""
    first, rows = _softmax_weights(candidates), np.arange(len(candidates.values))[:, None]
    best = np.argsort(np.where(candidates.is_open, -candidates.values @ first, np.inf), 1, kind="stable")[:, :FINALISTS]
    return _softmax_weights(Candidates(*(part[rows, best] for part in candidates)), first)


def _softmax_weights(candidates: Candidates, prior: np.ndarray | None = None) -> np.ndarray:
    values, is_open, gains = candidates
    values = values - values.mean(1, keepdims=True, dtype=float)
    spreads = values.std((0, 1))
    scales = np.divide(1, spreads, np.zeros_like(spreads), where=spreads > 1e-6)
    values, start = values * scales, np.full(len(scales), 0.5) if prior is None else prior * spreads

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logs = log_softmax(np.where(is_open, values @ weights, -1e4), 1)
        errors, excess = np.exp(logs) * gains.sum(1, keepdims=True) - gains, weights - start
        gradient = np.einsum("bc,bcs->s", errors, values) + 2 * PENALTY * excess
        return -(gains * logs).sum() + PENALTY * excess @ excess, gradient

    weights = minimize(loss, start, jac=True, bounds=[(0, None)] * len(start)).x
    return np.asarray((weights if (weights * scales).any() else start) * scales)  # all zeros would rank nothing
