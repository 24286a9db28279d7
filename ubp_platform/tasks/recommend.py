"""Top products for each customer: a shortlist from the whole catalogue, ranked by trees on the predictor's features.

The shortlist joins the customer's own products, those that go best with them, and the best sellers. Customers go
through in chunks of bounded size, so no customers-by-products matrix is ever held.
"""

import numpy as np
import polars as pl

from ubp_platform.features.customers import Features, Past
from ubp_platform.features.linear import indicator, weighted_sums
from ubp_platform.features.pairs import pair_features
from ubp_platform.features.shop_statistics import MAX_LINKED_LABELS
from ubp_platform.methods.top_products import Wish, top_columns
from ubp_platform.tasks.demand import Sales
from ubp_platform.tasks.engine import FittedTask, Task, TrainingSet
from ubp_platform.tasks.shop import Cutoff, Shop

SHORTLIST = 60  # from each of the three sources
CUTOFFS, CLIENTS_PER_CUTOFF, NEGATIVE_SHARE = 4, 1_000, 0.2
LEAST_SIGN = 0.02  # a home page comes before every product's sale, and would tie each visitor to the whole catalogue
TREES = {"rounds": 90, "learning_rate": 0.1, "num_leaves": 31, "feature_fraction": 0.35, "max_bin": 31}


class CandidatePool:
    """The products that may be offered at a cut-off, the best sellers first. By default, those that have sold."""

    def __init__(self, at: Cutoff, allowed: np.ndarray | None = None) -> None:
        shop = at.shop
        self.statistics = statistics = at.statistics
        items = np.flatnonzero(shop.data.is_product & (statistics.long_sales > 0) if allowed is None else allowed)
        self.items = items[np.argsort(-(statistics.short_sales + statistics.long_sales / 10)[items], kind="stable")]
        self.members = indicator(self.items, len(shop.data.items)).T.tocsr()
        self.facts = statistics.describe(self.members, least_sign=LEAST_SIGN)
        self.trend = Sales(shop, self.members).trend(at.day)

    def shortlist(self, past: Past, clients: np.ndarray, repeats: bool, size: int) -> tuple[np.ndarray, np.ndarray]:
        """Pairs of one of `clients`, which are rows of `past`, and a place in the pool."""
        bought = (past.visits.bought(-1, past.cutoff)[clients] @ self.members).sorted_indices()
        # Far enough down the pool that nobody has bought all but `size` of it.
        popular = min(len(self.items), size + np.diff(bought.indptr).max())
        pool = max(popular, min(len(self.items), MAX_LINKED_LABELS))
        is_old, link = bought[:, :pool].toarray() > 0, self.facts.link[:pool]
        weights = self.facts.weights["ease_long"].take(link, 1)
        similar = weighted_sums(self.statistics.similarity.profiles(past, clients)["ease"], weights)
        similar *= (link >= 0) * np.sqrt(self.facts.features["reach"][:pool], dtype=np.float32)
        similar[is_old] = -np.inf
        best_sellers = np.where(is_old[:, :popular], -np.inf, -np.arange(popular, dtype=np.float32))
        places = np.hstack([top_columns(scores, size) for scores in (similar, best_sellers)])
        pairs = pl.DataFrame({"row": np.arange(len(clients)).repeat(places.shape[1]), "place": places.ravel()})

        own = ((past.long + past.short)[clients] @ self.members).tocoo()
        familiar = pl.DataFrame({"row": own.row, "place": own.col, "weight": own.data}).cast(pairs.schema)
        familiar = familiar.sort("weight", "place", descending=[True, False]).group_by("row").head(2 * size)
        rows, places = pairs.vstack(familiar.drop("weight")).unique().sort("place", "row").to_numpy().T
        kept = np.full(len(rows), True) if repeats else bought[rows, places] == 0
        return clients[rows[kept]], places[kept]

    def features(self, past: Past, rows: np.ndarray, places: np.ndarray) -> Features:
        trend = {f"sales_{name}": values.astype(np.float32)[places] for name, values in self.trend.items()}
        return pair_features(self.statistics, self.facts, past, rows, places) | trend


class Recommend(Task):
    trees = TREES
    lacks = "There is nothing to recommend from: no known customer went on to buy a known product."

    def cutoffs(self, shop: Shop) -> list[int]:
        return shop.calendar.cutoffs(self.horizon_days, CUTOFFS, step_days=max(1, self.horizon_days - 1))

    def examples(self, at: Cutoff, rng: np.random.Generator) -> TrainingSet | None:
        if not (at.past.visits.items @ at.shop.data.is_product).any():
            return None
        pool = CandidatePool(at)
        future = at.bought_next() @ pool.members
        buyers = rng.permutation(np.flatnonzero(at.past.is_known & (future.sum(1) > 0)))[:CLIENTS_PER_CUTOFF]
        if not len(buyers):
            return None
        rows, places = pool.shortlist(at.past, buyers, repeats=True, size=SHORTLIST)
        hits = future[rows, places] > 0
        kept = hits | (rng.random(len(hits)) < NEGATIVE_SHARE)
        return TrainingSet(pool.features(at.past, rows[kept], places[kept]), hits[kept])

    def predict(self, fitted: FittedTask, shop: Shop, customers: pl.DataFrame, wish: Wish) -> pl.DataFrame:
        """`client_index`, `rank`, `item_index` and `score`. A customer gets fewer than k only if fewer are allowed."""
        now, size = shop.now(self.horizon_days), max(SHORTLIST, wish.k)
        pool = shop.kept(("pool", wish.allowed.tobytes()), lambda: CandidatePool(now, wish.allowed))

        def best(chunk: pl.DataFrame, past: Past) -> pl.DataFrame:
            rows, places = pool.shortlist(past, np.arange(len(chunk)), wish.repeats, size)
            scores = fitted.probability(pool.features(past, rows, places)) if len(rows) else np.empty(0)
            ranked = chunk.select("client_index")[rows].with_columns(item_index=pool.items[places], score=scores)
            ranked = ranked.with_columns(rank=pl.col("score").rank("ordinal", descending=True).over("client_index"))
            return ranked.filter(pl.col("rank") <= wish.k)

        return pl.concat(now.for_each_chunk(customers, best, 6 * size)).sort("client_index", "rank")
