"""Keeping freed memory for the next batch."""

import ctypes
import platform

# glibc's M_TRIM_THRESHOLD, M_TOP_PAD and M_MMAP_THRESHOLD.
_OPTIONS = {-1: 512 << 20, -2: 64 << 20, -3: 32 << 20}


def keep_freed_memory() -> None:
    """By default glibc hands each batch's memory back, and the kernel then has to zero it again for the next."""
    if platform.libc_ver()[0] == "glibc":
        for option, value in _OPTIONS.items():
            ctypes.CDLL(None).mallopt(option, value)
