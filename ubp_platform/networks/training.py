"""The one training loop: seeded batches, early stopping on an inner window, and checkpoints that resume exactly."""

import json
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from schedulefree import RAdamScheduleFree
from torch import Tensor, nn

from ubp_platform.errors import UbpError
from ubp_platform.networks import parallel
from ubp_platform.networks.feeding import Load, fed, precision, split

VALIDATIONS = 8
PATIENCE = 3
MAX_VALIDATION_BATCHES = 8

Network = TypeVar("Network", bound=nn.Module)
Losses = Callable[..., dict[str, Tensor]]  # of what a `Load` gives


@dataclass(frozen=True)
class Budget:
    """Training ends after `epochs` or `max_steps`, whichever is first. Steps, unlike seconds, repeat exactly."""

    epochs: int
    max_steps: int
    batch_size: int
    width: int = 0  # of the network's layers, which decides its precision


@dataclass
class Trainer:
    name: str
    seed: int = 0
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    checkpoint: Path | None = None
    checkpoint_seconds: float = 120
    report: Callable[[str], None] = lambda message: None
    curve: list[dict[str, float]] = field(default_factory=list)
    recent: list[float] = field(default_factory=list)  # the losses since the last point of the curve

    def create(self, build: Callable[[], Network]) -> Network:
        torch.manual_seed(self.seed)
        return build().to(self.device)

    def stage(self, name: str) -> "Trainer":
        """A trainer for an earlier stage of the same model, with a curve and a checkpoint of its own."""
        checkpoint = self.checkpoint and self.checkpoint.with_stem(f"{self.checkpoint.stem}-{name}")
        return replace(self, name=f"{self.name}, {name}", checkpoint=checkpoint, curve=[], recent=[])

    def fit(
        self,
        network: nn.Module,
        optimizer: torch.optim.Optimizer,
        load: Load,
        losses: Losses,
        rows: np.ndarray,
        validation_rows: np.ndarray,
        budget: Budget,
    ) -> None:
        """Minimise the sum of `losses` over batches of `rows`, and keep the weights that validate best."""
        steps = min(budget.max_steps, budget.epochs * math.ceil(len(rows) / budget.batch_size))
        held = np.random.default_rng(self.seed).permutation(validation_rows)
        validation = list(
            fed(load, map(parallel.own_share, split(held, budget.batch_size)[:MAX_VALIDATION_BATCHES]), self.device)
        )
        done, best = self._resume(network, optimizer)
        started = saved = reported = time.monotonic()
        batches = islice(self._batches(rows, budget.batch_size), done, steps)
        for step, inputs in enumerate(fed(load, batches, self.device), done + 1):
            torch.manual_seed(self.seed + step + (parallel.rank() << 32))
            _set_mode(network, optimizer, training=True)
            optimizer.zero_grad()
            with precision(self.device, budget.width):
                loss = torch.stack(list(losses(*inputs).values())).sum()
            self.recent.append(self._finite(parallel.averaged(loss).item(), step))
            loss.backward()
            parallel.average_gradients(network.parameters())
            optimizer.step()

            if step % math.ceil(steps / VALIDATIONS) == 0 or step == steps:
                _set_mode(network, optimizer, training=False)
                parts = self._validate(losses, validation)
                total = self._finite(sum(parts.values()), step)
                self.curve.append({"step": step, "training": float(np.mean(self.recent)), "validation": total, **parts})
                self.recent.clear()
                since_best = int(np.argmin([point["validation"] for point in reversed(self.curve)]))
                if since_best == 0:
                    best = {name: tensor.clone() for name, tensor in network.state_dict().items()}
                if since_best >= PATIENCE:
                    break
            now = time.monotonic()
            if self.checkpoint and parallel.rank() == 0 and now - saved >= self.checkpoint_seconds:
                self._save(network, optimizer, step, best)
                saved = now
            if parallel.rank() == 0 and now - reported > 10:
                left = (now - started) / (step - done) * (steps - step)
                self.report(
                    f"{self.name}: step {step:,} of {steps:,}, loss {loss.item():.4f}, at most {left:,.0f} s left"
                )
                reported = now
        network.load_state_dict(best)
        network.eval()

    def _batches(self, rows: np.ndarray, size: int) -> Iterator[np.ndarray]:
        rng = np.random.default_rng(self.seed)
        while True:
            yield from map(parallel.own_share, split(rng.permutation(rows), size))

    @torch.no_grad()
    def _validate(self, losses: Losses, batches: list[tuple[Any, ...]]) -> dict[str, float]:
        torch.manual_seed(self.seed)  # a loss that samples draws alike each time
        results = [losses(*inputs) for inputs in batches]
        return {
            name: parallel.averaged(torch.stack([each[name] for each in results]).mean()).item() for name in results[0]
        }

    def _finite(self, loss: float, step: int) -> float:
        if not math.isfinite(loss):
            raise UbpError(f"The loss of {self.name} is NaN or infinite at step {step}. Lower its learning_rate.")
        return loss

    def _save(self, network: nn.Module, optimizer: torch.optim.Optimizer, step: int, best: dict[str, Tensor]) -> None:
        assert self.checkpoint
        state = optimizer.state_dict()
        tensors = {f"network/{name}": tensor for name, tensor in network.state_dict().items()}
        tensors |= {f"best/{name}": tensor for name, tensor in best.items()}
        tensors |= {
            f"{index}/{name}": tensor for index, slots in state["state"].items() for name, tensor in slots.items()
        }
        progress = json.dumps(
            {"step": step, "curve": self.curve, "recent": self.recent, "groups": state["param_groups"]}
        )
        self.checkpoint.parent.mkdir(parents=True, exist_ok=True)
        draft = self.checkpoint.with_suffix(".draft")
        save_file({name: tensor.cpu().clone() for name, tensor in tensors.items()}, draft, {"progress": progress})
        draft.replace(self.checkpoint)

    def _resume(self, network: nn.Module, optimizer: torch.optim.Optimizer) -> tuple[int, dict[str, Tensor]]:
        if not (self.checkpoint and self.checkpoint.exists()):
            return 0, {}
        with safe_open(self.checkpoint, "pt") as file:
            progress = json.loads(file.metadata()["progress"])
        owners: dict[str, dict[str, Tensor]] = {"best": {}}
        for key, tensor in load_file(self.checkpoint).items():
            owner, name = key.split("/", 1)
            owners.setdefault(owner, {})[name] = tensor
        network.load_state_dict(owners.pop("network"))
        best = owners.pop("best")
        slots = {int(index): tensors for index, tensors in owners.items()}
        optimizer.load_state_dict({"state": slots, "param_groups": progress["groups"]})
        self.curve, self.recent = progress["curve"], progress["recent"]
        self.report(f"{self.name}: resuming from the checkpoint at step {progress['step']:,}")
        return progress["step"], best


def _set_mode(network: nn.Module, optimizer: torch.optim.Optimizer, training: bool) -> None:
    if network.training != training:
        network.train(training)
    if isinstance(optimizer, RAdamScheduleFree):  # it trains one set of weights, and is scored on their average
        optimizer.train() if training else optimizer.eval()
