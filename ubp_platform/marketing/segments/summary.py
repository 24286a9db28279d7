"""A row for each segment, in a marketer's terms."""

from collections import Counter
from typing import Any

import polars as pl

from ubp_platform.marketing.segments.centres import MAX_FITTED
from ubp_platform.schema import ORDER_EVENTS
from ubp_platform.warehouse.engine import Warehouse

TYPICAL_PRODUCTS, MIN_PRODUCT_BUYERS = 3, 3
MIN_REACH = 0.4  # of a typical product, against the segment's best seller


def summarise(events: Warehouse, clients: pl.DataFrame, churn: pl.DataFrame) -> pl.DataFrame:
    """`orders` and `days_since_last` are the median buyer's, and `churn` is the buyers' mean."""
    lines = events.scan("events").filter(pl.col("event_type").is_in(ORDER_EVENTS))
    revenue = lines.group_by("client_id").agg(revenue=pl.col("amount").cast(pl.Float64).sum())
    names = {"active_days": "orders", "days_since_last": "days_since_last", "days_since_first": "days_since_first"}
    activity = events.scan("activity_features").filter(pl.col("purchase_ever") > 0)
    activity = activity.select("client_id", **{name: f"purchase_{column}" for column, name in names.items()})
    rows = clients.lazy().join(revenue, "client_id", "left").join(activity, "client_id", "left")
    each = rows.join(churn.lazy().select("client_id", churn="probability"), "client_id", "left").collect(
        engine="streaming"
    )
    has_revenue = each["revenue"].sum() > 0 and not events.config.source.challenge  # whose prices are buckets
    measures = list(names.values())
    segments = (
        each.with_columns((pl.col(measures).rank() / pl.col(measures).count()).name.suffix("_rank"))
        .group_by("segment")
        .agg(
            pl.col(*measures, "^.*_rank$").median(),
            clients=pl.len(),
            share=pl.len() / len(each),
            buyers=pl.col("orders").count() / pl.len(),
            revenue_share=pl.col("revenue").sum() / each["revenue"].sum() if has_revenue else pl.lit(None, pl.Float64),
            churn=pl.col("churn").mean(),
        )
        .join(_typical_products(events, clients), "segment", "left")
        .with_columns(pl.col("typical_products").fill_null([]))
        .sort("segment")
    )
    shown = ("clients", "share", "revenue_share", "churn", "orders", "days_since_last", "typical_products")
    return segments.select("segment", pl.Series("name", _names(segments.to_dicts())), *shown)


def _typical_products(events: Warehouse, clients: pl.DataFrame) -> pl.DataFrame:
    """Those that many in the segment buy, and more of them than elsewhere."""
    sample = clients.gather_every(len(clients) // MAX_FITTED + 1).with_columns(size=pl.len().over("segment"))
    bought = events.scan("events").filter(event_type="purchase").join(sample.lazy(), "client_id")
    named = bought.drop("name").join(events.scan("products").select("product_id", "name"), "product_id")
    pairs = named.select(
        "client_id", "segment", "size", product=pl.coalesce("name", pl.col("product_id").cast(pl.String))
    )
    counts = pairs.unique().group_by("segment", "size", "product").len().collect(engine="streaming")
    inside, overall = pl.col("len") / pl.col("size"), pl.col("len").sum().over("product") / len(sample)
    ranked = counts.with_columns(weight=inside * (inside / overall).log())
    ranked = ranked.filter(pl.col("len") >= (MIN_REACH * pl.col("len").max().over("segment")).clip(MIN_PRODUCT_BUYERS))
    # A segment of light buyers is below the shop's rate in everything, and is told by its best sellers.
    ranked = ranked.sort(pl.col("weight").clip(0), "len", "product", descending=[True, True, False])
    return ranked.group_by("segment").agg(typical_products=pl.col("product").head(TYPICAL_PRODUCTS))


def _names(segments: list[dict[str, Any]]) -> list[str]:
    """Segments that behave alike are told apart by a product that the others are not named for."""
    habits, names = list(map(_habit, segments)), list[str]()
    for segment, habit in zip(segments, habits, strict=True):
        choices = (
            [habit] if Counter(habits)[habit] == 1 else [f"{habit}: {each}" for each in segment["typical_products"]]
        )
        names.append(next((name for name in choices if name not in names), f"{habit} {segment['segment']}"))
    return names


def _habit(segment: dict[str, Any]) -> str:
    """From where its median buyer stands among all buyers."""
    if segment["buyers"] < 0.5:
        return "Yet to buy"
    how_often = "regular" if segment["orders_rank"] > 0.55 else "occasional"
    how_often = "one-time" if segment["orders"] < 1.5 else "frequent" if segment["orders_rank"] > 0.8 else how_often
    if segment["days_since_last_rank"] > 0.7:
        state = "lapsed "
    elif segment["days_since_first_rank"] < 0.25:
        state = "new "
    else:
        state = "high-value " * ((segment["revenue_share"] or 0) > 2 * segment["share"])
    return f"{state}{how_often} buyers".capitalize()
