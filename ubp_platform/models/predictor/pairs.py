"""The features of (client, label) pairs. Pair i is the client in `rows[i]` and the label in `columns[i]`."""

import numpy as np
from scipy import sparse

from ubp_platform.features.linear import unit_rows
from ubp_platform.models.predictor.market import LabelFacts, Market, compact, ease_inputs
from ubp_platform.models.predictor.past import Features, Past, rhythm
from ubp_platform.models.predictor.visits import KINDS, PURCHASE

BRIEF_HISTORY = ("days_decayed_3d", "days_decayed_30d", "days", "days_since_last")  # of visits that are not purchases


def pair_features(market: Market, labels: LabelFacts, past: Past, rows: np.ndarray, columns: np.ndarray) -> Features:
    features = {name: values[rows] for name, values in market.client_features(past).items()}
    features |= {f"label_{name}": values.astype(np.float32)[columns] for name, values in labels.features.items()}
    for kind in past.catalogue.kinds:
        history = _own_history(past, kind, labels.members, rows, columns)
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


def _own_history(past: Past, kind: int, members: sparse.csr_array, rows: np.ndarray, columns: np.ndarray) -> Features:
    """The rhythm of the client's visits that held the label."""
    visits, chosen = past.visits, np.flatnonzero(past.visits.kind == kind)
    holds = (visits.items[chosen] @ members).tocsc()  # by label, then client, then day
    visit = chosen[holds.indices]
    keys = np.arange(holds.shape[1]).repeat(np.diff(holds.indptr)) * visits.clients + visits.client[visit]
    starts, ends = (np.searchsorted(keys, columns * visits.clients + rows + step) for step in (0, 1))
    history = rhythm(past.age[visit], starts, ends - starts)
    if kind != PURCHASE:
        return {name: history[name] for name in BRIEF_HISTORY}
    later = np.cumsum(np.bincount(visits.client[chosen], minlength=visits.clients)) - 1
    has, history["orders_since"] = ends > starts, np.full(len(rows), np.nan, np.float32)
    history["orders_since"][has] = later[rows[has]] - holds.indices[ends[has] - 1]
    return history


def _affinities(market: Market, labels: LabelFacts, past: Past, rows: np.ndarray, columns: np.ndarray) -> Features:
    """How well the label goes with the rest of the client's history: by co-purchase, by name and by category."""
    clients, rows = np.unique(rows, return_inverse=True)
    long, short = (profile[clients][:, market.popular] for profile in (past.long, past.short))
    link, features = labels.link[columns], {}
    cells = rows * (labels.link.max() + 1) + link
    unlinked = np.where(link < 0, np.nan, 0).astype(np.float32)

    def score(profiles: sparse.csr_array | np.ndarray, similarity: np.ndarray) -> np.ndarray:
        return np.asarray((profiles @ similarity).take(cells) + unlinked)

    for profile, names in ((long, ("long", "recent")), (short, ("short",))):
        inputs, totals = compact(profile), profile.sum(1)[rows] + 0.3
        for name in names:
            features[f"similar_{name}"] = score(inputs, labels.similarities[name])
            features[f"similar_{name}_mean"] = features[f"similar_{name}"] / totals
    inputs = ease_inputs(long)
    features |= {name: score(inputs, labels.similarities[name]) for name in ("ease_long", "ease_recent")}
    if len(past.catalogue.kinds) > 1:
        features["similar_closest"] = score(short, labels.similarities["long"] ** 3)  # such as a product's own page

    categories, cells = past.categories[clients], rows * labels.members.shape[1] + columns
    features["in_category"] = (categories @ labels.categories.T).toarray().take(cells)
    features["in_category_share"] = features["in_category"] / (categories.sum(1)[rows] + 0.5)
    return features | {"similar_name": (past.text[clients] @ unit_rows(labels.text).T).take(cells)}
