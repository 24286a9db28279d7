"""Scoring a model on the hold-out, which it has not seen."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
from sklearn.preprocessing import StandardScaler

from ubp_platform.evaluation.holdout import Holdout, ProbeVectors
from ubp_platform.evaluation.predictions import Outcomes, sampled
from ubp_platform.evaluation.scoring import evaluate
from ubp_platform.progress import track
from ubp_platform.schema import FINAL, SCORED_TASKS
from ubp_platform.warehouse.engine import Warehouse

if TYPE_CHECKING:
    from ubp_platform.model import Model


def backtest_vectors(model: "Model", events: Warehouse) -> dict[str, Any]:
    """The scores of the final vector, each block and the baselines."""
    holdout = Holdout.read(events)
    found = holdout.at_each_date(partial(_all_vectors, model, events))
    vectors = {name: ProbeVectors(found[0][name], found[1][name]) for name in found[0]}
    for name, block in model.blocks.items():
        if not block.is_scaled:  # as anyone who used them would
            scaler = StandardScaler().fit(vectors[name].train)
            vectors[name] = ProbeVectors(*map(scaler.transform, vectors[name]))
    return evaluate(model.dataset(events), holdout, vectors)


def backtest_predictions(model: "Model", events: Warehouse) -> dict[str, dict[str, Any]]:
    """The scores of each task that has any."""
    found = {
        task: backtest_task(model, events, task).scores()
        for task in track(SCORED_TASKS, "prediction_evaluation", len(SCORED_TASKS))
    }
    return {task: scores for task, scores in found.items() if scores}


def backtest_task(model: "Model", events: Warehouse, task: str) -> Outcomes:
    """What `ubp predict` would have said on the first day that the model has not seen."""
    as_of, warehouse = model.fitted_until, model.dataset(events).warehouse
    known = warehouse.read("clients").filter("is_requested", pl.col("first_event_at") < as_of)
    snapshots = sampled(known, task).select("client_id", "client_index", cutoff=as_of)
    return Outcomes(warehouse, model.predict(events, snapshots, task), task, as_of, model.settings.time.horizon_days)


def _all_vectors(model: "Model", events: Warehouse, snapshots: pl.DataFrame) -> dict[str, np.ndarray]:
    tables = model.block_tables(events, snapshots)
    vectors = {name: model.blocks[name].vectors(table) for name, table in tables.items()}
    return vectors | {FINAL: model.embed(events, snapshots)["embedding"].to_numpy()}
