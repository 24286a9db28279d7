"""An account of every source row, and of what looks wrong with the log."""

import re
from collections import Counter
from dataclasses import asdict
from datetime import date
from typing import Any

import polars as pl

from ubp_platform.errors import UbpError
from ubp_platform.history.timeline import MIN_HISTORY_DAYS, Timeline, days_between, utc_text
from ubp_platform.schema import EVENT_TYPES, MALFORMED_REASONS, MAX_ID_LENGTH, MIN_BUYERS, ORDER_EVENTS
from ubp_platform.sources.accounts import account_of_money
from ubp_platform.sources.data_warnings import doubts
from ubp_platform.sources.zones import ABBREVIATION
from ubp_platform.warehouse.engine import Warehouse

EXAMPLES = 5
HOLIDAYS = (
    (12, 24),
    (12, 25),
    (12, 26),
    (12, 31),
    (1, 1),
)  # on which a shop is taken to be shut, until it opens on one
RARELY_OPEN = 0.25  # a weekday with so few of the usual days is a day off, with a special opening now and then
ACCOUNTED_TABLES = (
    "row_counts",
    "money_counts",
    "event_counts",
    "rejects",
    "events",
    "waiting_events",
    "client_totals",
    "clients",
    "client_outliers",
    "stg_products",
    "stg_clients",
)
EXCEL_DAYS = r"[34]\d{4}([.,]\d+)?"
EXCEL_DAYS_ADVICE = "These are Excel's day numbers. Format the column as a date there, and save the file again."
_ADVICE = {  # for a reason, and a pattern of the value
    ("bad_timestamp", f"^{EXCEL_DAYS}$"): EXCEL_DAYS_ADVICE,
    ("bad_timestamp", ABBREVIATION): "That abbreviation is not plain. Set source.timezone to the zone that it is of.",
    ("rounded_id", ""): (
        "A spreadsheet has rounded these ids and saved them in scientific notation, so that different ones have "
        "become the same. Export the file again, and do not save it from a spreadsheet."
    ),
    (
        "long_id",
        "",
    ): f"A customer's id may have up to {MAX_ID_LENGTH} characters. Does client_id name the right column?",
    ("unmatched_order", ""): "Do the two tables cover the same days, and spell the id in the same way?",
    ("unknown_status", ""): 'Under [source.statuses], say whether it means "purchase" or "cancelled".',
    ("unknown_speaker", ""): (
        'Say who that is under [source.conversations], as in speakers = { "NAME" = "agent" }, or "ignore".'
    ),
    ("unknown_feedback", ""): "Feedback must be like, dislike or not_said.",
    ("several_customers", ""): "A conversation has one customer. Does conversation_id name the right column?",
}


def summarise(warehouse: Warehouse, timeline: Timeline) -> dict[str, Any]:
    counts = warehouse.read("row_counts")

    def counted(outcome: str) -> dict[str, int]:
        return dict(counts.filter(outcome=outcome).select("kind", "rows").rows())

    times = pl.col("occurred_at")
    first, last = _kept(warehouse, "occurred_at").select(first=times.min(), last=times.max()).collect().row(0)
    waiting = warehouse.scan("waiting_events").group_by(times.dt.date().cast(pl.String)).len().collect()
    zone, rejects = warehouse.config.source.timezone, warehouse.scan("rejects")
    rejects = rejects.filter(source_table="events") if warehouse.config.source.conversations else rejects
    summary = {
        "rows_read": counted("read")["rows"],
        "events": counted("kept"),
        "rejected": counted("rejected"),
        "duplicates_kept": warehouse.read("event_counts")["repeats"].sum(),
        "waiting": dict(sorted(waiting.rows())),
        **_customers(warehouse),
        "products": _products_sold(warehouse),
        "merged_product_ids": len(warehouse.read("product_aliases")) if "product_aliases" in warehouse.models else 0,
        **account_of_money(warehouse),
        "requested_clients": warehouse.read("clients")["is_requested"].sum(),
        "first_day": str(first.date()),
        "last_day": str(last.date()),
        "first_event": utc_text(first, zone),
        "last_event": utc_text(last, zone),
        "malformed_examples": examples_of(rejects.filter(pl.col("reason").is_in(MALFORMED_REASONS))),
    }
    # Doubts quote ids, so they stay out of the report, which `ubp forget` cannot rewrite.
    return summary | {
        "warnings": _warnings(warehouse, timeline, summary),
        "doubts": list(map(asdict, doubts(warehouse))),
    }


