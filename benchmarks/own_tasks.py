"""Tasks in SQL, each fitted on the events before a date and scored on what followed, beside a LightGBM on RFM."""

from collections.abc import Iterator
from datetime import date, timedelta
from typing import Any

import lightgbm
import numpy as np
import polars as pl
from sklearn.metrics import roc_auc_score

from benchmarks.logs import Log
from ubp_platform.config.tasks import OwnTask
from ubp_platform.evaluation.outcome import Lines
from ubp_platform.features.vocabulary import Vocabulary
from ubp_platform.history.calendar import Calendar
from ubp_platform.history.timeline import EPOCH
from ubp_platform.tasks.declared import DeclaredTask
from ubp_platform.tasks.engine import fit_task
from ubp_platform.tasks.shop import Shop

TASKS = {
    "online_retail_two_years": {
        "a large order": OwnTask(target="max(order_amount) > 500", horizon_days=30),
        "a Christmas product": OwnTask(target="count(*) > 0", where="name ilike '%christmas%'", horizon_days=30),
        "a repeat buyer lapses": OwnTask(target="count(*) = 0", among="orders >= 2", horizon_days=60),
        "a return": OwnTask(target="count(*) > 0", where="event = 'return'", horizon_days=30),
        "several orders": OwnTask(target="count(distinct order_id) >= 2", horizon_days=30),
        "many products": OwnTask(target="count(distinct product_id) > 30", horizon_days=30),
        "a bulk line": OwnTask(target="max(quantity) >= 100", horizon_days=30),
        "an order within a week, in the UK": OwnTask(
            target="min(days) < 7", among="Country = 'United Kingdom'", horizon_days=14
        ),
    },
    "ta_feng": {
        "a large order": OwnTask(target="max(order_amount) > 1500", horizon_days=14),
        "a department": OwnTask(target="count(*) > 0", where="category like '50%'", horizon_days=14),
        "a repeat buyer lapses": OwnTask(target="count(*) = 0", among="orders >= 2", horizon_days=21),
        "a dear product": OwnTask(target="count(*) > 0", where="price > 300", horizon_days=14),
        "several orders": OwnTask(target="count(distinct order_id) >= 2", horizon_days=14),
        "many products": OwnTask(target="count(distinct product_id) > 15", horizon_days=14),
        "a one-time buyer spends well": OwnTask(target="sum(amount) > 500", among="orders = 1", horizon_days=14),
        "an order within a week": OwnTask(target="min(days) < 7", horizon_days=14),
    },
}
DATES = {
    "online_retail_two_years": [date(2011, 4, 1), date(2011, 7, 1), date(2011, 10, 1)],
    "ta_feng": [date(2001, 1, 24), date(2001, 1, 31), date(2001, 2, 7)],
}
RFM_TREES = {"objective": "binary", "learning_rate": 0.03, "num_leaves": 15, "min_data_in_leaf": 100, "verbosity": -1}


def own_tasks(log: Log) -> dict[str, Any]:
    rows = pl.DataFrame(scores(log, DATES[log.folder.name])).with_columns(lead=pl.col("ours") - pl.col("rfm"))
    tasks = rows.group_by("task", maintain_order=True).agg(
        pl.mean("base_rate", "ours", "rfm", "lead"), least=pl.min("lead")
    )
    return {"mean_lead": rows["lead"].mean(), "least_lead": rows["lead"].min(), "tasks": tasks.to_dicts()}


def scores(log: Log, dates: list[date]) -> Iterator[dict[str, Any]]:
    everything = log.events()
    for day in dates:
        known = log.events(day)
        data = Vocabulary.fit(known, day, known.config).dataset(known, known.config)
        purchases = known.read("events").filter(event_type="purchase")
        for name, definition in TASKS[log.folder.name].items():
            shop, task = Shop(data, day), DeclaredTask.of(definition, definition.horizon_days, data)
            rows = task.predict(fit_task(task, shop), shop, known.read("snapshots"))
            rows = rows.join(everything.read("clients"), "client_id", maintain_order="left")
            window = Calendar((day - EPOCH).days + np.arange(task.horizon_days + 1), np.zeros(task.horizon_days))
            truth = Lines(everything, task.outcome, rows, window, day).following(0, task.horizon_days)
            examples = task.drawn(shop)  # the baseline learns from the same ones
            trees = lightgbm.train(
                RFM_TREES, lightgbm.Dataset(_rfm(purchases, examples.snapshots), examples.target), 200
            )
            theirs = trees.predict(_rfm(purchases, rows.with_columns(cutoff=day)))
            aurocs = {"ours": roc_auc_score(truth, rows["probability"]), "rfm": roc_auc_score(truth, theirs)}
            yield {"task": name, "date": day, "base_rate": truth.mean(), **aurocs}


def _rfm(purchases: pl.DataFrame, snapshots: pl.DataFrame) -> np.ndarray:
    """Recency, tenure, orders and spend: in all, in the last 30 and 90 days, and for each order."""
    days = purchases.group_by("client_id", day=pl.col("occurred_at").dt.date()).agg(pl.col("amount").cast(float).sum())
    keys, age, spent = ["client_id", "cutoff"], pl.col("cutoff") - pl.col("day"), pl.col("amount")
    lately = {
        f"{name}_{span}": each.filter(age <= timedelta(span)).sum()
        for span in (30, 90)
        for name, each in {"orders": spent * 0 + 1, "spend": spent}.items()
    }
    totals = (
        snapshots.select(keys)
        .join(days, "client_id")
        .filter(age > timedelta(0))
        .group_by(keys)
        .agg(
            recency=age.min().dt.total_days(),
            tenure=age.max().dt.total_days(),
            orders=pl.len(),
            spend=spent.sum(),
            each=spent.mean(),
            **lately,
        )
    )
    return snapshots.select(keys).join(totals, keys, "left", maintain_order="left").drop(keys).cast(float).to_numpy()
