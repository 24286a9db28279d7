"""The recommender on the hold-out, beside popularity, the client's own most bought, and ALS."""

from collections.abc import Callable
from datetime import date
from importlib.util import find_spec

import numpy as np
import polars as pl
from scipy import sparse

from ubp_platform.evaluation.metrics import ranking_scores
from ubp_platform.features.dataset import Dataset
from ubp_platform.profiles.recommender import (
    MAX_COUNTED_CLIENTS,
    Market,
    Recommender,
    bought_next,
    chunks,
    purchases,
    top_columns,
)

K = 10
MAX_SCORED_CLIENTS = 5_000
Scorer = Callable[[np.ndarray], np.ndarray]


def score_recommender(data: Dataset, recommender: Recommender, cutoff: date, horizon_days: int) -> pl.DataFrame:
    """For `new` products, both the lists and the targets leave out what the client had bought before."""
    market = Market(data, cutoff)
    known = data.warehouse.read("clients").filter(pl.col("first_purchase_at") < cutoff)["client_index"].to_numpy()
    known = known[:: len(known) // MAX_COUNTED_CLIENTS + 1]
    clients = known[bought_next(data, known, cutoff, horizon_days).sum(1) > 0]
    clients = clients[:: len(clients) // MAX_SCORED_CLIENTS + 1]
    had, bought = purchases(data, clients, cutoff, np.inf).sign(), bought_next(data, clients, cutoff, horizon_days)
    tie_break = market.popularity / (market.popularity.max() + 1)
    scorers: dict[str, Scorer] = {
        "popularity": lambda chunk: np.broadcast_to(market.popularity, (len(chunk), len(tie_break))),
        "own_most_bought": lambda chunk: purchases(data, chunk, cutoff, np.inf).toarray() + tie_break,
    }
    if find_spec("implicit"):
        client_factors, item_factors = fit_als(purchases(data, known, cutoff, 112), data.config.seed)
        scorers["als"] = lambda chunk: client_factors[np.searchsorted(known, chunk)] @ item_factors.T

    def baseline(scorer: Scorer, repeats: bool) -> np.ndarray:
        lists = []
        for chunk in chunks(clients, len(tie_break)):
            barred = (
                ~market.is_known
                if repeats
                else ~market.is_known | (purchases(data, chunk, cutoff, np.inf) > 0).toarray()
            )
            lists.append(top_columns(np.where(barred, -np.inf, scorer(chunk)), K))
        return np.vstack(lists)

    rows = []
    for products, repeats, targets in (("all", True, bought), ("new", False, bought - bought.multiply(had))):
        ours = recommender.recommend(market, clients, market.is_known, repeats, K)
        lists = {"ubp": np.zeros((len(clients), K), int)}  # item 0 is no product, so a short list scores nothing there
        lists["ubp"][np.searchsorted(clients, ours["client_index"]), ours["rank"] - 1] = ours["item_index"]
        lists |= {name: baseline(scorer, repeats) for name, scorer in scorers.items()}
        rows += [
            {"products": products, "method": name, **ranking_scores(top, sparse.csr_array(targets))}
            for name, top in lists.items()
        ]
    return pl.DataFrame(rows)


def fit_als(counts: sparse.csr_array, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The factors of the clients and of the items."""
    from implicit.cpu.als import AlternatingLeastSquares
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1, "blas"):
        model = AlternatingLeastSquares(factors=64, regularization=10, alpha=10, random_state=seed)
        indices = sparse.safely_cast_index_arrays(counts, np.int32)
        model.fit(sparse.csr_matrix((np.log1p(counts.data), *indices), counts.shape), show_progress=False)
    return model.user_factors, model.item_factors
