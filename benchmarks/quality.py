"""The vectors and the predictions on the hold-out, beside what a data scientist would build instead."""

from typing import Any

from benchmarks.logs import Log
from ubp_platform.evaluation.findings import Findings


def vectors(log: Log) -> dict[str, Any]:
    found = _findings(log).vectors
    by_task = {
        model: {task: each["auroc"] for task, each in scores.items()} for model, scores in found["scores"].items()
    }
    return {"means": found["means"], "leads": found["leads"], "by_task": by_task, "few_labels": found["few_labels"]}


def predictions(log: Log) -> dict[str, Any]:
    """Both are fitted on the events before the hold-out, and scored on its first window."""
    shown = ("auroc", "baseline_auroc", "lead", "calibration_error")
    return {task: {key: found[key] for key in shown} for task, found in _findings(log).predictions.items()}


def _findings(log: Log) -> Findings:
    for asset in ("evaluation", "prediction_evaluation"):
        log.run("ubp", "run", "--select", asset)
    return Findings.read(log.folder / "workspace/build")
