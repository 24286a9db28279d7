"""The backtest of a built-in task, with and without what the network adds, beside the baseline trees."""

from dataclasses import replace
from typing import Any

from ubp_platform.errors import UbpError
from ubp_platform.evaluation.backtest import backtest_task
from ubp_platform.evaluation.intervals import interval
from ubp_platform.model import Model
from ubp_platform.tasks.network_scores import Networks
from ubp_platform.tasks.predictor import Predictor
from ubp_platform.warehouse.engine import Warehouse


def backtest_built_in(model: Model, events: Warehouse, task: str) -> dict[str, Any]:
    """`model` has not seen the hold-out. Its predictor is fitted once more, with no network to read."""
    outcomes = backtest_task(model, events, task)
    if not (found := outcomes.scores()):
        raise UbpError(f"{task} cannot be scored: it has no label that some customers had and others did not.")
    blind = replace(model, predictor=Predictor.fit(model.dataset(events), model.fitted_until, Networks()))
    ours, without = outcomes.matrix(outcomes.predicted), outcomes.matrix(backtest_task(blind, events, task).predicted)
    aurocs = {
        "profile": found["auroc"],
        "with_vectors": found["auroc"],
        "without_vectors": outcomes.auroc(without),
        "baseline_trees": found["baseline_auroc"],
    }
    gain = {"score": "auroc", "gain": aurocs["with_vectors"] - aurocs["without_vectors"]}
    return {
        "kind": "binary" if task == "churn" else "multilabel",
        "horizon_days": outcomes.horizon_days,
        "tested_from": str(outcomes.as_of),
        "tested_examples": len(ours),
        "scores": {name: {"auroc": auroc} for name, auroc in aurocs.items() if auroc is not None},
        "uses_vectors": True,
        "vector_gain": gain | interval(outcomes.resampled(ours) - outcomes.resampled(without)),
        "warnings": [],
    }
