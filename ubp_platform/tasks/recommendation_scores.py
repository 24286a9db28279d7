"""The recommender on the hold-out, beside popularity, the customer's own most bought, and ALS."""

from dataclasses import dataclass
from datetime import date
from importlib.util import find_spec

import numpy as np
import polars as pl
from scipy import sparse
from threadpoolctl import threadpool_limits

from ubp_platform.evaluation.intervals import Metric, Trial
from ubp_platform.evaluation.metrics import list_scores, mean_of
from ubp_platform.features.dataset import Dataset
from ubp_platform.features.purchases import bought_next, known_buyers, popularity, purchase_counts
from ubp_platform.methods.ranker import Ranker
from ubp_platform.methods.top_products import Scorer, Wish, as_lists, block_scorer, top_products
from ubp_platform.tasks.backtest import Question, backtest
from ubp_platform.tasks.engine import fit_task
from ubp_platform.tasks.recommend import Recommend
from ubp_platform.tasks.shop import Shop

K = 10
MAX_SCORED_CLIENTS = 5_000


@dataclass(frozen=True)
class Recommendations(Question):
    """The recommender beside the plain rules and any `blocks`. `new` products are those not bought before."""

    blocks: dict[str, Ranker]

    def tested_window(self, shop: Shop) -> tuple[date, int]:
        return shop.data.timeline.holdout_start, shop.data.timeline.backtest_horizon_days

    def trial(self, before: Shop, today: Shop, days: int) -> Trial:
        data, start, task = before.data, before.as_of, Recommend(days)
        fitted, snapshots = fit_task(task, before), next_buyers(data, start, days)
        customers, rules = snapshots["client_index"].to_numpy(), _rules(before)
        allowed = data.is_product & (before.now(days).statistics.long_sales > 0)

        def lists(model: str, wish: Wish) -> np.ndarray:
            if model == "profile":
                return as_lists(task.predict(fitted, before, snapshots, wish), customers, K)
            scorer = rules.get(model) or block_scorer(data, self.blocks[model], snapshots, wish.repeats)
            return as_lists(top_products(data, scorer, snapshots, wish), customers, K)

        wishes = Wish(K, True, allowed), Wish(K, False, allowed)
        predicted = {
            name: np.stack([lists(name, wish) for wish in wishes], 1) for name in ("profile", *rules, *self.blocks)
        }
        bought = bought_next(data, customers, start, days)
        new = sparse.csr_array(bought - bought.multiply(purchase_counts(data, customers, start, np.inf).sign()))

        def metric(place: int, name: str) -> Metric:
            return mean_of(lambda both, targets: list_scores(both[:, place], targets[place])[name])

        metrics = {
            f"{kind}_{name}": metric(place, name)
            for place, kind in enumerate(("all", "new"))
            for name in ("ndcg", "recall")
        }
        return Trial(predicted, (bought, new), metrics)

    def table(self, today: Shop) -> pl.DataFrame:
        scores = backtest(self, today).scores
        rows = [
            (kind, "ubp" if name == "profile" else name, found.get(f"{kind}_ndcg"), found.get(f"{kind}_recall"))
            for kind in ("all", "new")
            for name, found in scores.items()
        ]
        return pl.DataFrame(rows, ["products", "method", "ndcg", "recall"], orient="row")


def next_buyers(data: Dataset, cutoff: date, horizon_days: int) -> pl.DataFrame:
    """Snapshots of some who had bought by the cut-off, and bought again in the horizon."""
    known = known_buyers(data, cutoff)
    buyers = known.filter(bought_next(data, known["client_index"].to_numpy(), cutoff, horizon_days).sum(1) > 0)
    return data.snapshots_at(buyers.gather_every(len(buyers) // MAX_SCORED_CLIENTS + 1), cutoff)


def _rules(shop: Shop) -> dict[str, Scorer]:
    data, cutoff = shop.data, shop.as_of
    sales = popularity(data, cutoff)
    rules: dict[str, Scorer] = {
        "popularity": lambda chunk: np.broadcast_to(sales, (len(chunk), len(sales))),
        "own_most_bought": lambda chunk: (
            purchase_counts(data, chunk, cutoff, np.inf).toarray() + sales / (sales.max() + 1)
        ),
    }
    if find_spec("implicit"):
        from implicit.cpu.als import AlternatingLeastSquares

        known = known_buyers(data, cutoff)["client_index"].to_numpy()
        counts = purchase_counts(data, known, cutoff, 112)
        indices = sparse.safely_cast_index_arrays(counts, np.int32)
        with threadpool_limits(1, "blas"):
            als = AlternatingLeastSquares(factors=64, regularization=10, alpha=10, random_state=shop.seed)
            als.fit(sparse.csr_matrix((np.log1p(counts.data), *indices), counts.shape), show_progress=False)
        rules["als"] = lambda chunk: als.user_factors[np.searchsorted(known, chunk)] @ als.item_factors.T
    return rules
