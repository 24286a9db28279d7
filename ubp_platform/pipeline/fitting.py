"""Training a network, here or on a Ray cluster, with progress, checkpoints and a record in MLflow."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ubp_platform.encoders.base import Encoder
from ubp_platform.files import read_json, write_json
from ubp_platform.networks.feeding import choose_device
from ubp_platform.networks.parallel import rank
from ubp_platform.networks.training import Trainer
from ubp_platform.pipeline import cluster
from ubp_platform.pipeline.step import Build, Metadata
from ubp_platform.stacking.stack import Stack
from ubp_platform.tracking import Tracker


def train(
    build: Build, name: str, section: str, folder: Path, fit: Callable[[Build, Trainer], Encoder | Stack]
) -> Metadata:
    config, started = build.config, time.time()
    checkpoint = build.checkpoints(name) / f"{build.key(name)}.safetensors"

    def fit_and_save(build: Build) -> None:
        device = choose_device(config.compute.device)
        trainer = Trainer(name, config.seed, device, checkpoint, config.compute.checkpoint_seconds, build.report)
        model = fit(build, trainer)
        if rank() == 0:
            model.save(folder)
            write_json(folder / "curve.json", trainer.curve)

    if config.compute.engine == "ray":
        cluster.run_training(build, fit_and_save)
    else:
        fit_and_save(build)
    curve = read_json(folder / "curve.json")
    settings: dict[str, Any] = {"preset": config.preset, "seed": config.seed, "engine": config.compute.engine}
    settings |= config.time.model_dump() | config.features.model_dump() | getattr(config, section).model_dump()
    best = min(curve, key=lambda point: point["validation"])
    link = tracker(build).log_run(name, settings, curve, folder, started)
    return {"best_step": best["step"], "validation_loss": best["validation"], **link}


def tracker(build: Build) -> Tracker:
    return Tracker(build.workspace, build.config.tracking, build.report)
