"""Top products by any way of scoring the whole catalogue, a chunk of customers at a time."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import polars as pl

from ubp_platform.features.dataset import Dataset
from ubp_platform.features.purchases import purchase_counts
from ubp_platform.methods.ranker import Ranker

EMBEDDED_AT_ONCE = 25_000
CELLS_PER_CHUNK = 8_000_000

Scorer = Callable[[np.ndarray], np.ndarray]  # from customers to their scores for every item


class Wish(NamedTuple):
    k: int
    repeats: bool  # whether a product that the customer has bought may be offered
    allowed: np.ndarray  # for each item


def chunks(clients: np.ndarray, items: int) -> Iterator[np.ndarray]:
    yield from np.array_split(clients, len(clients) // max(1, min(CELLS_PER_CHUNK // items, 2_000)) + 1)


def top_columns(scores: np.ndarray, count: int) -> np.ndarray:
    """Each row's best columns, best first."""
    count = min(count, scores.shape[1])
    best = np.argpartition(-scores, count - 1, axis=1)[:, :count]
    return np.take_along_axis(best, np.argsort(-np.take_along_axis(scores, best, 1), axis=1, kind="stable"), 1)


def block_scorer(data: Dataset, block: Ranker, snapshots: pl.DataFrame, repeats: bool) -> Scorer:
    """Customers are embedded a part at a time, so ask for them in order."""
    snapshots = snapshots.sort("client_index")
    known, scores = snapshots["client_index"].to_numpy(), block.scorer(data, snapshots["cutoff"][0], repeats)

    @lru_cache(1)
    def vectors(part: int) -> np.ndarray:
        return block.client_vectors(data, snapshots.slice(part * EMBEDDED_AT_ONCE, EMBEDDED_AT_ONCE))

    def score(chunk: np.ndarray) -> np.ndarray:
        rows = np.searchsorted(known, chunk)
        places = zip(*np.divmod(rows, EMBEDDED_AT_ONCE), strict=True)
        return scores(snapshots[rows], np.stack([vectors(part)[row] for part, row in places]))

    return score


def top_products(data: Dataset, scorer: Scorer, snapshots: pl.DataFrame, wish: Wish) -> pl.DataFrame:
    """`client_index`, `rank`, `item_index` and `score`. Ties fall without regard to what is then bought."""
    parts = []
    for chunk in chunks(np.sort(snapshots["client_index"].to_numpy()), len(wish.allowed)):
        barred = ~wish.allowed
        if not wish.repeats:
            barred = barred | (purchase_counts(data, chunk, snapshots["cutoff"][0], np.inf) > 0).toarray()
        scores = np.where(barred, -np.inf, scorer(chunk))
        items = top_columns(scores, wish.k)
        rows, ranks = np.indices(items.shape).reshape(2, -1)
        ranked = {"client_index": chunk[rows], "rank": ranks + 1, "item_index": items.ravel()}
        parts.append(pl.DataFrame(ranked | {"score": scores[rows, items.ravel()].astype(float)}))
    return pl.concat(parts).filter(pl.col("score").is_finite())


def as_lists(ranked: pl.DataFrame, clients: np.ndarray, k: int) -> np.ndarray:
    """Sorted customers by k items. Item 0 is no product, so a short list scores nothing there."""
    lists = np.zeros((len(clients), k), int)
    lists[np.searchsorted(clients, ranked["client_index"]), ranked["rank"] - 1] = ranked["item_index"]
    return lists
