"""The one training loop: seeded batches, early stopping on a validation window, and checkpoints."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from schedulefree import RAdamScheduleFree
from torch import Tensor, nn

from ubp_platform.embedding import parallel
from ubp_platform.embedding.checkpoint import TrainingState, load_checkpoint, save_checkpoint
from ubp_platform.embedding.loading import CPU, Load, Network, on, precision, prefetch, repeatably, split
from ubp_platform.errors import UbpError
from ubp_platform.progress import log, track

VALIDATIONS = 5
PATIENCE = 2
MAX_VALIDATION_BATCHES = 5
MAX_GRADIENT_NORM = 5.0
RANK_STRIDE = 10_000_019  # more than any training's steps

Losses = Callable[..., dict[str, Tensor]]  # of what a `Load` gives
Draw = Callable[[np.ndarray, int, np.random.Generator], Iterator[np.ndarray]]  # endless batches of rows, of a size
Point = dict[str, float]  # of a loss curve: `step`, `training` and, with validation rows, `validation` and its parts


@dataclass(frozen=True)
class Budget:
    """Training ends after `epochs` or `max_steps`, whichever is first. Steps, unlike seconds, repeat exactly."""

    epochs: int
    max_steps: int
    batch_size: int
    width: int = 0  # of the network's layers, which decides its precision

    def steps(self, rows: int) -> int:
        return min(self.max_steps, self.epochs * math.ceil(rows / self.batch_size))


def shuffled(rows: np.ndarray, size: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    while True:
        yield from split(rng.permutation(rows), size)


def seed_step(seed: int, rank: int) -> None:
    """Each worker draws its own dropout. The CPU's generator reads only 32 bits of a seed, so the rank is in those."""
    # To seed a GPU that is not in use, PyTorch would note down the whole call stack, which takes a millisecond.
    (torch if torch.cuda.is_initialized() else torch.default_generator).manual_seed(seed + rank * RANK_STRIDE)


@dataclass
class Trainer:
    """Each call of `fit` is a stage of the one training: it has its own checkpoint, and continues the curve."""

    name: str
    seed: int = 0
    device: torch.device = CPU
    checkpoints: Path | None = None
    checkpoint_seconds: float = 120
    on_point: Callable[[Point], None] = lambda point: None
    curve: list[Point] = field(default_factory=list)

    def create(self, build: Callable[[], Network]) -> Network:
        torch.manual_seed(self.seed)
        return build().to(self.device)

    def apart(self, name: str) -> "Trainer":
        """A trainer for a stage with another loss, such as pre-training, which stays off this one's curve."""
        checkpoints = self.checkpoints and self.checkpoints / name
        return replace(self, name=f"{self.name}, {name}", checkpoints=checkpoints, on_point=lambda _: None, curve=[])

    def fit(
        self,
        network: nn.Module,
        optimizer: torch.optim.Optimizer,
        load: Load,
        losses: Losses,
        rows: np.ndarray,
        validation_rows: np.ndarray,
        budget: Budget,
        draw: Draw = shuffled,
    ) -> int:
        """Minimise the sum of `losses` over batches of `rows`.

        It keeps the weights that do best on `validation_rows` or, if there are none, the last.
        It gives the number of useful steps: all of them or, if it stopped early, those up to the best.
        """
        network, steps = on(self.device, network), budget.steps(len(rows))
        steps_before = int(self.curve[-1]["step"]) if self.curve else 0
        seed, validation = self.seed + steps_before, self._validation_batches(load, validation_rows, budget)
        checkpoint = self.checkpoints and self.checkpoints / f"{steps_before}.safetensors"
        state, saved_at = TrainingState(), time.monotonic()
        if checkpoint and checkpoint.exists():
            state = load_checkpoint(checkpoint, network, optimizer)
            log.info(f"{self.name}: resuming from the checkpoint at step {state.step:,}")

        objective = parallel.distributed_objective(network, losses)
        drawn = map(parallel.own_share, draw(rows, budget.batch_size, np.random.default_rng(seed)))
        batches = prefetch(load, islice(drawn, state.step, steps), self.device)
        for inputs in track(batches, self.name, steps, state.step):
            state.step += 1
            seed_step(seed + state.step, parallel.rank())
            _set_mode(network, optimizer, training=True)
            state.losses.append(self._finite(self._step(objective, optimizer, inputs, budget), state.step))
            if state.step % math.ceil(steps / VALIDATIONS) == 0 or state.step == steps:
                _set_mode(network, optimizer, training=False)
                point = {"step": steps_before + state.step, "training": float(np.mean(state.losses))}
                state.curve.append(point | self._validate(losses, validation, state.step))
                state.losses.clear()
                self.on_point(state.curve[-1])
                since_best = _since_best(state.curve)
                if since_best == 0:
                    state.best_weights = {name: tensor.clone() for name, tensor in network.state_dict().items()}
                if since_best >= PATIENCE:
                    break
            if checkpoint and parallel.rank() == 0 and time.monotonic() - saved_at >= self.checkpoint_seconds:
                save_checkpoint(checkpoint, network, optimizer, state)
                saved_at = time.monotonic()
        self.curve += state.curve
        network.load_state_dict(state.best_weights)
        network.eval()
        return steps if state.step == steps else int(state.curve[-1 - PATIENCE]["step"]) - steps_before

    def _step(
        self, objective: nn.Module, optimizer: torch.optim.Optimizer, inputs: tuple[Any, ...], budget: Budget
    ) -> float:
        optimizer.zero_grad()
        with repeatably(self.device):
            with precision(self.device, budget.width):
                loss = objective(*inputs)
            loss.backward()
        nn.utils.clip_grad_norm_(objective.parameters(), MAX_GRADIENT_NORM, foreach=True)
        optimizer.step()
        return parallel.averaged(loss).item()

    def _validation_batches(self, load: Load, rows: np.ndarray, budget: Budget) -> list[tuple[Any, ...]]:
        if not len(rows):
            return []
        batches = split(np.random.default_rng(self.seed).permutation(rows), budget.batch_size)
        return list(prefetch(load, map(parallel.own_share, batches[:MAX_VALIDATION_BATCHES]), self.device))

    @torch.no_grad()
    def _validate(self, losses: Losses, batches: list[tuple[Any, ...]], step: int) -> Point:
        if not batches:
            return {}
        torch.manual_seed(self.seed)  # a loss that samples draws alike each time
        results = [losses(*inputs) for inputs in batches]
        parts = {
            name: parallel.averaged(torch.stack([each[name] for each in results]).mean()).item() for name in results[0]
        }
        return {"validation": self._finite(sum(parts.values()), step), **parts}

    def _finite(self, loss: float, step: int) -> float:
        if not math.isfinite(loss):
            raise UbpError(f"The loss of {self.name} is NaN or infinite at step {step}. Lower its learning_rate.")
        return loss


def was_still_learning(curve: list[Point]) -> bool:
    """Whether the last validation was the best."""
    validated = [point for point in curve if "validation" in point]
    return bool(validated) and _since_best(validated) == 0


def _since_best(curve: list[Point]) -> int:
    return int(np.argmin([point.get("validation", 0) for point in reversed(curve)]))


def _set_mode(network: nn.Module, optimizer: torch.optim.Optimizer, training: bool) -> None:
    if network.training != training:
        network.train(training)
    if isinstance(optimizer, RAdamScheduleFree):  # it trains one set of weights, and is scored on their average
        optimizer.train() if training else optimizer.eval()
