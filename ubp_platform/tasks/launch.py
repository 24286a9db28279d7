"""Whom to tell about a product that has never sold, from its name, category and price.

Trees learn from the shop's earlier launches who buys first. Where there were few, the least sold products stand in.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer

from ubp_platform.errors import UbpError
from ubp_platform.evaluation.intervals import Trial
from ubp_platform.features.customers import Features, Past
from ubp_platform.features.items import positions
from ubp_platform.features.linear import indicator
from ubp_platform.features.purchases import bought_next
from ubp_platform.features.similarity import unit_rows
from ubp_platform.features.text import tokens
from ubp_platform.tasks.backtest import Question, audience_trial
from ubp_platform.tasks.engine import FittedTask, Task, TrainingSet, fit_task
from ubp_platform.tasks.shop import Cutoff, Shop

WINDOW_DAYS, CUTOFFS = 28, 8
LAUNCHES_PER_CUTOFF, BUYERS_PER_LAUNCH, OTHERS_PER_LAUNCH = 200, 20, 80
TESTED_LAUNCHES, TESTED_CLIENTS = 200, 5_000
NEW_FOR_DAYS, PRICE_WIDTH = 28, 12  # the second is in buckets
TASTE_PRODUCTS = 3_000
TREES = {"rounds": 200, "learning_rate": 0.05, "num_leaves": 12, "feature_fraction": 0.5, "lambda_l2": 30}


class Likeness(NamedTuple):
    """In one sense, such as by name. Each has a column for each new product."""

    items: sparse.csr_array
    usual: np.ndarray  # over all that the shop sells
    taste: np.ndarray  # for each best seller: how much more than usual the buyers of the like products buy it


class SoldProducts:
    """What the shop had sold by a cut-off, and how like each of those products some new ones are."""

    def __init__(self, at: Cutoff) -> None:
        self.shop, self.statistics = at.shop, at.statistics
        self.is_sold = at.shop.data.is_product & (self.statistics.long_sales > 0)
        self.is_young = self.is_sold & (at.shop.visits.bought(-1, at.day - NEW_FOR_DAYS).sum(0) == 0)
        self.best_sellers = np.argsort(-self.statistics.long_sales, kind="stable")[:TASTE_PRODUCTS]

    def _with_buyers(self, alike: sparse.csr_array) -> Likeness:
        profiles, sales = self.statistics.past.long, self.statistics.long_sales
        theirs = unit_rows((profiles @ alike).T, order=1) @ self._shares_of_best_sellers
        taste = np.asarray(theirs.toarray() / (sales[self.best_sellers] / sales.sum() + 1e-4), np.float32).T
        return Likeness(alike, sales @ alike / sales.sum() + 1e-6, taste)

    @cached_property
    def _shares_of_best_sellers(self) -> sparse.csr_array:
        return unit_rows(self.statistics.past.long, order=1)[:, self.best_sellers]

    def _names(self, texts: pl.Series) -> tuple[sparse.csr_array, sparse.csr_array]:
        """TF-IDF vectors in the words of the sold products: for those products among the items, and for the texts."""
        data = self.shop.data
        counter, words = data.cached("words", lambda: _words(data.items["text"]))
        sold = sparse.diags_array(self.is_sold, dtype=np.float32) @ words
        counts, named = sold.sum(0), data.items["text"].filter(self.is_sold).count()
        weights = sparse.diags_array((np.log((named + 2) / (counts + 1)) + 1) * (counts > 0))
        return unit_rows(sold @ weights), unit_rows(counter.transform(texts.fill_null("")) @ weights)

    def likeness(self, new: pl.DataFrame, own_items: np.ndarray | None = None) -> dict[str, Likeness]:
        """In several senses. `new` has `text`, `category` and `price`, which is a bucket."""
        items, (names, new_names) = self.shop.data.items, self._names(new["text"])
        categories = new["category"].drop_nulls().unique().sort().to_list()
        ours, theirs = (indicator(positions(rows["category"], categories), len(categories)) for rows in (items, new))
        by_name, by_category = names @ new_names.T, sparse.csr_array(ours * self.is_sold[:, None]) @ theirs.T
        if own_items is not None:  # a product that stands in for a launch must not be its own neighbour
            itself = indicator(own_items, len(items)).T
            by_name, by_category = (each - each * itself for each in (by_name, by_category))
        near = (by_name.power(2) + 0.2 * by_category).tocoo()
        prices = self.shop.catalogue.price[near.row] - new["price"].cast(pl.Float32).to_numpy()[near.col]
        near.data *= np.nan_to_num(np.exp(-np.square(prices / PRICE_WIDTH)), nan=1)
        senses = {
            "name": by_name.power(2),
            "close_name": by_name.power(6),
            "category": by_category,
            "near": near.tocsr(),
        }
        return {name: self._with_buyers(alike) for name, alike in senses.items()}

    def features(
        self, past: Past, new: pl.DataFrame, likeness: dict[str, Likeness], rows: np.ndarray, columns: np.ndarray
    ) -> Features:
        size = past.long.sum(1)[rows] + 1
        features = {name: values[rows] for name, values in self.statistics.client_features(past).items()}
        features |= {"new_products": (past.long @ self.is_young)[rows], "size": size}
        features["new_share"] = features["new_products"] / size
        best_sellers = past.long[:, self.best_sellers]
        for name, (alike, usual, taste) in likeness.items():
            long, short = ((profile @ alike).toarray()[rows, columns] for profile in (past.long, past.short))
            features |= {name: long, f"{name}_lately": short, f"{name}_usual": usual[columns]}
            features[f"{name}_lift"] = (long + 0.1) / (size * usual[columns] + 0.1)
            features[f"{name}_taste"] = (best_sellers @ taste)[rows, columns] / size
        price = new["price"].cast(pl.Float32).to_numpy()[columns]
        return features | {"price": price, "price_gap": price - features["purchase_mean_price_bucket"]}


def _words(texts: pl.Series) -> tuple[CountVectorizer, sparse.csr_array]:
    """Texts by the words that they hold. The one more text is for a catalogue with no names."""
    counter, texts = CountVectorizer(analyzer=tokens, binary=True, dtype=np.float32), texts.fill_null("")
    words = sparse.csr_array(counter.fit_transform([*texts.unique().sort(), "_"]))
    return counter, words[texts.rank("dense").to_numpy() - 1]


@dataclass(frozen=True)
class Launch(Task, Question):
    horizon_days: int = WINDOW_DAYS

    trees = TREES
    lacks = "There is nothing to learn a launch from: no known customer went on to buy a product."

    def cutoffs(self, shop: Shop) -> list[int]:
        return shop.calendar.cutoffs(self._window(shop), CUTOFFS, step_days=max(1, self._window(shop) // 2))

    def examples(self, at: Cutoff, rng: np.random.Generator) -> TrainingSet | None:
        shop, sold, known = at.shop, SoldProducts(at), np.flatnonzero(at.past.is_known)
        future = at.bought_next(self._window(shop))[known]
        selling = rng.permutation(np.flatnonzero(shop.data.is_product & (future.sum(0) > 0)))
        if not len(selling) or not sold.is_sold.any():
            return None
        items = selling[np.argsort(at.statistics.long_sales[selling], kind="stable")[:LAUNCHES_PER_CUTOFF]]
        bought = future[:, items].toarray() > 0
        is_open = shop.sample.visits.bought(-1, at.day)[known][:, items].toarray() == 0
        buyers = (bought & is_open).sum(0).clip(1)
        kept = np.minimum(buyers, BUYERS_PER_LAUNCH)
        chance = np.where(bought, kept / buyers, OTHERS_PER_LAUNCH / len(known))
        rows, columns = np.nonzero(is_open & (rng.random(bought.shape) < chance))
        new = shop.data.items[items]
        features = sold.features(at.past, new, sold.likeness(new, items), known[rows], columns)
        features |= shop.networks.by_text(shop.data, at.date, shop.sample.customers, new, known[rows], columns)
        # Told each launch's rate, the trees learn only who its buyers are.
        return TrainingSet(features, bought[rows, columns], offset=np.log(kept / OTHERS_PER_LAUNCH)[columns])

    def scores(self, fitted: FittedTask, shop: Shop, customers: pl.DataFrame, new: pl.DataFrame) -> np.ndarray:
        """Customers by new products: the logarithm of each one's odds, up to a constant for the product."""
        now = shop.now(self.horizon_days)
        sold = SoldProducts(now)
        likeness = sold.likeness(new)

        def of_chunk(chunk: pl.DataFrame, past: Past) -> np.ndarray:
            rows, columns = np.indices((len(chunk), len(new))).reshape(2, -1)
            features = sold.features(past, new, likeness, rows, columns)
            features |= shop.networks.by_text(shop.data, shop.as_of, chunk, new, rows, columns)
            return fitted.score(features).reshape(len(chunk), -1)

        return np.vstack(now.for_each_chunk(customers, of_chunk, len(new)))

    def trial(self, before: Shop, today: Shop, days: int) -> Trial:
        """On the products whose first event is in the window."""
        data, customers = today.data, before.sample.some(TESTED_CLIENTS, before.seed)
        bought = bought_next(data, customers["client_index"].to_numpy(), before.as_of, days)
        launched = data.warehouse.read("products").filter(pl.col("first_seen_at") >= before.as_of)["product_id"]
        is_new = data.items["product"].is_in(launched.cast(pl.String).implode()).fill_null(False).to_numpy()
        items = np.flatnonzero(is_new & (bought.sum(0) > 0))
        items = np.sort(np.random.default_rng(before.seed).permutation(items)[:TESTED_LAUNCHES])
        if not len(items):
            raise UbpError(
                f"There is no launch to test on: known customers bought no new product from {before.as_of} on."
            )
        now, new = before.now(self.horizon_days), data.items[items]
        past = now.past_of(before.read(customers))
        activity = np.log1p(past.activity["purchase_events_decayed_100d"])[:, None] + np.zeros(len(items))
        in_category = (past.long @ SoldProducts(now).likeness(new)["category"].items).toarray()
        scores = {
            "profile": self.scores(fit_task(self, before), before, customers, new),
            "past_buyers_of_the_category": in_category + 1e-3 * activity,
            "most_active": activity,
        }
        return audience_trial(scores, bought[:, items].toarray() > 0)

    def _window(self, shop: Shop) -> int:
        """Of the labels, which a short history must leave room for."""
        return max(1, min(self.horizon_days, shop.today // 3))
