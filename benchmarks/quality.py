"""The vectors and the predictions on the hold-out, beside what a data scientist would build instead."""

from typing import Any

import numpy as np
import polars as pl
import torch

from benchmarks import peers, trees
from benchmarks.logs import Backtest, Log
from ubp_platform.evaluation.metrics import auroc, expected_calibration_error
from ubp_platform.evaluation.probes import quick_protocol
from ubp_platform.evaluation.tasks import Holdout, Task, Vectors
from ubp_platform.files import read_json

LABEL_COLUMNS = {"churn": "product_id", "propensity_sku": "product_id", "propensity_category": "category"}


def vectors(log: Log) -> dict[str, Any]:
    backtest = log.backtest()
    holdout, found = Holdout.read(backtest.events), read_json(backtest.folder("evaluation") / "evaluation.json")
    scores = {name: {task: score["auroc"] for task, score in tasks.items()} for name, tasks in found["scores"].items()}
    theirs = Vectors(*holdout.at_each_date(lambda snapshots: peers.counts_and_svd(backtest.data, snapshots)))
    probed = holdout.each(lambda task: quick_protocol(theirs, task, torch.device("cpu"))["auroc"])
    scores["counts_and_svd"] = {task.name: score for task, score in probed}
    return {name: tasks | {"mean": np.mean(list(tasks.values()))} for name, tasks in scores.items()}


def predictions(log: Log) -> dict[str, Any]:
    """Both are fitted on the events before the hold-out, and scored on its first window, with our labels."""
    backtest = log.backtest()
    holdout, timeline = Holdout.read(backtest.events), backtest.events.timeline
    events = backtest.events.scan("events").filter(event_type="purchase").drop("category")
    purchases = events.join(backtest.events.scan("products"), "product_id", "left").collect()
    purchases = purchases.with_columns(day=pl.col("occurred_at").dt.date())
    figures = {}
    for task in holdout.tasks:
        if task.name in LABEL_COLUMNS:
            rows = purchases.select("client_id", "day", label=pl.col(LABEL_COLUMNS[task.name]).cast(pl.String))
            snapshots = holdout.snapshots[task.rows]
            labels, ours = _ours(backtest, snapshots, task)
            theirs = trees.predict(
                rows, snapshots["client_id"], labels, timeline.holdout_start, timeline.backtest_horizon_days
            )
            window = rows.filter(pl.col("day").is_between(timeline.holdout_start, timeline.scored_start, "left"))
            happened = task.train_labels if labels is None else _bought(window, snapshots["client_id"], labels)
            figures[task.name] = {"ours": auroc(ours, happened), "trees": auroc(theirs, happened)}
            if labels is None:
                figures[task.name]["calibration_error"] = expected_calibration_error(ours[:, 0], happened[:, 0])
    return figures


def _ours(backtest: Backtest, snapshots: pl.DataFrame, task: Task) -> tuple[pl.Series | None, np.ndarray]:
    rows = backtest.model.predict(backtest.events, snapshots, task.name)
    labels = None if task.name == "churn" else rows["label"].unique(maintain_order=True)
    return labels, rows["probability"].to_numpy().reshape(len(snapshots), -1)


def _bought(window: pl.DataFrame, clients: pl.Series, labels: pl.Series) -> np.ndarray:
    return np.column_stack([clients.is_in(window.filter(label=label)["client_id"].implode()) for label in labels])
