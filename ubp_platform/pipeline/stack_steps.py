"""Fitting the stack, and applying it at the as-of date or at any other."""

from pathlib import Path

import numpy as np
import polars as pl

from ubp_platform.encoders.base import Block
from ubp_platform.encoders.registry import all_blocks, stacked_names, trained_blocks
from ubp_platform.features.dataset import Dataset
from ubp_platform.networks.training import Trainer
from ubp_platform.pipeline.block_steps import block_inputs, block_table, train, vector_checks
from ubp_platform.pipeline.step import Build, Metadata, Step, write_table
from ubp_platform.schema import EMBEDDING_WIDTH, KEYS
from ubp_platform.stacking.alignment import load_rotation
from ubp_platform.stacking.stack import Stack, Tables


def stack_steps(blocks: dict[str, Block]) -> list[Step]:
    return [
        Step(
            "stack_inputs",
            "stack",
            "Every block at the stack's cut-offs, whose labels the sequence models did not train on.",
            _stack_inputs,
            deps=("training_snapshots", "training_behaviour", *block_inputs(blocks)),
        ),
        Step(
            "stack_model",
            "models",
            "The learned merge of the blocks into 512 dimensions.",
            _fit_stack,
            deps=("stack_inputs", "training_snapshots", "training_labels", "candidates", "timeline"),
            settings=("stack", "seed"),
            fitted=True,
            kind="pytorch",
        ),
        Step(
            "stacked_embedding",
            "stack",
            "The candidate: each requested client's vector at the as-of date, in the published space.",
            _apply_stack,
            deps=("snapshots", "stack_model", "alignment", *blocks),
            checks=vector_checks(_candidate, EMBEDDING_WIDTH, must_vary=True),
        ),
    ]


def tables_at(data: Dataset, snapshots: pl.DataFrame) -> Tables:
    return {name: block.table(data, snapshots) for name, block in trained_blocks(data).items()}


def stack_tables(build: Build) -> Tables:
    return {name: pl.read_ipc(build.locate("stack_inputs") / f"{name}.arrow") for name in _blocks(build)}


def load_stack(build: Build) -> Stack:
    return Stack(_blocks(build)).load(build.locate("stack_model"))


def final_vectors(build: Build, tables: Tables) -> np.ndarray:
    return np.asarray(load_stack(build).embed(tables) @ load_rotation(build.locate("alignment")))


def model_at(build: Build, model: Path) -> Build:
    """A build from which a published model can be run at any date, on today's data."""
    published = build.with_model(model)
    for name in published.upstream(block_inputs(_blocks(build))):
        if published.follows_model(name):
            published.run(name)
    return published


def _blocks(build: Build) -> dict[str, Block]:
    return all_blocks(build.config, build.warehouse.models)


def _stack_inputs(build: Build, folder: Path) -> None:
    data = build.training_dataset()
    for name, table in tables_at(data, data.training_snapshots("stack")).items():
        table.write_ipc(folder / f"{name}.arrow")


def _fit_stack(build: Build, folder: Path) -> Metadata:
    def fit(trainer: Trainer) -> None:
        stack, tables = Stack(_blocks(build)), stack_tables(build)
        stack.fit(build.dataset(), {name: tables[name] for name in stacked_names(build.config, stack.blocks)}, trainer)
        stack.save(folder)

    return train(build, "stack_model", "stack", folder, fit)


def _apply_stack(build: Build, folder: Path) -> None:
    vectors = final_vectors(build, {name: block_table(build, name) for name in _blocks(build)})
    write_table(build.warehouse.read("snapshots").select(KEYS).with_columns(embedding=vectors), folder)


def _candidate(build: Build) -> np.ndarray:
    with np.errstate(over="ignore"):
        return (
            build.warehouse.read("stacked_embedding")["embedding"].to_numpy().astype(np.float16)
        )  # as it is published
