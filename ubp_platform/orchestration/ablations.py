"""Ablations: the same run with one thing taken away."""

import shutil
from collections.abc import Iterator
from typing import Any

from ubp_platform.config import Config
from ubp_platform.encoders.registry import all_blocks, stacked_names
from ubp_platform.files import remove
from ubp_platform.orchestration.launch import launch
from ubp_platform.pipeline.evaluation_steps import evaluation
from ubp_platform.pipeline.graph import open_build
from ubp_platform.warehouse.models import load_models
from ubp_platform.workspace import Workspace

FULL = "full"


def variants(config: Config) -> dict[str, Config]:
    """In an order that lets each reuse most of the one before."""
    full = config.changed(
        refit=False, checks={"metric_floors": False}, tracking={"experiment": f"{config.tracking.experiment}-ablations"}
    )
    blocks = stacked_names(config, all_blocks(config, load_models(config)))
    return {
        FULL: full,
        **{
            f"without_{name}": full.changed(stack={"without_blocks": [*config.stack.without_blocks, name]})
            for name in blocks
        },
        "no_lstm": full.changed(contrastive={"pooling": "mean"}),
        "relevant_only": full.changed(contrastive={"clients": "relevant"}),
        "unweighted": full.changed(contrastive={"clients": "unweighted"}),
        "one_cutoff": full.changed(time={"encoder_cutoffs": 1, "stack_cutoffs": 1}),
    }


def ablate(workspace: Workspace, chosen: dict[str, Config]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each variant's evaluation. They run on the side, and publish nothing."""
    side = Workspace(workspace.scratch / "ablations", parent=workspace)
    with workspace.locked(chosen[FULL].compute.lock_wait_seconds):
        remove(side.root)
        if workspace.build.exists():
            shutil.copytree(workspace.build, side.build)
        for name, config in chosen.items():
            launch(side, config, select=["evaluation"])
            yield name, evaluation(open_build(side, config))
        remove(side.root)