def require_trainable(warehouse: Warehouse) -> None:
    """Raise an error that says what more data training and evaluating need."""
    timeline, horizon = warehouse.timeline, warehouse.config.time.horizon_days
    purchases, bought_at = warehouse.scan("events").filter(event_type="purchase"), pl.col("occurred_at")

    def buyers(rows: pl.LazyFrame) -> int:
        return int(rows.select(pl.col("client_id").n_unique()).collect().item())

    if not buyers(purchases):
        raise UbpError("The log has no purchase. Say which event is one under [source.event_names].")
    days, needed = (timeline.holdout_end - timeline.first_day).days, MIN_HISTORY_DAYS + 2 * horizon
    if days < needed:
        raise UbpError(
            f"Too little history: purchases end {days} days after the first event, and a run needs {needed}: two "
            f"horizons and {MIN_HISTORY_DAYS} days. Export more, or lower time.horizon_days (now {horizon})."
        )
    spans = {
        "the training period": (timeline.first_day, timeline.holdout_start),
        "the first hold-out window": (timeline.holdout_start, timeline.scored_start),
        "the second hold-out window": (timeline.scored_start, timeline.holdout_end),
    }
    later = purchases.join(warehouse.scan("client_totals"), "client_id")
    returning = buyers(later.filter(bought_at.dt.date() > pl.col("first_event_at").dt.date()))
    if returning < MIN_BUYERS <= buyers(purchases):
        raise UbpError(
            f"{'Hardly anybody' if returning else 'Nobody'} buys twice: {returning} customers bought after the day of "
            f"their first event, so nothing can be learned or checked. A run needs {MIN_BUYERS}. If customers do "
            "return, see whether client_id names the order's column in place of the customer's."
        )
    for purpose, (start, end) in spans.items():
        if (found := buyers(purchases.filter(bought_at.is_between(start, end, closed="left")))) < MIN_BUYERS:
            raise UbpError(
                f"Too few buyers: {purpose} ({start} to {end}) has {found}, and needs at least {MIN_BUYERS}. "
                "Export more customers, or raise time.horizon_days."
            )


def missing_days(warehouse: Warehouse, start: date, end: date) -> list[date]:
    """The days with no event, but for the weekdays and the dates on which the shop is always shut."""
    present = set(warehouse.read("event_counts")["day"])
    weekdays = Counter(day.weekday() for day in present)
    open_dates = {(day.month, day.day) for day in present}
    years = Counter((day.month, day.day) for day in days_between(min(present), max(present)))
    shut_dates = {*HOLIDAYS, *(each for each, count in years.items() if count > 1)} - open_dates
    return [
        day
        for day in days_between(start, end)
        if day not in present
        and weekdays[day.weekday()] > RARELY_OPEN * max(weekdays.values())
        and (day.month, day.day) not in shut_dates
    ]


def examples_of(rejects: pl.LazyFrame) -> list[str]:
    firsts = rejects.select("source_file", "source_row", "reason", "value").sort(pl.all()).head(EXAMPLES).collect()
    examples = [
        f"  {file}, row {row}: {reason}" + (f" {value[:80]!r}" if value else "")
        for file, row, reason, value in firsts.rows()
    ]
    return examples + [
        advice
        for (reason, pattern), advice in _ADVICE.items()
        if any(re.search(pattern, value or "") for value in firsts.filter(reason=reason)["value"])
    ]


def gap_notice(name: str, gap: dict[str, Any]) -> str:
    lacks, setting = (
        ("no price or amount", "blank_price = 0") if name == "price" else ("no quantity", "blank_quantity = 1")
    )
    return (
        f"Purchases that have {lacks}, while others do: {gap['lines']:,}, as in {gap['example']}. Does its table name "
        f"the right column as {name}? If they are meant so, set {setting} beside its path."
    )


