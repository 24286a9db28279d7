"""Fitting the blocks, and applying them at the as-of date."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from ubp_platform.encoders.base import Block, Encoder
from ubp_platform.encoders.named import SqlFeatures
from ubp_platform.features.dataset import aligned
from ubp_platform.files import write_json
from ubp_platform.networks.training import Trainer, choose_device
from ubp_platform.pipeline.data_steps import sql_step
from ubp_platform.pipeline.step import Build, Check, Metadata, Step, Verdict, write_table
from ubp_platform.schema import AGGREGATED_WIDTH, KEYS
from ubp_platform.tracking import Tracker
from ubp_platform.warehouse.models import SqlModel


def block_steps(blocks: dict[str, Block], models: dict[str, SqlModel]) -> list[Step]:
    steps = []
    for block in blocks.values():
        width = AGGREGATED_WIDTH if block.name == "aggregated_features" else None
        checks = vector_checks(partial(block_vectors, block), width, must_vary=isinstance(block, Encoder))
        if isinstance(block, SqlFeatures):
            steps.append(replace(sql_step(models[block.name]), group="blocks", checks=checks))
            continue
        deps = ("snapshots", *block.inputs)
        if isinstance(block, Encoder):
            deps += (block.model_name,)
            steps.append(
                Step(
                    block.model_name,
                    "models",
                    block.description,
                    partial(_fit_encoder, block),
                    deps=(*block.inputs, *block.training_inputs),
                    settings=(block.section, "seed", "time"),
                    fitted=True,
                    kind="pytorch",
                )
            )
        steps.append(Step(block.name, "blocks", block.description, partial(_apply, block), deps, checks=checks))
    return steps


def block_inputs(blocks: dict[str, Block]) -> tuple[str, ...]:
    """What a step must follow in order to run the blocks at dates of its own."""
    names = [name for block in blocks.values() for name in block.inputs]
    names += [block.model_name for block in blocks.values() if isinstance(block, Encoder)]
    names += [block.name for block in blocks.values() if isinstance(block, SqlFeatures)]
    return tuple(dict.fromkeys(names))


def block_table(build: Build, name: str) -> pl.DataFrame:
    """A block at the as-of date, in the order of `snapshots`."""
    return aligned(build.warehouse.read(name), build.warehouse.read("snapshots"), name)


def block_vectors(block: Block, build: Build) -> np.ndarray:
    return block.vectors(block_table(build, block.name))


def vector_checks(vectors: Callable[[Build], np.ndarray], width: int | None, must_vary: bool) -> tuple[Check, ...]:
    def shape(build: Build) -> Verdict:
        found, clients = vectors(build).shape, build.record("snapshots")["metadata"]["rows"]
        passed = found[0] == clients and found[1] == (width or found[1])
        return Verdict(passed, f"{found[0]:,} vectors of width {found[1]} for {clients:,} requested clients.")

    def values(build: Build) -> Verdict:
        matrix = vectors(build)
        if not np.isfinite(matrix).all():
            return Verdict(False, f"{(~np.isfinite(matrix)).any(1).sum():,} vectors hold NaN or infinity.")
        spread = float(matrix.std(0, dtype=np.float64).mean())
        if must_vary and len(matrix) > 1 and spread <= 1e-3 * np.abs(matrix).mean(dtype=np.float64):
            return Verdict(False, "The vectors have collapsed: every client has much the same one.")
        return Verdict(True, f"All values are finite, with a mean standard deviation of {spread:.3f}.")

    return (
        Check("shape", "One vector for each requested client" + (f", {width} wide." if width else "."), shape),
        Check("values", "The values are finite" + (" and not collapsed." if must_vary else "."), values),
    )


def train(build: Build, name: str, section: str, folder: Path, fit: Callable[[Trainer], None]) -> Metadata:
    """Call `fit`, which saves into `folder`, with a trainer that reports and resumes; then record it in MLflow."""
    config, started = build.config, time.time()
    trainer = Trainer(
        name,
        config.seed,
        choose_device(config.compute.device),
        build.checkpoints(name) / f"{build.key(name)}.safetensors",
        config.compute.checkpoint_seconds,
        build.report,
    )
    fit(trainer)
    write_json(folder / "curve.json", trainer.curve)
    settings: dict[str, Any] = {"preset": config.preset, "seed": config.seed, "device": trainer.device.type}
    settings |= config.time.model_dump() | config.features.model_dump() | getattr(config, section).model_dump()
    best = min(trainer.curve, key=lambda point: point["validation"])
    link = tracker(build).log_run(name, settings, trainer.curve, folder, started)
    return {"device": trainer.device.type, "best_step": best["step"], "validation_loss": best["validation"], **link}


def tracker(build: Build) -> Tracker:
    return Tracker(build.workspace, build.config.tracking, build.report)


def _fit_encoder(encoder: Encoder, build: Build, folder: Path) -> Metadata:
    def fit(trainer: Trainer) -> None:
        reads_behaviour = "training_behaviour" in encoder.training_inputs
        encoder.fit(build.training_dataset() if reads_behaviour else build.dataset(), trainer)
        encoder.save(folder)

    return train(build, encoder.model_name, encoder.section, folder, fit)


def _apply(block: Block, build: Build, folder: Path) -> None:
    if isinstance(block, Encoder):
        block.load(build.locate(block.model_name))
    snapshots = build.warehouse.read("snapshots")
    write_table(snapshots.select(KEYS).hstack(block.table(build.dataset(), snapshots)), folder)
