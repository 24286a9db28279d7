"""Scoring the candidate on the hold-out, and explaining the result."""

import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from sklearn.preprocessing import StandardScaler

from ubp_platform.encoders.base import Block, Encoder, FeatureBlock
from ubp_platform.encoders.registry import all_blocks
from ubp_platform.evaluation.importance import feature_importance
from ubp_platform.evaluation.report import TEMPLATE, render_report
from ubp_platform.evaluation.scoring import churn_predictions, evaluate
from ubp_platform.evaluation.tasks import Holdout
from ubp_platform.features.behaviour import HABIT_COLUMNS, TASTE_COLUMNS
from ubp_platform.files import read_json, write_json
from ubp_platform.pipeline.block_steps import block_inputs
from ubp_platform.pipeline.data_checks import summary
from ubp_platform.pipeline.fitting import tracker
from ubp_platform.pipeline.stack_steps import load_stack, stack_tables, tables_at
from ubp_platform.pipeline.step import Build, Check, Metadata, Step, Verdict, write_table
from ubp_platform.schema import FINAL
from ubp_platform.sources.layouts import describe_source
from ubp_platform.workspace import Workspace

_BUILT_IN = ("aggregated_features", "behaviour_features")
HOLDOUT_TABLES = ("holdout_snapshots", "holdout_labels", "holdout_candidates")


def evaluation_steps(blocks: dict[str, Block]) -> list[Step]:
    return [
        Step(
            "evaluation",
            "evaluation",
            "AUROC of every block, the stack and two baselines on the six tasks, on the hold-out.",
            _evaluate,
            deps=("stack_model", "timeline", *HOLDOUT_TABLES, *block_inputs(blocks)),
            settings=("seed", "refit"),
            checks=(
                Check("above_chance", "The stack's mean AUROC reaches checks.min_auroc.", _above_chance),
                Check("beats_features", "The stack is not worse than the 166 features alone.", _beats_features),
            ),
            fitted=True,
        ),
        Step(
            "feature_importance",
            "evaluation",
            "Each named feature's share of LightGBM's gain, for each task.",
            _importance,
            deps=("stack_inputs", "training_snapshots", "training_labels", "candidates"),
            settings=("seed",),
            fitted=True,
            kind="lightgbm",
        ),
        Step(
            "report",
            "evaluation",
            "report.html: how good the vectors are, for a reader who is new to them.",
            _report,
            deps=("evaluation", "feature_importance", "data_quality", "timeline", *_models(blocks).values()),
            outside=lambda build: TEMPLATE.read_text("utf-8"),
            fitted=True,
        ),
    ]


def evaluation(build: Build) -> dict[str, Any]:
    result: dict[str, Any] = read_json(build.locate("evaluation") / "evaluation.json")
    return result


def measured(build: Build) -> Build:
    """The build whose weights have not seen the hold-out. With `refit`, that is a second one, on the side."""
    if not build.config.refit:
        return build
    side = Workspace(build.workspace.scratch / "holdout", parent=build.workspace)
    return replace(build, workspace=side, config=build.config.changed(refit=False))


def _models(blocks: dict[str, Block]) -> dict[str, str]:
    return {name: block.model_name for name, block in blocks.items() if isinstance(block, Encoder)} | {
        FINAL: "stack_model"
    }


def _evaluate(build: Build, folder: Path) -> Metadata:
    if build.config.refit:
        build.report("evaluation: training without the hold-out, to measure what the refitted weights are worth")
        side = measured(build)
        side.ensure(["evaluation"])
        shutil.copyfile(side.locate("evaluation") / "evaluation.json", folder / "evaluation.json")
        return dict(side.record("evaluation")["metadata"])
    data, holdout, stack = build.dataset(), Holdout.read(build.warehouse), load_stack(build)
    tables = tables_at(data, holdout.snapshots)
    vectors = {name: _for_probe(stack.blocks[name], table) for name, table in tables.items()}
    result = evaluate(data, holdout, vectors | {FINAL: stack.embed(tables)}, build.report)
    result["churn"] = churn_predictions(tables["propensity_embedding"]["embedding"].to_numpy(), holdout)
    write_json(folder / "evaluation.json", result)
    for task, reason in result["skipped"].items():
        build.report(f"evaluation: {task} is skipped, since {reason}")
    run_ids = {
        name: build.record(model)["metadata"].get("mlflow_run_id") for name, model in _models(stack.blocks).items()
    }
    scores = {name: {task: score["auroc"] for task, score in result["scores"][name].items()} for name in run_ids}
    tracker(build).log_scores({run_id: scores[name] for name, run_id in run_ids.items() if run_id})
    return {f"mean_auroc/{name}": round(mean["auroc"], 4) for name, mean in result["means"].items()} | {
        "skipped": result["skipped"]
    }


def _for_probe(block: Block, table: pl.DataFrame) -> np.ndarray:
    """The probe reads vectors as they are. Raw ones are standardised first, as anyone who used them would."""
    vectors = block.vectors(table)
    return vectors if block.is_conditioned else StandardScaler().fit_transform(vectors)


def _above_chance(build: Build) -> Verdict:
    checks, mean = build.config.checks, evaluation(build)["means"][FINAL]
    passed = not checks.metric_floors or (mean["auroc"] >= checks.min_auroc and mean["low"] > 0.5)
    found = f"{mean['auroc']:.4f} ({mean['low']:.4f} to {mean['high']:.4f})"
    return Verdict(passed, f"The mean AUROC is {found}; chance is 0.5, and checks.min_auroc is {checks.min_auroc}.")


def _beats_features(build: Build) -> Verdict:
    checks, lead = build.config.checks, evaluation(build)["leads"]["aggregated_features"]
    passed = not checks.metric_floors or lead["auroc"] >= -checks.max_drop_from_features or lead["high"] >= 0
    return Verdict(
        passed,
        f"The stack's mean AUROC differs from the 166 features' by {lead['auroc']:+.4f} ({lead['low']:+.4f} to "
        f"{lead['high']:+.4f}); checks.max_drop_from_features is {checks.max_drop_from_features}.",
    )


def _importance(build: Build, folder: Path) -> None:
    data, tables = build.dataset(), stack_tables(build)
    blocks = all_blocks(build.config, build.warehouse.models)
    named = [
        table.select((~TASTE_COLUMNS & ~HABIT_COLUMNS).name.prefix("" if name in _BUILT_IN else f"{name}."))
        for name, table in tables.items()
        if isinstance(blocks[name], FeatureBlock)
    ]
    features = pl.DataFrame({column.name: column for table in named for column in table})  # both have a few of the same
    write_table(
        feature_importance(features, data.training_snapshots("stack"), data.training_labels, build.config.seed), folder
    )


def _report(build: Build, folder: Path) -> None:
    models = _models(all_blocks(build.config, build.warehouse.models))
    page = render_report(
        data=summary(build),
        timeline=build.dataset().timeline,
        source=describe_source(build.config.source),
        evaluation=evaluation(build),
        curves={name: read_json(build.locate(model) / "curve.json") for name, model in models.items()},
        importance=build.warehouse.read("feature_importance"),
        refit=build.config.refit,
    )
    (folder / "report.html").write_text(page, "utf-8")
