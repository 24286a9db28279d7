"""Customers' attributes, from the orders and from the customers table, as one history."""

from datetime import date

import polars as pl

from ubp_platform.errors import UbpError
from ubp_platform.sources.notation import NUMBER, as_numbers
from ubp_platform.sources.readers.sheet import plain_name
from ubp_platform.warehouse.engine import Warehouse

ALWAYS = date(1900, 1, 1)
NEARLY_ALL = 0.99
MIN_CHANGING = 0.02  # of the customers. If fewer ever change, the column may be a copy of what holds today
_NO_VALUE = ("null", "none", "nan", "na", "n/a", "-", r"\n")


def attribute_history(warehouse: Warehouse) -> tuple[pl.DataFrame, list[str]]:
    """A customer's attributes from the end of each day, `known_on`, on which one changed; and those that seldom do."""
    source, keys = warehouse.config.source, ["client_id", "known_on"]
    told = [warehouse.read("order_attributes")] if source.order_attributes else []
    told += _of_the_customers_table(warehouse)
    rows = pl.concat(each.select(*keys, "attribute", "value") for each in told).drop_nulls()
    rows = rows.filter(pl.col("known_on") < warehouse.timeline.as_of)
    history, undated = rows.select(keys).unique().sort(keys), []
    for name in source.attributes:
        own = rows.filter(attribute=name).unique(keys, keep="last", maintain_order=True)
        own = own.with_columns(pl.col("value").mode().min().over(pl.col("value").str.to_lowercase()))
        if own.is_empty():
            raise UbpError(f"The attribute '{name}' has no value. Is it the name of a column, and is that filled in?")
        if own.group_by("client_id").agg(pl.n_unique("value") > 1)["value"].sum() < MIN_CHANGING * len(own):
            undated.append(name)
        decimal = next(
            table.decimal for table in (*source.events, source.clients) if table and name in table.attributes
        )
        own = own.select(*keys, _typed(own["value"], decimal).alias(name))
        history = history.join(own, keys, "left", maintain_order="left")
    return history.with_columns(pl.exclude(keys).forward_fill().over("client_id")), undated


def _of_the_customers_table(warehouse: Warehouse) -> list[pl.DataFrame]:
    if not (table := warehouse.config.source.clients):
        return []
    listed, parts = warehouse.read("stg_clients"), []
    spelt = {plain_name(name): name for name in listed.columns}
    first_purchases = warehouse.read("client_totals").select("client_id", pl.col("first_purchase_at").dt.date())
    for name in table.attributes:
        if plain_name(name) not in spelt:
            raise UbpError(f"{table.label} has no column '{name}'. Its others are {', '.join(listed.columns[1:30])}.")
        value = pl.nth(listed.columns.index(name if name in listed.columns else spelt[plain_name(name)]))
        dated = pl.col("known_at") if table.timestamp else pl.lit(None, pl.Datetime)
        rows = listed.select("client_id", value=value, attribute=pl.lit(name), since=dated).drop_nulls("value")
        # A shop may learn an address only with an order, so that having one would tell who is going to buy.
        is_everyones = len(first_purchases.join(rows, "client_id", "semi")) >= NEARLY_ALL * len(first_purchases)
        known_on = pl.col("since").cast(pl.Date).fill_null(ALWAYS if is_everyones else pl.col("first_purchase_at"))
        rows = rows.join(first_purchases, "client_id", "left").sort("since", "value")
        parts.append(rows.with_columns(known_on=known_on))
    return parts


def _typed(values: pl.Series, decimal: str | None) -> pl.Series:
    """Numbers, if nearly all are. Leading zeros mark a code."""
    filled = values.filter(~values.str.to_lowercase().is_in(_NO_VALUE))
    is_number = filled.str.contains(NUMBER) & ~filled.str.contains(r"^0\d|^[A-Z]{3} ")
    if filled.is_empty() or is_number.sum() < NEARLY_ALL * len(filled):
        return values
    return as_numbers(values.to_frame(), decimal).to_series()
