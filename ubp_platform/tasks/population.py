"""Whom a task is about: its `among`, on what was known of each customer at the cut-off."""

import numpy as np
import polars as pl

from ubp_platform.errors import UbpError
from ubp_platform.evaluation.outcome import explaining, require_truth
from ubp_platform.features.dataset import Dataset
from ubp_platform.history.timeline import SECONDS_PER_DAY
from ubp_platform.schema import ORDER_EVENTS, STANDING
from ubp_platform.warehouse.engine import connect
from ubp_platform.warehouse.expressions import names_in


def is_among(data: Dataset, among: str | None, snapshots: pl.DataFrame) -> np.ndarray:
    """For each snapshot. A condition that is neither true nor false, as on a missing value, is not met."""
    if not among:
        return np.ones(len(snapshots), bool)
    names, attributes = names_in(among, "among"), data.attributes
    if leaking := [name for name in attributes.kept_out if name.lower() in names]:
        raise UbpError(
            f"Cannot use among = {among!r}: {leaking[0]} has no dates, and tells what customers did later. If it was "
            "known all along, list it as vouched, beside the attributes."
        )
    known = standing(data, snapshots).hstack(attributes.at(snapshots["client_index"].to_numpy(), snapshots["cutoff"]))
    with connect() as connection, explaining("among", among, known.columns):
        connection.register("customers", known.to_arrow())
        require_truth("among", met := connection.sql(f"select ({among}\n) from customers"))
        connection.sql(f"from customers where ({among}\n) limit 0")  # which refuses an aggregate
        return met.pl().to_series().fill_null(False).to_numpy()


def common_values(data: Dataset, among: str) -> str:
    """Of the attributes that it names, in case one is misspelt."""
    named = (column for column in data.attributes.values if column.name.lower() in names_in(among, "among"))
    commonest = (each.drop_nulls().value_counts(sort=True, name=":").to_series().head(8) for each in named)
    return "".join(f" {each.name} is most often {', '.join(map(repr, each))}." for each in commonest)


def standing(data: Dataset, snapshots: pl.DataFrame) -> pl.DataFrame:
    """Spend is net of returns. The days are since their first and last order, and missing if they have none."""
    history, spans = data.history, data.history.of(snapshots)
    paid, purchases = spans.events(ORDER_EVENTS), spans.events(["purchase"])
    opens_an_order = history.basket_start[np.searchsorted(history.basket_start, purchases.place)] == purchases.place
    orders = purchases.where(opens_an_order)
    counts = np.bincount(orders.row, minlength=len(snapshots))
    ages, last = np.r_[spans.cutoff[orders.row] // SECONDS_PER_DAY - orders.date, 0], np.cumsum(counts) - 1
    since = (pl.Series(ages[place]).set(pl.Series(counts == 0), None) for place in (last - counts + 1, last))
    return pl.DataFrame(dict(zip(STANDING, (counts, paid.totals(paid.amount).round(2), *since), strict=True)))
