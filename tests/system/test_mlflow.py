import os
import shutil
import socket
import sqlite3
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager, suppress

import polars as pl
import pytest
from support import (
    HANG_SECONDS,
    LOG_END,
    PUBLISHED_AS_OF,
    Shop,
    as_dict,
    champion,
    messages,
    mlflow_of,
    same_vectors,
    shown,
)

from ubp_platform.schema import CHALLENGE_TABLES, FINAL
from ubp_platform.store.versions import require_current
from ubp_platform.tracking.connection import OFFLINE, client_of
from ubp_platform.workspace import Workspace


def champions_vectors(uri, shop, some):
    """Of some clients, from a frame that has nobody else's events."""
    import mlflow

    tables = [
        pl.read_parquet(shop.log / f"{name}.parquet").with_columns(source_table=pl.lit(name))
        for name in CHALLENGE_TABLES
    ]
    events = pl.concat(tables, how="diagonal").filter(pl.col("client_id").is_in(some))
    mlflow.set_tracking_uri(uri)
    mlflow.set_registry_uri(uri)
    model = mlflow.pyfunc.load_model("models:/ubp@champion")
    return as_dict(model.predict(events.to_pandas(), params={"as_of": PUBLISHED_AS_OF}))


def with_history(shop):
    table = pl.read_parquet(shop.current / "embeddings.parquet").filter("has_history")
    return as_dict(table.gather_every(20))


def test_each_training_has_a_live_run_linked_from_dagster(published):
    client, run_ids = mlflow_of(published), published.json("manifest")["mlflow_run_ids"]
    assert set(run_ids) == {
        "contrastive_model",
        "multitask_model",
        "propensity_model",
        "stack_model",
        "predictor",
        "recommender",
    }
    tagged = {client.get_run(run_id).data.tags["model_version"] for run_id in run_ids.values()}
    assert tagged == {published.json("manifest")["model_version"]}
    assert client.get_run(run_ids["predictor"]).data.params["churn.learning_rate"] == "0.05"
    curve = client.get_metric_history(run_ids["predictor"], "loss/churn")
    assert max(curve, key=lambda point: point.step).value < min(curve, key=lambda point: point.step).value
    del run_ids["recommender"]
    for name, run_id in run_ids.items():
        run, baseline = client.get_run(run_id), "baseline_auroc" if name == "predictor" else "rfm_lightgbm/auroc"
        assert run.info.status == "FINISHED" and run.data.params["as_of"] == PUBLISHED_AS_OF
        assert run.data.metrics["auroc/churn"] > 0.5 and run.data.metrics[f"{baseline}/churn"] > 0.5
        assert run.inputs.dataset_inputs[0].dataset.name == "log (a simulated log)" and client.list_artifacts(run_id)
        assert shown(published, name)["mlflow_url"].endswith(f"{run_id}?workflowType=machine_learning")
    run = client.get_run(run_ids["contrastive_model"])
    times = [point.timestamp for point in client.get_metric_history(run.info.run_id, "loss/training")]
    assert len(set(times)) > 2 and run.info.start_time < min(times) and max(times) < run.info.end_time


def test_the_champion_gives_the_published_vectors_in_a_workspace_that_has_moved(shop):
    """`shop` is a copy, and it holds no path of the original's."""
    registered = mlflow_of(shop).get_model_version_by_alias("ubp", "champion")
    assert registered.tags["model_version"] == shop.json("manifest")["model_version"]
    assert "load_model" in registered.description and "rfm_lightgbm" in registered.description
    assert registered.source.startswith("ubp-workspace:") and not list(shop.workspace.rglob("*.pkl"))
    expected = with_history(shop)
    found = champions_vectors(f"sqlite:///{shop.workspace}/mlflow.db", shop, list(expected))
    assert same_vectors(found, expected, tolerance=0.001)


def test_the_champions_page_follows_a_refresh_and_its_snippet_runs_when_pasted(shop, log):
    shop.export(log, LOG_END)
    shop.build(refresh=True, tracked=True).ensure([FINAL])
    registered = mlflow_of(shop).get_model_version_by_alias("ubp", "champion")
    assert registered.tags["as_of"] == LOG_END and f"version 000002, as of {LOG_END}" in registered.description
    snippet = registered.description.split("```")[1].removeprefix("python")
    events = f"import pandas; events = pandas.read_parquet({str(shop.log / 'product_buy.parquet')!r}).head(20)"
    script = f"{events}.assign(source_table='product_buy'){snippet}print(list(vectors), model.metadata.signature)"
    said = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env=os.environ | OFFLINE)
    assert "['client_id', 'embedding']" in said.stdout and "'embedding': Array(float)" in said.stdout, said.stderr


def test_a_deleted_experiment_comes_back_and_other_experiments_are_left_alone(shop):
    client = mlflow_of(shop)
    theirs = client.create_run(client.create_experiment("theirs", "file:///their/artifacts")).info
    client.delete_experiment(client.get_experiment_by_name("ubp").experiment_id)
    build = shop.build(tracked=True, stack={"max_steps": 4})
    build.ensure(["backtest_stack_model"])
    run = client.get_run(build.record("backtest_stack_model").metadata["mlflow_run_id"])
    assert run.info.status == "FINISHED" and client.get_experiment(run.info.experiment_id).lifecycle_stage == "active"
    assert client.get_run(theirs.run_id).info.artifact_uri == theirs.artifact_uri
    build.run.tracker.set_champion(require_current(build.run.workspace))
    assert champion(shop) == shop.json("manifest")["model_version"]


