"""Pages, searches and carts as signs of what will be bought. The log says what each leads to; no id need match."""

from functools import cached_property

import numpy as np
from scipy import sparse

from ubp_platform.features.customers import Features, Past
from ubp_platform.features.linear import picked
from ubp_platform.history.events import ranges
from ubp_platform.history.visits import KINDS, PURCHASE, present

PRIOR_VISITS = 5  # that led to nothing, so that a rare page's one sale proves little
HALF_LIVES_DAYS = (3, 14)

Rates = dict[int, sparse.csr_array]  # for each kind of visit, items by labels


class Signs:
    def __init__(self, past: Past) -> None:
        self.past = past

    def rates(self, holds: sparse.csr_array) -> Rates:
        """Of the visits with each item, the share after which the customer bought each label within a horizon.

        `holds` is the sample's visits by labels.
        """
        return {kind: by_item @ present(later @ holds) for kind, (by_item, later) in self._links.items()}

    @cached_property
    def _links(self) -> dict[int, tuple[sparse.csr_array, sparse.csr_array]]:
        """For each kind: items by its visits, and its visits by the purchases that followed."""
        past, visits, links = self.past, self.past.visits, {}
        moment = visits.client * (past.cutoff + past.horizon_days + 2) + visits.day
        purchases = np.flatnonzero(visits.kind == PURCHASE)
        for kind in _kinds(past):
            own = np.flatnonzero(visits.kind == kind)
            first, end = (
                np.searchsorted(moment[purchases], moment[own] + days, "right") for days in (0, past.horizon_days)
            )
            followed, starts = purchases[ranges(first, end - first)], np.r_[0, np.cumsum(end - first)]
            later = sparse.csr_array((np.ones(len(followed), np.float32), followed, starts), (len(own), len(moment)))
            items = visits.items[own]
            links[kind] = sparse.csr_array((items / (items.sum(0) + PRIOR_VISITS)).T, dtype=np.float32), later
        return links


def sign_features(named: dict[str, Rates], past: Past, rows: np.ndarray, columns: np.ndarray) -> Features:
    """How strongly each customer's visits point to each label. Those from before their last purchase are spent."""
    visits, features = past.visits, {}
    customers, places = np.unique(rows, return_inverse=True)
    is_open = past.age < past.activity["purchase_days_since_last"][visits.client]
    for kind in _kinds(past):
        is_latest = past.age == past.activity[f"{KINDS[kind]}_days_since_last"][visits.client]
        spans = {f"{days}d": np.exp2(-past.age / days) * (past.age < 5 * days) for days in HALF_LIVES_DAYS}
        for name, weights in (spans | {"latest": is_latest}).items():
            chosen = visits.by_client(weights * is_open * (visits.kind == kind))[customers]
            chosen.eliminate_zeros()
            items = chosen @ visits.items
            for prefix, rates in named.items():
                features[f"{KINDS[kind]}_{prefix}_{name}"] = picked(items @ rates[kind], places, columns)
                # The square picks out the one telling item, such as a product's own page.
                features[f"{KINDS[kind]}_strong_{prefix}_{name}"] = picked(
                    items @ rates[kind].power(2), places, columns
                )
    return features


def _kinds(past: Past) -> list[int]:
    return [kind for kind in past.catalogue.kinds_with_items if kind != PURCHASE]
