"""Whether today's export still tells the same history as the published one."""

from datetime import date

import polars as pl

from ubp_platform.history.timeline import DAY
from ubp_platform.sources.aliases import current_products, published_customers, under_todays_ids
from ubp_platform.warehouse.engine import Warehouse

SAMPLED_EVENTS = 200_000
MIN_DAY_EVENTS, MIN_DAY_CLIENTS = 20, 10  # fewer say nothing of a day
MAX_CHANGED_PRODUCTS = 0.2
PRICE_RATIOS = (1 / 12, 8)  # beyond any sale, and beyond its end
ROLLING_SLACK_DAYS = 7
# A row is matched on one column after another, so that the first to fail can be named.
_MATCHED = ("client_id", "occurred_at", "event_type", "product_id", "url", "price", "quantity", "amount")
_FAILURES = {
    "client_id": "are of a client_id that is gone",
    "occurred_at": "are gone, or have another timestamp or client_id",
    "event_type": "are gone, or have another event type",
}


def rewrites(old: Warehouse, new: Warehouse, max_changed_share: float) -> list[str]:
    """A sentence for each way in which the days that both cover have changed."""
    start, end = max(old.timeline.first_day, new.timeline.first_day), min(old.timeline.as_of, new.timeline.as_of)
    whole_days = _lost_days(old, new, end) + _doubled_days(old, new)
    # A rolling export may begin in the middle of its first day.
    return (whole_days or _changed_rows(old, new, start + DAY, end, max_changed_share)) + _changed_products(old, new)


def filled_days(old: Warehouse, new: Warehouse) -> list[date]:
    """The published days of which most purchases have come only since."""
    before, after = (_daily(each, "day", "event_type").filter(event_type="purchase") for each in (old, new))
    days = after.filter(pl.col("day") < old.timeline.as_of).join(before, "day", "left")
    return days.filter(pl.col("events") > 1.5 * pl.col("events_right").fill_null(0))["day"].to_list()


def renamed_products(old: Warehouse, new: Warehouse) -> list[str]:
    """The ids that published products have since been given."""
    published = old.read("products")["product_id"].cast(pl.String)
    return list(set(current_products(new.read("products"), published)) - set(published))


def _lost_days(old: Warehouse, new: Warehouse, end: date) -> list[str]:
    """An export of a rolling window may lose as many days at its start as it has gained at its end."""
    gained_days = max((new.timeline.last_day - old.timeline.as_of).days + 1, 0)
    start = min(new.timeline.first_day + DAY, old.timeline.first_day + (gained_days + ROLLING_SLACK_DAYS) * DAY)
    before, after = (_daily(each, "day", "event_type") for each in (old, new))
    days = before.filter(pl.col("day").is_between(start, end, "left")).join(after, ["day", "event_type"], "left")
    lost = days.filter(pl.col("events_right").fill_null(0) < pl.col("events") / 2)
    if (lost := _beyond_chance(lost)).is_empty():
        return []
    kinds = ", ".join(lost["event_type"].unique().sort())
    return [f"The export has lost past days: most {kinds} events are gone from {_span(lost['day'])}."]


def _beyond_chance(lost: pl.DataFrame) -> pl.DataFrame:
    """On a quiet day, one cancelled order can be most of the rows. A whole week of such days is no chance."""
    return lost if lost["day"].n_unique() >= 7 else lost.filter(pl.col("events") >= MIN_DAY_EVENTS)


def _doubled_days(old: Warehouse, new: Warehouse) -> list[str]:
    share = (pl.col("repeats") / pl.col("events")).alias("share")
    before, after = (_daily(each, "day").with_columns(share) for each in (old, new))
    days = after.join(before, "day", "left").with_columns(pl.col("share_right").fill_null(before["share"].median()))
    doubled = days.filter(pl.col("events") >= MIN_DAY_EVENTS, pl.col("share") >= 0.5, pl.col("share_right") < 0.25)
    return (
        [f"Rows have come twice: half or more repeat others exactly on {_span(doubled['day'])}."]
        if len(doubled)
        else []
    )


