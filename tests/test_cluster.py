"""Ray: where the work is done must not change the result."""

import json
import os
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
from support import features, same_vectors

from ubp_platform.evaluation.scoring import mean_auroc
from ubp_platform.files import read_json
from ubp_platform.schema import FINAL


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
    said = subprocess.run([*isolated, shop.folder], env=environment, capture_output=True, text=True, timeout=500)
    assert said.returncode == 0, said.stdout[-3000:] + said.stderr[-3000:]

    assert all(map(pl.DataFrame.equals, features(shop), features(published)))
    assert same_vectors(shop.vectors(), published.vectors(), tolerance=0.01)
    outcome = json.loads(Path("outcome.json").read_text())
    assert outcome["killed"] and "resuming from the checkpoint" in said.stdout + said.stderr
    assert outcome["mistake"].startswith("The SQL model sequences failed")
    build = shop.build()
    assert build.record("contrastive_model")["digest"] != published.build().record("contrastive_model")["digest"]
    build.ensure(["evaluation"])
    scores = read_json(build.locate("evaluation") / "evaluation.json")["scores"]
    for block in ("contrastive_embedding", FINAL):
        assert mean_auroc(scores[block]) == pytest.approx(mean_auroc(published.json("scores")[block]), abs=0.02)
