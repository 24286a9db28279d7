"""Keeping freed memory for the next batch, but not for the next step."""

import ctypes
import gc
import mmap
import platform
from pathlib import Path

# glibc's M_TRIM_THRESHOLD, M_TOP_PAD and M_MMAP_THRESHOLD.
_OPTIONS = {-1: 512 << 20, -2: 64 << 20, -3: 32 << 20}
MUCH_BYTES = 1.5e9
_glibc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def keep_freed_memory() -> None:
    """By default glibc hands each batch's memory back, and the kernel then has to zero it again for the next."""
    if _glibc:
        for option, value in _OPTIONS.items():
            _glibc.mallopt(option, value)


def collect_garbage_rarely() -> None:
    """Importing the libraries makes many objects and no garbage. Looking for some costs a tenth of a short command."""
    gc.set_threshold(50_000)


def hand_back_freed_memory() -> None:
    """Or each step would come on top of what the steps before it left."""
    gc.collect()
    if _glibc:
        _glibc.malloc_trim(0)


def holds_much() -> bool:
    """Whether `hand_back_freed_memory` is worth its third of a second."""
    pages = Path("/proc/self/statm")
    return not pages.exists() or int(pages.read_text().split()[1]) * mmap.PAGESIZE > MUCH_BYTES
