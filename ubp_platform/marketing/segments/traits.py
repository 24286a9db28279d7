"""The named features in which each segment differs most from the rest."""

import numpy as np
import polars as pl
import polars.selectors as cs

from ubp_platform.features.linear import signed_log
from ubp_platform.marketing.segments.centres import MAX_FITTED
from ubp_platform.warehouse.engine import Warehouse

TRAITS = 5
MAX_CORRELATION = 0.9


def named_features(events: Warehouse, clients: pl.DataFrame) -> tuple[np.ndarray, pl.DataFrame]:
    """Segments and features of a sample of the clients, with each ranked category or page called by its name."""
    sample = clients.gather_every(len(clients) // MAX_FITTED + 1).lazy()
    activity, aggregated = (events.scan(name) for name in ("activity_features", "aggregated_features"))
    rows = (
        sample.join(activity, "client_id").join(aggregated, "client_id").sort("client_id").collect(engine="streaming")
    )
    ranked = events.read("top_values").rows()
    names = {
        f"{kind}_{'url' if kind == 'view' else 'category'}_{rank}_count": f"{kind} count: {value}"
        for kind, rank, value in ranked
    }
    features = rows.drop("client_id", "cutoff", "segment", cs.ends_with("_right", "_price") | cs.contains("query_mean"))
    return rows["segment"].to_numpy(), features.rename(names, strict=False)


def describe(segments: np.ndarray, features: pl.DataFrame) -> pl.DataFrame:
    """A row for each segment and trait. A feature that only repeats an earlier trait is passed over."""
    features = features.select(column.name for column in features if column.n_unique() > 1)
    raw = features.to_numpy()
    logs = signed_log(raw)
    scaled = (logs - logs.mean(0)) / logs.std(0)
    correlation = np.abs(scaled.T @ scaled) / len(scaled)
    rows = []
    for segment in np.unique(segments):
        inside, traits = segments == segment, list[int]()
        for column in np.argsort(-np.abs(scaled[inside].mean(0))):
            if len(traits) < TRAITS and (correlation[column, traits] < MAX_CORRELATION).all():
                traits.append(column)
        rows += [
            (segment, inside.sum(), features.columns[at], raw[inside, at].mean(), raw[:, at].mean()) for at in traits
        ]
    columns = {"segment": int, "clients": int, "feature": str, "segment_mean": float, "overall_mean": float}
    return pl.DataFrame(rows, columns, orient="row")
