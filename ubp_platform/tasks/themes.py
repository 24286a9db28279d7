"""What a reason can be about: a group of the trees' features, with one fact of the customer's that stands for it."""

import re
from collections.abc import Callable
from datetime import date
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from ubp_platform.features.dataset import Dataset
from ubp_platform.history.timeline import EPOCH
from ubp_platform.schema import ORDER_EVENTS

Facts = dict[str, Any]


class Theme(NamedTuple):
    pattern: str  # of its features' names
    fact: str
    sentence: Callable[[Facts], str]
    is_compared: bool = True  # whether the sentence goes on to give the typical customer's figure


def figure(number: float) -> str:
    return f"{number:,.0f}" if abs(number) >= 10 else f"{round(number, 1 if abs(number) >= 1 else 2):g}"


def _count(number: float, thing: str) -> str:
    return f"{figure(number) if number else 'no'} {thing}{'' if figure(number) == '1' else 's'}"


def _ago(days: int) -> str:
    return "yesterday" if days == 1 else f"{days} days ago"


def _recency(facts: Facts) -> str:
    """Their own rhythm is given only where it points the same way."""
    gap, latest = facts["gap"], f"Last order {_ago(facts['since_last'])}"
    if gap is None:
        return f"{latest}; it is their only one"
    if (facts["since_last"] > gap) != facts["is_above"]:
        return f"{latest}, against {_count(facts['typical'], 'day')} for the typical customer"
    return f"{latest}; usually {'daily' if gap < 1.5 else f'every {gap:.0f} days'}"


def _own_past(facts: Facts) -> str:
    periods = f"their last {facts['past_periods']:.0f} periods of {facts['horizon_days']} days"
    if facts["is_numeric"]:
        return f"Their {facts['task']} averaged {figure(facts['past_mean'])} in {periods}"
    return f'"{facts["task"]}" held in {round(facts["past_total"]) or "none"} of {periods}'


def _spend(facts: Facts) -> str:
    amount = facts["currency"] + figure(facts["spend_90"]) if facts["spend_90"] else "nothing"
    return f"Spent {amount} in the last 90 days"


def _lately(pattern: str, fact: str, thing: str, days: int = 30) -> Theme:
    return Theme(pattern, fact, lambda facts: f"{_count(facts[fact], thing)} in the last {days} days")


IN_MONEY = ("order_value", "spend")
# No one figure of a customer's tells these.
_UNSAID = r"label_.*|component_\d+|items_.*|adjustment_.*|price_gap|days_ahead|last_year"
# The first pattern that fits a feature's name gives its theme.
THEMES = {
    "own_past": Theme("past_.*|own_.*|in_category.*|expected_days", "past_mean", _own_past, False),
    "taste": Theme(
        "(similar|ease|sequel)_.*",
        "similar_long_mean",
        lambda facts: (
            f"What else they buy is {'like' if facts['is_above'] else 'unlike'} what these products' buyers buy"
        ),
        False,
    ),
    "returns": Theme(
        "return_.*",
        "returns",
        lambda facts: f"{_count(facts['returns'], 'return')}, the latest {_ago(facts['since_return'])}",
        False,
    ),
    "carts": _lately("cart_.*", "carts_30", "cart addition"),
    "browsing": _lately("browse_.*", "views_30", "page view"),
    "recency": Theme(".*(since_(second_|third_)?last|gap|alive).*", "since_last", _recency, False),
    "order_value": Theme(
        ".*(amount_per_day|largest_order|order_value).*",
        "order_value",
        lambda facts: f"Spends {facts['currency']}{figure(facts['order_value'])} an order",
    ),
    "spend": Theme(
        ".*amount.*",
        "spend_90",
        _spend,
    ),
    "recent_orders": _lately(r".*(decayed_(3|10|30)d|recent_window_share|recent)", "orders_30", "order"),
    "order_size": Theme(
        ".*(_per_day|last_events)", "order_size", lambda facts: f"{_count(facts['order_size'], 'product')} in an order"
    ),
    "time_of_month": Theme(
        ".*time_of_month.*",
        "month_share",
        lambda facts: f"{facts['month_share']:.0%} of their orders fell in this part of a month",
        False,
    ),
    "prices": Theme(
        ".*price_bucket",
        "purchase_mean_price_bucket",
        lambda facts: f"Buys {'dearer' if facts['is_above'] else 'cheaper'} products than most customers do",
        False,
    ),
    "products": _lately("distinct_items|repeat_share", "products_90", "product", 90),
    "loyalty": Theme(
        ".*",
        "orders",
        lambda facts: (
            f"In {_count(facts['since_first'], 'day')} as a customer, ordered on {_count(facts['orders'], 'day')}"
        ),
    ),
}


def theme_of(feature: str, has_where: bool) -> str | None:
    """The counted events of a task with no `where` are simply the customer's purchases."""
    if re.fullmatch(_UNSAID, feature):
        return None
    if has_where and feature.startswith("counted_"):
        return "own_past"
    return next(name for name, theme in THEMES.items() if re.fullmatch(theme.pattern, feature))


def facts_of(data: Dataset, customers: pl.DataFrame, as_of: date, horizon_days: int) -> pl.DataFrame:
    """A row for each customer. As for the trees, an order is a day with a purchase. What says nothing is missing."""
    events = data.history.before(customers["client_index"], as_of).events()
    columns = {
        "row": events.row,
        "kind": events.kind,
        "item": events.item,
        "date": events.date,
        "amount": events.amount,
    }
    age, day = (as_of - EPOCH).days - pl.col("date"), pl.col("date").cast(pl.Date)

    def is_type(*types: str) -> pl.Expr:
        return pl.col("kind").is_in(np.flatnonzero(np.isin(data.history.event_types, types)).tolist())

    is_purchase, paid = is_type("purchase"), pl.col("amount").cast(pl.Float64) * is_type(*ORDER_EVENTS)
    orders = age.filter(is_purchase).unique().sort()
    days_of_month = day.filter(is_purchase).unique().dt.day().cast(pl.Int64)
    facts = (
        pl.DataFrame(columns)
        .group_by("row")
        .agg(
            orders=orders.len(),
            since_last=orders.min(),
            since_first=age.max(),
            gap=orders.diff().median(),
            orders_30=(orders <= 30).sum(),
            order_size=(is_purchase.sum() / orders.len()).round(),
            products_90=pl.col("item").filter(is_purchase, age <= 90, pl.col("item") > 0).n_unique(),
            spend_90=paid.filter(age <= 90).sum().clip(0).round(2),
            order_value=(paid.sum().clip(0) / orders.len()).round(2),
            month_share=pl.when(orders.len() > 3).then(
                ((days_of_month - as_of.day) % 31 < min(horizon_days, 15)).mean()
            ),
            returns=is_type("return").sum().replace(0, None),
            since_return=age.filter(is_type("return")).min(),
            carts_30=(is_type("cart") & (age <= 30)).sum(),
            views_30=(is_type("view") & (age <= 30)).sum(),
        )
    )
    return (
        pl.DataFrame({"row": np.arange(len(customers))})
        .join(facts, "row", "left", maintain_order="left")
        .fill_nan(None)
    )
