"""Fitting the stack, and applying it at the as-of date or at any other."""

from pathlib import Path

import numpy as np
import polars as pl

from ubp_platform.encoders.base import Block
from ubp_platform.encoders.registry import all_blocks, stacked_names, trained_blocks
from ubp_platform.features.dataset import Dataset
from ubp_platform.networks.training import Trainer
from ubp_platform.pipeline.block_steps import block_inputs
from ubp_platform.pipeline.fitting import train
from ubp_platform.pipeline.step import Build, Metadata, Step
from ubp_platform.pipeline.vector_tables import Embed, checked, shard_rows, write_shards
from ubp_platform.schema import EMBEDDING_WIDTH
from ubp_platform.stacking.alignment import load_alignment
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
        checked(
            Step(
                "stacked_embedding",
                "stack",
                "The candidate: each requested client's vector at the as-of date, in the published space.",
                _apply_stack,
                deps=("snapshots", "stack_model", "alignment", *blocks),
            ),
            _as_published,
            EMBEDDING_WIDTH,
            must_vary=True,
        ),
    ]


def tables_at(data: Dataset, snapshots: pl.DataFrame) -> Tables:
    return {name: block.table(data, snapshots) for name, block in trained_blocks(data).items()}


def stack_tables(build: Build) -> Tables:
    return {name: pl.read_ipc(build.locate("stack_inputs") / f"{name}.arrow") for name in _blocks(build)}


def load_stack(build: Build) -> Stack:
    return Stack(_blocks(build)).load(build.locate("stack_model"))


def final_vectors(build: Build, tables: Tables) -> np.ndarray:
    return np.asarray(load_stack(build).embed(tables) @ load_alignment(build.locate("alignment")))


def model_at(build: Build, model: Path) -> Build:
    """A build from which a published model can be run at any date, on today's data."""
    published = build.with_model(model)
    for name in published.upstream(block_inputs(_blocks(build))):
        if published.follows_model(name):
            published.borrow(name)
            published.run(name)
    return published


def _blocks(build: Build) -> dict[str, Block]:
    return all_blocks(build.config, build.warehouse.models)


def _stack_inputs(build: Build, folder: Path) -> None:
    data = build.training_dataset()
    for name, table in tables_at(data, data.training_snapshots("stack")).items():
        table.write_ipc(folder / f"{name}.arrow")


def _fit_stack(build: Build, folder: Path) -> Metadata:
    def fit(build: Build, trainer: Trainer) -> Stack:
        stack, tables = Stack(_blocks(build)), stack_tables(build)
        stack.fit(build.dataset(), {name: tables[name] for name in stacked_names(build.config, stack.blocks)}, trainer)
        return stack

    return train(build, "stack_model", "stack", folder, fit)


def _apply_stack(build: Build, folder: Path) -> None:
    def load(build: Build) -> Embed:
        def embed(shard: int, snapshots: pl.DataFrame) -> pl.DataFrame:
            tables = {name: shard_rows(build.locate(name), name, shard, snapshots) for name in _blocks(build)}
            return pl.DataFrame({"embedding": final_vectors(build, tables)})

        return embed

    write_shards(build, "stacked_embedding", folder, load)


def _as_published(table: pl.DataFrame) -> np.ndarray:
    with np.errstate(over="ignore"):
        return table["embedding"].to_numpy().astype(np.float16)
