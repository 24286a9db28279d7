"""Training on several workers at once. Each function does nothing where there is only one."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, distributed, nn


def workers() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def rank() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


def own_share(rows: np.ndarray) -> np.ndarray:
    """This worker's rows of a batch. All get as many, so a few may be repeated."""
    return np.resize(rows, math.ceil(len(rows) / workers()) * workers())[rank() :: workers()]


def averaged(values: Tensor) -> Tensor:
    values = values.detach().clone()
    if workers() > 1:
        distributed.all_reduce(values)
    return values / workers()


class _Objective(nn.Module):
    """The sum of a network's losses, as the `forward` that DistributedDataParallel needs."""

    def __init__(self, network: nn.Module, losses: Callable[..., dict[str, Tensor]]) -> None:
        super().__init__()
        self.network, self.losses = network, losses

    def forward(self, *inputs: Any) -> Tensor:
        return torch.stack(list(self.losses(*inputs).values())).sum()


def distributed_objective(network: nn.Module, losses: Callable[..., dict[str, Tensor]]) -> nn.Module:
    """A module that gives the loss, and whose gradients are averaged over the workers."""
    objective = _Objective(network, losses)
    if workers() == 1:
        return objective
    return nn.parallel.DistributedDataParallel(objective, find_unused_parameters=True)


def gathered(own: Tensor) -> Tensor:
    """Every worker's rows. Only our own pass a gradient back, enlarged so that the workers' average is the whole."""
    if workers() == 1:
        return own
    parts = [torch.empty_like(own) for _ in range(workers())]
    distributed.all_gather(parts, own.detach().contiguous())
    if own.requires_grad:
        parts[rank()] = own + (workers() - 1) * (own - own.detach())
    return torch.cat(parts)
