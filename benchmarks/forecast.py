"""The revenue forecast, and the levels that follow it: each made on a date, and held to what then happened."""

from datetime import date, timedelta
from typing import Any

import numpy as np
import polars as pl

from benchmarks.logs import Log
from ubp_platform.config.tasks import OwnTask
from ubp_platform.forecasting.outlook import Outlook
from ubp_platform.forecasting.totals import RULES, Totals, actual
from ubp_platform.schema import ORDER_EVENTS
from ubp_platform.tasks.declared import DeclaredTask
from ubp_platform.tasks.engine import fit_task
from ubp_platform.tasks.value import Value, valued

ORIGINS = {
    "online_retail_two_years": {
        91: [date(2011, month, 1) for month in range(3, 10)],
        28: [date(2011, month, 1) for month in range(3, 12)],
    },
    "olist": {56: [date(2018, month, 1) for month in range(1, 7)]},
}
AUTUMN = date(2011, 9, 1)
VALUED = [(date(2011, 3, 1), 180), (date(2011, 6, 1), 180), (AUTUMN, 91), (AUTUMN, 30)]
COUNTED = {"buyers": OwnTask(), "buyers of a Christmas product": OwnTask(where="name ilike '%christmas%'")}


def forecast(log: Log) -> dict[str, Any]:
    """An outlook reads nothing from its own date on, so one warehouse serves every origin."""
    events, figures = log.events(), {}
    for days, origins in ORIGINS[log.folder.name].items():
        rows = pl.DataFrame(Totals(Outlook(events, day), days).summary() | actual(events, day, days) for day in origins)
        errors = (pl.col("value", *RULES) / pl.col("actual") - 1).abs().mean()
        existing = (pl.col("existing") / pl.col("actual_existing") - 1).abs().mean()
        held = pl.col("actual").is_between("low", "high").sum().alias("held")
        figures[f"{days} days"] = rows.select(errors, existing, held, origins=pl.len()).row(0, named=True)
        figures[f"{days} days"]["errors"] = (rows["value"] / rows["actual"] - 1).round(3).to_list()
    return figures


def levels(log: Log) -> dict[str, Any]:
    everything, figures = log.events().scan("events"), {}

    def then(day: date, days: int, customers: pl.DataFrame, total: pl.Expr) -> np.ndarray:
        window = everything.filter(pl.col("occurred_at").is_between(day, day + timedelta(days), "left"))
        totals = window.group_by("client_id").agg(total=total.cast(float)).collect()
        return customers.join(totals, "client_id", "left", maintain_order="left")["total"].fill_null(0).to_numpy()

    for day, days in VALUED:
        shop = log.shop(day)
        fitted = fit_task(Value(), shop)
        rows = valued(fitted, Value().weights(fitted, shop, shop.sample.customers, days), shop.outlook, days)
        spent = then(day, days, rows, pl.col("amount").filter(pl.col("event_type").is_in(ORDER_EVENTS)).sum()).clip(0)
        value, low, high = rows.select("value", "low", "high").to_numpy().T
        is_inside = (low <= spent) & (spent <= high)
        figures[f"value from {day}, {days} days"] = {
            "total_ratio": value.sum() / spent.sum(),
            "mae": abs(value - spent).mean(),
            "coverage": is_inside.mean(),
            "coverage_above_0": is_inside[high > 0].mean(),
        }
    shop = log.shop(AUTUMN)
    for name, definition in COUNTED.items():
        task = DeclaredTask.of(definition, 90, shop.data)
        rows = task.predict(fit_task(task, shop), shop, shop.sample.customers)
        counted = pl.sql_expr(definition.where or "true") & (pl.col("event_type") == "purchase")
        figures[name] = {"expected": rows["probability"].sum(), "actual": then(AUTUMN, 90, rows, counted.any()).sum()}
    return figures
