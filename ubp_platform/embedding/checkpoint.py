"""A training's state on disk, from which it resumes exactly."""

import json
from dataclasses import dataclass, field
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from ubp_platform.files import replacing


@dataclass
class TrainingState:
    step: int = 0
    curve: list[dict[str, float]] = field(default_factory=list)
    losses: list[float] = field(default_factory=list)  # since the last point of the curve
    best_weights: dict[str, Tensor] = field(default_factory=dict)


def save_checkpoint(file: Path, network: nn.Module, optimizer: torch.optim.Optimizer, state: TrainingState) -> None:
    saved = optimizer.state_dict()
    owners = {"network": network.state_dict(), "best": state.best_weights, **saved["state"]}
    tensors = {f"{owner}/{name}": each.cpu().clone() for owner, named in owners.items() for name, each in named.items()}
    progress = {"step": state.step, "curve": state.curve, "losses": state.losses, "groups": saved["param_groups"]}
    with replacing(file) as draft:
        save_file(tensors, draft, {"progress": json.dumps(progress)})


def load_checkpoint(file: Path, network: nn.Module, optimizer: torch.optim.Optimizer) -> TrainingState:
    with safe_open(file, "pt") as opened:
        progress = json.loads(opened.metadata()["progress"])
    owners: dict[str, dict[str, Tensor]] = {"best": {}}
    for key, tensor in load_file(file).items():
        owner, name = key.split("/", 1)
        owners.setdefault(owner, {})[name] = tensor
    network.load_state_dict(owners.pop("network"))
    best_weights = owners.pop("best")
    slots = {int(index): tensors for index, tensors in owners.items()}
    optimizer.load_state_dict({"state": slots, "param_groups": progress.pop("groups")})
    return TrainingState(**progress, best_weights=best_weights)
