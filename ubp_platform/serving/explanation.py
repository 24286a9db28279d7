"""Why a customer has their scores."""

from dataclasses import dataclass

import polars as pl

from ubp_platform.warehouse.engine import Warehouse

ATTRIBUTES = {"propensity_sku": "product_id", "propensity_category": "category", "propensity_price": "price_bucket"}
TOP_LABELS, RECENT_EVENTS = 3, 10


@dataclass(frozen=True)
class Explanation:
    scores: pl.DataFrame
    """`task`, `label`, `probability`, `times_bought` (their past purchases of the label) and the label's `meaning`."""
    recent_events: pl.DataFrame
    reasons: pl.DataFrame
    """`rank`, `theme`, `reason` and `effect`, as `Profiles.reasons` gives them."""


def explain(
    warehouse: Warehouse, client_id: str | int, predictions: dict[str, pl.DataFrame], reasons: pl.DataFrame
) -> Explanation:
    events = warehouse.scan("events").filter(client_id=client_id).drop("category", "name").collect()
    bought = events.filter(event_type="purchase").join(warehouse.read("catalogue"), "product_id")

    def likeliest(task: str, rows: pl.DataFrame) -> pl.DataFrame:
        label = pl.col(ATTRIBUTES[task]).cast(pl.String) if task in ATTRIBUTES else pl.lit(None, pl.String)
        times = bought.with_columns(label=label).group_by("label").agg(times_bought=pl.len().cast(pl.Int64))
        top = rows.top_k(TOP_LABELS, by="probability").join(times, "label", "left")
        times_bought = pl.when(pl.col("label").is_not_null()).then(pl.col("times_bought").fill_null(0))
        return top.with_columns(times_bought=times_bought, task=pl.lit(task))

    scores = pl.concat(likeliest(task, rows) for task, rows in predictions.items())
    scores = scores.join(_meanings(warehouse), ["task", "label"], "left")

    events = events.join(warehouse.read("products")["product_id", "category", "name"], "product_id", "left")
    recent = events.drop("client_id").sort("occurred_at", "product_id", descending=True).head(RECENT_EVENTS)
    return Explanation(
        scores.select("task", "label", "probability", "times_bought", "meaning").sort(
            "task", "probability", descending=[False, True]
        ),
        recent.select(column.name for column in recent if column.count() or column.name == "occurred_at"),
        reasons.drop("client_id"),
    )


def _meanings(warehouse: Warehouse) -> pl.DataFrame:
    """A product's name, and the prices in a bucket. The challenge's names and prices are only codes."""
    lowest = pl.col("lowest_price").cast(pl.Float64).round(2)
    prices = warehouse.read("price_buckets").sort("price_bucket")
    span = pl.concat_str(pl.format("from {}", lowest), pl.format(" to under {}", lowest.shift(-1)), ignore_nulls=True)
    prices = prices.select(task=pl.lit("propensity_price"), label=pl.col("price_bucket").cast(pl.String), meaning=span)
    names = warehouse.read("products").select(
        task=pl.lit("propensity_sku"), label=pl.col("product_id").cast(pl.String), meaning="name"
    )
    return pl.concat([names, prices]).filter(not warehouse.config.source.challenge)
