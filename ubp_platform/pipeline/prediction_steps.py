"""Each requested client's probabilities for the next horizon, published with the vectors."""

from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from scipy.special import expit

from ubp_platform.pipeline.block_steps import block_table
from ubp_platform.pipeline.step import Build, Step, write_table
from ubp_platform.schema import PREDICTED_TASKS

_DEPS = ("propensity_embedding", "snapshots", "candidates", "clients")


def prediction_steps() -> list[Step]:
    return [
        Step(f"{task}_predictions", "predictions", description, partial(_predict, task), _DEPS)
        for task, description in PREDICTED_TASKS.items()
    ]


def _predict(task: str, build: Build, folder: Path) -> None:
    buying = expit(block_table(build, "propensity_embedding")["embedding"].to_numpy())
    clients = build.warehouse.read("snapshots").join(
        build.warehouse.read("clients"), "client_id", maintain_order="left"
    )
    if task == "churn":
        rows = clients.select("client_id", label=pl.lit(None, pl.String), probability=1 - buying[:, 0])
        write_table(rows.filter(clients["first_purchase_at"].is_not_null()), folder)
        return
    labels = build.warehouse.read("candidates").with_row_index("column", offset=1).filter(task=task)
    pairs = clients.select("client_id").join(labels.select("label"), how="cross", maintain_order="left_right")
    write_table(pairs.with_columns(probability=np.ravel(buying[:, labels["column"].to_numpy()])), folder)
