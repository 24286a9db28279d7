"""Whether the latest predictions that can be scored did worse than they should have."""

from collections.abc import Iterator
from statistics import median
from typing import Any

import polars as pl

from ubp_platform.evaluation.findings import TASK_NAMES, Findings
from ubp_platform.schema import FORECAST

MAX_COUNT_ERROR = 0.2  # as a share of the actual count
EARLIER_DATES = 28


def decay(ledger: pl.DataFrame, backtest: Findings, limit: float) -> list[str]:
    """A sentence for each shortfall that is both over its limit and beyond noise."""
    found = []
    for (task,), rows in ledger.sort("as_of").group_by("task", maintain_order=True):
        *earlier, latest = rows.tail(EARLIER_DATES + 1).to_dicts()
        earlier += [backtest.predictions[task]] if task in backtest.predictions else []
        shortfalls = [*(_of_ranking(latest, earlier, limit) if latest["auroc"] else ()), *_of_level(latest)]
        found += [
            f"The predictions for {TASK_NAMES.get(task, task)} of {latest['as_of']} {each}." for each in shortfalls
        ]
    return found


def _of_ranking(latest: dict[str, Any], earlier: list[dict[str, Any]], limit: float) -> Iterator[str]:
    ours, theirs = latest["auroc"], latest["baseline_auroc"]
    if aurocs := [each["auroc"] for each in earlier if each["auroc"]]:
        leads = [each["auroc"] - each["baseline_auroc"] for each in earlier if each["baseline_auroc"]]
        # If the baseline fell as far, it is the customers who have become harder to tell apart.
        is_ours_alone = not (theirs and leads) or (
            ours - theirs < median(leads) - limit / 2 and latest["lead_high"] < median(leads)
        )
        if ours < median(aurocs) - limit and latest["high"] < median(aurocs) and is_ours_alone:
            yield f"had an AUROC of {ours:.3f}, where {median(aurocs):.3f} is usual"
    if theirs and ours < theirs - limit and latest["lead_high"] < 0:
        yield f"had an AUROC of {ours:.3f}, and the baseline trees {theirs:.3f}"


def _of_level(latest: dict[str, Any]) -> Iterator[str]:
    expected, actual, is_count = latest["expected"], latest["actual"], bool(latest["auroc"])
    if latest["task"] == FORECAST:
        noise = (latest["high"] - latest["low"]) / 2
    else:
        noise = 3 * (expected**0.5 if is_count else latest["rmse"] * latest["clients"] ** 0.5)
    if abs(expected - actual) <= max(MAX_COUNT_ERROR * abs(actual), noise):
        return
    counted = "buyers" if latest["task"] == "churn" else "purchases" if latest["task"] in TASK_NAMES else "customers"
    if is_count:
        yield f"expected {expected:,.0f} {counted}, and there were {actual:,.0f}"
    else:
        yield f"expected a total of {expected:,.0f}, and it came to {actual:,.0f}"
