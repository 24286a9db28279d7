"""The commands that serve the app, Dagster and MLflow."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from typing import Annotated
from urllib.parse import urlsplit

import typer

from ubp_platform.cli.common import Data, Project, in_project, say
from ubp_platform.errors import UbpError

app = typer.Typer()
LOOPBACK, APP_PORT = "127.0.0.1", 8000
_SERVERS_OWN_WARNINGS = ("Function `dev_command` is superseded", "starlette.middleware.wsgi is deprecated")


@app.command()
@in_project
def serve(
    project: Project,
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port to listen on.")] = APP_PORT,
    host: Annotated[str, typer.Option(help="Any other address needs UBP_SERVE_SECRET in the environment.")] = LOOPBACK,
    allow_host: Annotated[
        list[str] | None, typer.Option(help="A name by which others reach it. It needs the secret too.")
    ] = None,
) -> None:
    """Serve the marketers' pages, and JSON for other systems, until Ctrl-C."""
    # OpenMP's threads spin while they wait for each other, and crawl if requests or a night's run take a core.
    os.environ.setdefault("OMP_NUM_THREADS", str(max(1, (os.cpu_count() or 1) // 2)))
    from ubp_platform.app.guard import SECRET_VARIABLE, Access

    access = Access(host, tuple(filter(None, allow_host or ())), os.environ.get(SECRET_VARIABLE, ""))
    project.settings()  # so that a mistake in them is said here, and not on every page
    from ubp_platform.app import server

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    server.serve(project.workspace, project.config, access, port, say)


@app.command()
@in_project
def ui(
    project: Project,
    port: Annotated[
        int, typer.Option(min=1, max=65535, help="Dagster's port. MLflow's is that of tracking.ui_url.")
    ] = 3000,
    app_port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="The app's port.", show_default="8000, or else a free one")
    ] = None,
    data: Data = None,
) -> None:
    """Serve Dagster, MLflow and the app on this machine only, until Ctrl-C. The schedules run while it is up."""
    from ubp_platform import mlflow_artifacts
    from ubp_platform.defs.exact_command import MODULE, prepare_home
    from ubp_platform.embedding.names import block_names
    from ubp_platform.files import plain_path
    from ubp_platform.sources.layouts import layout
    from ubp_platform.tracking import Tracker
    from ubp_platform.tracking.connection import FILE_STORE, OFFLINE
    from ubp_platform.warehouse.models import load_models

    chosen, place = project.settings(data), project.place
    layout(chosen.source)  # with no data set, or a misspelt block, every run from the UI would fail
    block_names(chosen, load_models(chosen))
    place.claim()
    environment = {
        "DAGSTER_HOME": str(prepare_home(place.root)),
        "PYTHONWARNINGS": ",".join(f"ignore:{message}" for message in _SERVERS_OWN_WARNINGS),
        **FILE_STORE,
        **os.environ,
        **OFFLINE,
        "UBP_WORKSPACE": str(place.root),
    }
    environment |= {"UBP_CONFIG": str(project.config.resolve())} if project.config else {}
    environment |= {"UBP_SOURCE__CHALLENGE": str(data.resolve())} if data else {}
    servers = {("Dagster", port): ["dagster", "dev", "-m", MODULE, "--log-level", "warning"]}
    if not (chosen.tracking.uri or "").startswith("http"):
        uri = Tracker(place, chosen.tracking).uri()
        environment["MLFLOW_SERVER_ENABLE_JOB_EXECUTION"] = "false"
        mlflow = ["mlflow", "server", "--backend-store-uri", uri, "--workers", "1", "--app-name", "ubp"]
        mlflow += ["--uvicorn-opts", "--log-level warning"]
        mlflow += ["--artifacts-destination", (plain_path(place.root) / mlflow_artifacts.FOLDER).as_uri()]
        environment = _behind_proxy(chosen.tracking.ui_url) | environment
        servers["MLflow", urlsplit(chosen.tracking.ui_url).port or 5000] = mlflow
    for name, number in servers:
        if not _free_port(number):
            setting = "--port" if name == "Dagster" else f"tracking.ui_url, such as http://{LOOPBACK}:5001"
            raise UbpError(f"Port {number} is in use. Give {name} another with {setting}.")
    is_usual = APP_PORT not in (number for _, number in servers)
    servers["The app", app_port or (is_usual and _free_port(APP_PORT)) or _free_port(0)] = ["ubp_platform.cli", "serve"]

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with ExitStack() as running, suppress(KeyboardInterrupt):
        processes = {}
        for (name, number), arguments in servers.items():
            command = [sys.executable, "-m", *arguments, "--host", LOOPBACK, "--port", str(number)]
            processes[name] = running.enter_context(subprocess.Popen(command, env=environment, start_new_session=True))
            running.callback(_stop, processes[name])
            page = (Tracker(place, chosen.tracking).runs_page() or "") if name == "MLflow" else ""
            say(f"{name} is starting at http://{LOOPBACK}:{number}{page}")
        while not (ended := [name for name, process in processes.items() if process.poll() is not None]):
            time.sleep(0.5)
        raise UbpError(f"{ended[0]} stopped; its own message is above.")


def _behind_proxy(address: str) -> dict[str, str]:
    """MLflow refuses a request for any other host than this machine, and a browser's from any other origin."""
    url = urlsplit(address)
    if url.hostname in (LOOPBACK, "localhost"):
        return {}
    hosts = (f"{host},{host}:*" for host in (url.hostname, LOOPBACK, "localhost"))
    return {
        "MLFLOW_SERVER_ALLOWED_HOSTS": ",".join(hosts),
        "MLFLOW_SERVER_CORS_ALLOWED_ORIGINS": f"{url.scheme}://{url.netloc}",
    }


def _free_port(port: int) -> int:
    """That one, or for 0 any; and 0 if it is in use."""
    try:
        with socket.create_server((LOOPBACK, port)) as probe:
            return int(probe.getsockname()[1])
    except OSError:
        return 0


def _stop(process: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGINT)
