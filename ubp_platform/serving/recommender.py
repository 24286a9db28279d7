"""Top products for each client: a shortlist from the whole catalogue, ranked by LightGBM.

The shortlist joins the client's own products, the best for their taste factors and the best sellers. Clients go
through in chunks of bounded size, so no clients-by-products matrix is ever held.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date

import lightgbm
import numpy as np
import polars as pl
from scipy import sparse
from sklearn.preprocessing import normalize

from ubp_platform.errors import UbpError
from ubp_platform.features.dataset import Dataset
from ubp_platform.features.history import seconds_of
from ubp_platform.features.trees import fit_trees, predict_trees
from ubp_platform.timeline import window_end

CELLS_PER_CHUNK = 8_000_000
SHORTLIST = 60  # from each of the three sources
HALF_LIVES_DAYS = (7, 28, 112, 10_000)
TRAINING_CUTOFFS = 4
CLIENTS_PER_CUTOFF = 1_200
MAX_COUNTED_CLIENTS = 100_000
NEGATIVE_SHARE = 0.25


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


class Market:
    """The catalogue as it stood at a cut-off."""

    def __init__(self, data: Dataset, cutoff: date) -> None:
        self.data, self.cutoff = data, cutoff
        clients = data.seen_before(cutoff)
        counts = [
            purchases(data, clients[:: len(clients) // MAX_COUNTED_CLIENTS + 1], cutoff, days)
            for days in HALF_LIVES_DAYS
        ]
        sales = [matrix.log1p().sum(0) for matrix in counts]
        buyers = counts[-1].sign().sum(0)
        self.popularity = sales[0]
        self.is_known = data.is_product & (buyers > 0)
        shares = [each / max(each.sum(), 1e-9) for each in sales]
        repeat_rate = ((counts[-1] > 1.5).sum(0) + 1) / (buyers + 5)
        price = data.items["price"].cast(pl.Float32).to_numpy()
        self.facts = np.column_stack([*shares, shares[0] / (shares[2] + 1e-9), repeat_rate, price])
        vectors = data.item_vectors
        self.factors = vectors.spread("product", data.item_places) @ vectors.factors["product"]
        self.category = vectors.spread("category", data.item_places)

    def shortlist(
        self, clients: np.ndarray, allowed: np.ndarray, repeats: bool, size: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Pairs of a row of `clients` and an allowed item, with their features."""
        own = [purchases(self.data, clients, self.cutoff, days) for days in HALF_LIVES_DAYS]
        browsed = [purchases(self.data, clients, self.cutoff, 7, kind) for kind in ("cart", "view")]
        taste = normalize(own[2].log1p() @ self.factors) @ self.factors.T
        barred = ~allowed if repeats else ~allowed | (own[-1] > 0).toarray()
        trend = (self.popularity / max(self.popularity.max(), 1e-9)).astype(np.float32)
        familiar = (own[2] + browsed[0] + browsed[1]).toarray()
        sources = (
            familiar + 1e-3 * trend,
            taste * self.facts[:, 4].astype(np.float32) + 1e-6 * trend,
            trend - (familiar > 0),
        )
        columns = np.hstack([top_columns(np.where(barred, -np.inf, scores), size) for scores in sources])
        rows, items = np.divmod(np.unique(np.arange(len(clients))[:, None] * len(allowed) + columns), len(allowed))
        permitted = ~np.broadcast_to(barred, taste.shape)[rows, items]
        rows, items = rows[permitted], items[permitted]
        if not len(rows):
            return rows, items, np.empty((0, 0))
        in_category = ((own[2] @ self.category).toarray()[rows] * self.category[items]).sum(1)
        pairs = [matrix[rows, items] for matrix in (*own, *browsed)]
        totals = [matrix.sum(1)[rows] for matrix in own]
        features = [
            *pairs,
            *totals,
            pairs[2] / (totals[2] + 1),
            pairs[0] / (pairs[3] + 1e-6),
            in_category / (totals[2] + 1),
            taste[rows, items],
        ]
        return rows, items, np.column_stack([*features, self.facts[items]]).astype(np.float32)


@dataclass(frozen=True)
class Recommender:
    trees: lightgbm.Booster

    @classmethod
    def fit(cls, data: Dataset, fit_end: date, horizon_days: int) -> "Recommender":
        rng, features, targets = np.random.default_rng(data.config.seed), [], []
        for back in range(1, TRAINING_CUTOFFS + 1):
            cutoff = window_end(fit_end, -back * horizon_days)
            seen = rng.permutation(data.seen_before(cutoff))[:MAX_COUNTED_CLIENTS]
            buyers = (
                seen[bought_next(data, seen, cutoff, horizon_days).sum(1) > 0][:CLIENTS_PER_CUTOFF]
                if len(seen)
                else seen
            )
            if not len(buyers):
                continue
            market = Market(data, cutoff)
            for chunk in chunks(buyers, len(data.items)):
                rows, items, pairs = market.shortlist(chunk, market.is_known, repeats=True, size=SHORTLIST)
                hits = bought_next(data, chunk, cutoff, horizon_days)[rows, items] > 0
                kept = hits | (rng.random(len(hits)) < NEGATIVE_SHARE)
                features.append(pairs[kept])
                targets.append(hits[kept])
        if not targets:
            raise UbpError("There is nothing to recommend from: the purchases name no product.")
        return cls(fit_trees(np.vstack(features), np.concatenate(targets), data.config.seed, rounds=100, num_leaves=31))

    def recommend(
        self, market: Market, clients: np.ndarray, allowed: np.ndarray, repeats: bool, k: int
    ) -> pl.DataFrame:
        """`client_index`, `rank`, `item_index` and `score`. A client gets fewer than k only if fewer are allowed."""
        parts = []
        for chunk in chunks(clients, len(allowed)):
            rows, items, pairs = market.shortlist(chunk, allowed, repeats, max(SHORTLIST, k))
            scores = predict_trees(self.trees, pairs) if len(rows) else np.empty(0)
            ranked = pl.DataFrame({"client_index": chunk[rows], "item_index": items, "score": scores})
            ranked = ranked.with_columns(rank=pl.col("score").rank("ordinal", descending=True).over("client_index"))
            parts.append(ranked.filter(pl.col("rank") <= k))
        return pl.concat(parts).sort("client_index", "rank")
