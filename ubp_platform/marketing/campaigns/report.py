"""What a campaign did. Everyone counts in the group that they were drawn for, whether or not the mail reached them."""

from collections.abc import Iterator
from datetime import date
from typing import Any

import numpy as np
import polars as pl

from ubp_platform.errors import UbpError
from ubp_platform.history.timeline import DAY
from ubp_platform.marketing.campaigns.lift import Comparison, Lift, risk_on
from ubp_platform.marketing.campaigns.offers import Terms
from ubp_platform.schema import ORDER_EVENTS
from ubp_platform.sources.aliases import published_customers
from ubp_platform.sources.quality import missing_days
from ubp_platform.store.campaign_files import Record
from ubp_platform.warehouse.engine import Warehouse

MEASURES = ("profit", "spend", "purchase_rate")
MIN_ARM, CUSTOMERS_PER_ADJUSTMENT = 5, 15
UNEVEN_SHARE = 0.01  # beyond twice the other group's


def days_seen(record: Record, as_of: date) -> int:
    """Of the customers who were mailed last."""
    return int(record.facts["horizon_days"] - max(0, (record.end - as_of).days))


def outcomes(record: Record, events: Warehouse) -> pl.DataFrame:
    """The members under today's ids, each with their `spend` and whether they `bought`."""
    facts, as_of, first_day = record.facts, events.timeline.as_of, events.timeline.first_day
    if (days := days_seen(record, as_of)) <= 0:
        raise UbpError(
            f"The campaign {facts['name']} starts on {facts['last_start']}, and the published data ends on "
            f"{as_of - DAY}. Run `ubp refresh` on a later export."
        )
    if record.start < first_day:
        raise UbpError(f"The campaign {facts['name']} started on {record.start}, and the data begins on {first_day}.")
    members = record.members.with_columns(published_customers(events, record.members["client_id"])).with_row_index()
    lines = events.scan("events").filter(
        pl.col("occurred_at").is_between(record.start, record.end, "left"), pl.col("event_type").is_in(ORDER_EVENTS)
    )
    totals = (
        lines.cast({"client_id": pl.String})
        .join(members.lazy().select("index", "client_id", "start"), "client_id")
        .filter((pl.col("occurred_at").dt.date() - pl.col("start")).dt.total_days().is_between(0, days, "left"))
        .group_by("index")
        .agg(spend=pl.col("amount").cast(pl.Float64).sum().round(6), bought=(pl.col("event_type") == "purchase").any())
    )
    rows = members.join(totals.collect(), "index", "left", maintain_order="left")
    return rows.with_columns(pl.col("spend").fill_null(0), pl.col("bought").fill_null(False))


def report(record: Record, events: Warehouse, others: list[Record]) -> dict[str, Any]:
    facts, rows, terms = record.facts, outcomes(record, events), Terms.of(record.facts)
    arms, days = terms.arms(rows), days_seen(record, events.timeline.as_of)
    if (sizes := np.bincount(arms, minlength=len(terms.names))).min() < MIN_ARM:
        raise UbpError(f"Only {sizes.min()} customers are left in {terms.names[sizes.argmin()]}: too few to tell.")
    has_amounts, count = bool(rows["spend"].ne(0).any()) and not events.config.source.challenge, len(terms.names)
    pairs = [(one, other) for other in range(count) for one in range(other + 1, count)]

    def compared(ours: np.ndarray, theirs: np.ndarray, comparisons: int) -> dict[str, Any]:
        some, is_ours = rows.filter(ours | theirs), ours[ours | theirs]
        before = [each for each in some if each.name.startswith("before_")][: len(some) // CUSTOMERS_PER_ADJUSTMENT]
        comparison = Comparison(is_ours, before, risk_on(days, facts["horizon_days"], comparisons))
        bought, spend = some["bought"].to_numpy(), some["spend"].to_numpy()
        return {
            "purchase_rate": _figures(facts, bought, is_ours, comparison.of_rate(bought)),
            "spend": _figures(facts, spend, is_ours, comparison.of_spend(spend)) if has_amounts else None,
        }

    found = []
    for one, other in pairs:
        figures = compared(arms == one, arms == other, len(pairs))
        profit = figures["spend"] and _profit(facts, figures["spend"], [one, other], sizes, days)
        names = {"offer": terms.names[one], "against": terms.names[other], "customers": int(sizes[one])}
        found.append(names | {"profit": profit} | figures)
    pooled = compared(arms > 0, arms == 0, 1) if found[1:] else found[0]
    return facts | {
        "mailed": int(sizes[1:].sum()),
        "control": int(sizes[0]),
        "days_seen": days,
        "missing_days": list(map(str, missing_days(events, record.start, min(record.end, events.timeline.as_of)))),
        "purchase_rate": pooled["purchase_rate"],
        "spend": pooled["spend"],
        "comparisons": found,
        "warnings": list(_mailed_by_others(record, others)),
    }


def _figures(facts: dict[str, Any], values: np.ndarray, is_ours: np.ndarray, lift: Lift) -> dict[str, Any]:
    return _judged(facts, float(values[is_ours].mean()), float(values[~is_ours].mean()), lift)


def _judged(facts: dict[str, Any], ours: float, theirs: float, lift: Lift) -> dict[str, Any]:
    verdict = "not comparable" if facts["differences"] else lift.verdict(theirs)
    return {"mailed": ours, "control": theirs, **lift._asdict(), "verdict": verdict}


def _profit(facts: dict[str, Any], spend: dict[str, Any], pair: list[int], sizes: np.ndarray, days: int) -> Any:
    """The two arms' spend together is known. So a lift in spend fixes what each would have had, and so its profit."""
    terms, shares, means = Terms.of(facts), sizes[pair] / sizes[pair].sum(), [spend["mailed"], spend["control"]]

    def profits(of_both: Any) -> np.ndarray:
        return np.asarray((terms.margin - terms.shares[pair]) * of_both - terms.costs[pair])

    lift, *ends = (
        float(np.subtract(*profits(shares @ means + spend[key] * shares[::-1] * [1, -1]))) for key in Lift._fields
    )
    ours, theirs = profits(means).tolist()
    found = _judged(facts, ours, theirs, Lift(lift, *sorted(ends)))
    # The cost is paid on the first day, and earned back later.
    dearer = np.subtract(*terms.costs[pair])
    if days < facts["horizon_days"] and dearer and found["verdict"] == ("lower" if dearer > 0 else "higher"):
        found["verdict"] = "too early to tell"
    return found | {"total": lift * int(sizes[pair[0]])}


def _mailed_by_others(record: Record, others: list[Record]) -> Iterator[str]:
    for other in others:
        try:
            if other == record or not other.overlaps(record.start, record.end):
                continue
            is_theirs = pl.col("client_id").is_in(other.members.filter(group="mailed")["client_id"].implode())
        except UbpError:
            yield f"The campaign {other.folder.name} is damaged, so any effect of it on these figures is unknown."
            continue
        shares = dict(record.members.group_by("group").agg(is_theirs.mean()).rows())
        if max(shares.values()) > 2 * min(shares.values()) + UNEVEN_SHARE:
            yield (
                f"Over the same days, {other.facts['name']} mailed {shares['mailed']:.0%} of the mailed customers "
                f"and {shares['control']:.0%} of the control, so these figures hold some of its effect too."
            )
