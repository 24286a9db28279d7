"""Top products by any way of scoring the whole catalogue, a chunk of clients at a time."""

from collections.abc import Callable
from datetime import date

import numpy as np
import polars as pl

from ubp_platform.encoders.ranker import Ranker
from ubp_platform.features.dataset import Dataset
from ubp_platform.profiles.recommender import chunks, purchases, top_columns

Scorer = Callable[[np.ndarray], np.ndarray]  # from clients to their scores for every item


def block_scorer(data: Dataset, block: Ranker, snapshots: pl.DataFrame) -> Scorer:
    snapshots = snapshots.sort("client_index")
    known, clients, products = (
        snapshots["client_index"].to_numpy(),
        block.embed(data, snapshots),
        block.product_vectors(data),
    )
    return lambda chunk: clients[np.searchsorted(known, chunk)] @ products.T


def top_products(
    data: Dataset, scorer: Scorer, clients: np.ndarray, cutoff: date, allowed: np.ndarray, repeats: bool, k: int
) -> pl.DataFrame:
    """`client_index`, `rank`, `item_index` and `score`. Ties fall without regard to what is then bought."""
    parts = []
    for chunk in chunks(clients, len(allowed)):
        barred = ~allowed if repeats else ~allowed | (purchases(data, chunk, cutoff, np.inf) > 0).toarray()
        scores = np.where(barred, -np.inf, scorer(chunk))
        items = top_columns(scores, k)
        rows, ranks = np.indices(items.shape).reshape(2, -1)
        ranked = {"client_index": chunk[rows], "rank": ranks + 1, "item_index": items.ravel()}
        parts.append(pl.DataFrame(ranked | {"score": scores[rows, items.ravel()].astype(float)}))
    return pl.concat(parts).filter(pl.col("score").is_finite())


def as_lists(ranked: pl.DataFrame, clients: np.ndarray, k: int) -> np.ndarray:
    """Sorted clients by k items. Item 0 is no product, so a short list scores nothing there."""
    lists = np.zeros((len(clients), k), int)
    lists[np.searchsorted(clients, ranked["client_index"]), ranked["rank"] - 1] = ranked["item_index"]
    return lists