@contextmanager
def mlflow_server(shop, folder):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    store = shutil.copy(shop.workspace / "mlflow.db", folder / "server.db")  # making the tables is slow
    client_of(f"sqlite:///{store}").rename_experiment("1", "earlier")
    client_of(f"sqlite:///{store}").delete_registered_model("ubp")
    command = [sys.executable, "-m", "mlflow", "server", "--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    command += ["--backend-store-uri", f"sqlite:///{store}", "--artifacts-destination", folder / "artifacts"]
    environment = os.environ | OFFLINE | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with subprocess.Popen(command, env=environment, start_new_session=True) as server:
        try:
            wait_until_up(server, f"http://127.0.0.1:{port}/health")
            yield f"http://127.0.0.1:{port}"
        finally:
            os.killpg(server.pid, 9)


def wait_until_up(server, url):
    for _ in range(HANG_SECONDS * 5):
        assert server.poll() is None
        with suppress(OSError), urllib.request.urlopen(url):
            return
        time.sleep(0.2)
    pytest.fail(f"{url} never answered")


def test_against_a_real_server(shop, tmp_path):
    with mlflow_server(shop, tmp_path) as uri:
        build = shop.build(
            tracked=True, tracking={"uri": uri}, stack={"max_steps": 15}, checks={"metric_floors": False}
        )
        build.ensure([FINAL])
        assert build.record("stack_model").metadata["mlflow_url"].startswith(uri)
        assert client_of(uri).get_metric_history(
            shop.json("manifest")["mlflow_run_ids"]["stack_model"], "loss/training"
        )
        expected = with_history(shop)
        assert same_vectors(champions_vectors(uri, shop, list(expected)), expected, tolerance=0.001)


def test_old_runs_and_their_files_go_unless_a_kept_version_or_an_alias_needs_them(shop):
    client, files = mlflow_of(shop), shop.workspace / "mlflow-artifacts"
    theirs = client.create_run("1").info.run_id
    first = shop.json("manifest")["mlflow_run_ids"]["stack_model"]
    registered = client.get_model_version_by_alias("ubp", "champion")
    client.set_registered_model_alias("ubp", "production", registered.version)
    keep_little = {"keep_versions": 1, "keep_history_days": 0}
    build = shop.build(tracked=True, stack={"max_steps": 15}, checks={"metric_floors": False}, publish=keep_little)
    build.ensure([FINAL])
    kept = {*shop.json("manifest")["mlflow_run_ids"].values(), theirs}
    kept |= {client.get_model_version_by_alias("ubp", alias).run_id for alias in ("champion", "production")}
    assert {run.info.run_id for run in client.search_runs(["1"])} == kept and first not in kept
    assert not list(files.glob(f"**/{first}/**/*.*")) and list(files.glob(f"**/{registered.run_id}/**/MLmodel"))
    client.delete_registered_model_alias("ubp", "production")
    build.run.tracker.prune(0)
    assert len(client.search_model_versions()) == 1 and not list(files.glob(f"**/{registered.run_id}/**/MLmodel"))


def test_the_champion_is_found_beyond_the_first_page(shop):
    client = mlflow_of(shop)
    for number in range(101):
        client.create_registered_model(f"a{number}")
    assert shop.build(tracked=True).run.tracker.set_champion(require_current(Workspace(shop.workspace)))
    assert len(client.search_model_versions()) == 1


def test_an_older_database_is_upgraded_if_it_is_ours_and_named_if_not(shop, tmp_path):
    from alembic import command
    from mlflow.store.db.utils import _get_alembic_config

    ours, theirs = shop.workspace / "mlflow.db", f"sqlite:///{tmp_path}/theirs.db"
    sqlite3.connect(shutil.copy(ours, "theirs.db")).executescript("update alembic_version set version_num = 'old'")
    command.downgrade(_get_alembic_config(f"sqlite:///{ours}"), "-2")
    sqlite3.connect(ours).executescript("pragma user_version = 0")
    with messages() as said:
        assert not shop.build(tracked=True, tracking={"uri": theirs}).run.tracker.start("tried", {})
    assert "mlflow db upgrade" in said[0]
    assert shop.build(tracked=True).run.tracker.start("tried", {})
    assert champion(shop) == shop.json("manifest")["model_version"]


def test_a_file_uri_works(shop, tmp_path):
    tracker = shop.build(tracked=True, tracking={"uri": (tmp_path / "mlruns").as_uri()}).run.tracker
    assert tracker.set_champion(require_current(Workspace(shop.workspace)))
    expected = with_history(shop)
    assert same_vectors(champions_vectors(tracker.uri(), shop, list(expected)), expected, tolerance=0.001)


def test_workspaces_that_share_a_server_keep_to_their_own_model_and_runs(shop, tmp_path):
    uri = f"sqlite:///{shutil.copy(shop.workspace / 'mlflow.db', tmp_path / 'shared.db')}"
    client = client_of(uri)

    def publish(each):
        tracker = each.build(tracked=True, tracking={"uri": uri, "experiment": "shared"}).run.tracker
        run_id = tracker.start("a training", {})["mlflow_run_id"]
        assert tracker.set_champion(require_current(Workspace(each.workspace)))
        return tracker, run_id

    _, first_run = publish(shop)
    first_champion = client.get_model_version_by_alias("shared", "champion").run_id
    with messages() as said:
        tracker, second_run = publish(other := shop.copy(tmp_path / "other"))
    name = f"shared-{Workspace(other.workspace).id[:8]}"
    assert f"this one's is {name}" in str(said) and client.get_model_version_by_alias(name, "champion")
    assert client.get_model_version_by_alias("shared", "champion").run_id == first_champion
    tracker.prune(0)
    assert [client.get_run(each).info.lifecycle_stage for each in (first_run, second_run)] == ["active", "deleted"]

    with messages() as said:
        publish(Shop(shop.folder.rename(tmp_path / "moved")))
    assert not said and len(client.search_registered_models("name like 'shared%'")) == 2