def _changed_rows(old: Warehouse, new: Warehouse, start: date, end: date, max_changed_share: float) -> list[str]:
    """Of a sample of customers. Each counts once a day, so that no one large order decides."""
    sample = _sample(old)

    def rows_of(events: Warehouse, sample: pl.Series) -> pl.DataFrame:
        is_sampled = pl.col("client_id").cast(pl.String).is_in(sample.implode())
        having = [shard for shard in events.shards if len(events.read("clients", shard).filter(is_sampled))]
        rows = pl.concat(events.scan("events", shard).select(_MATCHED) for shard in having or events.shards)
        # Ids are compared as text, but turning every id of a large log into text would take long.
        rows = rows.filter(
            pl.col("client_id").is_in(sample.cast(rows.collect_schema()["client_id"], strict=False).implode())
        )
        rows = rows.with_columns(pl.col("client_id", "product_id", "url").cast(pl.String))
        is_wanted = pl.col("client_id").is_in(sample.implode()) & pl.col("occurred_at").is_between(start, end, "left")
        return rows.filter(is_wanted).with_columns(day=pl.col("occurred_at").dt.date()).collect(engine="streaming")

    before = under_todays_ids(new, rows_of(old, sample), "product_id")
    after = rows_of(new, published_customers(new, sample))
    for count, column in enumerate(_MATCHED, 1):
        keys = list(_MATCHED[:count])
        rows = before.join(after.select(keys).unique().with_columns(found=True), keys, "left", nulls_equal=True)
        changed = rows.group_by("client_id", "day").agg(share=pl.col("found").is_null().mean())
        days = changed.group_by("day").agg(pl.col("share").mean(), pl.len())
        days = days.filter(pl.col("len") >= MIN_DAY_CLIENTS, pl.col("share") > 0.5)
        how, share = _FAILURES.get(column, f"have another {column}"), changed.select(pl.col("share").mean()).item() or 0
        if share > max_changed_share:
            return [f"History was rewritten: {share:.0%} of the published events {how}."]
        if len(days) and max_changed_share < 1:
            return [f"History was rewritten: most of the published events {how} on {_span(days['day'])}."]
    return []


def _sample(events: Warehouse) -> pl.Series:
    """Ids as text, from as few shards as it takes, so that the others need not be read."""
    by_shard = (events.read("clients", shard).sort(pl.col("client_id").hash(0), "client_id") for shard in events.shards)
    clients = pl.concat(by_shard).filter(pl.col("events").cum_sum() - pl.col("events") < SAMPLED_EVENTS)
    return clients["client_id"].cast(pl.String)


def _changed_products(old: Warehouse, new: Warehouse) -> list[str]:
    before, after = (each.read("products").cast({"product_id": pl.String, "price": pl.Float64}) for each in (old, new))
    sold = before.filter(pl.col("first_seen_at").is_not_null()).join(after, "product_id")
    ratio = (pl.col("price_right") + 0.01) / (pl.col("price") + 0.01)
    is_same = {
        "price": ratio.is_between(*PRICE_RATIOS),
        "category": pl.col("category") == pl.col("category_right"),
    }
    found = []
    for column, same in is_same.items():
        share = 1 - (sold.drop_nulls(column).select(same.fill_null(False).mean().fill_null(1)).item())
        if share > MAX_CHANGED_PRODUCTS:
            found.append(
                f"The catalogue has changed: {share:.0%} of the products have no {column} or a very different one."
            )
    return found


def _daily(events: Warehouse, *keys: str) -> pl.DataFrame:
    return events.read("event_counts").group_by(keys).agg(pl.col("events", "repeats").sum())


def _span(days: pl.Series) -> str:
    ordered = days.unique().sort()
    return str(ordered[0]) if len(ordered) == 1 else f"{len(ordered)} days between {ordered[0]} and {ordered[-1]}"
