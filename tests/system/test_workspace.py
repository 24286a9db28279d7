"""A workspace wherever it is, and whoever reads it."""

import os
import subprocess
import sys
import threading
from pathlib import Path

import duckdb
import kills
import polars as pl
import pytest
from support import LOG_END, TINY, Shop, as_orders, ubp

import ubp_platform
from ubp_platform.tracking.connection import client_of
from ubp_platform.workspace import Workspace

QUESTIONS = """
import sys, ubp_platform
profiles = ubp_platform.open(sys.argv[1])
client = profiles.predict("churn")["client_id"][0]
print(profiles.explain(client).scores, profiles.recommend(2), profiles.segments(3).summary)
print(profiles.next_order([client]))
"""


def test_a_path_is_only_text(log, tmp_path, monkeypatch):
    (folder := tmp_path / "shop [2024] 5%20? #'*").mkdir()
    monkeypatch.chdir(folder)
    orders = as_orders(log)
    for number, rows in enumerate(orders.iter_slices(len(orders) // 2 + 1)):
        rows.write_parquet(f"orders_{number}.parquet")
    ubp("init", "orders_*.parquet")
    (shop := Shop(folder)).configure(TINY.read_text())
    monkeypatch.setenv("UBP_CHECKS__METRIC_FLOORS", "false")
    monkeypatch.setenv("UBP_REFIT", "false")
    assert "MLflow" not in shop.ubp("run").err
    client = ubp_platform.open().predict("churn")["client_id"][0]
    for command in (["explain", client], ["recommend"], ["segments"], ["forget", client], ["refresh"], ["verify"]):
        assert "MLflow is" not in shop.ubp(*command).err
    with duckdb.connect(shop.workspace / "warehouse.duckdb", read_only=True) as connection:
        assert connection.sql("select count(*) from final_embedding").fetchall()[0][0] == len(
            ubp_platform.open().vectors()
        )
    assert {each.name for each in tmp_path.iterdir()} == {folder.name, "cache"}
    registry = client_of("sqlite:///workspace/mlflow.db")
    run_id = registry.get_model_version_by_alias("ubp", "champion").run_id
    assert Path(registry.download_artifacts(run_id, "model"), "MLmodel").exists()


def test_reading_needs_no_right_to_write(shop):
    if subprocess.run("unshare -rm true", shell=True, capture_output=True).returncode:
        pytest.skip("a read-only mount needs a mount namespace")
    ubp_platform.open(shop.workspace).segments(3)
    script = 'mount --bind -o ro "$1" "$1" && ! touch "$1/x" && "$2" -c "$3" "$1"'
    command = ["unshare", "-rm", "sh", "-c", script, "sh", shop.workspace, sys.executable, QUESTIONS]
    read_only = subprocess.run(command, capture_output=True, text=True)
    assert read_only.returncode == 0, read_only.stderr
    assert read_only.stdout == subprocess.check_output([sys.executable, "-c", QUESTIONS, shop.workspace], text=True)
    umask = os.umask(0o022)
    os.umask(umask)
    made = [
        path for part in ("published", "derived", "heads", "segments") for path in (shop.workspace / part).rglob("*")
    ]
    assert not [path for path in made if 0o444 & ~umask & ~path.stat().st_mode]


def test_a_reader_gets_the_same_answers_during_a_run_and_after_it(shop, log):
    reader = ubp_platform.open(shop.workspace)
    clients = reader.predict("churn")["client_id"][:20]
    with Workspace(shop.workspace).locked():
        before = pl.concat([reader.reasons(clients), reader.recommend(3, client_ids=clients)], how="diagonal_relaxed")
    shop.export(log, LOG_END)
    run = kills.PROCESSES.Process(target=kills.build, args=(shop,))
    run.start()
    is_running = True
    while is_running:
        is_running = run.is_alive()
        assert pl.concat(
            [reader.reasons(clients), reader.recommend(3, client_ids=clients)], how="diagonal_relaxed"
        ).equals(before)
    assert run.exitcode == 0 and shop.json("manifest")["as_of"] == LOG_END


def test_readers_may_fit_the_same_thing_at_once(shop):
    readers, found = [ubp_platform.open(shop.workspace) for _ in range(3)], []
    threads = [threading.Thread(target=lambda each=each: found.append(each.next_order())) for each in readers]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(found) == 3 and all(rows.equals(found[0]) for rows in found)
    [head] = (shop.workspace / "heads").iterdir()
    (head / "trees.json").write_text("{")
    assert readers[0].next_order().equals(found[0])


def test_older_duckdbs_can_open_the_warehouse(published):
    """Its header holds the storage version, which is 64 from DuckDB 0.9 to 1.1."""
    header = Path(published.workspace / "warehouse.duckdb").read_bytes()[:20]
    assert header[8:12] == b"DUCK" and int.from_bytes(header[12:], "little") == 64
