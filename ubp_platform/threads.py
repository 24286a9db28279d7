"""Independent pieces of work, side by side. NumPy and SciPy use one core, and small networks little more."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache
from typing import TypeVar

import torch
from threadpoolctl import threadpool_limits

from ubp_platform.progress import track

MAX_THREADS = 8  # each holds its piece in memory, and more would only wait for Python's lock

Piece = TypeVar("Piece")
Result = TypeVar("Result")


def in_threads(work: Callable[[Piece], Result], pieces: Sequence[Piece], progress: str | None = None) -> list[Result]:
    """The threads share out the cores that PyTorch may use, so `OMP_NUM_THREADS` and Ray's limits hold."""

    def collected(results: Iterable[Result]) -> list[Result]:
        return list(track(results, progress, len(pieces)) if progress else results)

    cores = torch.get_num_threads()
    if (threads := min(cores, len(pieces), MAX_THREADS)) < 2:
        return collected(map(work, pieces))
    started: list[Future[Result]] = []
    with threadpool_limits(cores // threads, "blas"):
        try:
            started += (_pool(threads, cores // threads).submit(work, piece) for piece in pieces)
            return collected(each.result() for each in started)
        finally:
            wait([each for each in started if not each.cancel()])  # after an error, nothing goes on behind the caller
            torch.set_num_threads(cores)


@contextmanager
def on_half_the_cores() -> Iterator[None]:
    """It holds for the libraries that are loaded by now."""
    cores = torch.get_num_threads()
    with threadpool_limits(cores // 2):
        torch.set_num_threads(cores // 2)
        try:
            yield
        finally:
            torch.set_num_threads(cores)


def one_ahead(work: Callable[[Piece], Result], pieces: Iterable[Piece]) -> Iterator[Result]:
    """Each result in turn. The next is worked out while the caller uses this one."""
    with ThreadPoolExecutor(1) as pool:
        started: deque[Future[Result]] = deque()
        for piece in pieces:
            started.append(pool.submit(work, piece))
            if len(started) > 1:
                yield started.popleft().result()
        yield from (each.result() for each in started)


@cache
def _pool(threads: int, cores_each: int) -> ThreadPoolExecutor:
    """It lasts, since the C library keeps each thread's freed memory apart, and new threads would take more."""

    def limit_cores() -> None:
        torch.get_num_threads()  # a thread's first call takes the process's limit, and would undo ours
        torch.set_num_threads(cores_each)

    return ThreadPoolExecutor(threads, initializer=limit_cores)
