"""The recommender on the hold-out, beside popularity, the client's own most bought, and ALS."""

from datetime import date
from importlib.util import find_spec

import numpy as np
import polars as pl
from scipy import sparse

from ubp_platform.evaluation.metrics import ranking_scores
from ubp_platform.features.dataset import Dataset
from ubp_platform.features.purchases import bought_next, known_buyers, popularity, purchase_counts
from ubp_platform.methods.ranker import Ranker
from ubp_platform.methods.top_products import Scorer, as_lists, block_scorer, top_products
from ubp_platform.tasks.recommend import CandidatePool, Recommender
from ubp_platform.tasks.shop import Shop

K = 10
MAX_SCORED_CLIENTS = 5_000


def next_buyers(data: Dataset, cutoff: date, horizon_days: int) -> tuple[np.ndarray, pl.DataFrame]:
    """A sorted sample of those who had bought by the cut-off; and snapshots of some who bought again in the horizon."""
    known = known_buyers(data, cutoff)
    buyers = known.filter(bought_next(data, known["client_index"].to_numpy(), cutoff, horizon_days).sum(1) > 0)
    return known["client_index"].to_numpy(), data.snapshots_at(
        buyers.gather_every(len(buyers) // MAX_SCORED_CLIENTS + 1), cutoff
    )


def score_recommender(data: Dataset, blocks: dict[str, Ranker], cutoff: date, horizon_days: int) -> pl.DataFrame:
    """Fit before the cut-off, and score from it. For `new` products, what a client had bought is left out."""
    shop, (known, snapshots) = Shop(data, cutoff), next_buyers(data, cutoff, horizon_days)
    recommender, shelf = Recommender.fit(shop, horizon_days), CandidatePool(shop, shop.today, horizon_days)
    clients, sales = snapshots["client_index"].to_numpy(), popularity(data, cutoff)
    had, bought = (
        purchase_counts(data, clients, cutoff, np.inf).sign(),
        bought_next(data, clients, cutoff, horizon_days),
    )
    tie_break, allowed = sales / (sales.max() + 1), np.isin(np.arange(len(sales)), shelf.items)
    scorers: dict[str, Scorer] = {
        "popularity": lambda chunk: np.broadcast_to(sales, (len(chunk), len(tie_break))),
        "own_most_bought": lambda chunk: purchase_counts(data, chunk, cutoff, np.inf).toarray() + tie_break,
    }
    if find_spec("implicit"):
        client_factors, item_factors = fit_als(purchase_counts(data, known, cutoff, 112), data.config.seed)
        scorers["als"] = lambda chunk: client_factors[np.searchsorted(known, chunk)] @ item_factors.T

    rows = []
    for products, repeats, targets in (("all", True, bought), ("new", False, bought - bought.multiply(had))):
        ranked = {"ubp": recommender.recommend(shop, shelf, snapshots, repeats, K)}
        scorers |= {name: block_scorer(data, block, snapshots, repeats) for name, block in blocks.items()}
        for name, scorer in scorers.items():
            ranked[name] = top_products(data, scorer, clients, cutoff, allowed, repeats, K)
        for name, top in ranked.items():
            scores = ranking_scores(as_lists(top, clients, K), sparse.csr_array(targets))
            rows.append({"products": products, "method": name, "ndcg": scores["ndcg"], "recall": scores["recall"]})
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
