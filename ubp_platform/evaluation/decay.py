"""Whether the latest predictions that can be scored did worse than they should have."""

from statistics import median

import polars as pl

from ubp_platform.evaluation.findings import TASK_NAMES, Findings

MAX_COUNT_ERROR = 0.2  # as a share of the actual count
EARLIER_DATES = 28


def decay(ledger: pl.DataFrame, backtest: Findings, limit: float) -> list[str]:
    """A sentence for each shortfall that is both over its limit and beyond noise."""
    found = []
    for (task,), rows in ledger.sort("as_of").group_by("task", maintain_order=True):
        latest, earlier = rows.row(-1, named=True), rows["auroc"][:-1].tail(EARLIER_DATES).to_list()
        earlier += [backtest.predictions[task]["auroc"]] if task in backtest.predictions else []
        which = f"The predictions for {TASK_NAMES[task]} of {latest['as_of']}"
        if earlier and latest["auroc"] < median(earlier) - limit and latest["high"] < median(earlier):
            found.append(f"{which} had an AUROC of {latest['auroc']:.3f}, where {median(earlier):.3f} is usual.")
        if (theirs := latest["baseline_auroc"]) and latest["auroc"] < theirs - limit and latest["lead_high"] < 0:
            found.append(f"{which} had an AUROC of {latest['auroc']:.3f}, and the baseline trees {theirs:.3f}.")
        expected, actual = latest["expected"], latest["actual"]
        if abs(expected - actual) > max(MAX_COUNT_ERROR * actual, 3 * expected**0.5):
            counted = "buyers" if task == "churn" else "purchases"
            found.append(f"{which} expected {expected:,.0f} {counted}, and there were {actual:,}.")
    return found
