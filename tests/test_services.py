"""Docker Compose's Dagster services, as plain processes on loopback. Only their hosts, ports and paths differ."""

import os
import shlex
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import dagster as dg
import requests
import servers
import sqlalchemy as sa
import yaml
from support import HANG_SECONDS, LOG_END, ROOT

from ubp_platform.workspace import Workspace

SERVICES = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
TERMINATE = "mutation($id: String!) { terminateRun(runId: $id) { __typename } }"


def eventually(find):
    for _ in range(HANG_SECONDS):
        if found := find():
            return found
        time.sleep(1)
    raise TimeoutError


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def dagster_services(shop, home, monkeypatch):
    """Yields the instance, and the web server's address."""
    ports = {"code": servers.free_port(), "webserver": servers.free_port()}
    places = {"0.0.0.0": "127.0.0.1", "host: code": "host: 127.0.0.1", "/dagster/": f"{home}/"}

    def here(text):
        for there, place in ({"4000": ports["code"], "3000": ports["webserver"]} | places).items():
            text = text.replace(f" {there}", f" {place}")
        return text

    with ExitStack() as running:
        engine, _ = running.enter_context(servers.postgres())
        with engine.connect() as connection:
            connection.execute(sa.text("create user ubp password 'chosen'"))
            connection.execute(sa.text("create database dagster owner ubp"))
        home.mkdir()
        (home / "dagster.yaml").write_text(
            (ROOT / "dagster.yaml").read_text() + (ROOT / "deploy/postgres.yaml").read_text()
        )
        (home / "workspace.yaml").write_text(here((ROOT / "deploy/workspace.yaml").read_text()))
        environment = {"DAGSTER_HOME": home, "UBP_WORKSPACE": shop.workspace, "UBP_CONFIG": shop.config}
        environment |= {"POSTGRES_HOST": "127.0.0.1", "POSTGRES_PORT": engine.url.port, "POSTGRES_PASSWORD": "chosen"}
        for name, value in (environment | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}).items():
            monkeypatch.setenv(name, str(value))
        for name in ("code", "webserver", "daemon"):
            command = shlex.split(here(SERVICES[name]["command"]))
            process = running.enter_context(subprocess.Popen(command, start_new_session=True))
            running.callback(os.killpg, process.pid, signal.SIGKILL)
            eventually(
                lambda name=name, process=process: name not in ports or is_listening(ports[name]) or process.poll()
            )
            assert process.poll() is None
        yield running.enter_context(dg.DagsterInstance.get()), f"http://127.0.0.1:{ports['webserver']}"


def test_the_schedule_publishes_the_ui_terminates_a_run_and_a_typo_alerts(shop, log, tmp_path, monkeypatch):
    shop.export(log, LOG_END)
    with servers.webhook(204) as (hook, posts):
        shop.configure(f'[schedule]\nrefresh = "* * * * *"\nretrain = "0 0 29 2 *"\nfailure_webhook = "{hook}"')
        with dagster_services(shop, tmp_path / "home", monkeypatch) as (instance, ui):

            def runs(status):
                return instance.get_runs(dg.RunsFilter(statuses=[status]))

            with Workspace(shop.workspace).locked():  # which keeps the run going until it is terminated
                [run] = eventually(lambda: runs(dg.DagsterRunStatus.STARTED))
                answer = requests.post(f"{ui}/graphql", json={"query": TERMINATE, "variables": {"id": run.run_id}})
                assert answer.json()["data"]["terminateRun"]["__typename"] == "TerminateRunSuccess"
                eventually(lambda: instance.get_run_by_id(run.run_id).is_finished)
            assert runs(dg.DagsterRunStatus.CANCELED)

            eventually(lambda: runs(dg.DagsterRunStatus.SUCCESS) or posts)
            assert not posts and shop.json("manifest")["as_of"] == LOG_END

            shop.configure("[pubish]")
            [(_, alert), *_] = eventually(lambda: posts)
            assert "pubish: no such setting" in alert["text"] and instance.get_run_by_id(alert["run_id"]).is_failure
