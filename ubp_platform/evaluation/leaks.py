"""Whether a column with no dates gives the future away, as lifetime spend or "churned" does.

A lasting trait, such as a country, adds little to what a customer's own past says of their next months. A figure that
was worked out from those months adds a lot.
"""

from collections.abc import Iterator

import numpy as np
import polars as pl

from ubp_platform.boosting import fit_trees
from ubp_platform.features.attributes import Attributes
from ubp_platform.features.codes import categories, codes, common_codes
from ubp_platform.history.timeline import DAY
from ubp_platform.schema import MIN_BUYERS, ORDER_EVENTS
from ubp_platform.warehouse.engine import Warehouse

MAX_CUSTOMERS, MAX_DAYS, FOLDS = 10_000, 180, 4
MIN_GAIN, MIN_DEVIATIONS = 0.03, 2.5  # in the squared error; and of that gain, beyond noise
_TOTALS = ("spend", "orders", "lines")


def leaking(warehouse: Warehouse, attributes: Attributes, names: list[str], vouched: set[str]) -> Iterator[str]:
    """Of a column that is vouched for, only the gaps are tested: a table may have lost those who left."""
    timeline, seed = warehouse.timeline, warehouse.config.seed
    span = min(MAX_DAYS, (timeline.as_of - timeline.first_day).days // 3)
    for days in (span, span // 3) if names else ():  # "churned" may speak of the last few weeks alone
        buyers = _buyers(warehouse, days)
        if len(buyers) < MIN_BUYERS:
            continue
        past = buyers.select(*_TOTALS, "since_first", "since_last", "lately").to_numpy()
        later = buyers.select(
            pl.col("later_orders") > 0, pl.col("later_orders", "later_spend").log1p().name.suffix("_")
        )
        outcomes = later.cast(pl.Float64).to_numpy().T
        plain = [_errors(past, outcome, seed) for outcome in outcomes]
        values = attributes.at(buyers["client_index"].to_numpy(), timeline.as_of - days * DAY)
        for name in names:
            if name in vouched:
                more, coded = values[name].is_null().to_numpy()[:, None], list[int]()
            elif values[name].dtype == pl.String:
                column = codes(values[name])
                more, coded = categories(column, common_codes(column))[:, None], [past.shape[1]]
            else:  # trees are slow to find a difference by themselves
                more, coded = values[name].to_numpy()[:, None] - np.c_[np.zeros(len(past)), past[:, : len(_TOTALS)]], []
            errors = (_errors(np.c_[past, more], outcome, seed, coded) for outcome in outcomes)
            if any(map(_is_far_better, errors, plain)):
                yield name


def _buyers(warehouse: Warehouse, days: int) -> pl.DataFrame:
    """A sample of those who had bought so many days before the end, with their totals before and after."""
    cutoff = warehouse.timeline.as_of - days * DAY
    known = warehouse.read("clients").filter(pl.col("first_purchase_at") < cutoff).sort("client_id")
    known = known.gather_every(len(known) // MAX_CUSTOMERS + 1).select("client_id", "client_index")
    age, is_purchase = (cutoff - pl.col("occurred_at").dt.date()).dt.total_days(), pl.col("event_type") == "purchase"
    amount, moments, before = pl.col("amount").cast(pl.Float64), pl.col("occurred_at"), is_purchase & (age > 0)
    lines = warehouse.scan("events").filter(pl.col("event_type").is_in(ORDER_EVENTS)).join(known.lazy(), "client_id")
    totals = lines.group_by("client_id", "client_index").agg(
        spend=amount.filter(age > 0).sum().round(2),
        orders=moments.filter(before).n_unique(),
        lines=before.sum(),
        since_first=age.filter(before).max(),
        since_last=age.filter(before).min(),
        lately=moments.filter(before & (age <= days)).n_unique(),
        later_orders=moments.filter(is_purchase & (age <= 0)).n_unique(),
        later_spend=amount.filter(age <= 0).sum().round(2).clip(0),
    )
    return totals.sort("client_id").collect(engine="streaming")


def _errors(features: np.ndarray, outcome: np.ndarray, seed: int, coded: list[int] | None = None) -> np.ndarray:
    """Each customer's squared error, by trees that have not seen them."""
    folds, errors = np.arange(len(outcome)) % FOLDS, np.zeros(len(outcome))
    for held in (folds == fold for fold in range(FOLDS)):
        trees = fit_trees(
            features[~held],
            outcome[~held],
            seed,
            "regression",
            40,
            coded=coded,
            num_leaves=6,
            min_data_in_leaf=int(np.clip(len(outcome) // 50, 5, 50)),
        )
        errors[held] = (np.asarray(trees.predict(features[held])) - outcome[held]) ** 2
    return errors


def _is_far_better(errors: np.ndarray, plain: np.ndarray) -> bool:
    gains = plain - errors
    return bool(gains.mean() > max(MIN_GAIN * plain.mean(), MIN_DEVIATIONS * gains.std() / np.sqrt(len(gains))))
