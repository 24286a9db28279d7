"""Why a buyer's churn is high or low, in sentences with their own numbers.

The churn trees' SHAP values are added up by theme. The largest effects are then shown in the customer's figures.
"""

import re
from collections.abc import Callable
from datetime import date
from typing import Any

import numpy as np
import polars as pl

from ubp_platform.features.customers import Past
from ubp_platform.schema import CORRECTIONS, ORDER_EVENTS
from ubp_platform.tasks.predictor import DayPredictor

Facts = dict[str, Any]


def _count(number: float, thing: str) -> str:
    return f"{number:,.0f} {thing}{'' if round(number) == 1 else 's'}" if number else f"no {thing}s"


def _ago(days: int) -> str:
    return "yesterday" if days == 1 else f"{days} days ago"


def _recency(facts: Facts) -> str:
    gap = facts["gap"]
    usual = "it is their only one" if gap is None else "usually daily" if gap < 1.5 else f"usually every {gap:.0f} days"
    return f"Last order {_ago(facts['since_last'])}; {usual}"


def _other_events(kind: str, thing: str) -> Callable[[Facts], str]:
    def sentence(facts: Facts) -> str:
        latest = f", the latest {_ago(facts[f'since_{kind}'])}" if facts[kind] else ""
        return _count(facts[kind], thing) + latest

    return sentence


# The first pattern that fits a feature's name gives its theme.
THEMES: dict[str, tuple[str, Callable[[Facts], str]]] = {
    "returns": ("return_.*", _other_events("return", "returned line")),
    "adjustments": ("adjustment_.*", _other_events("adjustment", "adjustment")),
    "carts": ("cart_.*", _other_events("cart", "cart addition")),
    "browsing": ("browse_.*", _other_events("browse", "browsing event")),
    "recency": (".*(since_(second_|third_)?last|gap).*", _recency),
    "spend": (
        ".*amount.*",
        lambda facts: f"Spent {facts['spend_90']:,.0f} in the last 90 days; {facts['order_value']:,.0f} an order",
    ),
    "recent_orders": (
        r".*(decayed_(3|10|30)d|recent_window_share)",
        lambda facts: f"{_count(facts['orders_30'], 'order')} in the last 30 days",
    ),
    "order_size": (
        ".*(events|size).*",
        lambda facts: f"{_count(facts['lines'], 'line')} in all, and {facts['last_lines']:,} in the last order",
    ),
    "time_of_month": (
        ".*time_of_month.*",
        lambda facts: f"{facts['month_share']:.0%} of their orders fell in this part of a month",
    ),
    "prices": (
        ".*price_bucket",
        lambda facts: f"What they buy costs more than about {facts['purchase_mean_price_bucket']:.0f}% of the range",
    ),
    "products": (
        "items_.*|distinct_items|repeat_share",
        lambda facts: f"Has bought {_count(facts['products'], 'product')}",
    ),
    "loyalty": (
        ".*",
        lambda facts: f"{_count(facts['orders'], 'order')} in {_count(facts['since_first'], 'day')} as a customer",
    ),
}
COLUMNS = pl.Schema({"rank": pl.Int64, "theme": pl.String, "reason": pl.String, "effect": pl.Float64})


def churn_reasons(predictor: DayPredictor, snapshots: pl.DataFrame, count: int) -> pl.DataFrame:
    """For each past buyer. `effect` is in log-odds against the average buyer, and positive where it raises churn."""
    now, fitted = predictor.now, predictor.fitted["churn"]
    names = fitted.trees.feature_name()
    themes = [next(theme for theme, (pattern, _) in THEMES.items() if re.fullmatch(pattern, name)) for name in names]
    used, nobody = list(dict.fromkeys(themes)), snapshots.select("client_id").clear().hstack(COLUMNS.to_frame())

    def of_chunk(chunk: pl.DataFrame, past: Past) -> pl.DataFrame:
        features, rows = now.statistics.client_features(past), []
        effects = fitted.contributions(features) @ np.equal.outer(themes, used)
        for facts, own, price in zip(chunk.to_dicts(), effects, features["purchase_mean_price_bucket"], strict=True):
            largest = [at for at in np.argsort(-abs(own)) if used[at] != "prices" or price >= 0]
            for rank, at in enumerate(largest[:count], 1):
                sentence = THEMES[used[at]][1](facts | {"purchase_mean_price_bucket": price})
                rows.append((facts["client_id"], rank, used[at], sentence[0].upper() + sentence[1:], own[at]))
        return pl.DataFrame(rows, nobody.schema, orient="row")

    warehouse, is_wanted = now.shop.data.warehouse, pl.col("client_id").is_in(snapshots["client_id"].implode())
    facts = pl.concat(
        _facts(warehouse.scan("events", shard).filter(is_wanted), now.date, now.horizon_days)
        for shard in warehouse.filled_shards(is_wanted) or [0]
    )
    buyers = snapshots.join(facts, "client_id", maintain_order="left")
    return pl.concat([nobody, *now.for_each_chunk(buyers, of_chunk)])


def _facts(events: pl.LazyFrame, as_of: date, horizon_days: int) -> pl.DataFrame:
    """Of each buyer. As for the trees, an order is a day with a purchase."""
    kind, age, day = pl.col("event_type"), pl.col("age"), pl.col("occurred_at").dt.date()
    is_purchase, amount = kind == "purchase", pl.col("amount").cast(pl.Float64)
    orders, paid = age.filter(is_purchase).unique().sort(), kind.is_in(ORDER_EVENTS)
    others = {name: kind == name for name in (*CORRECTIONS, "cart")} | {"browse": ~kind.is_in([*ORDER_EVENTS, "cart"])}
    days_of_month = day.filter(is_purchase).unique().dt.day().cast(pl.Int64)
    return (
        events.with_columns(age=(pl.lit(as_of) - day).dt.total_days())
        .group_by("client_id")
        .agg(
            orders=orders.len(),
            since_last=orders.min(),
            since_first=orders.max(),
            gap=orders.diff().median(),
            orders_30=(orders <= 30).sum(),
            lines=is_purchase.sum(),
            last_lines=(is_purchase & (age == orders.min())).sum(),
            products=pl.col("product_id").filter(is_purchase).drop_nulls().n_unique(),
            spend_90=amount.filter(paid & (age <= 90)).sum().clip(0),
            order_value=amount.filter(paid).sum().clip(0) / orders.len(),
            month_share=((days_of_month - as_of.day) % 31 < min(horizon_days, 15)).mean(),
            **{name: is_one.sum() for name, is_one in others.items()},
            **{f"since_{name}": age.filter(is_one).min() for name, is_one in others.items()},
        )
        .filter(pl.col("orders") > 0)
        .collect()
    )
