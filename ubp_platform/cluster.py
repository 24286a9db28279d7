"""Running the pipeline's own functions on a Ray cluster. They meet through the workspace, which every node mounts."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from ubp_platform.errors import UbpError, explained
from ubp_platform.files import remove
from ubp_platform.pipeline.step import Build

RETRIES = 3  # after the loss of a worker
NO_TELEMETRY = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_DATA_USAGE_DISABLED": "1"}


def run_tasks(build: Build, work: Callable[[Build, int], None]) -> None:
    """A Ray task for each shard."""
    with _connected(build) as (ray, sent):
        task = ray.remote(max_retries=RETRIES, memory=build.config.compute.memory_gb * 1e9)(_noting_mistakes)
        ray.get([task.remote(sent, partial(work, sent, shard)) for shard in build.warehouse.shards])


def run_pool(build: Build, load: Callable[[Build], Callable[[int], None]]) -> None:
    """Ray Data hands the shards to a pool of workers, each of which loads the model once."""
    compute, shards = build.config.compute, build.warehouse.shards
    with _connected(build) as (ray, sent):

        class Embed:
            work: Callable[[int], None] | None = None

            def __call__(self, row: dict[str, int]) -> dict[str, int]:
                _noting_mistakes(sent, partial(self.embed, row["id"]))
                return row

            def embed(self, shard: int) -> None:
                self.work = self.work or load(sent)
                self.work(shard)

        ray.data.DataContext.get_current().enable_progress_bars = False
        pool = ray.data.ActorPoolStrategy(size=min(compute.ray_workers, len(shards)))
        numbers = ray.data.range(len(shards), override_num_blocks=len(shards)).materialize()
        numbers.map(Embed, compute=pool, num_cpus=1, num_gpus=int(_uses_gpus(ray, build))).materialize()


def run_training(build: Build, train: Callable[[Build], None]) -> None:
    """Every worker runs `train`, in one process group. If one is lost, all start again from the checkpoint."""
    compute = build.config.compute
    with _connected(build) as (ray, sent):
        from ray.train.torch import TorchTrainer

        storage = build.workspace.scratch / "ray"
        TorchTrainer(
            lambda: _noting_mistakes(sent, partial(train, sent)),
            scaling_config=ray.train.ScalingConfig(num_workers=compute.ray_workers, use_gpu=_uses_gpus(ray, build)),
            run_config=ray.train.RunConfig(storage_path=str(storage), failure_config=ray.train.FailureConfig(RETRIES)),
        ).fit()
        remove(storage)


def _uses_gpus(ray: Any, build: Build) -> bool:
    device = build.config.compute.device
    return device == "cuda" or (device == "auto" and "GPU" in ray.cluster_resources())


@contextmanager
def _connected(build: Build) -> Iterator[tuple[Any, Build]]:
    """Yield Ray, and a build that can be sent to its workers."""
    os.environ.update(NO_TELEMETRY)
    try:
        import ray
        import ray.data
        import ray.train
    except ImportError as error:
        raise UbpError('compute.engine = "ray" needs the ray extra: pip install ".[ray]"') from error
    address, note = build.config.compute.ray_address, build.workspace.scratch / "mistake.txt"
    if not ray.is_initialized():
        try:
            ray.init(address, logging_level=logging.WARNING, runtime_env={"env_vars": NO_TELEMETRY})
        except (ConnectionError, ValueError) as error:
            raise UbpError(f"Cannot reach the Ray cluster at compute.ray_address, {address}: {error}") from error
    note.parent.mkdir(exist_ok=True)
    remove(note)
    yield ray, replace(build, report=print)  # Ray forwards what its workers print
    if note.exists():
        raise UbpError(note.read_text("utf-8"))


def _noting_mistakes(build: Build, work: Callable[[], None]) -> None:
    """Ray would retry a user's mistake, and then bury its message in tracebacks."""
    if not build.workspace.scratch.exists():
        raise FileNotFoundError(f"Every Ray node must have the workspace at {build.workspace.root}.")
    try:
        with explained():
            work()
    except UbpError as error:
        (build.workspace.scratch / "mistake.txt").write_text(str(error), "utf-8")
