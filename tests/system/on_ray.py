"""What test_cluster.py runs inside a network namespace: a Ray cluster, a refresh on it, and a training."""

import fcntl
import json
import os
import shutil
import signal
import socket
import struct
import sys
import tempfile
import threading
import time
from pathlib import Path
from unittest.mock import patch

import psutil
import pytest
import ray
from polars.testing import assert_frame_equal
from support import Shop

import ubp_platform
from ubp_platform.errors import UbpError, UbpWarning
from ubp_platform.schema import FINAL

SET_FLAGS, UP = 0x8914, 1


def kill_a_worker_in_training(checkpoints, outcome):
    while not any(checkpoints.rglob("[0-9]*.safetensors")):
        time.sleep(0.02)
    ours = psutil.Process().children(recursive=True)
    worker = next(process for process in ours if "RayTrainWorker" in " ".join(process.cmdline()[:1]))
    os.kill(worker.pid, signal.SIGKILL)
    outcome["killed"] = True


def answers(shop):
    profiles = ubp_platform.open(shop.workspace, shop.config)
    return profiles.recommend(3), profiles.next_order(), profiles.reasons(), profiles.likely_buyers(categories=[1])


assert not Path("/proc/net/route").read_text().splitlines()[1:], "Ray must have no way out"
fcntl.ioctl(socket.socket(), SET_FLAGS, struct.pack("16sH14x", b"lo", UP))
shop, outcome = Shop(Path(sys.argv[1])), {}
shop.configure("[compute]\nshards = 2")
shop.build(refresh=True).ensure([FINAL])
here = answers(shop)
shop.configure('engine = "ray"\nray_address = "auto"')
with pytest.warns(UbpWarning, match="This machine does the work"):
    assert_frame_equal(ubp_platform.open(shop.workspace, shop.config).next_order(), here[1])
with tempfile.TemporaryDirectory() as scratch:
    ray.init("local", num_cpus=3, include_dashboard=False, _temp_dir=scratch, object_store_memory=100_000_000)
    compute = {"engine": "ray", "ray_address": "auto", "shards": 2, "memory_gb": 0.5, "checkpoint_seconds": 0}
    not_here = AssertionError("The workers must do the work")
    with patch("ubp_platform.tasks.shop.Cutoff.for_each_chunk", side_effect=not_here):
        for ours, theirs in zip(here, answers(shop), strict=True):
            assert_frame_equal(ours, theirs, abs_tol=1e-4)
    shop.config.write_text(shop.config.read_text().partition('engine = "ray"')[0])
    for name in ("aggregated_features", "contrastive_outputs", "contrastive_embedding"):
        shutil.rmtree(shop.workspace / "build" / name)
    # One asset of each kind: an SQL model as tasks, and a block on a pool of workers.
    shop.build(refresh=True, compute=compute).ensure(["aggregated_features", "contrastive_embedding"])
    shutil.copytree(shop.workspace / "build", "on_ray")

    Path("sql").mkdir()
    Path("sql/sequences.sql").write_text("select no_such_column from {{ ref('events') }}")
    try:
        shop.build(compute=compute, sql={"folder": Path("sql").resolve()}).ensure(["sequences"])
    except UbpError as error:
        outcome["mistake"] = str(error)

    shop.build().ensure(["backtest_examples"])
    try:
        shop.build(compute=compute | {"device": "cuda"}).ensure(["backtest_contrastive_model"])
    except UbpError as error:
        outcome["too_few_gpus"] = str(error)

    build = shop.build(compute=compute)
    watcher = threading.Thread(
        target=kill_a_worker_in_training, args=(shop.workspace / "scratch/checkpoints", outcome), daemon=True
    )
    watcher.start()
    build.ensure(["backtest_contrastive_model"])
    ray.shutdown()
Path("outcome.json").write_text(json.dumps(outcome))
