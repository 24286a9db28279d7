"""Through each fault the published version stays whole, the message names the cause, and the next run succeeds."""

import shlex
import socket
import subprocess
import sys
from functools import partial
from pathlib import Path

import polars as pl
import pytest
from kills import PROCESSES, build, is_killed
from support import HANG_SECONDS, LOG_END, Shop, messages, mlflow_of, same_vectors

from ubp_platform.errors import UbpError
from ubp_platform.schema import FINAL
from ubp_platform.workspace import Workspace


def test_kill_9_at_many_points_of_a_refresh(shop, published, log, tmp_path):
    shop.export(log, LOG_END)
    whole = shop.copy(tmp_path / "whole")
    whole.build(refresh=True).ensure([FINAL])
    points = [("/build/", 1), ("/build/", 12), ("/build/", 20), ("/build/", 33), ("/published/versions/.draft", 4)]
    points += [
        ("/.draft.000002', ", 0),
        (".draft.current", 0),
        (".draft.current", 1),
        ("versions/.discarded.", 0),
        ("warehouse.duckdb", 0),
    ]
    for marker, survives in points:
        assert is_killed(partial(build, shop, publish={"keep_versions": 1}), marker, survives), marker
        assert same_vectors(shop.vectors(), published.vectors()) or same_vectors(shop.vectors(), whole.vectors())
    assert not is_killed(partial(build, shop), "never", 0)
    assert same_vectors(shop.vectors(), whole.vectors())


def test_killed_training_resumes_from_its_checkpoint(shop, published):
    name = "backtest_contrastive_model"
    (shop.workspace / "build" / name / "record.json").unlink()
    assert is_killed(partial(build, shop, name, False, compute={"checkpoint_seconds": 0}), "checkpoints", 12)
    with messages() as said:
        shop.build().ensure([name])
    assert any("resuming from the checkpoint at step" in line for line in said)
    assert shop.build().record(name).content == published.build().record(name).content


def hold_lock(root, held, release):
    with Workspace(root).locked():
        held.set()
        release.wait(HANG_SECONDS)


def test_a_second_run_is_turned_away(shop):
    held, release = PROCESSES.Event(), PROCESSES.Event()
    first = PROCESSES.Process(target=hold_lock, args=(shop.workspace, held, release))
    first.start()
    assert held.wait(HANG_SECONDS)
    for command in (["refresh"], ["forget", "1"], ["rollback"]):
        assert "Another run is using" in shop.ubp(*command, expect=1).err
    release.set()
    first.join()
    shop.ubp("run", "--select", "stg_clients")


def test_a_full_disk(shop, published, log, tmp_path):
    if subprocess.run("unshare -rm true", shell=True, capture_output=True).returncode:
        pytest.skip("a small disk needs a mount namespace")
    shop.export(log, LOG_END)
    (tmp_path / "disk").mkdir()
    refresh = shlex.join(
        [str(Path(sys.executable).with_name("ubp")), "refresh", "--config", str(shop.config), "--workspace", "disk"]
    )
    script = f"""
        mount -t tmpfs -o size=200m tmpfs disk && cp -a shop/workspace/. disk || exit 1
        cat /dev/zero > disk/filler 2> /dev/null
        touch shop/log/*.parquet; {refresh} 2> said; rm disk/filler
        fallocate -l $(( $(df -k --output=avail disk | tail -1) - 4000 ))K disk/filler
        {refresh} 2>> said; echo $? > code; rm disk/filler
        mkdir -p during/workspace; cp -a disk/published during/workspace
        {refresh} && mkdir -p after/workspace && cp -a disk/published after/workspace
    """
    subprocess.run(["unshare", "-rm", "sh", "-c", script], check=True)
    assert Path("code").read_text() == "1\n" and Path("said").read_text().count("Error: The disk is full") == 2
    assert "Traceback" not in Path("said").read_text()
    assert same_vectors(Shop(tmp_path / "during").vectors(), published.vectors())
    assert Shop(tmp_path / "after").json("manifest")["as_of"] == LOG_END


def test_a_truncated_parquet_file(shop, published):
    file = shop.log / "page_visit.parquet"
    whole = file.read_bytes()
    file.write_bytes(whole[: len(whole) // 2])
    assert "page_visit.parquet, which may be truncated" in shop.ubp("refresh", expect=1).err
    assert same_vectors(shop.vectors(), published.vectors())

    file.write_bytes(whole)
    shop.build(refresh=True).ensure(["events"])
    [own] = (shop.workspace / "build/events").glob("*.parquet")  # one of our own, too
    own.write_bytes(whole[:100])
    assert "events" in shop.build(refresh=True).ensure([FINAL]) and len(pl.read_parquet(own))
    assert same_vectors(shop.vectors(), published.vectors())


@pytest.mark.parametrize(
    ("kept", "checks", "message"),
    [
        (pl.col("timestamp") < "2024-04-01", {}, "stale: it ends on 2024-03-31"),
        (pl.lit(True), {"max_age_days": 2}, "stale: it ends on 2024-04-14"),
        (pl.col("client_id") % 4 == 0, {}, "The export is far smaller than usual"),
        (
            (pl.col("timestamp") < "2024-04-08") | (pl.col("client_id") % 20 == 0),
            {},
            "new part of the export is far smaller",
        ),
    ],
)
def test_a_stale_or_small_export_is_blocked(shop, log, kept, checks, message):
    shop.export(log, LOG_END)
    shop.edit(lambda name, rows: rows.filter(kept))
    refresh = shop.build(refresh=True, checks=checks)
    refresh.ensure(["data_quality"])
    verdicts = refresh.verdicts("data_quality")
    [failed] = [verdict.message for name, verdict in verdicts.items() if not verdict.passed and name != "nothing_odd"]
    assert message in failed


def test_new_days_that_lack_only_their_purchases_are_blocked(shop, log):
    shop.export(log, LOG_END)
    shop.edit(lambda name, rows: rows.filter(pl.col("timestamp") < "2024-04-08") if name == "product_buy" else rows)
    assert "0 purchases since" in shop.ubp("refresh", expect=1).err


def test_a_nan_loss_leaves_a_failed_mlflow_run(shop, published):
    with pytest.raises(UbpError, match="loss of backtest_stack_model is NaN"):
        shop.build(tracked=True, stack={"learning_rate": 1e30}).ensure([FINAL])
    [failed] = mlflow_of(shop).search_runs(["1"], "attributes.status = 'FAILED'")
    assert failed.info.run_name == "backtest_stack_model" and failed.data.params["learning_rate"] == "1e+30"
    shop.build().ensure([FINAL])
    assert same_vectors(shop.vectors(), published.vectors())


def test_an_unreachable_mlflow_server_costs_only_a_warning(shop):
    with socket.socket() as closed, messages() as said:
        closed.bind(("127.0.0.1", 0))  # ours, and not listening
        uri = f"http://user:secret@127.0.0.1:{closed.getsockname()[1]}"
        shop.build(tracked=True, refit=False, tracking={"uri": uri}, publish={"align": False}).ensure([FINAL])
    assert shop.json("manifest")["version"] == "000002"
    assert sum("MLflow is unreachable" in line for line in said) == 1
    assert "secret" not in str(said) + str(shop.json("manifest"))
