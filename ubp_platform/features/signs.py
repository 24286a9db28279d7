"""Pages, searches, carts and purchases as signs of what will be bought. The log says what each leads to."""

from functools import cached_property

import numpy as np
from scipy import sparse

from ubp_platform.features.customers import Features, Past
from ubp_platform.features.linear import picked_product
from ubp_platform.history.events import ranges
from ubp_platform.history.visits import KINDS, PURCHASE, present

PRIOR_VISITS = 5  # that led to nothing, so that a rare page's one sale proves little
HALF_LIVES_DAYS = (3, 14)
SEQUEL_HORIZONS = 3  # one purchase takes longer to lead to another than a page does
MAX_SEQUEL_SOURCES = 200_000  # pairs of a purchase and one of its categories


class Rates:
    """For each kind of visit, items by labels."""

    def __init__(self, plain: dict[int, sparse.csr_array]) -> None:
        self.plain = plain
        # The square picks out the one telling item, such as a product's own page. It is taken before any threads
        # share the matrices, because SciPy sorts one in place to do it.
        self.squared = {kind: rates.power(2) for kind, rates in plain.items()}

    @classmethod
    def side_by_side(cls, parts: list["Rates"]) -> "Rates":
        return cls({kind: sparse.hstack([each.plain[kind] for each in parts], format="csr") for kind in parts[0].plain})


class Signs:
    def __init__(self, past: Past) -> None:
        self.past = past

    def rates(self, holds: sparse.csr_array, least: float = 0) -> Rates:
        """Of the visits with each item, the share after which the customer bought each label within a horizon.

        `holds` is the sample's visits by labels. A share under `least` counts as none.
        """
        found = {kind: by_item @ present(later @ holds) for kind, (by_item, later) in self._links.items()}
        for rates in found.values():
            rates.data[rates.data < least] = 0
            rates.eliminate_zeros()
        return Rates(found)

    def sequels(self, holds: sparse.csr_array) -> np.ndarray:
        """Categories by labels: the same share for the purchases of each category, within a few horizons."""
        by_category, later = self._sequel_links
        return (by_category @ present(later @ holds)).toarray()

    def of_any_purchase(self, past: Past) -> Features:
        """How strongly the visits of these customers, who need not be the sample's, point to buying at all."""
        (rates, sequels), rows = self._any_purchase, np.arange(past.visits.clients)
        features = {f"items_sequel_{name}": each @ sequels for name, each in sequel_profiles(past, rows).items()}
        return features | sign_features({"purchase_signs": (rates, np.zeros_like(rows))}, past, rows)

    @cached_property
    def _any_purchase(self) -> tuple[Rates, np.ndarray]:
        holds = sparse.csr_array(np.ones((len(self.past.age), 1), np.float32))
        return self.rates(holds), self.sequels(holds)[:, 0]

    @cached_property
    def _links(self) -> dict[int, tuple[sparse.csr_array, sparse.csr_array]]:
        """For each kind: items by its visits, and its visits by the purchases that followed."""
        past, links = self.past, {}
        for kind in past.catalogue.kinds_of_signs:
            own = np.flatnonzero(past.visits.kind == kind)
            links[kind] = _shares(past.visits.items[own], np.ones(len(own))), self._following(own, past.horizon_days)
        return links

    @cached_property
    def _sequel_links(self) -> tuple[sparse.csr_array, sparse.csr_array]:
        past, days = self.past, SEQUEL_HORIZONS * self.past.horizon_days
        own = np.flatnonzero(past.visits.kind == PURCHASE)
        categories = present(past.visits.items[own] @ past.catalogue.category)
        kept = np.flatnonzero(np.diff(categories.indptr))[:: categories.nnz // MAX_SEQUEL_SOURCES + 1]
        watched = (past.age[own[kept]] / days).clip(max=1)  # a recent purchase has had only part of its time
        return _shares(categories[kept], watched), self._following(own[kept], days)

    def _following(self, own: np.ndarray, days: int) -> sparse.csr_array:
        """These visits by all the visits: 1 for the same customer's purchases in the next `days`."""
        visits = self.past.visits
        moment = visits.client * (self.past.cutoff + days + 2) + visits.day
        purchases = np.flatnonzero(visits.kind == PURCHASE)
        first, end = (np.searchsorted(moment[purchases], moment[own] + each, "right") for each in (0, days))
        followed, starts = purchases[ranges(first, end - first)], np.r_[0, np.cumsum(end - first)]
        return sparse.csr_array((np.ones(len(followed), np.float32), followed, starts), (len(own), len(moment)))


def sequel_profiles(past: Past, customers: np.ndarray) -> dict[str, sparse.csr_array]:
    """Customers by categories: the shares of each in their latest purchase, and in their recent ones."""
    visits, profiles = past.visits, {}
    spans = {
        "latest": past.age == past.activity["purchase_days_since_last"][visits.client],
        "recent": np.exp2(-past.age / past.horizon_days) * (past.age < 5 * past.horizon_days),
    }
    for name, weights in spans.items():
        held = visits.by_client(weights * (visits.kind == PURCHASE))[customers] @ visits.items @ past.catalogue.category
        profiles[name] = sparse.csr_array(held / (held.sum(1) + 0.1)[:, None])
    return profiles


def sign_features(named: dict[str, tuple[Rates, np.ndarray]], past: Past, rows: np.ndarray) -> Features:
    """How strongly each customer's visits point to some columns of the rates. Those before a purchase are spent."""
    visits, features = past.visits, {}
    customers, places = np.unique(rows, return_inverse=True)
    is_open = past.age < past.activity["purchase_days_since_last"][visits.client]
    for kind in past.catalogue.kinds_of_signs:
        is_latest = past.age == past.activity[f"{KINDS[kind]}_days_since_last"][visits.client]
        spans = {f"{days}d": np.exp2(-past.age / days) * (past.age < 5 * days) for days in HALF_LIVES_DAYS}
        for name, weights in (spans | {"latest": is_latest}).items():
            items = visits.by_client(weights * is_open * (visits.kind == kind))[customers] @ visits.items
            for prefix, (rates, columns) in named.items():
                for mark, each in {"": rates.plain, "strong_": rates.squared}.items():
                    found = picked_product(items, each[kind], places, columns)
                    features[f"{KINDS[kind]}_{mark}{prefix}_{name}"] = found
    return features


def _shares(contents: sparse.csr_array, counts: np.ndarray) -> sparse.csr_array:
    """From visits by anything, to that by visits: each visit's share of all that have it."""
    return sparse.csr_array((contents / (counts @ contents + PRIOR_VISITS)).T, dtype=np.float32)
