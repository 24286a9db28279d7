"""Whether the newest purchases look like the shop's own.

Each measure is the share of purchases that look usual, given what came before them. A peak season brings more of the
same, and hardly moves these shares. Another unit, a respelt id or an emptied column takes one towards zero.
"""

from datetime import datetime, timedelta
from statistics import median
from typing import NamedTuple

import polars as pl

from ubp_platform.timeline import same_span_in_earlier_weeks
from ubp_platform.warehouse.engine import Warehouse

FACTOR = 3  # a value looks usual within this factor of its product's median
REFERENCE = timedelta(days=28)
EARLIER_WEEKS, MIN_CLIENTS, MAX_CLIENTS = 4, 5, 200_000
VALUES, FILLED = ("price", "quantity", "amount"), ("product_id", "price", "quantity", "category", "name")


class Measure(NamedTuple):
    words: str  # for a purchase that looks usual
    max_fall: float  # as a share of the usual share


MEASURES = {
    **{f"usual_{name}": Measure(f"are near their product's recent {name}", 0.25) for name in VALUES},
    **{f"has_{name}": Measure(f"have a {name}", 0.25) for name in FILLED},
    "known_product": Measure("have a product_id that was seen before", 0.35),
    "known_client": Measure("have a client_id that was seen before", 0.55),
}


def shifts(events: Warehouse, start: datetime, end: datetime) -> list[str]:
    """A sentence for each share that is far lower after `start` than at the same times of earlier weeks."""
    spans = [(start - (end - start), start), *same_span_in_earlier_weeks(start, end, EARLIER_WEEKS)]
    purchases = _purchases(events, spans[-1][0] - REFERENCE)
    new, previous, *earlier = (_shares(purchases, *span) for span in [(start, end), *spans])
    found = []
    for name, (share, clients) in new.items():
        if history := [shares[name][0] for shares in earlier if name in shares]:
            # With the days just before, so that a change that was accepted does not stop every later night.
            usual = min(median(history), previous.get(name, (1, 0))[0])
            noise = 3 * (max(usual * (1 - usual), 0.05) / clients) ** 0.5
            if usual - share > max(MEASURES[name].max_fall * usual, noise, 0.05):
                words = MEASURES[name].words
                found.append(f"Only {share:.0%} of the purchases since {start} {words}, where {usual:.0%} is usual.")
    return found


def _purchases(events: Warehouse, since: datetime) -> pl.DataFrame:
    every = events.scan("client_totals").select(pl.len()).collect().item() // MAX_CLIENTS + 1
    is_sampled = pl.col("client_id").hash(0) % every == 0
    rows = events.scan("events").filter(is_sampled, pl.col("occurred_at") > since, event_type="purchase")
    rows = rows.join(events.scan("client_totals").filter(is_sampled).select("client_id", "first_event_at"), "client_id")
    rows = rows.join(events.scan("products").select("product_id", "first_seen_at"), "product_id", "left")
    return rows.with_columns(pl.col(VALUES).cast(pl.Float64)).collect(engine="streaming")


def _shares(purchases: pl.DataFrame, start: datetime, end: datetime) -> dict[str, tuple[float, int]]:
    """Each measure's share, in which every client counts alike, and the number of those clients."""
    time = pl.col("occurred_at")
    reference = purchases.filter(time.is_between(start - REFERENCE, start, "right"))
    medians = reference.group_by("product_id").agg(pl.col(name).filter(pl.col(name) > 0).median() for name in VALUES)
    rows = purchases.filter(time.is_between(start, end, "right")).join(medians, "product_id", "left", nulls_equal=True)
    by_client = rows.group_by("client_id").agg(
        **{
            f"usual_{name}": (pl.col(name) / pl.col(f"{name}_right")).is_between(1 / FACTOR, FACTOR).mean()
            for name in VALUES
        },
        **{f"has_{name}": pl.col(name).is_not_null().mean() for name in FILLED},
        known_product=(pl.col("first_seen_at") <= start).mean(),
        known_client=(pl.col("first_event_at") <= start).mean(),
    )
    means, counts = (each.row(0, named=True) for each in (by_client.select(*MEASURES).mean(), by_client.count()))
    return {name: (means[name], counts[name]) for name in MEASURES if counts[name] >= MIN_CLIENTS}
