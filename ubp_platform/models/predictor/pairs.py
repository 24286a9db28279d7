"""The features of (client, label) pairs. Pair i is the client in `rows[i]` and the label in `columns[i]`.

The two may broadcast. A feature then has no more values than it needs: a client's is not repeated for each label.
"""

import numpy as np
from scipy import sparse

from ubp_platform.features.linear import pair_products
from ubp_platform.models.predictor.market import LabelFacts, Market
from ubp_platform.models.predictor.past import Features, Past, rhythm
from ubp_platform.models.predictor.visits import KINDS, PURCHASE

BRIEF_HISTORY = ("days_decayed_3d", "days_decayed_30d", "days", "days_since_last")  # of visits that are not purchases
PROFILES = {  # which of the client's profiles each collaborative score reads
    "similar_long": "long",
    "similar_recent": "long",
    "similar_short": "short",
    "ease_long": "ease",
    "ease_recent": "ease",
}


def pair_features(market: Market, labels: LabelFacts, past: Past, rows: np.ndarray, columns: np.ndarray) -> Features:
    features = {name: values[rows] for name, values in market.client_features(past).items()}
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
    return features | _affinities(market, labels, past, rows, columns)


def own_history(past: Past, kind: int, members: sparse.csr_array, rows: np.ndarray, columns: np.ndarray) -> Features:
    """The rhythm of the client's visits that held the label."""
    visits, chosen = past.visits, np.flatnonzero(past.visits.kind == kind)
    holds = (visits.items[chosen] @ members).tocsc()  # by label, then client, then day
    visit = chosen[holds.indices]
    keys = np.arange(holds.shape[1]).repeat(np.diff(holds.indptr)) * visits.clients + visits.client[visit]
    wanted = columns * visits.clients + rows
    starts, counts = _runs(keys, wanted.ravel())
    history = rhythm(past.age[visit], starts, counts)
    if kind != PURCHASE:
        return {name: history[name].reshape(wanted.shape) for name in BRIEF_HISTORY}
    later = np.cumsum(np.bincount(visits.client[chosen], minlength=visits.clients)) - 1
    has, history["orders_since"] = np.flatnonzero(counts), np.full(len(counts), np.nan, np.float32)
    last = starts[has] + counts[has] - 1
    history["orders_since"][has] = later[visits.client[visit[last]]] - holds.indices[last]
    return {name: values.reshape(wanted.shape) for name, values in history.items()}


def _runs(keys: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each wanted key begins among the sorted ones, and how often it is there. Most are not."""
    starts, counts, has = np.zeros_like(wanted), np.zeros_like(wanted), np.flatnonzero(np.isin(wanted, keys))
    starts[has] = np.searchsorted(keys, wanted[has])
    counts[has] = np.searchsorted(keys, wanted[has], "right") - starts[has]
    return starts, counts


def _affinities(market: Market, labels: LabelFacts, past: Past, rows: np.ndarray, columns: np.ndarray) -> Features:
    """How well the label goes with the rest of the client's history: by co-purchase, by name and by category."""
    clients, places = np.unique(rows, return_inverse=True)
    profiles, link, features = market.similarity.profiles(past, clients), labels.link[columns], {}
    cells, unlinked = places * (labels.link.max() + 1) + link, np.where(link < 0, np.float32("nan"), np.float32(0))
    for name, profile in PROFILES.items():
        features[name] = (profiles[profile] @ labels.weights[name]).take(cells) + unlinked
        if profile != "ease":
            features[f"{name}_mean"] = features[name] / (profiles[profile].sum(1) + 0.3)[places]
    if len(past.catalogue.kinds_with_items) > 1:  # the cube picks out the closest item, such as a product's own page
        features["similar_closest"] = (profiles["short"] @ labels.weights["similar_long"] ** 3).take(cells) + unlinked

    client, category = np.broadcast_arrays(rows, labels.category[columns])
    features["in_category"] = np.full(client.shape, np.nan, np.float32)
    if (has := category >= 0).any():
        features["in_category"][has] = past.categories[client[has], category[has]]
    features["in_category_share"] = features["in_category"] / (past.categories.sum(1) + 0.5)[rows]
    return features | {"similar_name": pair_products(past.text, labels.text, rows, columns)}
