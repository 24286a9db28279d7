"""Why a client has their scores."""

from dataclasses import dataclass

import polars as pl

from ubp_platform.features.dataset import Dataset
from ubp_platform.features.label_history import label_matrix
from ubp_platform.models.propensity.encoder import PropensityEncoder
from ubp_platform.serving.recommender import purchases

TOP_LABELS, TOP_FEATURES, RECENT_EVENTS = 3, 6, 10


@dataclass(frozen=True)
class Explanation:
    scores: pl.DataFrame
    """`task`, `label`, `probability`, and `times_bought`: their own past purchases of that label."""
    features: pl.DataFrame
    """`feature`, `value`, `typical`, and `effect`: how much higher their churn is than with a typical value."""
    recent_events: pl.DataFrame


def explain(data: Dataset, snapshot: pl.DataFrame, predictions: dict[str, pl.DataFrame]) -> Explanation:
    candidates = data.warehouse.read("candidates")
    bought = purchases(data, snapshot["client_index"].to_numpy(), snapshot["cutoff"][0], float("inf")) @ label_matrix(
        data, candidates
    )
    times = pl.DataFrame({"task": "churn", "label": [None]}, {"task": str, "label": str}).vstack(
        candidates["task", "label"]
    )
    times = times.with_columns(times_bought=bought.toarray()[0].astype(int))
    likeliest = [
        rows.top_k(TOP_LABELS, by="probability").with_columns(task=pl.lit(task)) for task, rows in predictions.items()
    ]
    scores = pl.concat(likeliest).join(times, ["task", "label"], "left", nulls_equal=True)

    model = PropensityEncoder()
    model.load(data.warehouse.locate(model.model_name))
    features = model.churn_effects(data, snapshot).sort(pl.col("effect").abs(), descending=True).head(TOP_FEATURES)

    events = data.warehouse.scan("events").filter(client_id=snapshot["client_id"][0]).drop("category", "name").collect()
    events = events.join(data.warehouse.read("products")["product_id", "category", "name"], "product_id", "left")
    recent = events.drop("client_id").sort("occurred_at", "product_id", descending=True).head(RECENT_EVENTS)
    return Explanation(
        scores.select("task", "label", "probability", "times_bought").sort(
            "task", "probability", descending=[False, True]
        ),
        features,
        recent.select(column.name for column in recent if column.count() or column.name == "occurred_at"),
    )
