"""Fitting the blocks, and applying them at the as-of date."""

from functools import partial
from pathlib import Path

import polars as pl

from ubp_platform.encoders.base import Block, Encoder
from ubp_platform.encoders.named import SqlFeatures
from ubp_platform.networks.training import Trainer
from ubp_platform.pipeline.fitting import train
from ubp_platform.pipeline.step import Build, Metadata, Step
from ubp_platform.pipeline.vector_tables import Embed, checked, write_shards


def block_steps(blocks: dict[str, Block]) -> list[Step]:
    steps = []
    for block in blocks.values():
        if isinstance(block, SqlFeatures):  # a model of the warehouse
            continue
        deps = ("snapshots", *block.inputs, *block.reads)
        if isinstance(block, Encoder):
            deps += (block.model_name,)
            steps.append(_model_step(block))
        step = Step(block.name, "blocks", block.description, partial(_apply, block), tuple(dict.fromkeys(deps)))
        steps.append(checked(step, block.vectors, None, must_vary=isinstance(block, Encoder)))
    return steps


def block_inputs(blocks: dict[str, Block]) -> tuple[str, ...]:
    """What a step must follow in order to run the blocks at dates of its own."""
    names = [name for block in blocks.values() for name in block.inputs]
    names += [block.model_name for block in blocks.values() if isinstance(block, Encoder)]
    names += [block.name for block in blocks.values() if isinstance(block, SqlFeatures)]
    return tuple(dict.fromkeys(names))


def _model_step(encoder: Encoder) -> Step:
    def fit(build: Build, trainer: Trainer) -> Encoder:
        reads_behaviour = "training_behaviour" in encoder.training_inputs
        encoder.fit(build.training_dataset() if reads_behaviour else build.dataset(), trainer)
        return encoder

    def run(build: Build, folder: Path) -> Metadata:
        return train(build, encoder.model_name, encoder.section, folder, fit)

    deps, settings = (*encoder.inputs, *encoder.training_inputs), (encoder.section, "seed", "time")
    return Step(encoder.model_name, "models", encoder.description, run, deps, settings, fitted=True, kind="pytorch")


def _apply(block: Block, build: Build, folder: Path) -> None:
    def load(build: Build) -> Embed:
        data = build.dataset()
        if isinstance(block, Encoder):
            block.load(build.locate(block.model_name))

        def embed(shard: int, snapshots: pl.DataFrame) -> pl.DataFrame:
            data.precomputed = {name: build.warehouse.read(name, shard) for name in block.reads}
            return block.table(data, snapshots)

        return embed

    write_shards(build, block.name, folder, load)
