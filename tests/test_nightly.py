import json
import shutil
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import dagster as dg
import duckdb
import numpy as np
import polars as pl
import pytest
from support import LOG_END, PUBLISHED_AS_OF, Shop, same_vectors

import ubp_platform
from ubp_platform.config.loader import load_config
from ubp_platform.errors import UbpError
from ubp_platform.files import read_json
from ubp_platform.orchestration.jobs import PLAIN_LOGS, make_definitions
from ubp_platform.schema import FINAL
from ubp_platform.tracking import _client
from ubp_platform.workspace import Workspace


def champion(shop):
    return (
        _client(f"sqlite:///{shop.workspace}/mlflow.db")
        .get_model_version_by_alias("ubp", "champion")
        .tags["model_version"]
    )


def test_a_refresh_trains_nothing_and_needs_only_the_published_folder(shop, published, log):
    shutil.rmtree(shop.workspace / "build")
    shop.build(refresh=True).ensure([FINAL])
    assert same_vectors(shop.vectors(), published.vectors())

    shop.export(log, LOG_END)
    with duckdb.connect(shop.workspace / "warehouse.duckdb"):  # an analyst has it open, and for writing
        assert "_model" not in shop.ubp("refresh").err
    with duckdb.connect(shop.workspace / "warehouse.duckdb") as connection:
        assert str(connection.sql("select as_of from timeline").fetchall()[0][0]) == LOG_END
    assert shop.json("manifest")["as_of"] == LOG_END
    assert shop.json("manifest")["model_version"] == published.json("manifest")["model_version"]
    assert not same_vectors(shop.vectors(), published.vectors(), tolerance=0.01)

    shop.build(refresh=True, time={"as_of": PUBLISHED_AS_OF}, publish={"keep_versions": 2}).ensure([FINAL])
    assert same_vectors(shop.vectors(), published.vectors())
    assert len(list((shop.workspace / "published/versions").iterdir())) == 2


def test_a_new_id_with_a_known_history_is_published_with_that_vector(shop, published):
    known = next(iter(published.vectors()))
    shop.edit(
        lambda name, rows: rows.vstack(rows.filter(client_id=known).with_columns(client_id=pl.lit(9_999, pl.Int64)))
    )
    shop.request(9_999)
    shop.build(refresh=True).ensure([FINAL])
    np.testing.assert_allclose(shop.vectors()[9_999], published.vectors()[known], atol=0.005)


def test_a_retrain_stays_in_the_published_space_and_can_be_rolled_back(shop, published, log):
    shop.export(log, LOG_END)
    shop.build(refresh=True).ensure([FINAL])
    old = np.array(list(shop.vectors().values()), float)
    shop.build(seed=7, checks={"max_drop_from_published": 1}).ensure([FINAL])
    new = np.array(list(shop.vectors().values()), float)
    assert np.corrcoef((old - old.mean(0)).ravel(), (new - new.mean(0)).ravel())[0, 1] > 0.8
    comparison = read_json(shop.current / "model/alignment/comparison.json")
    assert (
        comparison["compatibility_loss"] < 0.02 and comparison["neighbour_overlap"] > 0.4 and comparison["drift"] < 0.2
    )
    assert champion(shop) == shop.json("manifest")["model_version"] != published.json("manifest")["model_version"]

    assert "000002" in shop.ubp("rollback").out
    assert champion(shop) == published.json("manifest")["model_version"]
    assert [line.split()[1] for line in shop.ubp("versions").out.splitlines() if "*" in line] == ["000002"]
    assert "There is no version 9" in shop.ubp("rollback", "9", expect=1).err


def test_a_clearly_worse_candidate_does_not_replace_the_published_model(shop, published):
    crippled = {"without_blocks": published.json("manifest")["blocks"], "extra_blocks": ["noise"]}
    (shop.folder / "sql").mkdir()
    (shop.folder / "sql/noise.sql").write_text(
        "select client_id, cutoff, hash(client_id) % 99 as x from {{ ref('snapshots') }}"
    )
    build = shop.build(stack=crippled, sql={"folder": shop.folder / "sql"})
    build.ensure(["alignment"])
    assert not build.steps["alignment"].checks[0].judge(build).passed
    with pytest.raises(UbpError, match="Nothing was published"):
        build.ensure([FINAL])
    shop.build(refresh=True).ensure([FINAL])
    assert same_vectors(shop.vectors(), published.vectors())


