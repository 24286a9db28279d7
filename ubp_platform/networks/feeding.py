"""Getting batches to a network, on its device and in its precision."""

import math
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ubp_platform.errors import UbpError
from ubp_platform.networks.batch import Tokens

Load = Callable[[np.ndarray], tuple[Any, ...]]  # from rows to a network's arguments, on the CPU
MIN_BF16_WIDTH = 128  # a processor with bf16 is slower with it on narrower layers


def choose_device(setting: str) -> torch.device:
    if setting == "cuda" and not torch.cuda.is_available():
        raise UbpError('compute.device is "cuda", but PyTorch finds no CUDA device.')
    return torch.device("cuda" if setting != "cpu" and torch.cuda.is_available() else "cpu")


def precision(device: torch.device, width: int) -> torch.autocast:
    """bf16 where it is the faster."""
    if device.type == "cuda":
        return torch.autocast("cuda", torch.bfloat16, enabled=torch.cuda.is_bf16_supported(including_emulation=False))
    return torch.autocast(
        "cpu", torch.bfloat16, enabled=width >= MIN_BF16_WIDTH and torch.cpu._is_avx512_bf16_supported()
    )


def fed(load: Load, batches: Iterable[np.ndarray], device: torch.device) -> Iterator[tuple[Any, ...]]:
    """Each batch is loaded in another thread, while the one before it is in use."""
    with ThreadPoolExecutor(1) as thread:
        loading = None
        for rows in batches:
            loaded, loading = loading, thread.submit(lambda rows: _moved(load(rows), device), rows)
            if loaded:
                yield loaded.result()
        if loading:
            yield loading.result()


@torch.inference_mode()
def in_batches(
    network: Callable[..., Tensor], load: Load, count: int, device: torch.device, size: int = 512
) -> np.ndarray:
    """The network's output for rows 0 to `count`. It is float32 throughout, so that it is alike on any machine."""
    return np.concatenate(
        [network(*inputs).cpu().numpy() for inputs in fed(load, split(np.arange(count), size), device)]
    )


def split(rows: np.ndarray, size: int) -> list[np.ndarray]:
    return np.array_split(rows, max(1, math.ceil(len(rows) / size)))


def _moved(value: Any, device: torch.device) -> Any:
    if isinstance(value, dict):
        return {key: _moved(each, device) for key, each in value.items()}
    if isinstance(value, tuple | list):
        parts = [_moved(each, device) for each in value]
        return Tokens(*parts) if isinstance(value, Tokens) else parts
    tensor: Tensor = torch.as_tensor(value)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor
