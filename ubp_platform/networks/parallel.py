"""Training on several workers at once. Each function does nothing where there is only one."""

import math
from collections.abc import Iterable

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


def average_gradients(parameters: Iterable[nn.Parameter]) -> None:
    if workers() > 1:
        gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
        means = averaged(nn.utils.parameters_to_vector(gradients)).split([each.numel() for each in gradients])
        for gradient, mean in zip(gradients, means, strict=True):
            gradient.copy_(mean.view_as(gradient))


def gathered(own: Tensor) -> Tensor:
    """Every worker's rows. Only our own pass a gradient back, enlarged so that the workers' average is the whole."""
    if workers() == 1:
        return own
    parts = [torch.empty_like(own) for _ in range(workers())]
    distributed.all_gather(parts, own.detach().contiguous())
    if own.requires_grad:
        parts[rank()] = own + (workers() - 1) * (own - own.detach())
    return torch.cat(parts)
