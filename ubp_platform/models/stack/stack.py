"""Merging the blocks into the 512 dimensions that are published.

The winners' stack is the merged layer. A narrow supervised layer forgets what its tasks don't need, and on a small
log it memorises clients, so what each block asks to have `kept` goes round it. The conditioner then finds the 512
directions that hold most of the whole, with each part given an equal share of the variance.
"""

from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import torch
from schedulefree import RAdamScheduleFree

from ubp_platform.errors import UbpError
from ubp_platform.features.dataset import Dataset
from ubp_platform.files import read_json
from ubp_platform.models.block import Block, Encoder, budget, load_weights, save_network
from ubp_platform.models.layers import balanced_loss, start_at_base_rates
from ubp_platform.models.loading import in_batches
from ubp_platform.models.pca import sample_of
from ubp_platform.models.splits import Examples, validation_window
from ubp_platform.models.stack.network import StackNetwork
from ubp_platform.models.training import Trainer
from ubp_platform.schema import EMBEDDING_WIDTH

Tables = dict[str, pl.DataFrame]


class Stack:
    spec: dict[str, Any]
    network: StackNetwork

    def __init__(self, blocks: dict[str, Block]) -> None:
        self.blocks = blocks

    def fit(self, data: Dataset, examples: Examples, trainer: Trainer) -> None:
        settings, snapshots = data.config.stack, examples.of("stack")
        start = snapshots["cutoff"][0]
        tables = {
            name: (block.before(start) if isinstance(block, Encoder) else block).table(data, snapshots)
            for name, block in self.blocks.items()
            if name not in settings.without_blocks
        }
        rows, validation_rows = validation_window(snapshots)
        targets, weights = map(torch.from_numpy, examples.labels.purchases(snapshots))
        self.spec = {
            "blocks": list(tables),
            "columns": {name: table.columns for name, table in tables.items()},
            "merged_only": settings.merged_only,
        }
        joined, kept = self._inputs(tables)
        self.spec["shape"] = {
            "inputs": joined.shape[1],
            "kept": sum(part.shape[1] for part in kept),
            "width": EMBEDDING_WIDTH,
            "head_width": settings.head_width,
            "head_layers": settings.head_layers,
            "labels": targets.shape[1],
        }
        self.network = network = trainer.create(lambda: StackNetwork(**self.spec["shape"]))
        network.standardise.fit(joined)
        start_at_base_rates(network.head.leave, targets)

        def load(batch: np.ndarray) -> tuple[torch.Tensor, ...]:
            return joined[batch], targets[batch], weights

        def losses(blocks: torch.Tensor, targets: torch.Tensor, weights: torch.Tensor) -> dict[str, torch.Tensor]:
            return {"purchases": balanced_loss(network.head(network.merged(blocks)), targets, weights)}

        optimizer = RAdamScheduleFree(network.parameters(), lr=settings.learning_rate, betas=(0.9, 0.98))
        trainer.fit(network, optimizer, load, losses, rows, validation_rows, budget(settings))
        network.cpu().requires_grad_(False)
        if not settings.merged_only:
            sample = sample_of(np.arange(len(snapshots)))
            parts = [network.merged(joined[sample]), *(part[sample] for part in kept)]
            shares = [part.var(0).sum().clamp(min=1e-6).rsqrt().expand(part.shape[1]) for part in parts]
            network.conditioner.fit(torch.cat(parts, 1), torch.cat(shares))

    def embed(self, tables: Tables) -> np.ndarray:
        for name, columns in self.spec["columns"].items():
            if name not in tables or tables[name].columns != columns:
                raise UbpError(
                    f"The block {name} is gone or has changed since the model was trained. `ubp run` retrains."
                )
        joined, kept = self._inputs(tables)
        return in_batches(
            self.network, lambda rows: (joined[rows], [part[rows] for part in kept]), len(joined), torch.device("cpu")
        )

    def save(self, folder: Path) -> None:
        save_network(folder, self.network, self.spec)

    def load(self, folder: Path) -> "Stack":
        self.spec = read_json(folder / "spec.json")
        self.network = load_weights(StackNetwork(**self.spec["shape"]), folder)
        return self

    def _inputs(self, tables: Tables) -> tuple[torch.Tensor, list[torch.Tensor]]:
        pairs = [(self.blocks[name], tables[name]) for name in self.spec["blocks"]]
        joined = np.hstack([block.vectors(table) for block, table in pairs])
        kept = [] if self.spec["merged_only"] else [part for block, table in pairs for part in block.kept(table)]
        return torch.from_numpy(joined), [torch.tensor(part) for part in kept]
