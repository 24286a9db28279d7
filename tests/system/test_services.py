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

from ubp_platform.schema import MARKETING_TABLES
from ubp_platform.workspace import Workspace

SERVICES = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
TERMINATE = "mutation($id: String!) { terminateRun(runId: $id) { __typename } }"
RE_EXECUTE = """mutation($id: String!) {
    launchRunReexecution(reexecutionParams: {parentRunId: $id, strategy: ALL_STEPS}) { __typename }
}"""
START_SCHEDULE = """mutation($id: String!) {
    startSchedule(scheduleSelector: {
        repositoryLocationName: $id, repositoryName: "__repository__", scheduleName: "nightly_refresh"
    }) { __typename ... on ScheduleStateResult { scheduleState { id } } }
}"""
STOP_SCHEDULE = "mutation($id: String!) { stopRunningSchedule(id: $id) { __typename } }"


def eventually(find):
    for _ in range(5 * HANG_SECONDS):
        if found := find():
            return found
        time.sleep(0.2)
    raise TimeoutError


def mutate(ui, query, name):
    answer = requests.post(f"{ui}/graphql", json={"query": query, "variables": {"id": name}}).json()
    return next(iter(answer["data"].values()))


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def start_schedule_yesterday(ui, instance):
    """The daemon then makes up for last night's run as soon as it starts."""
    [location] = yaml.safe_load((ROOT / "deploy/workspace.yaml").read_text())["load_from"]
    name = location["grpc_server"]["location_name"]
    mutate(ui, STOP_SCHEDULE, mutate(ui, START_SCHEDULE, name)["scheduleState"]["id"])  # which stores its state
    mutate(ui, START_SCHEDULE, name)
    [state] = instance.all_instigator_state()
    instance.update_instigator_state(
        state.with_data(state.instigator_data._replace(start_timestamp=time.time() - 86_400))
    )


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
        ui, instance = f"http://127.0.0.1:{ports['webserver']}", running.enter_context(dg.DagsterInstance.get())
        for name in ("code", "webserver", "daemon"):
            if name == "daemon":
                start_schedule_yesterday(ui, instance)
            command = shlex.split(here(SERVICES[name]["command"]))
            process = running.enter_context(subprocess.Popen(command, start_new_session=True))
            running.callback(os.killpg, process.pid, signal.SIGKILL)
            eventually(
                lambda name=name, process=process: name not in ports or is_listening(ports[name]) or process.poll()
            )
            assert process.poll() is None
        yield instance, ui


def test_the_schedule_publishes_the_ui_terminates_a_run_and_a_typo_alerts(shop, log, tmp_path, monkeypatch):
    shop.export(log, LOG_END)
    with servers.webhook(204) as (hook, posts):
        shop.configure(f'[schedule]\nretrain = "0 0 29 2 *"\nfailure_webhook = "{hook}"')
        shop.configure("[tasks.first]")
        with ExitStack() as locked:
            locked.enter_context(Workspace(shop.workspace).locked())  # which keeps the run going until it is terminated
            with dagster_services(shop, tmp_path / "home", monkeypatch) as (instance, ui):

                def runs(status):
                    return instance.get_runs(dg.RunsFilter(statuses=[status]))

                [run] = eventually(lambda: runs(dg.DagsterRunStatus.STARTED))
                assert run.tags["dagster/schedule_name"] == "nightly_refresh"
                assert mutate(ui, TERMINATE, run.run_id)["__typename"] == "TerminateRunSuccess"
                eventually(lambda: instance.get_run_by_id(run.run_id).is_finished)
                assert runs(dg.DagsterRunStatus.CANCELED)
                locked.close()

                shop.config.write_text(shop.config.read_text().replace("tasks.first", "tasks.second"))  # with no reload
                assert mutate(ui, RE_EXECUTE, run.run_id)["__typename"] == "LaunchRunSuccess"
                eventually(lambda: runs(dg.DagsterRunStatus.SUCCESS) or runs(dg.DagsterRunStatus.FAILURE))
                assert not posts and shop.json("manifest")["as_of"] == LOG_END
                assert list(shop.json("manifest")["answers"]) == [*MARKETING_TABLES, "second_predictions"]

                shop.configure("[pubish]")
                assert mutate(ui, RE_EXECUTE, run.run_id)["__typename"] == "LaunchRunSuccess"
                [(_, alert), *_] = eventually(lambda: posts)
                assert "pubish: no such setting" in alert["text"] and instance.get_run_by_id(alert["run_id"]).is_failure