def reconciled_notice(found: dict[str, Any]) -> str:
    return f"{found['agree']:,} of the {found['orders']:,} orders that state a total agree with their lines."


def waiting_notice(rows_by_day: dict[str, int]) -> str:
    first, rows = min(rows_by_day), sum(rows_by_day.values())
    span = first if len(rows_by_day) == 1 else f"{first} to {max(rows_by_day)}"
    return f"Rows that wait until their day is whole: {rows:,}, of {span}."


def _kept(warehouse: Warehouse, *columns: str) -> pl.LazyFrame:
    """The totals are to match the shop's own, so they include the rows that wait."""
    tables = (warehouse.scan(name).select(columns) for name in ("events", "waiting_events"))
    return pl.concat(tables, how="vertical_relaxed")


def _customers(warehouse: Warehouse) -> dict[str, int]:
    waiting = warehouse.read("waiting_events")
    totals = [warehouse.scan("client_totals"), warehouse.run("client_totals", events=waiting).lazy()]
    by_client = pl.concat(each.select("client_id", "orders") for each in totals).group_by("client_id").sum()
    orders = pl.col("orders")
    found = by_client.select(clients=pl.len(), buyers=(orders > 0).sum(), orders=orders.sum()).collect()
    counts: dict[str, int] = found.row(0, named=True)
    if len(waiting) and warehouse.config.source.has_order_ids:  # an order may have lines on both sides of midnight
        keys = ["client_id", "order_id"]
        earlier = warehouse.scan("events").filter(event_type="purchase").select(keys)
        both = earlier.join(waiting.lazy().filter(event_type="purchase"), keys, "semi")
        counts["orders"] -= len(both.unique().collect(engine="streaming"))
    return counts


def _products_sold(warehouse: Warehouse) -> int:
    sold = _kept(warehouse, "event_type", "product_id").filter(event_type="purchase").select("product_id")
    return len(sold.drop_nulls().unique().collect(engine="streaming"))


def _warnings(warehouse: Warehouse, timeline: Timeline, summary: dict[str, Any]) -> list[str]:
    warnings = []
    if (days_tested := timeline.backtest_horizon_days) < (horizon := warehouse.config.time.horizon_days):
        warnings.append(
            f"Short history: a test of the {horizon}-day horizon needs {MIN_HISTORY_DAYS + 4 * horizon} days. The "
            f"recipe is tested on windows of {days_tested} days, and the published model is then fitted for {horizon}."
        )
    if missing := missing_days(warehouse, timeline.first_day, timeline.as_of):
        warnings.append(f"Missing days: {len(missing)} have no event, the latest being {_listed(missing[-EXAMPLES:])}.")
    by_day = warehouse.read("event_counts").group_by("day").agg(pl.col("events", "repeats").sum()).sort("day")
    if twice := by_day.filter(pl.col("events") >= 20, pl.col("repeats") >= pl.col("events") / 2)["day"].to_list():
        warnings.append(
            f"Repeated days: half or more of the rows of {_listed(twice[-EXAMPLES:])} repeat others exactly. "
            'Unless each row is one unit, the export has them twice: fix it, or set source.duplicates = "drop".'
        )
    if bots := len(warehouse.read("client_outliers")):
        warnings.append(
            f"Likely bots or shared accounts: {bots:,}. They are kept; the table client_outliers lists them."
        )
    if strays := summary["rejected"].get("stray_date"):
        warnings.append(
            f"Stray dates, outside {timeline.first_day} to {timeline.last_day}: {strays:,}. Those rows are rejected; "
            "the table rejects lists them."
        )
    warnings += [gap_notice(name, gap) for name, gap in summary["gaps"].items()]
    if unmapped := [name for name in summary["events"] if name not in (*EVENT_TYPES, *ORDER_EVENTS)]:
        warnings.append(
            f"Unmapped event names: {_listed(unmapped[:20])}. The sequence models read them as types of their own; "
            "map them under [source.event_names] if they are one of ours."
        )
    return warnings


def _listed(values: list[Any]) -> str:
    return ", ".join(map(str, values))
