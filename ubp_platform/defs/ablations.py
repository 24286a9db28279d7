"""Ablations: the backtest again, with one thing taken away."""

import os
import shutil
from collections.abc import Iterator
from typing import Any

from ubp_platform.config import Config
from ubp_platform.defs.launch import launch
from ubp_platform.embedding.names import block_names
from ubp_platform.evaluation.findings import Findings
from ubp_platform.files import remove
from ubp_platform.warehouse.models import load_models
from ubp_platform.workspace import Workspace

FULL = "full"


def variants(config: Config) -> dict[str, Config]:
    """In an order that lets each reuse most of the one before."""
    full = config.changed(
        checks={"metric_floors": False}, tracking={"experiment": f"{config.tracking.experiment}-ablations"}
    )
    left_out = config.stack.without_blocks
    blocks = [name for name in block_names(config, load_models(config)) if name not in left_out]
    return {
        FULL: full,
        **{f"without_{name}": full.changed(stack={"without_blocks": [*left_out, name]}) for name in blocks},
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
            shutil.copytree(workspace.build, side.build, copy_function=os.link)
        for name, config in chosen.items():
            launch(side, config, select=["evaluation"])
            yield name, Findings.read(side.build).vectors
        remove(side.root)
