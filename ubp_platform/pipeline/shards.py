"""Doing a step's work shard by shard: here, one after the other, or on a Ray cluster."""

import time
from collections.abc import Callable

from ubp_platform.pipeline import cluster
from ubp_platform.pipeline.step import Build

REPORT_SECONDS = 10


def for_each_shard(build: Build, name: str, work: Callable[[Build, int], None]) -> None:
    if build.config.compute.engine == "ray":
        cluster.run_tasks(build, work)
    else:
        _one_by_one(build, name, lambda shard: work(build, shard))


def with_model_for_each_shard(build: Build, name: str, load: Callable[[Build], Callable[[int], None]]) -> None:
    """`load` is called once in each process, and returns the work for a shard."""
    if build.config.compute.engine == "ray":
        cluster.run_pool(build, load)
    else:
        _one_by_one(build, name, load(build))


def _one_by_one(build: Build, name: str, work: Callable[[int], None]) -> None:
    shards = build.warehouse.shards
    started = reported = time.monotonic()
    for done, shard in enumerate(shards, 1):
        work(shard)
        if (now := time.monotonic()) - reported > REPORT_SECONDS and done < len(shards):
            left = (now - started) / done * (len(shards) - done)
            build.report(f"{name}: shard {done:,} of {len(shards):,}, about {left:,.0f} s left")
            reported = now
