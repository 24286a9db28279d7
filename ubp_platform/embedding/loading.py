"""Getting batches to a network, on its device and in its precision."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from threading import Lock
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map

from ubp_platform.errors import UbpError
from ubp_platform.threads import in_threads, one_ahead

Load = Callable[[np.ndarray], tuple[Any, ...]]  # from rows to a network's arguments, on the CPU
Network = TypeVar("Network", bound=nn.Module)
CPU = torch.device("cpu")
MIN_BF16_WIDTH = 128  # a processor with bf16 is slower with it on narrower layers
EMBEDDED_AT_ONCE = 1_024
_MOVING = Lock()  # or a second thread would use a network that is half moved


def choose_device(setting: str) -> torch.device:
    if setting == "cuda" and not torch.cuda.is_available():
        raise UbpError(
            'compute.device is "cuda", but PyTorch finds no CUDA device. Install a build of PyTorch for your CUDA, or '
            'set it to "auto".'
        )
    if setting == "cpu" or not torch.cuda.is_available():
        return CPU
    torch.backends.cudnn.allow_tf32 = False  # or an LSTM keeps only 10 bits, and its vectors differ from a CPU's
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]  # a fifth of a step
    return torch.device("cuda", torch.cuda.current_device())  # on Ray, the worker's own


def on(device: torch.device, network: Network) -> Network:
    """`to` takes a millisecond even if there is nothing to move."""
    with _MOVING:
        return network if next(network.parameters()).device == device else network.to(device)


@contextmanager
def repeatably(device: torch.device) -> Iterator[None]:
    """A GPU would add up gradients in any order, and the same seed would give other vectors each time."""
    if device.type != "cuda" or torch.are_deterministic_algorithms_enabled():
        yield
        return
    torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)  # or the user's own code would be held to it


def precision(device: torch.device, width: int) -> torch.autocast:
    """bf16 where it is the faster."""
    if device.type == "cuda":
        return torch.autocast("cuda", torch.bfloat16, enabled=torch.cuda.is_bf16_supported(including_emulation=False))
    return torch.autocast(
        "cpu", torch.bfloat16, enabled=width >= MIN_BF16_WIDTH and torch.cpu._is_avx512_bf16_supported()
    )


def prefetch(load: Load, batches: Iterable[np.ndarray], device: torch.device) -> Iterator[tuple[Any, ...]]:
    """For a GPU, a thread loads ahead: a fork can hang beside other threads. A CPU has no core to spare for it."""
    if device.type != "cuda":
        return (tree_map(torch.as_tensor, load(rows)) for rows in batches)
    pinned = one_ahead(lambda rows: tree_map(lambda value: torch.as_tensor(value).pin_memory(), load(rows)), batches)
    return (tree_map(lambda value: value.to(device, non_blocking=True), batch) for batch in pinned)


def in_batches(network: Callable[..., Tensor], load: Load, count: int, device: torch.device) -> np.ndarray:
    """The network's output for rows 0 to `count`. It is float32 throughout, so that it is alike on any machine."""

    @torch.inference_mode()
    def outputs(batches: list[np.ndarray]) -> np.ndarray:
        return np.concatenate([network(*inputs).cpu().numpy() for inputs in prefetch(load, batches, device)])

    batches = split(np.arange(count), EMBEDDED_AT_ONCE)
    if device.type == "cuda":
        return outputs(batches)
    return np.concatenate(in_threads(lambda rows: outputs([rows]), batches))


def split(rows: np.ndarray, size: int) -> list[np.ndarray]:
    return np.array_split(rows, max(1, math.ceil(len(rows) / size)))
