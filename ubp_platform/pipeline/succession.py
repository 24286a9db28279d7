"""How a retrained model takes over from the published one: aligned to its space, and not clearly worse."""

import shutil
from pathlib import Path
from typing import Any

import numpy as np

from ubp_platform.encoders.base import Block
from ubp_platform.errors import UbpError
from ubp_platform.evaluation.metrics import auroc
from ubp_platform.evaluation.scoring import lead_over
from ubp_platform.evaluation.tasks import Holdout
from ubp_platform.files import read_json, write_json
from ubp_platform.networks.feeding import choose_device
from ubp_platform.pipeline.block_steps import block_inputs
from ubp_platform.pipeline.data_checks import OTHER_SHOP
from ubp_platform.pipeline.evaluation_steps import HOLDOUT_TABLES
from ubp_platform.pipeline.graph import open_build
from ubp_platform.pipeline.stack_steps import final_vectors, load_stack, model_at, tables_at
from ubp_platform.pipeline.step import Build, Check, Metadata, Step, Verdict
from ubp_platform.profiles.versions import Version, predecessor
from ubp_platform.schema import EMBEDDING_WIDTH
from ubp_platform.stacking.alignment import downstream_scores, fit_alignment, movement, save_alignment

MAX_EXTRA_SNAPSHOTS = 6_000
COMPARISON_FILE = "comparison.json"


def alignment_step(blocks: dict[str, Block]) -> Step:
    return Step(
        "alignment",
        "models",
        "The linear map that keeps a retrained model's vectors in the published space.",
        _align,
        deps=("stack_model", "training_snapshots", *HOLDOUT_TABLES, *block_inputs(blocks)),
        outside=lambda build: (published := _aligned_to(build)) and published.manifest["model_version"],
        checks=(
            Check("not_worse", "The candidate is not clearly worse than the published model.", _not_worse),
            Check("compatible", "A model fitted to the published vectors still works on the new ones.", _compatible),
        ),
        fitted=True,
    )


def _aligned_to(build: Build) -> Version | None:
    return predecessor(build.workspace, build.config) if build.config.publish.align else None


def _align(build: Build, folder: Path) -> Metadata:
    published = _aligned_to(build)
    if not published:
        save_alignment(np.eye(EMBEDDING_WIDTH), folder)
        write_json(folder / COMPARISON_FILE, {})
    elif build.with_model(published.model).record("stack_model")["digest"] == build.record("stack_model")["digest"]:
        shutil.copytree(
            published.model / "alignment", folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("step.json")
        )
    else:
        write_json(folder / COMPARISON_FILE, _align_to(build, published, folder))
    return dict(read_json(folder / COMPARISON_FILE))


def _align_to(build: Build, published: Version, folder: Path) -> dict[str, Any]:
    data, holdout = build.dataset(), Holdout.read(build.warehouse)
    earlier = data.training_snapshots("stack")
    earlier = earlier.gather_every(len(earlier) // MAX_EXTRA_SNAPSHOTS + 1).select(holdout.snapshots.columns)
    snapshots = holdout.snapshots.vstack(earlier)
    try:
        old_build = model_at(open_build(build.workspace, published.with_its_blocks(build.config)), published.model)
        old = final_vectors(old_build, tables_at(old_build.dataset(), snapshots))
    except UbpError as error:
        raise UbpError(
            f"The published model no longer runs on these blocks, so the new one cannot be aligned to it ({error}) "
            "To start a new space, run once with UBP_PUBLISH__ALIGN=false, and refit the models built on the vectors."
        ) from error
    new = load_stack(build).embed(tables_at(data, snapshots))
    matrix = fit_alignment(new, old)
    save_alignment(matrix, folder)

    old, new = old[: len(holdout.snapshots)], new[: len(holdout.snapshots)] @ matrix
    comparison: dict[str, Any] = {"published_model": published.manifest["model_version"], **movement(old, new)}
    for task in holdout.tasks:
        if task.name == "churn" and 0 < task.fitted.mean() < 1:
            scores = downstream_scores(old[task.rows], new[task.rows], task.fitted[:, 0])
            before, after = (auroc(each[:, None], task.scored) for each in scores)
            comparison |= {"downstream_auroc": before, "compatibility_loss": before - after}
    # A model that was fitted on the scored window would have an unfair start.
    if not build.config.refit and published.manifest["fitted_until"] <= str(data.timeline.scored_start):
        comparison["lead"] = lead_over(new, old, holdout, choose_device(build.config.compute.device), build.config.seed)
    return comparison


def _comparison(build: Build) -> dict[str, Any]:
    return dict(read_json(build.locate("alignment") / COMPARISON_FILE))


def _not_worse(build: Build) -> Verdict:
    checks, lead = build.config.checks, _comparison(build).get("lead")
    if not lead:
        return Verdict(True, "There is no published model that can be compared on this hold-out.")
    return Verdict(
        not checks.metric_floors or lead["auroc"] >= -checks.max_drop_from_published or lead["high"] >= 0,
        f"The candidate's mean AUROC differs from the published model's by {lead['auroc']:+.4f} ({lead['low']:+.4f} to "
        f"{lead['high']:+.4f}); checks.max_drop_from_published is {checks.max_drop_from_published}.",
    )


def _compatible(build: Build) -> Verdict:
    found, limit = _comparison(build), build.config.checks.max_compatibility_loss
    if "compatibility_loss" not in found:
        return Verdict(True, "There are no published vectors to stay compatible with.")
    passed = not build.config.checks.metric_floors or found["compatibility_loss"] <= limit
    return Verdict(
        passed,
        f"A churn model fitted to the published vectors loses {found['compatibility_loss']:.4f} AUROC on the new ones; "
        f"checks.max_compatibility_loss is {limit}. Neighbour overlap is {found['neighbour_overlap']:.2f} and drift "
        f"{found['drift']:.3f}." + ("" if passed else f" {OTHER_SHOP}"),
    )
