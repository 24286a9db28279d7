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
from ubp_platform.encoders.registry import trained_blocks
from ubp_platform.errors import UbpError
from ubp_platform.features.dataset import aligned
from ubp_platform.features.history import seconds_of
from ubp_platform.features.items import ItemVectors
from ubp_platform.features.relevance import client_weights
from ubp_platform.files import write_json
from ubp_platform.networks.training import Trainer, choose_device
from ubp_platform.pipeline.data_steps import sql_step
from ubp_platform.pipeline.step import Build, Check, Metadata, Step, Verdict, write_table
from ubp_platform.schema import AGGREGATED_WIDTH, KEYS
from ubp_platform.timeline import window_end
from ubp_platform.tracking import Tracker
from ubp_platform.warehouse.models import SqlModel

MIN_BUYERS = 30


def block_steps(blocks: dict[str, Block], models: dict[str, SqlModel]) -> list[Step]:
    steps = [
        Step(
            "training_cutoffs",
            "training_data",
            "The past dates that give training examples: earlier ones for the encoders, later ones for the stack.",
            lambda build, folder: write_table(training_cutoffs(build), folder),
            deps=("timeline", "data_quality", "events"),
            settings=("time",),
        ),
        Step(
            "item_vectors",
            "fitted",
            "Vocabularies, SVD vectors and text vectors of products, pages and queries.",
            _fit_item_vectors,
            deps=("history", "items", "catalogue", "clients", "timeline", "training_cutoffs"),
            settings=("features", "seed"),
            fitted=True,
        ),
        Step(
            "client_weights",
            "training_data",
            "How like a requested client each training client is, by a LightGBM classifier.",
            lambda build, folder: write_table(client_weights(build.dataset()), folder),
            deps=("training_snapshots", "activity_features", "client_days", "timeline"),
            settings=("seed",),
            kind="lightgbm",
        ),
        Step(
            "stack_inputs",
            "stack",
            "Every block's vectors at the stack's cut-offs, whose labels no encoder trained on.",
            _stack_inputs,
            deps=("training_snapshots", *block_inputs(blocks)),
        ),
    ]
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


def block_vectors(block: Block, build: Build) -> np.ndarray:
    """A block's vectors at the as-of date, in the order of `snapshots`."""
    return block.vectors(aligned(build.warehouse.read(block.name), build.warehouse.read("snapshots"), block.name))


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
        if must_vary and len(matrix) > 1 and spread <= 1e-3 * np.abs(matrix).mean():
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


def training_cutoffs(build: Build) -> pl.DataFrame:
    """The cut-offs and their roles; or an error that says how much more data training and evaluating need."""
    time, timeline = build.config.time, build.dataset().timeline
    purchases = build.warehouse.scan("events").filter(event_type="purchase")
    if purchases.head(1).collect().is_empty():
        raise UbpError("The log has no purchase. Say which event is one under [source.event_names].")
    encoders, stack = timeline.training_cutoffs(time)
    spans = {
        "the encoders' training": (encoders[0], window_end(encoders[-1], time.horizon_days)),
        "the stack's training": (stack[0], timeline.fit_end),
        "the first hold-out window": (timeline.holdout_start, timeline.scored_start),
        "the second hold-out window": (timeline.scored_start, timeline.holdout_end),
    }
    for purpose, (start, end) in spans.items():
        inside = purchases.filter(pl.col("occurred_at").is_between(start, end, closed="left"))
        if (buyers := inside.select(pl.col("client_id").n_unique()).collect().item()) < MIN_BUYERS:
            raise UbpError(
                f"Too few buyers: {purpose} ({start} to {end}) has {buyers}, and needs at least {MIN_BUYERS}. "
                "Export more customers, or raise time.horizon_days."
            )
    return pl.DataFrame({"cutoff": encoders + stack, "role": ["encoder"] * len(encoders) + ["stack"] * len(stack)})


def _fit_item_vectors(build: Build, folder: Path) -> Metadata:
    data = build.dataset()
    fit_end = data.timeline.fit_end
    clients = build.warehouse.read("clients").filter(pl.col("first_event_at") < fit_end)["client_index"].to_numpy()
    vectors = ItemVectors.fit(data.items, data.history, clients, seconds_of(pl.Series([fit_end]))[0], build.config)
    vectors.save(folder)
    return {f"{field}_vocabulary": len(values) for field, values in vectors.vocabularies.items()}


def _fit_encoder(encoder: Encoder, build: Build, folder: Path) -> Metadata:
    def fit(trainer: Trainer) -> None:
        encoder.fit(build.dataset(), trainer)
        encoder.save(folder)

    return train(build, encoder.model_name, encoder.section, folder, fit)


def _apply(block: Block, build: Build, folder: Path) -> None:
    if isinstance(block, Encoder):
        block.load(build.locate(block.model_name))
    snapshots = build.warehouse.read("snapshots")
    write_table(snapshots.select(KEYS).hstack(block.table(build.dataset(), snapshots)), folder)


def _stack_inputs(build: Build, folder: Path) -> None:
    data = build.dataset()
    snapshots = data.training_snapshots("stack")
    for name, block in trained_blocks(data).items():
        build.report(f"stack_inputs: {name} for {len(snapshots):,} examples")
        np.save(folder / f"{name}.npy", block.embed(data, snapshots))
