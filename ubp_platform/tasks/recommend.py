"""Top products for each client: a shortlist from the whole catalogue, ranked by trees on the predictor's features.

The shortlist joins the client's own products, those that go best with them, and the best sellers. Clients go through
in chunks of bounded size, so no clients-by-products matrix is ever held.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

from ubp_platform.errors import UbpError
from ubp_platform.features.customers import Features, Past, concat
from ubp_platform.features.linear import indicator, weighted_sums
from ubp_platform.features.pairs import pair_features
from ubp_platform.features.shop_statistics import MAX_LINKED_LABELS
from ubp_platform.methods.top_products import top_columns
from ubp_platform.tasks.demand import Sales
from ubp_platform.tasks.learner import Learner
from ubp_platform.tasks.shop import Shop

SHORTLIST = 60  # from each of the three sources
CUTOFFS, CLIENTS_PER_CUTOFF, NEGATIVE_SHARE = 4, 1_000, 0.2
TREES = {"rounds": 90, "learning_rate": 0.1, "num_leaves": 31, "feature_fraction": 0.35, "max_bin": 31}


class CandidatePool:
    """The products that may be offered at a cut-off, the best sellers first. By default, those that have sold."""

    def __init__(self, shop: Shop, cutoff: int, horizon_days: int, allowed: np.ndarray | None = None) -> None:
        self.market = market = shop.market(cutoff, horizon_days)
        items = np.flatnonzero(shop.data.is_product & (market.long_sales > 0) if allowed is None else allowed)
        self.items = items[np.argsort(-(market.short_sales + market.long_sales / 10)[items], kind="stable")]
        self.members = indicator(self.items, len(shop.data.items)).T.tocsr()
        self.facts = market.describe(self.members)
        self.trend = Sales(shop, self.members).trend(cutoff)

    def shortlist(self, past: Past, clients: np.ndarray, repeats: bool, size: int) -> tuple[np.ndarray, np.ndarray]:
        """Pairs of one of `clients`, which are rows of `past`, and a place on the shelf."""
        bought = (past.visits.bought(-1, past.cutoff)[clients] @ self.members).sorted_indices()
        # Far enough down the shelf that nobody has bought all but `size` of it.
        pool = min(len(self.items), max(MAX_LINKED_LABELS, size + np.diff(bought.indptr).max()))
        is_old, link = bought[:, :pool].toarray() > 0, self.facts.link[:pool]
        similar = weighted_sums(self.market.similarity.profiles(past, clients)["ease"], self.facts.weights["ease_long"])
        sources = (similar[:, link] * (link >= 0) * np.sqrt(self.facts.features["reach"][:pool]), -np.arange(pool))
        places = np.hstack([top_columns(np.where(is_old, -np.inf, scores), size) for scores in sources])
        pairs = pl.DataFrame({"row": np.arange(len(clients)).repeat(places.shape[1]), "place": places.ravel()})

        own = ((past.long + past.short)[clients] @ self.members).tocoo()
        familiar = pl.DataFrame({"row": own.row, "place": own.col, "weight": own.data}).cast(pairs.schema)
        familiar = familiar.sort("weight", "place", descending=[True, False]).group_by("row").head(2 * size)
        rows, places = pairs.vstack(familiar.drop("weight")).unique().sort("place", "row").to_numpy().T
        kept = np.full(len(rows), True) if repeats else bought[rows, places] == 0
        return clients[rows[kept]], places[kept]

    def features(self, past: Past, rows: np.ndarray, places: np.ndarray) -> Features:
        trend = {f"sales_{name}": values.astype(np.float32)[places] for name, values in self.trend.items()}
        return pair_features(self.market, self.facts, past, rows, places) | trend


@dataclass(frozen=True)
class Recommender:
    learner: Learner
    horizon_days: int

    @classmethod
    def fit(cls, shop: Shop, horizon_days: int) -> "Recommender":
        rng, visits, parts = np.random.default_rng(shop.data.config.seed), shop.learners[1], []
        for cutoff in shop.calendar.cutoffs(horizon_days, CUTOFFS, step_days=max(1, horizon_days - 1)):
            if not (visits.items[visits.day < cutoff] @ shop.data.is_product).any():
                continue
            shelf = CandidatePool(shop, cutoff, horizon_days)
            past, future = shop.past(shelf.market, visits), visits.bought(cutoff, cutoff + horizon_days) @ shelf.members
            buyers = rng.permutation(np.flatnonzero(past.is_known & (future.sum(1) > 0)))[:CLIENTS_PER_CUTOFF]
            if len(buyers):
                rows, places = shelf.shortlist(past, buyers, repeats=True, size=SHORTLIST)
                hits = future[rows, places] > 0
                kept = hits | (rng.random(len(hits)) < NEGATIVE_SHARE)
                parts.append(shelf.features(past, rows[kept], places[kept]) | {"hit": hits[kept]})
        if not parts:
            raise UbpError("There is nothing to recommend from: no known client went on to buy a known product.")
        examples = concat(parts)
        hits = examples.pop("hit")
        return cls(Learner.fit(examples, hits, shop.data.config.seed, **TREES), horizon_days)

    def recommend(self, shop: Shop, shelf: CandidatePool, clients: pl.DataFrame, repeats: bool, k: int) -> pl.DataFrame:
        """`client_index`, `rank`, `item_index` and `score`. A client gets fewer than k only if fewer are allowed."""
        size = max(SHORTLIST, k)

        def best(chunk: pl.DataFrame, past: Past) -> pl.DataFrame:
            rows, places = shelf.shortlist(past, np.arange(len(chunk)), repeats, size)
            scores = self.learner.probability(shelf.features(past, rows, places)) if len(rows) else np.empty(0)
            ranked = chunk.select("client_index")[rows].with_columns(item_index=shelf.items[places], score=scores)
            ranked = ranked.with_columns(rank=pl.col("score").rank("ordinal", descending=True).over("client_index"))
            return ranked.filter(pl.col("rank") <= k)

        return pl.concat(shop.for_each_chunk(shelf.market, clients, best, 6 * size)).sort("client_index", "rank")
