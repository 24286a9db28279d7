"""The group `evaluation`, which scores the backtest's model; and the assets that put a whole model together."""

from functools import partial
from typing import Any

from ubp_platform.config import Config
from ubp_platform.defs.asset import Asset, Step, asset
from ubp_platform.defs.fits import Fit, mlflow_run
from ubp_platform.defs.model_checks import EVALUATION_CHECKS, PREDICTION_CHECKS, SCORES_FILE
from ubp_platform.defs.models import HOLDOUT
from ubp_platform.evaluation.findings import BASELINES, Findings
from ubp_platform.files import digest, read_json, write_json
from ubp_platform.opening import open_model
from ubp_platform.progress import log
from ubp_platform.schema import FINAL
from ubp_platform.store.cache import AssetOutput, Metadata, copy_output
from ubp_platform.store.publishing import MODEL_FACTS
from ubp_platform.store.version import Version
from ubp_platform.warehouse.models import SqlModel
from ubp_platform.warehouse.tables import TABLE_FILE

_BESIDE_THE_PARTS = (
    "backtest_model",
    "evaluation",
    "prediction_evaluation",
    "feature_importance",
    "recommender",
    "products",
)


def assets(settings: Config, sql: dict[str, SqlModel]) -> list[Asset]:
    backtest, final = Fit.both(settings, sql)
    importance = asset("evaluation", reads=("backtest_stack_model",), kind="lightgbm", is_training=True, fit="backtest")
    return [
        asset("backtest", reads=("backtest_alignment",), is_training=True)(partial(backtest_model, fit=backtest)),
        evaluation,
        prediction_evaluation,
        importance(partial(feature_importance, fit=backtest)),
        asset("models", reads=("alignment", *_BESIDE_THE_PARTS))(partial(model, fit=final)),
    ]


def backtest_model(step: Step, fit: Fit) -> Metadata:
    """The whole model that has not seen the hold-out. It is scored, and the next retrain is compared with it."""
    return {"mlflow_run_ids": _assemble(step, fit)}


@asset(
    "evaluation",
    reads=("history", *HOLDOUT),
    settings=("preset", "seed"),
    checks=EVALUATION_CHECKS,
    is_training=True,
    needs_all_cores=True,
)
def evaluation(step: Step, backtest_model: AssetOutput) -> Metadata:
    """The AUROC of the final vector, every block and three baselines on the hold-out's six tasks."""
    from ubp_platform.evaluation.backtest import backtest_vectors

    with mlflow_run(step, {"holdout_start": step.warehouse.timeline.holdout_start}) as link:
        result = backtest_vectors(open_model(backtest_model.folder), step.warehouse)
        write_json(step.out / SCORES_FILE, result)
        means = {f"mean_auroc/{name}": round(mean["auroc"], 4) for name, mean in result["means"].items()}
        if link:
            step.tracker.log_metrics(link["mlflow_run_id"], means)
    _log_scores(step, backtest_model.metadata["mlflow_run_ids"], Findings(result, {}))
    for task, reason in result["skipped"].items():
        log.info(f"evaluation: {task} is skipped, since {reason}")
    return means | {"skipped": result["skipped"], **link}


@asset(
    "evaluation",
    reads=("history", *HOLDOUT),
    settings=("seed",),
    checks=PREDICTION_CHECKS,
    kind="lightgbm",
    is_training=True,
    fit="backtest",
)
def prediction_evaluation(step: Step, backtest_model: AssetOutput) -> Metadata:
    """The predictions' AUROC and calibration on the first hold-out window, beside trees on hand-made features."""
    from ubp_platform.evaluation.backtest import backtest_predictions
    from ubp_platform.evaluation.holdout import Holdout

    result = backtest_predictions(open_model(backtest_model.folder), step.warehouse)
    write_json(step.out / SCORES_FILE, result)
    _log_scores(step, backtest_model.metadata["mlflow_run_ids"], Findings({}, result))
    return _prediction_metrics(result) | {"buyers": Holdout.read(step.warehouse).buyers}


def feature_importance(step: Step, fit: Fit) -> None:
    """Each named feature's share of LightGBM's gain, for each task."""
    from ubp_platform.evaluation.importance import feature_importance

    feature_importance(*fit.examples(step), fit.trained(step, fit.blocks)).write_parquet(step.out / TABLE_FILE)


def model(step: Step, fit: Fit) -> Metadata:
    """The whole model, with its backtest. A refresh takes it from the published version."""
    run_ids = _assemble(step, fit)
    for name in _BESIDE_THE_PARTS:
        copy_output(step.inputs[name].folder, step.out / name, link=True)
    _log_scores(step, run_ids, Findings.read(step.out))
    for note in step.inputs["predictor"].metadata["notes"]:
        log.warning(note)
    if run_id := step.inputs["recommender"].metadata.get("mlflow_run_id"):
        run_ids["recommender"] = run_id
    model_version, tested = (
        digest([step.inputs[part].content for part in fit.parts])[:12],
        step.inputs["backtest_model"],
    )
    others = [*tested.metadata["mlflow_run_ids"].values(), step.inputs["evaluation"].metadata.get("mlflow_run_id")]
    step.tracker.tag_runs([*run_ids.values(), *filter(None, others)], model_version)
    return {
        "model_version": model_version,
        "fitted_until": str(fit.until(step)),
        "horizon_days": step.settings.time.horizon_days,
        "blocks": read_json(step.out / "stack_model/spec.json")["blocks"],
        "mlflow_run_ids": run_ids,
    }


@asset("models", name="model")
def published_model(step: Step, refreshed: Version) -> Metadata:
    copy_output(refreshed.model, step.out)
    return {key: refreshed.manifest[key] for key in MODEL_FACTS}


def _assemble(step: Step, fit: Fit) -> dict[str, str]:
    """Returns the MLflow run of each part that has one."""
    fit.description(step).save(step.out)
    for part in fit.parts:
        copy_output(fit.folder(step, part), step.out / part, link=True)
    found = {part: step.inputs[fit.prefix + part].metadata for part in fit.parts}
    return {part: metadata["mlflow_run_id"] for part, metadata in found.items() if "mlflow_run_id" in metadata}


def _log_scores(step: Step, run_ids: dict[str, str], found: Findings) -> None:
    """In each part's MLflow run: what the backtest found of it, beside the baselines."""
    for part, run_id in run_ids.items():
        if part == "predictor":
            step.tracker.log_metrics(run_id, _prediction_metrics(found.predictions))
        elif scores := found.vectors.get("scores"):
            block = FINAL if part == "stack_model" else f"{part.split('_')[0]}_embedding"
            named = {"auroc": scores.get(block, {})} | {f"{name}/auroc": scores[name] for name in BASELINES}
            metrics = {f"{name}/{task}": each["auroc"] for name, tasks in named.items() for task, each in tasks.items()}
            step.tracker.log_metrics(run_id, metrics)


def _prediction_metrics(scores: dict[str, dict[str, Any]]) -> dict[str, float]:
    keys = ("auroc", "baseline_auroc", "calibration_error")
    return {f"{key}/{task}": round(found[key], 4) for task, found in scores.items() for key in keys if found[key]}
