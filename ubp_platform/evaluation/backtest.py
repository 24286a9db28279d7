"""Scoring a model on the hold-out, which it has not seen."""

from functools import partial
from typing import Any

import numpy as np
import polars as pl
from sklearn.preprocessing import StandardScaler

from ubp_platform.evaluation.metrics import auroc, calibration_bins, expected_calibration_error
from ubp_platform.evaluation.scoring import evaluate
from ubp_platform.evaluation.tasks import Holdout, Vectors
from ubp_platform.models.model import Model
from ubp_platform.schema import FINAL
from ubp_platform.warehouse.engine import Warehouse


def backtest(model: Model, events: Warehouse) -> dict[str, Any]:
    """The scores of the final vector, each block and the baselines; and the calibration of churn."""
    holdout = Holdout.read(events)
    found = holdout.at_each_date(partial(_all_vectors, model, events))
    vectors = {name: Vectors(found[0][name], found[1][name]) for name in found[0]}
    for name, block in model.blocks.items():
        if not block.is_scaled:  # as anyone who used them would
            scaler = StandardScaler().fit(vectors[name].train)
            vectors[name] = Vectors(*map(scaler.transform, vectors[name]))
    return evaluate(model.dataset(events), holdout, vectors) | {"churn": _churn_calibration(model, events, holdout)}


def _all_vectors(model: Model, events: Warehouse, snapshots: pl.DataFrame) -> dict[str, np.ndarray]:
    tables = model.block_tables(events, snapshots)
    vectors = {name: model.blocks[name].vectors(table) for name, table in tables.items()}
    return vectors | {FINAL: model.embed(events, snapshots)["embedding"].to_numpy()}


def _churn_calibration(model: Model, events: Warehouse, holdout: Holdout) -> dict[str, Any] | None:
    """What `ubp predict churn` would have said at the start of the hold-out, against the horizon that followed."""
    task = holdout.churn()
    if not task:
        return None
    predicted = model.predict(events, holdout.snapshots[task.rows], "churn")["probability"].to_numpy()
    happened = task.train_labels[:, 0]
    return {
        "auroc": auroc(predicted[:, None], task.train_labels),
        "calibration_error": expected_calibration_error(predicted, happened),
        "bins": calibration_bins(predicted, happened),
    }
