"""Each requested client's probabilities for the next horizon, published with the vectors."""

from functools import partial
from pathlib import Path

import polars as pl
from scipy.special import expit

from ubp_platform.pipeline.step import Build, Step
from ubp_platform.pipeline.vector_tables import filled_shards, shard_rows
from ubp_platform.schema import PREDICTED_TASKS
from ubp_platform.warehouse.tables import TABLE_FILE, write_parts

_DEPS = ("propensity_embedding", "snapshots", "candidates", "clients")


def prediction_steps() -> list[Step]:
    return [
        Step(f"{task}_predictions", "predictions", description, partial(_predict, task), _DEPS)
        for task, description in PREDICTED_TASKS.items()
    ]


def _predict(task: str, build: Build, folder: Path) -> None:
    labels = build.warehouse.read("candidates").with_row_index("column", offset=1).filter(task=task)
    labels = labels.filter(pl.len() > 1)  # a lone label is just the opposite of churn

    def predictions(shard: int, snapshots: pl.DataFrame) -> pl.DataFrame:
        logits = shard_rows(build.locate("propensity_embedding"), task, shard, snapshots)["embedding"].to_numpy()
        if task == "churn":
            clients = snapshots.join(build.warehouse.read("clients", shard), "client_id", maintain_order="left")
            rows = clients.select("client_id", label=pl.lit(None, pl.String), probability=expit(-logits[:, 0]))
            return rows.filter(clients["first_purchase_at"].is_not_null())
        pairs = snapshots.select("client_id").join(labels.select("label"), how="cross", maintain_order="left_right")
        return pairs.with_columns(probability=expit(logits[:, labels["column"].to_numpy()]).ravel())

    write_parts(folder / TABLE_FILE, (predictions(*each) for each in filled_shards(build).items()))
