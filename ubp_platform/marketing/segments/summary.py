"""A row for each segment, in a marketer's terms."""

from collections import Counter
from typing import Any

import polars as pl

from ubp_platform.features.attributes import Attributes, attributes_today
from ubp_platform.marketing.segments.centres import MAX_FITTED
from ubp_platform.schema import ORDER_EVENTS
from ubp_platform.warehouse.engine import Warehouse

TYPICAL_PRODUCTS, MIN_PRODUCT_BUYERS = 3, 3
MIN_REACH = 0.4  # of a typical product, against the best seller of those that the segment buys more than others do
MIN_BUYERS = 0.5  # the share of a segment, below which its typical buyer says nothing of it
MIN_SHARE, MIN_LIFT, MIN_DEVIATIONS = 0.05, 1.2, 3.5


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
        .join(_typical_attributes(events, clients), "segment", "left")
        .with_columns(pl.col("^typical_.*$", "named_products").fill_null([]))
        .with_columns(pl.when(pl.col("buyers") >= MIN_BUYERS).then(pl.col("orders", "days_since_last")))
        .sort("segment")
    )
    shown: tuple[str, ...] = (
        "clients",
        "share",
        "revenue_share",
        "churn",
        "orders",
        "days_since_last",
        "typical_products",
    )
    shown += ("typical_attributes",) * bool(events.config.source.attributes)
    return segments.select("segment", pl.Series("name", _names(segments.to_dicts())), *shown)


def _typical_products(events: Warehouse, clients: pl.DataFrame) -> pl.DataFrame:
    """By their names, or else their ids. Only those that have a name in words can name a segment."""
    sample = clients.gather_every(len(clients) // MAX_FITTED + 1)
    bought = events.scan("events").filter(event_type="purchase").join(sample.lazy(), "client_id")
    named = bought.drop("name").join(events.scan("products").select("product_id", "name"), "product_id")
    code = pl.col("product_id").cast(pl.String)
    is_in_words = (pl.col("name") != code) & pl.col("name").str.contains(r"(^|\s)\W*\p{L}{2,}\W*(\s|$)")
    pairs = named.select(
        "client_id", "segment", thing=pl.coalesce("name", code), is_in_words=is_in_words.fill_null(False)
    )
    typical = _typical(pairs, sample, "is_in_words")
    return typical.group_by("segment").agg(
        typical_products=pl.col("thing").head(TYPICAL_PRODUCTS),
        named_products=pl.col("thing").filter("is_in_words").head(TYPICAL_PRODUCTS),
    )


def _typical_attributes(events: Warehouse, clients: pl.DataFrame) -> pl.DataFrame:
    """Such as "Country Germany", or "age above 41", which is the median."""
    known = attributes_today(events).join(clients, "client_id")
    parts = [known.select("client_id", "segment", thing=pl.lit(None, pl.String)).clear()]
    for name in Attributes.read(events).feature_names:  # the others only say again what the customers did
        values = pl.lit(known[name])
        if (median := known[name].quantile(0.5) if known[name].dtype.is_numeric() else None) is not None:
            values = (values > median).replace_strict({True: f"above {median:g}", False: f"up to {median:g}"})
        parts.append(known.select("client_id", "segment", thing=f"{name} " + values.cast(pl.String)).drop_nulls())
    typical = _typical(pl.concat(parts).lazy(), clients)
    return typical.group_by("segment").agg(typical_attributes=pl.col("thing").head(TYPICAL_PRODUCTS))


def _typical(pairs: pl.LazyFrame, clients: pl.DataFrame, *facts: str) -> pl.DataFrame:
    """The things that many in a segment have, and clearly more of them than of the others. The most telling first."""
    counts = pairs.unique().group_by("segment", "thing", *facts).len().collect(engine="streaming")
    counts = counts.join(clients.group_by("segment").len("size"), "segment")
    having, size, overall = pl.col("len"), pl.col("size"), pl.col("len").sum().over("thing") / len(clients)
    inside, outside = having / size, (overall * len(clients) - having) / (len(clients) - size)
    noise = (overall * (1 - overall) * (1 / size + 1 / (len(clients) - size))).sqrt()
    more = counts.with_columns(weight=inside * (inside / overall).log()).filter(
        (inside > MIN_LIFT * outside) & (inside - outside > MIN_DEVIATIONS * noise)
    )
    common = more.filter(
        having >= (MIN_REACH * having.max().over("segment")).clip(MIN_PRODUCT_BUYERS), inside >= MIN_SHARE
    )
    return common.sort("weight", "len", "thing", descending=[True, True, False])


def _names(segments: list[dict[str, Any]]) -> list[str]:
    """Segments that behave alike are told apart by what is typical of each, or else by their own figures."""
    habits, names = list(map(_habit, segments)), list[str]()
    for segment, habit in zip(segments, habits, strict=True):
        marks = [*segment["named_products"], *segment["typical_attributes"]]
        if segment["orders"]:
            marks.append(f"last order about {segment['days_since_last']:.0f} days ago")
        choices = [habit] if Counter(habits)[habit] == 1 else [f"{habit}: {each}" for each in marks]
        names.append(next((name for name in choices if name not in names), f"{habit} {segment['segment']}"))
    return names


def _habit(segment: dict[str, Any]) -> str:
    """From where its median buyer stands among all buyers."""
    if segment["buyers"] < MIN_BUYERS:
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
