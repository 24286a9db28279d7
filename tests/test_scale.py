"""Shards, and Ray: how the work is divided must not change the result."""

import json
import os
import subprocess
import sys
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
import pytest
from support import same_vectors

import ubp_platform
from ubp_platform.evaluation.scoring import mean_auroc
from ubp_platform.files import read_json
from ubp_platform.pipeline.presenting import present
from ubp_platform.schema import FINAL
from ubp_platform.warehouse import engine

FEATURES = ("aggregated_features", "activity_features", "behaviour_features")


def features(shop):
    return [shop.build().warehouse.read(name).sort("client_id") for name in FEATURES]


def test_training_on_three_shards_gives_what_one_does(fresh, published):
    fresh.build(compute={"shards": 3}).ensure([FINAL])
    assert len(list((fresh.workspace / "build/stacked_embedding").glob("*.parquet"))) == 3
    assert all(map(pl.DataFrame.equals, features(fresh), features(published)))
    assert fresh.json("manifest")["data"] == published.json("manifest")["data"]
    assert same_vectors(fresh.vectors(), published.vectors(), tolerance=0.01)
    ours, theirs = (ubp_platform.open(shop.workspace, shop.config) for shop in (fresh, published))
    joined = ours.predict("propensity_sku").join(theirs.predict("propensity_sku"), ["client_id", "label"], "full")
    np.testing.assert_allclose(joined["probability"], joined["probability_right"], atol=1e-4)


def test_less_memory_means_more_shards_and_some_may_be_empty(shop, published):
    build = shop.build(compute={"memory_gb": 0.0035})
    assert duckdb.sql(_with_tables(build, "sharding")).fetchall() == [(4,)]  # 350 clients, at 25,000 for each GB

    np.save(shop.log / "input/relevant_clients.npy", list(published.vectors())[:2])
    shop.build(refresh=True, compute={"shards": 6}).ensure([FINAL])
    assert same_vectors(shop.vectors(), {key: published.vectors()[key] for key in shop.vectors()}, tolerance=0.01)


def _with_tables(build, name):
    model = build.warehouse.models[name]
    views = "".join(f"create or replace temp view {ref} as from '{build.locate(ref)}/*.parquet';" for ref in model.refs)
    return views + model.sql


def test_a_large_warehouse_is_shown_as_views(shop, monkeypatch):
    monkeypatch.setattr(engine, "MAX_COPIED_BYTES", 0)
    present(shop.build())
    with duckdb.connect(shop.workspace / "warehouse.duckdb", read_only=True) as connection:
        assert not connection.sql("from duckdb_tables()").fetchall()
        assert len(connection.sql("from aggregated_features join final_embedding using (client_id)")) == len(
            shop.vectors()
        )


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
