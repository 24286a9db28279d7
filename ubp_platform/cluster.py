"""Where the heavy work is done: here, or on a Ray cluster, whose nodes meet through the workspace that all mount."""

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from ubp_platform.config.operations import Compute
from ubp_platform.errors import UbpError, explained
from ubp_platform.files import remove
from ubp_platform.progress import log, track
from ubp_platform.warehouse.engine import Warehouse

SHARDS_AT_ONCE = 2
RETRIES = 3  # after the loss of a worker
NO_TELEMETRY = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_DATA_USAGE_DISABLED": "1"}
ShardWork = Callable[[int], object]


class NoCluster(UbpError):
    pass


@dataclass(frozen=True)
class Cluster:
    compute: Compute
    scratch: Path

    def write_shards(self, name: str, warehouse: Warehouse, write: Callable[[Warehouse, int], object]) -> None:
        """SQL for each shard. On Ray, each is a task. Here two run at once, which keeps the cores busier than one."""
        shards = warehouse.shards
        if self.compute.engine == "local":
            sharing = replace(warehouse, queries_at_once=min(SHARDS_AT_ONCE, len(shards)))
            with ThreadPoolExecutor(SHARDS_AT_ONCE) as pool:
                list(track(pool.map(partial(write, sharing), shards), name, len(shards)))
            return
        with self._connected() as ray:
            task = ray.remote(max_retries=RETRIES, memory=self.compute.memory_gb * 1e9)(_on_worker)
            ray.get([task.remote(self.scratch, partial(write, warehouse, shard)) for shard in shards])

    def embed_each_shard(self, name: str, shards: Sequence[int], work: ShardWork) -> None:
        """On Ray, a pool of workers that each keep their copy of `work`, and so load its model once."""
        if self.compute.engine == "local":
            for shard in track(shards, name, len(shards)):
                work(shard)
            return
        with self._connected() as ray:
            scratch = self.scratch

            class Embed:
                def __call__(self, row: dict[str, int]) -> dict[str, int]:
                    _on_worker(scratch, partial(work, shards[row["id"]]))
                    return row

            ray.data.DataContext.get_current().enable_progress_bars = False
            pool = ray.data.ActorPoolStrategy(size=min(self.compute.ray_workers, len(shards)))
            numbers = ray.data.range(len(shards), override_num_blocks=len(shards)).materialize()
            numbers.map(Embed, compute=pool, num_cpus=1, num_gpus=int(self._uses_gpus(ray))).materialize()

    def answer_in_shares(self, clients: pl.DataFrame, answer: Callable[[pl.DataFrame], pl.DataFrame]) -> pl.DataFrame:
        """On Ray, a task for each worker's share of the customers. A reader asks, and so nothing is written."""
        ray = self._ray()
        task = ray.remote(max_retries=RETRIES, num_gpus=int(self._uses_gpus(ray)))(answer)
        shares = clients.iter_slices(-(-len(clients) // self.compute.ray_workers))
        try:
            return pl.concat(ray.get(list(map(task.remote, shares))))
        except UbpError as error:  # Ray has put the worker's traceback in its message
            raise getattr(error, "cause", error) from None

    def train(self, work: Callable[[], None]) -> None:
        """On Ray, all workers run it in one process group. If one is lost, all start again from the checkpoint."""
        if self.compute.engine == "local":
            work()
            return
        with self._connected() as ray:
            from ray.train.torch import TorchTrainer

            scratch, storage = self.scratch, self.scratch / "ray"
            TorchTrainer(
                lambda: _on_own_device(scratch, work),
                scaling_config=ray.train.ScalingConfig(
                    num_workers=self.compute.ray_workers, use_gpu=self._uses_gpus(ray)
                ),
                run_config=ray.train.RunConfig(
                    storage_path=str(storage), failure_config=ray.train.FailureConfig(RETRIES)
                ),
            ).fit()
            remove(storage)

    def _uses_gpus(self, ray: Any) -> bool:
        """Ray would wait for ever for a GPU that the cluster does not have."""
        device, workers = self.compute.device, self.compute.ray_workers
        gpus = int(ray.cluster_resources().get("GPU", 0))
        uses_gpus = device == "cuda" or (device == "auto" and gpus > 0)
        if uses_gpus and gpus < workers:
            raise UbpError(
                f"compute.ray_workers is {workers}, each of which needs a GPU, and the cluster has {gpus}. Lower it, "
                'add GPUs, or set compute.device = "cpu".'
            )
        return uses_gpus

    @contextmanager
    def _connected(self) -> Iterator[Any]:
        ray, note = self._ray(), self.scratch / "mistake.txt"
        note.parent.mkdir(exist_ok=True)
        remove(note)
        yield ray
        if note.exists():
            raise UbpError(note.read_text("utf-8"))

    def _ray(self) -> Any:
        os.environ.update(NO_TELEMETRY)
        try:
            import ray
            import ray.data
            import ray.train
        except ImportError as error:
            raise NoCluster('compute.engine = "ray" needs the ray extra: pip install ".[ray]"') from error
        address = self.compute.ray_address
        if not ray.is_initialized():
            try:
                ray.init(address, logging_level=logging.WARNING, runtime_env={"env_vars": NO_TELEMETRY})
            except (ConnectionError, ValueError) as error:
                raise NoCluster(f"Cannot reach the Ray cluster at compute.ray_address, {address}: {error}") from error
        return ray


def _on_own_device(scratch: Path, work: Callable[[], object]) -> None:
    """A training worker sees all the GPUs of its node, and must take the one that Ray Train gave it."""
    import torch
    from ray.train.torch import get_device

    if (device := get_device()).type == "cuda":
        torch.cuda.set_device(device)
    _on_worker(scratch, work)


def _on_worker(scratch: Path, work: Callable[[], object]) -> None:
    """Ray would retry a user's mistake, and then bury its message in tracebacks, so that is left in a file."""
    if not scratch.exists():
        raise FileNotFoundError(f"Every Ray node must have the workspace at {scratch.parent}.")
    if not log.handlers:
        log.addHandler(printer := logging.StreamHandler())  # Ray forwards what its workers print
        printer.setLevel(logging.INFO)
    try:
        with explained():
            work()
    except UbpError as error:
        (scratch / "mistake.txt").write_text(str(error), "utf-8")
