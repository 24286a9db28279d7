"""The group `evaluation`, which scores the backtest's model; and the assets that put a whole model together."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ubp_platform.config import Config
from ubp_platform.defs.asset import Asset, asset
from ubp_platform.defs.fits import BACKTEST, FINAL_FIT, Fit, log_scores, mlflow_run, prediction_metrics
from ubp_platform.defs.model_checks import EVALUATION_CHECKS, PREDICTION_CHECKS
from ubp_platform.defs.models import HOLDOUT
from ubp_platform.defs.run import Run
from ubp_platform.evaluation.findings import Findings
from ubp_platform.files import digest, read_json, write_json
from ubp_platform.progress import log
from ubp_platform.schema import FORMAT_VERSION
from ubp_platform.store.cache import Metadata, copy_output
from ubp_platform.store.publishing import MODEL_FACTS
from ubp_platform.warehouse.tables import TABLE_FILE

if TYPE_CHECKING:
    from ubp_platform.model import Model

_SCORES = ("evaluation", "prediction_evaluation", "feature_importance")


def assets() -> list[Asset]:
    return [backtest_model, evaluation, prediction_evaluation, feature_importance, model]


@asset("backtest", is_training=True)
def backtest_model(run: Run, out: Path, backtest_alignment: Path) -> None:
    """The whole model that has not seen the hold-out. It is scored, and the next retrain is compared with it."""
    _assemble(run, BACKTEST, out)


@asset("evaluation", reads=("history", *HOLDOUT), settings=("seed",), checks=EVALUATION_CHECKS, is_training=True)
def evaluation(run: Run, out: Path, backtest_model: Path) -> Metadata:
    """The AUROC of the final vector, every block and three baselines on the hold-out's six tasks."""
    from ubp_platform.evaluation.backtest import backtest_vectors

    with mlflow_run(run, "evaluation", {"holdout_start": run.events.timeline.holdout_start}) as link:
        result = backtest_vectors(_blind_model(run), run.events)
        write_json(out / "evaluation.json", result)
        means = {f"mean_auroc/{name}": round(mean["auroc"], 4) for name, mean in result["means"].items()}
        if link:
            run.tracker.log_metrics(link["mlflow_run_id"], means)
    for part, run_id in _run_ids(run, BACKTEST).items():
        if part != "predictor":
            log_scores(run, run_id, part, Findings(result, {}))
    for task, reason in result["skipped"].items():
        log.info(f"evaluation: {task} is skipped, since {reason}")
    return means | {"skipped": result["skipped"], **link}


@asset(
    "evaluation",
    reads=("history",),
    after=("evaluation",),  # which says whether there are enough buyers to judge by
    settings=("seed",),
    checks=PREDICTION_CHECKS,
    kind="lightgbm",
    is_training=True,
)
def prediction_evaluation(run: Run, out: Path, backtest_model: Path) -> Metadata:
    """The predictions' AUROC and calibration on the first hold-out window, beside trees on hand-made features."""
    from ubp_platform.evaluation.backtest import backtest_predictions

    result = backtest_predictions(_blind_model(run), run.events)
    write_json(out / "evaluation.json", result)
    if run_id := _run_ids(run, BACKTEST).get("predictor"):
        log_scores(run, run_id, "predictor", Findings({}, result))
    return prediction_metrics(result)


@asset("evaluation", settings=("seed",), kind="lightgbm", is_training=True)
def feature_importance(run: Run, out: Path, backtest_model: Path, backtest_examples: Path) -> None:
    """Each named feature's share of LightGBM's gain, for each task."""
    from ubp_platform.evaluation.importance import feature_importance

    data, examples = BACKTEST.examples(run)
    feature_importance(data, examples, BACKTEST.blocks(run)).write_parquet(out / TABLE_FILE)


@asset("models", reads=_SCORES)
def _trained_model(run: Run, out: Path, alignment: Path) -> Metadata:
    """The whole model, with its backtest. A refresh takes it from the published version."""
    _assemble(run, FINAL_FIT, out)
    for name in ("backtest_model", *_SCORES, "products"):
        copy_output(run.cache.folder(name), out / name, link=True)
    return {
        "format_version": FORMAT_VERSION,
        "model_version": digest([run.cache.record(part).content for part in FINAL_FIT.parts(run.settings)])[:12],
        "fitted_until": str(FINAL_FIT.until(run)),
        "horizon_days": run.settings.time.horizon_days,
        "blocks": read_json(out / "stack_model/spec.json")["blocks"],
        "mlflow_run_ids": _run_ids(run, FINAL_FIT),
    }


def _published_model(run: Run, out: Path) -> Metadata:
    assert run.refreshed
    copy_output(run.refreshed.model, out)
    return {key: run.refreshed.manifest[key] for key in MODEL_FACTS}


def _model_source(run: Run) -> Any:
    return run.refreshed and run.refreshed.manifest["model_version"]


model = replace(_trained_model, name="model", outside=lambda run: run.settings.source.model_dump(mode="json"))
published_model = replace(model, write=_published_model, inputs={}, reads=(), outside=_model_source)


def _blind_model(run: Run) -> "Model":
    from ubp_platform.model import Model

    return run.loaded("model", "backtest_model", lambda: Model.load(run.cache.folder("backtest_model")))


def _assemble(run: Run, fit: Fit, out: Path) -> None:
    from ubp_platform.model import describe

    settings: Config = fit.settings(run)
    describe(settings, fit.until(run), out)
    for part in fit.parts(settings):
        copy_output(fit.folder(run, part), out / part, link=True)


def _run_ids(run: Run, fit: Fit) -> dict[str, str]:
    found = {part: run.cache.record(fit.prefix + part).metadata for part in fit.parts(run.settings)}
    return {part: metadata["mlflow_run_id"] for part, metadata in found.items() if "mlflow_run_id" in metadata}
