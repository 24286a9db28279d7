"""Ray: where the work is done must not change the result."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
from support import HANG_SECONDS

from ubp_platform.embedding.contrastive.encoder import ContrastiveEncoder
from ubp_platform.evaluation.holdout import Holdout, ProbeVectors
from ubp_platform.evaluation.probes import quick_protocol


def test_on_ray_with_two_workers_one_of_which_is_killed(shop, published, tmp_path):
    """Ray looks for outside addresses unless it is told not to, so it runs where there is only a loopback."""
    isolated = ["unshare", "-rn", sys.executable, Path(__file__).with_name("on_ray.py")]
    if subprocess.run("unshare -rn true", shell=True, capture_output=True).returncode:
        pytest.skip("Ray needs a network namespace")
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    switches = {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_DATA_USAGE_DISABLED": "1",
    }
    environment = os.environ | switches | {"GLOO_SOCKET_IFNAME": "lo", "HOME": str(tmp_path)}
    said = subprocess.run(
        [*isolated, shop.folder], env=environment, capture_output=True, text=True, timeout=HANG_SECONDS
    )
    assert said.returncode == 0, said.stdout[-3000:] + said.stderr[-3000:]

    def tables(name):
        return (
            pl.read_parquet(folder / name / "*.parquet").sort("client_id")
            for folder in (Path("on_ray"), published.workspace / "build")
        )

    assert pl.DataFrame.equals(*tables("aggregated_features"))
    np.testing.assert_allclose(*(rows["embedding"].to_numpy() for rows in tables("contrastive_embedding")), atol=1e-4)
    outcome = json.loads(Path("outcome.json").read_text())
    assert outcome["killed"] and "resuming from the checkpoint" in said.stdout + said.stderr
    assert outcome["mistake"].startswith("The SQL model sequences failed")
    assert "needs a GPU, and the cluster has 0" in outcome["too_few_gpus"]

    build, name = shop.build(), "backtest_contrastive_model"
    build.ensure(["holdout_labels"])  # for two shards, in which the clients have other numbers
    assert build.record(name).content != published.build().record(name).content
    holdout, block = Holdout.read(build.warehouse), ContrastiveEncoder()
    block.load(build.record(name).folder)
    vectors = block.embed(build.examples()[0], holdout.snapshots)
    scores = [
        quick_protocol(ProbeVectors(vectors, vectors), task, torch.device("cpu"))["auroc"] for task in holdout.tasks
    ]
    local = [score["auroc"] for score in published.json("scores")[block.name].values()]
    assert np.mean(scores) == pytest.approx(np.mean(local), abs=0.02)
