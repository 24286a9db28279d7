"""Whether the newest purchases look like the shop's own.

Each measure is the share of purchases that look usual, given what came before them. Another unit, a respelt id or an
emptied column takes one towards zero. A peak must not: it cuts prices, and adds new customers to the known ones.
"""

from datetime import date, timedelta
from statistics import median
from typing import NamedTuple

import polars as pl

from ubp_platform.history.timeline import DAY, same_span_in_earlier_weeks
from ubp_platform.warehouse.engine import Warehouse

MAX_RISE, MAX_CUT = 3, 12  # a value looks usual up to these factors from its product's
REFERENCE = timedelta(days=28)
EARLIER_WEEKS, MAX_DAYS, MIN_CLIENTS, MAX_CLIENTS = 4, 14, 5, 200_000
VALUES, FILLED = ("price", "quantity", "amount"), ("product_id", "price", "quantity", "category", "name")


class Measure(NamedTuple):
    words: str  # for a purchase that looks usual
    max_fall: float  # as a share of the usual share
    may_be_diluted: bool = False  # by newcomers, while as many as ever look usual


class Share(NamedTuple):
    value: float
    clients: int


_FALLS = {"price": 0.1, "quantity": 0.25, "amount": 0.25}  # a few customers who buy in bulk are nothing odd
MEASURES = {
    **{f"usual_{name}": Measure(f"are near their product's recent {name}", fall) for name, fall in _FALLS.items()},
    **{f"has_{name}": Measure(f"have a {name}", 0.25) for name in FILLED},
    "known_product": Measure("have a product_id that was seen before", 0.75, may_be_diluted=True),
    "known_client": Measure("have a client_id that was seen before", 0.85, may_be_diluted=True),
}


def shifts(events: Warehouse, start: date, filled_days: list[date], renamed: list[str]) -> list[str]:
    """A sentence for each share that is far lower than on the same days of earlier weeks.

    The days from `start` are judged alone, as are the `filled_days` before it, and then together. The products that
    were `renamed` since then count as new: if all were, it is the export that has changed.
    """
    end = events.timeline.as_of
    sold_on = events.read("event_counts").filter(event_type="purchase")["day"].unique().sort().to_list()
    days = [day for day in sold_on if day >= start or day in filled_days][-MAX_DAYS:]
    if not (spans := list(dict.fromkeys([(day, day + DAY) for day in days] + [(start, end)] * (start < end)))):
        return []
    earliest = min(same_span_in_earlier_weeks(first, until, EARLIER_WEEKS)[-1][0] for first, until in spans)
    purchases = _purchases(events, earliest - REFERENCE)
    is_renamed = pl.col("product_id").cast(pl.String).is_in(renamed) & (pl.col("occurred_at") >= start)
    purchases = purchases.with_columns(first_seen_at=pl.when(is_renamed).then("occurred_at").otherwise("first_seen_at"))
    for first, until in spans:
        before = max((day + DAY for day in sold_on if day < first), default=first)
        if found := _falls(purchases, first, until, just_before=(before - (until - first), before)):
            return found
    return []


def _falls(purchases: pl.DataFrame, start: date, end: date, just_before: tuple[date, date]) -> list[str]:
    spans = [(start, end), just_before, *same_span_in_earlier_weeks(start, end, EARLIER_WEEKS)]
    new, previous, *earlier = (_shares(purchases, *span) for span in spans)
    found, when = [], f"of {start}" if end - start == DAY else f"since {start}"
    for name, (share, clients) in new.items():
        if not (history := [shares[name] for shares in earlier if name in shares]):
            continue
        # With the days just before, so that a change that was accepted does not stop every later night.
        usual = min(median(each.value for each in history), previous.get(name, Share(1, 0)).value)
        noise, measure = 3 * (max(usual * (1 - usual), 0.05) / clients) ** 0.5, MEASURES[name]
        is_diluted = measure.may_be_diluted and share * clients >= usual * median(each.clients for each in history) / 2
        if usual - share > max(measure.max_fall * usual, noise, 0.05) and not is_diluted:
            found.append(f"Only {share:.0%} of the purchases {when} {measure.words}, where {usual:.0%} is usual.")
    return found


def _purchases(events: Warehouse, since: date) -> pl.DataFrame:
    every = events.scan("client_totals").select(pl.len()).collect().item() // MAX_CLIENTS + 1
    is_sampled = pl.col("client_id").hash(0) % every == 0
    rows = events.scan("events").filter(is_sampled, pl.col("occurred_at") >= since, event_type="purchase")
    rows = rows.join(events.scan("client_totals").filter(is_sampled).select("client_id", "first_event_at"), "client_id")
    rows = rows.join(events.scan("products").select("product_id", "first_seen_at"), "product_id", "left")
    return rows.with_columns(pl.col(VALUES).cast(pl.Float64)).collect(engine="streaming")


def _shares(purchases: pl.DataFrame, start: date, end: date) -> dict[str, Share]:
    """Each measure's share, in which every customer counts alike."""
    time, positive = pl.col("occurred_at"), pl.col(VALUES).filter(pl.col(VALUES) > 0)
    reference = purchases.filter(time.is_between(start - REFERENCE, start, "left"))
    limits = reference.group_by("product_id").agg(
        (positive.median() / MAX_CUT).name.prefix("min_"), (positive.max() * MAX_RISE).name.prefix("max_")
    )
    rows = purchases.filter(time.is_between(start, end, "left")).join(limits, "product_id", "left", nulls_equal=True)
    by_client = rows.group_by("client_id").agg(
        **{f"usual_{name}": pl.col(name).is_between(f"min_{name}", f"max_{name}").mean() for name in VALUES},
        **{f"has_{name}": pl.col(name).is_not_null().mean() for name in FILLED},
        known_product=(pl.col("first_seen_at") < start).mean(),
        known_client=(pl.col("first_event_at") < start).mean(),
    )
    means, counts = (each.row(0, named=True) for each in (by_client.select(*MEASURES).mean(), by_client.count()))
    return {name: Share(means[name], counts[name]) for name in MEASURES if counts[name] >= MIN_CLIENTS}
