"""Shop-wide facts at a cut-off, from a sample's earlier events: what is rising, and what goes with what."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg, sparse

from ubp_platform.models.predictor.past import HALF_LIVES_DAYS, LONG_DAYS, SHORT_DAYS, Features, Past, ratio
from ubp_platform.models.predictor.visits import PURCHASE

MAX_SIMILAR_ITEMS, MAX_EASE_ITEMS = 3_000, 1_000  # the most popular, from which collaborative scores are read
MAX_LINKED_LABELS = 1_500  # the most popular, which get collaborative scores
EASE_PENALTY = 3  # in units of the Gram matrix's mean diagonal
ITEM_FACTS = ("items_popularity", "items_trend", "items_buyers_activity", "items_age")


@dataclass(frozen=True)
class LabelFacts:
    members: sparse.csr_array  # items by labels
    features: Features
    text: np.ndarray
    categories: sparse.csr_array
    link: np.ndarray  # each label's column in the `similarities`, or -1
    similarities: dict[str, np.ndarray]  # popular items by linked labels


class Market:
    def __init__(self, past: Past) -> None:
        self.past = past
        self.long_sales, self.short_sales = past.long.sum(0), past.short.sum(0)
        self.activity = np.log1p(past.activity["purchase_days_decayed_30d"])

    @cached_property
    def popular(self) -> np.ndarray:
        """Items, the most popular first."""
        seen = np.flatnonzero(self.long_sales)
        shares = sum(sales[seen] / (sales.sum() + 1e-9) for sales in (self.long_sales, self.short_sales))
        return seen[np.argsort(-shares, kind="stable")[:MAX_SIMILAR_ITEMS]]

    def client_features(self, past: Past) -> Features:
        """Their activity, and what the shop says of their items: popular, rising, bought by the active, long sold."""
        means = ratio(past.long @ self._item_facts, past.long.sum(1)[:, None])
        return past.activity | dict(zip(ITEM_FACTS, means.T, strict=True))

    def describe(self, members: sparse.csr_array) -> LabelFacts:
        """`members` is items by labels."""
        past, catalogue = self.past, self.past.catalogue
        holds = (past.visits.items @ members).sign()
        long, short = past.decayed(holds, LONG_DAYS), past.decayed(holds, SHORT_DAYS)
        clients, visits = np.bincount(long.indices, minlength=members.shape[1]), holds.sum(0)
        mix = unit_columns(sparse.diags_array(self.long_sales + 0.01) @ members, order=1).T  # labels by items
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
        similarities = self._similarities(members[:, linked], long[:, linked], short[:, linked])
        return LabelFacts(members, features, mix @ catalogue.text, mix @ catalogue.category, link, similarities)

    def _similarities(
        self, members: sparse.csr_array, long: sparse.csr_array, short: sparse.csr_array
    ) -> dict[str, np.ndarray]:
        """How each popular item goes with having a label. A label's own items are left to the client's own history."""
        outside = members[self.popular].toarray() == 0
        items_long, items_short = (profile[:, self.popular] for profile in (self.past.long, self.past.short))
        long, short, by_item = unit_columns(long), unit_columns(short), unit_columns(items_long).T.tocsr()
        found = {
            "long": (by_item @ long).toarray() * outside,
            "recent": (by_item @ short).toarray() * outside,
            "short": (unit_columns(items_short).T.tocsr() @ short).toarray() * outside,
        }
        # EASE (Steck, 2019): a ridge regression of each label on the items, with its own taken out in closed form.
        inputs = ease_inputs(items_long)
        gram = dense(inputs.T @ inputs)
        gram[np.diag_indices_from(gram)] += EASE_PENALTY * np.trace(gram) / max(1, len(gram)) + 1e-3
        inverse, outside = linalg.inv(gram, check_finite=False), outside[:MAX_EASE_ITEMS]
        for name, targets in (("ease_long", long), ("ease_recent", short)):
            weights = inverse @ dense(targets.T @ inputs).T
            found[name] = (weights - inverse @ (weights * ~outside / np.diag(inverse)[:, None])) * outside
        return found

    @cached_property
    def _item_facts(self) -> np.ndarray:
        past, has = self.past, self.past.long.sign()
        clients, total = has.sum(0), self.long_sales.sum() + 1e-9
        activity = self.activity @ has
        facts = (
            np.log((clients + 1) / max(1, past.is_known.sum())),
            np.log((self.short_sales * total / (self.short_sales.sum() + 1e-9) + 2) / (self.long_sales + 2)),
            (activity - clients * activity.sum() / max(1, clients.sum())) / (clients + 5),
            np.log1p(past.age @ past.visits.items / past.visits.items.sum(0).clip(1)),
        )
        return np.column_stack(facts).astype(np.float32)


def ease_inputs(popular_profiles: sparse.csr_array) -> sparse.csr_array | np.ndarray:
    return compact(unit_columns(popular_profiles[:, :MAX_EASE_ITEMS].T).T)


def unit_columns(matrix: sparse.sparray, order: int = 2) -> sparse.csr_array:
    lengths = matrix.power(order).sum(0) ** (1 / order)
    return sparse.csr_array(matrix @ sparse.diags_array(1 / lengths.clip(1e-9), dtype=np.float32))


def compact(matrix: sparse.csr_array) -> sparse.csr_array | np.ndarray:
    """Whichever form multiplies faster."""
    return matrix.toarray() if matrix.nnz > 0.03 * np.prod(matrix.shape) else matrix


def dense(matrix: sparse.sparray | np.ndarray) -> np.ndarray:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()
