"""A feature's column name, in words."""

import re

import polars as pl

_EVENTS = {
    "purchase": "purchase",
    "cart": "cart addition",
    "remove": "cart removal",
    "view": "view",
    "search": "search",
}
_WORDS = {
    "ever": "Has any {event}",
    "events|count": "Number of {events}",
    "active_days": "Days with a {event}",
    r"distinct_(items|categories)": "Distinct {0} in {events}",
    "distinct_urls": "Distinct pages viewed",
    "mean_price(?:_bucket)?": "Average price band of {events}",
    "amount": "Total value of {events}",
    "days_since_(last|first)": "Days since the {0} {event}",
    "recency": "How recent the last {event} is",
    "mean_gap_days": "Average days between {events}",
    "active_day_rate": "Share of days with a {event}",
    r"events_half_life_(\d+)d": "Recent {events} ({0}-day half-life)",
    r"active_days_half_life_(\d+)d": "Recent days with a {event} ({0}-day half-life)",
    r"(?:category|url)_\d+_count": "Number of {events} in {top}",
    r"category_\d+_min_price": "Lowest price band of {events} in {top}",
    r"category_\d+_max_price": "Highest price band of {events} in {top}",
    r"category_\d+_mean_price": "Average price band of {events} in {top}",
    r"price_quartile_(\d)_count": "Number of {events} in price quartile {0} of 4",
    r"query_mean_(\d+)": "Topic {0} of their searches",
    "abandonment_rate": "Share of cart additions not bought",
}


def in_words(column: str, top_values: pl.DataFrame) -> str:
    """`top_values` names the ranked categories and pages. A column of the user's own keeps its name."""
    event_type, _, rest = column.partition("_")
    for pattern, words in _WORDS.items():
        if event_type in _EVENTS and (found := re.fullmatch(pattern, rest)):
            event, rank = _EVENTS[event_type], int(re.sub(r"\D", "", rest) or 0)
            top = next(iter(top_values.filter(event_type=event_type, rank=rank)["value"]), f"number {rank}")
            top = f"{'page' if event_type == 'view' else 'category'} {top}"
            return words.format(
                *found.groups(), event=event, events=event + ("es" if event == "search" else "s"), top=top
            )
    return column
