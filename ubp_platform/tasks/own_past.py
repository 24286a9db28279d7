"""A task's own features: what its target was in each of the customer's earlier periods, and the events behind that."""

import numpy as np
import polars as pl

from ubp_platform.evaluation.outcome import Lines
from ubp_platform.features.codes import CODED, codes
from ubp_platform.features.customers import NEVER, Features
from ubp_platform.features.linear import ratio

REACH_DAYS, MIN_PERIODS, YEAR_DAYS = 450, 4, 365
PRIOR_DAYS = 45  # of nothing, which temper the rate of a customer who has only just come


def own_past(lines: Lines, day: int, horizon_days: int, known_days: np.ndarray) -> Features:
    """For each of the customers, who have been known for so many days."""
    periods = max(MIN_PERIODS, REACH_DAYS // horizon_days)
    found = lines.before(day, horizon_days, periods)

    def by_period(column: str, empty: float = 0) -> np.ndarray:
        matrix = np.full((lines.customers, periods + 1), empty, np.float32)
        matrix[found["row"].to_numpy(), found["period"].to_numpy()] = found[column].fill_null(empty).to_numpy()
        return matrix

    days, count, amount, largest = map(by_period, ("days", "lines", "amount", "largest_order"))
    ages = (np.arange(periods + 1) + 0.5) * horizon_days
    is_known = (ages - horizon_days / 2 < known_days[:, None])[:, :periods]
    recent, lasting = (np.exp2(-ages / half_life).astype(np.float32) for half_life in (30, 180))
    features = {
        "counted_days": days.sum(1),
        "counted_days_since_last": by_period("since_last", NEVER).min(1),
        "counted_lines_per_day": ratio(count @ lasting, days @ lasting),
        "counted_amount_per_day": ratio(amount @ lasting, days @ lasting),
        "largest_order": largest.max(1),
        "usual_largest_order": np.expm1(ratio(np.log1p(largest) @ lasting, (days > 0) @ lasting)),
    }
    for name, weights in {"recent": recent, "lasting": lasting}.items():
        features |= {f"counted_days_{name}": days @ weights, f"counted_amount_{name}": amount @ weights}
    features["past_periods"] = is_known.sum(1)
    if lines.outcome.kind == "multiclass":
        return features | _past_classes(found.filter(pl.col("period") < periods), lines.customers)

    values = by_period("value", float(lines.outcome.of_nothing))[:, :periods] * is_known
    is_active, known = days[:, :periods] > 0, np.minimum(known_days / horizon_days, periods)
    features |= {"past_latest": values[:, 0], "past_total": values.sum(1), "past_highest": values.max(1)}
    for latest in (4, 16):
        features[f"past_mean_of_{latest}"] = values[:, :latest].sum(1) / (np.minimum(known, latest) + 1)
    features["past_when_active"] = ratio((values * is_active) @ lasting[:periods], is_active @ lasting[:periods])
    if (year := round(YEAR_DAYS / horizon_days) - 1) >= 0:
        around = slice(max(0, year - 1), year + 2)
        features["past_last_year"] = ratio(values[:, around].sum(1), is_known[:, around].sum(1))
    if lines.outcome.kind == "numeric":
        # Half of it is the rate over their whole life, which a first order alone says little of.
        rate = values.sum(1) * (1 - 0.5 / days.sum(1).clip(1)) / (known + PRIOR_DAYS / horizon_days)
        features["past_guess"] = rate / 2 + (features["past_mean_of_4"] + features["past_mean_of_16"]) / 4
    return features


def _past_classes(found: pl.DataFrame, customers: int) -> Features:
    by_class = found.group_by("row", "value").agg(pl.min("period"), times=pl.len())
    of_each = by_class.group_by("row").agg(
        latest=pl.col("value").sort_by("period").first(),
        usual=pl.col("value").sort_by("times", "period", descending=[True, False]).first(),
        share=pl.max("times") / (pl.sum("times") + 1),
    )
    rows = pl.select(row=pl.int_range(customers, dtype=pl.UInt32)).join(of_each, "row", "left", maintain_order="left")
    return {f"past_{name}{CODED}": codes(rows[name]) for name in ("latest", "usual")} | {
        "past_usual_share": rows["share"].to_numpy()
    }
