"""Training in two stages, so that the weights are up to date and yet the next model can learn from honest outputs.

| training cut-offs ... | validation | the stack's cut-offs ... | until
|------ the first stage -------------| its weights are kept, and are out of sample from here on
|------ the second stage goes on from them, on all cut-offs ----|
"""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl
import torch
from safetensors.torch import load_file, save_file

from ubp_platform.embedding.block import Encoder, weights_of
from ubp_platform.embedding.examples import Examples, representative, validation_window
from ubp_platform.embedding.loading import Load, prefetch, split
from ubp_platform.embedding.training import Budget, Trainer

FIRST_STAGE_SHARE = 0.4  # of the steps
HALF_LIFE_DAYS = 70  # a cut-off this much older than another is drawn half as often


@dataclass(frozen=True)
class Stages:
    """The rows of some snapshots that each stage trains on."""

    snapshots: pl.DataFrame
    early: np.ndarray  # the first stage trains on `first` and stops by `validation`, which are both among these
    first: np.ndarray
    validation: np.ndarray

    @classmethod
    def of(cls, snapshots: pl.DataFrame, is_early: np.ndarray, horizon_days: int) -> "Stages":
        rows = np.flatnonzero(is_early)
        first, validation = validation_window(snapshots[rows], horizon_days)
        return cls(snapshots, rows, rows[first], rows[validation])

    def train(
        self,
        trainer: Trainer,
        network: Any,
        optimizer: Callable[[], torch.optim.Optimizer],
        load: Load,
        budget: Budget,
        between: Callable[[], None] = lambda: None,
    ) -> None:
        """A first stage that overfits early shortens the second alike, which has nothing left to validate on."""
        days, every = self.snapshots["cutoff"].cast(pl.Int64).to_numpy(), np.arange(len(self.snapshots))

        def draw(rows: np.ndarray, size: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
            """A batch is of one cut-off, so that the season cannot tell its customers apart."""
            cutoffs = np.unique(days[rows])
            pools = [rows[days[rows] == cutoff] for cutoff in cutoffs]
            odds = np.exp2((cutoffs - cutoffs[-1]) / HALF_LIFE_DAYS)
            while True:
                pool = pools[rng.choice(len(pools), p=odds / odds.sum())]
                yield rng.choice(pool, min(size, len(pool)), replace=False)

        first = replace(budget, max_steps=max(1, round(budget.max_steps * FIRST_STAGE_SHARE)))
        useful = trainer.fit(network, optimizer(), load, network.losses, self.first, self.validation, first, draw)
        between()
        steps = (budget.max_steps - first.max_steps) * useful / first.steps(len(self.first))
        second = replace(budget, max_steps=max(1, round(steps)))
        trainer.fit(network, optimizer(), load, network.losses, every, every[:0], second, draw)


class WalkForwardEncoder(Encoder):
    """Its network has `losses`, and a `projection` of its `parts`."""

    earlier: Any  # the network after the first stage

    def before(self, cutoff: date) -> Self:
        earlier_until, until = map(date.fromisoformat, self.spec["labels_until"])
        if cutoff < earlier_until:
            raise ValueError(f"Even the earlier weights of {self.model_name} saw labels until {earlier_until}.")
        encoder = copy.copy(self)
        encoder.network = self.network if cutoff >= until else self.earlier
        return encoder

    def walk_forward(
        self,
        examples: Examples,
        stages: Stages,
        trainer: Trainer,
        optimizer: Callable[[], torch.optim.Optimizer],
        load: Load,
        inputs: Load,
        budget: Budget,
    ) -> None:
        """`load` gives the arguments of the network's `losses`, and `inputs` those of its `parts`."""
        self.spec["labels_until"] = [str(examples.stack_start), str(examples.until)]

        @torch.no_grad()
        def parts(rows: np.ndarray) -> list[torch.Tensor]:
            batches = split(rows[representative(stages.snapshots[rows])], budget.batch_size)
            outputs = [self.network.parts(*batch) for batch in prefetch(inputs, batches, trainer.device)]
            return [torch.cat(part) for part in zip(*outputs, strict=True)]

        def keep_earlier() -> None:
            self.network.projection.fit(parts(stages.early))
            self.earlier = copy.deepcopy(self.network).cpu()  # a copy of an LSTM on a GPU is scattered, and slow

        stages.train(trainer, self.network, optimizer, load, budget, keep_earlier)
        self.network.projection.rescale(parts(np.arange(len(stages.snapshots))))

    def save(self, folder: Path) -> None:
        super().save(folder)
        save_file(weights_of(self.earlier), folder / "earlier_weights.safetensors")

    def load(self, folder: Path) -> None:
        super().load(folder)
        self.earlier = copy.deepcopy(self.network)
        self.earlier.load_state_dict(load_file(folder / "earlier_weights.safetensors"))
