"""The features of (customer, label) pairs. Pair i is the customer in `rows[i]` and the label in `columns[i]`.

They may instead be an `np.ogrid` of every label by every customer. A feature then has no more values than it
needs: a customer's is not repeated for each label.
"""

import numpy as np
from scipy import sparse

from ubp_platform.features.customers import Features, Past, rhythm
from ubp_platform.features.linear import is_grid, pair_products, picked, weighted_sums
from ubp_platform.features.shop_statistics import LabelFacts, ShopStatistics
from ubp_platform.features.signs import sequel_profiles, sign_features
from ubp_platform.history.visits import KINDS, PURCHASE

BRIEF_HISTORY = ("days_decayed_3d", "days_decayed_30d", "days", "days_since_last")  # of visits that are not purchases
PROFILES = {  # which of the customer's profiles each collaborative score reads
    "similar_long": "long",
    "similar_recent": "long",
    "similar_short": "short",
    "ease_long": "ease",
    "ease_recent": "ease",
}


def pair_features(
    statistics: ShopStatistics, labels: LabelFacts, past: Past, rows: np.ndarray, columns: np.ndarray
) -> Features:
    features = {name: values[rows] for name, values in statistics.client_features(past).items()}
    features |= {f"label_{name}": values.astype(np.float32)[columns] for name, values in labels.features.items()}
    for kind in past.catalogue.kinds_with_items:
        history = own_history(past, kind, labels.members, rows, columns)
        features |= {f"own_{KINDS[kind]}_{name}": values for name, values in history.items()}
    own, everything = features["own_purchase_days_decayed_100d"], features["purchase_days_decayed_100d"]
    lately = features["purchase_days_decayed_30d"]
    features |= {
        "own_share_100d": own / (everything + 1),
        "own_share_30d": features["own_purchase_days_decayed_30d"] / (lately + 0.5),
        "expected_days": lately * (own + 2 * features["label_share_30d"]) / (everything + 2),
        "price_gap": features["label_price_bucket"] - features["purchase_mean_price_bucket"],
    }
    signs = {"signs": (labels.signs, columns), "category_signs": (labels.category_signs, labels.sign_column[columns])}
    return features | sign_features(signs, past, rows) | _affinities(statistics, labels, past, rows, columns)


def own_history(past: Past, kind: int, members: sparse.csr_array, rows: np.ndarray, columns: np.ndarray) -> Features:
    """The rhythm of the customer's visits that held the label."""
    visits, chosen = past.visits, np.flatnonzero(past.visits.kind == kind)
    holds = (visits.items[chosen] @ members).tocsc()  # by label, then customer, then day
    visit = chosen[holds.indices]
    keys = np.arange(holds.shape[1]).repeat(np.diff(holds.indptr)) * visits.clients + visits.client[visit]
    starts = np.flatnonzero(np.diff(keys, prepend=-1))
    pairs, runs = _found(keys[starts], rows, columns, visits.clients)
    counts = np.diff(starts, append=len(keys))[runs]
    history = rhythm(past.age[visit], np.r_[starts[runs], 0], np.r_[counts, 0])  # the last stands for no history
    if kind == PURCHASE:
        later = np.cumsum(np.bincount(visits.client[chosen], minlength=visits.clients)) - 1
        last = starts[runs] + counts - 1
        history["orders_since"] = np.r_[later[visits.client[visit[last]]] - holds.indices[last], np.nan]

    def spread(values: np.ndarray) -> np.ndarray:
        every = np.full(np.broadcast(rows, columns).shape, values[-1], np.float32)
        every.put(pairs, values[:-1])
        return every

    return {name: spread(history[name]) for name in (history if kind == PURCHASE else BRIEF_HISTORY)}


def _found(keys: np.ndarray, rows: np.ndarray, columns: np.ndarray, clients: int) -> tuple[np.ndarray, np.ndarray]:
    """Which pairs are among the sorted keys, and where. Most are not."""
    if is_grid(rows, columns):
        return keys, np.arange(len(keys))
    wanted = columns * clients + rows
    places = np.searchsorted(keys, wanted)
    pairs = np.flatnonzero(np.append(keys, -1)[places] == wanted)
    return pairs, places[pairs]


def _affinities(
    statistics: ShopStatistics, labels: LabelFacts, past: Past, rows: np.ndarray, columns: np.ndarray
) -> Features:
    """How well the label goes with the rest of the customer's history: by co-purchase, sequel, name and category."""
    clients, places = np.unique(rows, return_inverse=True)
    profiles, link, features = statistics.similarity.profiles(past, clients), labels.link[columns], {}

    def scores(profile: str, weights: np.ndarray) -> np.ndarray:
        found = picked(weighted_sums(profiles[profile], weights), places, link)
        return np.where(link < 0, np.float32("nan"), found) if link.min(initial=0) < 0 else found

    for name, profile in (each for each in PROFILES.items() if each[0] in labels.weights):
        features[name] = scores(profile, labels.weights[name])
        if profile != "ease":
            features[f"{name}_mean"] = features[name] / (profiles[profile].sum(1) + 0.3)[places]
    if len(past.catalogue.kinds_with_items) > 1:  # the cube picks out the closest item, such as a product's own page
        cosines = labels.weights["similar_long"]
        features["similar_closest"] = scores("short", cosines * cosines * cosines)
    for name, categories in sequel_profiles(past, clients).items():
        profiles[name] = categories
        features[f"sequel_{name}"] = scores(name, labels.weights["sequels"])
        features[f"sequel_{name}_lift"] = features[f"sequel_{name}"] / labels.features["share_100d"][columns]

    category = labels.category[columns]
    held = (
        picked(past.categories, rows, category.clip(0)) if (category >= 0).any() else np.zeros(rows.shape, np.float32)
    )
    features["in_category"] = np.where(category < 0, np.float32("nan"), held)
    features["in_category_share"] = features["in_category"] / (past.categories.sum(1) + 0.5)[rows]
    return features | {"similar_name": pair_products(past.text, labels.text, rows, columns)}
