"""Top products by any way of scoring the whole catalogue, a chunk of clients at a time."""

from collections.abc import Callable, Iterator
from datetime import date
from functools import lru_cache

import numpy as np
import polars as pl
from scipy import sparse

from ubp_platform.features.dataset import Dataset
from ubp_platform.features.history import seconds_of
from ubp_platform.models.ranker import Ranker
from ubp_platform.timeline import window_end

EMBEDDED_AT_ONCE = 25_000
CELLS_PER_CHUNK = 8_000_000

Scorer = Callable[[np.ndarray], np.ndarray]  # from clients to their scores for every item


def purchases(
    data: Dataset, clients: np.ndarray, cutoff: date, half_life_days: float, kind: str = "purchase"
) -> sparse.csr_array:
    """Clients by items, decayed."""
    counts = data.history.decayed_counts(
        clients, seconds_of(pl.Series([cutoff]))[0], half_life_days, len(data.items), kind
    )
    counts.sum_duplicates()
    counts.eliminate_zeros()
    return counts


def bought_next(data: Dataset, clients: np.ndarray, cutoff: date, horizon_days: int) -> sparse.csr_array:
    """Clients by items: 1 for a product bought in the horizon from the cut-off."""
    before, after = (purchases(data, clients, day, np.inf) for day in (cutoff, window_end(cutoff, horizon_days)))
    return sparse.csr_array((after - before).sign().multiply(data.is_product))


def chunks(clients: np.ndarray, items: int) -> Iterator[np.ndarray]:
    yield from np.array_split(clients, len(clients) // max(1, min(CELLS_PER_CHUNK // items, 2_000)) + 1)


def top_columns(scores: np.ndarray, count: int) -> np.ndarray:
    """Each row's best columns, best first."""
    count = min(count, scores.shape[1])
    best = np.argpartition(-scores, count - 1, axis=1)[:, :count]
    return np.take_along_axis(best, np.argsort(-np.take_along_axis(scores, best, 1), axis=1, kind="stable"), 1)


def block_scorer(data: Dataset, block: Ranker, snapshots: pl.DataFrame) -> Scorer:
    """Clients are embedded a part at a time, so ask for them in order."""
    snapshots = snapshots.sort("client_index")
    known, products = snapshots["client_index"].to_numpy(), block.product_vectors(data)

    @lru_cache(1)
    def vectors(part: int) -> np.ndarray:
        return block.embed(data, snapshots.slice(part * EMBEDDED_AT_ONCE, EMBEDDED_AT_ONCE))

    def score(chunk: np.ndarray) -> np.ndarray:
        places = zip(*np.divmod(np.searchsorted(known, chunk), EMBEDDED_AT_ONCE), strict=True)
        return np.asarray(np.stack([vectors(part)[row] for part, row in places]) @ products.T)

    return score


def top_products(
    data: Dataset, scorer: Scorer, clients: np.ndarray, cutoff: date, allowed: np.ndarray, repeats: bool, k: int
) -> pl.DataFrame:
    """`client_index`, `rank`, `item_index` and `score`. Ties fall without regard to what is then bought."""
    parts = []
    for chunk in chunks(np.sort(clients), len(allowed)):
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