def test_a_forgotten_client_is_gone_and_stays_gone(shop, published, log):
    shop.export(log, LOG_END)
    shop.build(refresh=True).ensure([FINAL])
    before = shop.vectors()
    gone = next(iter(before))
    del before[gone]

    def traces():
        files = [file for file in shop.workspace.rglob("*.parquet") if "client_id" in pl.read_parquet_schema(file)]
        found = [file for file in files if gone in pl.read_parquet(file)["client_id"]]
        return found + [file for file in shop.workspace.rglob("client_ids.npy") if gone in np.load(file)]

    assert traces()
    assert "nothing was changed" in shop.ubp("forget", "999999", expect=1).err
    said = shop.ubp("forget", gone).out
    assert "2 published versions" in said and "source files" in said
    assert not traces() and same_vectors(shop.vectors(), before)
    with duckdb.connect(shop.workspace / "warehouse.duckdb") as connection:
        assert gone not in connection.sql("select client_id from events").pl()["client_id"]
    shop.build(refresh=True).ensure([FINAL])
    assert not traces() and same_vectors(shop.vectors(), before, tolerance=0.01)
    assert shop.json("manifest")["data"]["rejected"]["forgotten"] > 0


def test_a_newer_format_is_refused_by_name(shop):
    (shop.current / "manifest.json").write_text(json.dumps(shop.json("manifest") | {"format_version": 99}))
    for command in ("versions", "refresh"):
        assert "format version 99" in shop.ubp(command, expect=1).err


@pytest.mark.parametrize(
    "archive", sorted(Path(__file__).with_name("released").glob("*.tar.xz")), ids=lambda path: path.name
)
def test_a_workspace_of_every_released_format_opens_and_refreshes(archive, tmp_path):
    with tarfile.open(archive) as packed:
        packed.extractall(tmp_path, filter="data")
    old = Shop(tmp_path)
    stored = old.vectors()
    assert len(ubp_platform.open(old.workspace).predict("churn")) > 30
    old.build(refresh=True).ensure([FINAL])
    assert same_vectors(old.vectors(), stored, tolerance=0.01)


def test_the_schedules_are_on_and_a_failed_scheduled_run_calls_the_webhook(shop):
    posts = []

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            posts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    (shop.log / "product_buy.parquet").unlink()
    with HTTPServer(("127.0.0.1", 0), Hook) as server, dg.DagsterInstance.ephemeral() as instance:
        schedule = {
            "refresh": "30 1 * * *",
            "timezone": "Asia/Tokyo",
            "failure_webhook": f"http://127.0.0.1:{server.server_port}",
        }
        definitions = make_definitions(
            Workspace(shop.workspace), lambda: load_config(shop.config).changed(schedule=schedule)
        )
        nightly, weekly = definitions.schedules
        assert (nightly.cron_schedule, nightly.execution_timezone, nightly.job_name) == (
            "30 1 * * *",
            "Asia/Tokyo",
            "refresh",
        )
        assert (
            weekly.job_name == "retrain"
            and nightly.default_status == weekly.default_status == dg.DefaultScheduleStatus.RUNNING
        )

        job, tags = definitions.resolve_job_def("refresh"), {"dagster/schedule_name": nightly.name}
        result = job.execute_in_process(PLAIN_LOGS, instance, raise_on_error=False, tags=tags)
        [sensor] = definitions.sensors
        threading.Thread(target=server.handle_request, daemon=True).start()
        context = dg.build_run_status_sensor_context(
            sensor.name, result.get_run_failure_event(), instance, result.dagster_run
        )
        sensor(context.for_run_failure())
    assert "has no product_buy.parquet" in posts[0]["text"]
