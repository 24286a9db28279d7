"""The behaviour features: activity, SVD factors and label history at any cut-off."""

from functools import partial

import numpy as np
import polars as pl
import polars.selectors as cs

from ubp_platform.features.dataset import Dataset
from ubp_platform.features.items import SVD_HALF_LIFE_DAYS
from ubp_platform.features.label_history import label_matrix
from ubp_platform.features.linear import unit_rows, weighted_sums
from ubp_platform.threads import in_threads

FACTOR_COLUMNS = cs.matches(r"_factor_\d+$")
LABEL_HISTORY_COLUMNS = cs.starts_with("purchases_of_top_")
FACTOR_FIELDS = {"purchase": ("product", "category", "price"), "cart": ("product",), "view": ("product", "url")}


def activity_features(data: Dataset, snapshots: pl.DataFrame) -> pl.DataFrame:
    """One row for each snapshot, in order, for the event types that training saw."""
    activity = data.sql_features("activity_features", snapshots)
    seen = tuple(f"{event_type}_" for event_type in data.item_vectors.event_types)
    return activity.select(name for name in activity.columns if name.startswith(seen))


def behaviour_features(data: Dataset, snapshots: pl.DataFrame) -> pl.DataFrame:
    def compute() -> pl.DataFrame:
        return activity_features(data, snapshots).hstack(_factors_and_label_history(data, snapshots))

    return data.cached_table("behaviour_features", snapshots, compute)


def _factors_and_label_history(data: Dataset, snapshots: pl.DataFrame) -> pl.DataFrame:
    """The customer's SVD factors, then their own decayed purchases of each candidate label."""
    vectors = data.item_vectors
    factored = [
        (event_type, field, data.cached(("spread", field), partial(vectors.spread, field, data.item_places)))
        for event_type, fields in FACTOR_FIELDS.items()
        for field in fields
        if event_type in vectors.event_types and len(vectors.vocabularies[field]) > 1
    ]
    names = [
        f"{kind}_{field}_factor_{n + 1}" for kind, field, _ in factored for n in range(vectors.factors[field].shape[1])
    ]
    candidates = data.candidates
    labels = label_matrix(data)[:, 1:]
    names += [
        f"purchases_of_top_{attribute}_{rank + 1}" for attribute, rank in candidates["attribute", "position"].rows()
    ]

    values = np.zeros((len(snapshots), len(names)), np.float32, order="F")  # as the frame will hold them
    history, items = data.history, len(data.items)

    def fill(chunk: pl.DataFrame) -> None:
        past = history.of(chunk)
        counts = {
            kind: past.decayed_counts(SVD_HALF_LIFE_DAYS, items, kind)
            for kind in {"purchase", *(kind for kind, _, _ in factored)}
        }
        parts = [
            unit_rows(weighted_sums((counts[kind] @ spread).log1p(), vectors.factors[field]))
            for kind, field, spread in factored
        ]
        values[chunk["index"].to_numpy()] = np.hstack([*parts, (counts["purchase"] @ labels).toarray()])

    in_threads(fill, history.chunks(snapshots.with_row_index()))
    return pl.DataFrame(values, names, orient="row")
