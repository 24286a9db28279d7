"""Merging the blocks into the 512 dimensions that are published.

The stack learns from the encoders' earlier weights, which saw none of its labels, and then reads their latest ones.
"""

import copy
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import torch
from schedulefree import RAdamScheduleFree

from ubp_platform.embedding.alignment import Alignment
from ubp_platform.embedding.block import Block, Encoder, Tables, budget, load_weights, save_network
from ubp_platform.embedding.examples import Examples, at_most, representative
from ubp_platform.embedding.loading import EMBEDDED_AT_ONCE
from ubp_platform.embedding.stack.network import StackNetwork
from ubp_platform.embedding.training import Trainer
from ubp_platform.embedding.walk_forward import Stages
from ubp_platform.errors import UbpError
from ubp_platform.features.dataset import Dataset
from ubp_platform.features.labels import BaseLogits
from ubp_platform.files import read_json
from ubp_platform.schema import EMBEDDING_WIDTH
from ubp_platform.threads import in_threads

READ_AT_ONCE = 8_192  # more than a batch, since reading a frame has a cost for each column


class Stack:
    spec: dict[str, Any]
    network: StackNetwork

    def __init__(self, blocks: dict[str, Block]) -> None:
        self.blocks = blocks

    def fit(self, data: Dataset, examples: Examples, trainer: Trainer) -> None:
        settings = data.growth.applied(data.config.stack)
        steps = replace(budget(settings), width=EMBEDDING_WIDTH)
        snapshots = at_most(
            examples.of("stack"), steps.max_steps * steps.batch_size // steps.epochs + steps.batch_size, trainer.seed
        )
        tables = self._out_of_sample(data, snapshots)
        self.spec = {
            "blocks": list(tables),
            "columns": {name: table.columns for name, table in tables.items()},
            "merged_only": settings.merged_only,
        }
        blocks, bypass = self._inputs(tables)
        targets, weights = examples.labels.purchases(snapshots), snapshots["weight"].to_numpy()
        base_logits = BaseLogits(snapshots, targets, weights)
        self.spec["shape"] = {
            "blocks": [block.shape[1] for block in blocks],
            "shares": [self.blocks[name].stack_share for name in tables],
            "bypass": [part.shape[1] for part in bypass],
            "width": EMBEDDING_WIDTH,
            "head_width": settings.head_width,
            "head_layers": settings.head_layers,
            "labels": targets.shape[1],
        }
        self.network = network = trainer.create(lambda: StackNetwork(**self.spec["shape"]))
        network.label_weights.copy_(torch.from_numpy(examples.labels.task_weights(targets)))
        network.fit_scales(blocks, [self.blocks[name].is_scaled for name in tables])

        Stages.of(snapshots, np.ones(len(snapshots), bool), data.config.time.horizon_days).train(
            trainer,
            network,
            lambda: RAdamScheduleFree(network.parameters(), lr=settings.learning_rate, betas=(0.9, 0.98)),
            lambda rows: ([block[rows] for block in blocks], targets[rows], base_logits[rows], weights[rows]),
            steps,
        )
        network.cpu().requires_grad_(False)
        rows = representative(snapshots)
        network.projection.fit([network.merged([block[rows] for block in blocks]), *(part[rows] for part in bypass)])

    def embed(self, tables: Tables) -> np.ndarray:
        for name, columns in self.spec["columns"].items():
            if name not in tables or tables[name].columns != columns:
                raise UbpError(
                    f"The block {name} is gone or has changed since the model was trained. `ubp run` retrains."
                )

        vectors = np.empty((max(map(len, tables.values())), EMBEDDING_WIDTH), np.float32)

        @torch.inference_mode()
        def fill(start: int) -> None:
            inputs = self._inputs({name: table.slice(start, READ_AT_ONCE) for name, table in tables.items()})
            for at in range(0, len(inputs[0][0]), EMBEDDED_AT_ONCE):
                batch = self.network(*([each[at : at + EMBEDDED_AT_ONCE] for each in group] for group in inputs))
                vectors[start + at :][: len(batch)] = batch.numpy()

        in_threads(fill, range(0, len(vectors), READ_AT_ONCE))
        return vectors

    def aligned(self, alignment: Alignment) -> Callable[[Tables], np.ndarray]:
        """`embed`, into the published space."""
        stack = copy.copy(self)
        stack.network = copy.deepcopy(self.network)
        stack.network.projection.follow_with(torch.tensor(alignment.matrix), torch.tensor(alignment.shift))
        return stack.embed

    def save(self, folder: Path) -> None:
        save_network(folder, self.network, self.spec)

    def load(self, folder: Path) -> "Stack":
        self.spec = read_json(folder / "spec.json")
        self.network = load_weights(StackNetwork(**self.spec["shape"]), folder)
        return self

    def _out_of_sample(self, data: Dataset, snapshots: pl.DataFrame) -> Tables:
        first_cutoff = snapshots["cutoff"][0]
        return {
            name: (block.before(first_cutoff) if isinstance(block, Encoder) else block).table(data, snapshots)
            for name, block in self.blocks.items()
            if name not in data.config.stack.without_blocks
        }

    def _inputs(self, tables: Tables) -> tuple[list[torch.Tensor], list[torch.Tensor]]:
        pairs = [(self.blocks[name], tables[name]) for name in self.spec["blocks"]]
        bypass = [] if self.spec["merged_only"] else [part for block, table in pairs for part in block.bypass(table)]
        return [torch.from_numpy(block.for_stack(table)) for block, table in pairs], list(map(torch.from_numpy, bypass))
