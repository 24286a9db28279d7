"""Shop-wide facts at a cut-off, from a sample's earlier events: what sells, what is rising, and who buys it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from ubp_platform.features import linear
from ubp_platform.features.customers import HALF_LIVES_DAYS, LONG_DAYS, SHORT_DAYS, Features, Past, concat
from ubp_platform.features.linear import ratio
from ubp_platform.features.signs import Rates, Signs
from ubp_platform.features.similarity import Matrices, Similarity, unit_rows
from ubp_platform.history.visits import PURCHASE, present

MAX_LINKED_LABELS = 1_000  # the most popular, which get collaborative scores
ITEM_FACTS = ("items_popularity", "items_trend", "items_buyers_activity", "items_age")


@dataclass(frozen=True)
class LabelFacts:
    members: sparse.csr_array  # items by labels
    features: Features
    text: np.ndarray
    category: np.ndarray  # where most of its sales are, or -1
    link: np.ndarray  # its column in the `weights`, or -1
    weights: Matrices
    signs: Rates
    category_signs: Rates
    sign_column: np.ndarray  # of its category, in those

    @classmethod
    def concat(cls, parts: list["LabelFacts"]) -> "LabelFacts":
        firsts = np.cumsum([0, *(each.link.max() + 1 for each in parts)])
        first_signs = np.cumsum([0, *(each.sign_column.max() + 1 for each in parts)])
        return cls(
            sparse.hstack([each.members for each in parts], format="csr"),
            concat([each.features for each in parts]),
            np.vstack([each.text for each in parts]),
            np.concatenate([each.category for each in parts]),
            np.concatenate(
                [np.where(each.link < 0, -1, each.link + at) for each, at in zip(parts, firsts, strict=False)]
            ),
            {name: np.hstack([each.weights[name] for each in parts]) for name in parts[0].weights},
            Rates.side_by_side([each.signs for each in parts]),
            Rates.side_by_side([each.category_signs for each in parts]),
            np.concatenate([each.sign_column + at for each, at in zip(parts, first_signs, strict=False)]),
        )


class ShopStatistics:
    def __init__(self, past: Past) -> None:
        self.past = past
        self.long_sales, self.short_sales = past.long.sum(0), past.short.sum(0)
        self.signs = Signs(past)
        self._described: dict[bytes, LabelFacts] = {}

    @cached_property
    def activity(self) -> np.ndarray:
        return np.log1p(self.past.activity["purchase_days_decayed_30d"])

    @cached_property
    def similarity(self) -> Similarity:
        long, short = (sales / (sales.sum() + 1e-9) for sales in (self.long_sales, self.short_sales))
        return Similarity(self.past, long + short)

    def client_features(self, past: Past) -> Features:
        """Their activity, and what the shop says of their items: popular, rising, bought by the active, long sold."""
        means = ratio(past.long @ self._item_facts, past.long.sum(1)[:, None])
        return past.activity | dict(zip(ITEM_FACTS, means.T, strict=True)) | self.signs.of_any_purchase(past)

    def describe(self, members: sparse.csr_array, with_ease: bool = True, least_sign: float = 0) -> LabelFacts:
        """`members` is items by labels."""
        past, catalogue = self.past, self.past.catalogue
        holds = present(past.visits.items @ members)
        long, short = past.decayed(holds, LONG_DAYS), past.decayed(holds, SHORT_DAYS)
        clients, visits = np.bincount(long.indices, minlength=members.shape[1]), holds.sum(0)
        mix = unit_rows(members.T * (self.long_sales + 0.01), order=1)  # labels by items
        features = {}
        for days in HALF_LIVES_DAYS:
            weights = np.exp2(-past.age / days) * (past.visits.kind == PURCHASE)
            features[f"share_{days}d"] = (weights @ holds + 0.3) / (weights.sum() + 1)
        features |= {
            "trend": features["share_10d"] / features["share_100d"],
            "repeat_rate": (visits + 1) / (clients + 1),
            "reach": clients / max(1, past.is_known.sum()),
            "items": members.sum(0),
            "buyers_activity": ratio(self.activity @ short, short.sum(0)),
            "age": ratio(past.age @ holds, visits),
            "price_bucket": mix @ catalogue.price,
        }
        linked = np.argsort(-features["share_30d"], kind="stable")[:MAX_LINKED_LABELS]
        link = np.full(members.shape[1], -1)
        link[linked] = np.arange(len(linked))
        weights = self.similarity.weights(members[:, linked], long[:, linked], short[:, linked], with_ease)
        weights["sequels"] = self.signs.sequels(holds[:, linked])
        labels, categories = (mix @ catalogue.category > 0.5).nonzero()
        category = np.full(members.shape[1], -1)
        category[labels] = categories
        text = linear.unit_rows(mix @ catalogue.text)
        met, sign_column = np.unique(category, return_inverse=True)
        held = self._categories_held @ linear.indicator(met, catalogue.category.shape[1]).T
        signs = self.signs.rates(holds, least_sign), self.signs.rates(held, least_sign)
        return LabelFacts(members, features, text, category, link, weights, *signs, sign_column)

    def describe_one(self, holds: np.ndarray) -> LabelFacts:
        """The label that `holds` these items. It is kept for the next chunk of customers.

        EASE would cost as much for this one label as it does for thousands.
        """
        if (key := holds.tobytes()) not in self._described:
            self._described[key] = self.describe(sparse.csr_array(holds[:, None].astype(np.float32)), with_ease=False)
        return self._described[key]

    @cached_property
    def _categories_held(self) -> sparse.csr_array:
        return self.past.visits.items @ self.past.catalogue.category

    @cached_property
    def _item_facts(self) -> np.ndarray:
        past, has = self.past, present(self.past.long)
        # In float32, a total's rounding would depend on how many unsold items the catalogue lists.
        long_total, short_total = (sales.sum(dtype=float) + 1e-9 for sales in (self.long_sales, self.short_sales))
        clients = has.sum(0)
        activity = self.activity.astype(float) @ has
        facts = (
            np.log((clients + 1) / max(1, past.is_known.sum())),
            np.log((self.short_sales * long_total / short_total + 2) / (self.long_sales + 2)),
            (activity - clients * activity.sum() / max(1, clients.sum())) / (clients + 5),
            np.log1p(past.age @ past.visits.items / past.visits.items.sum(0).clip(1)),
        )
        return np.column_stack(facts).astype(np.float32)
