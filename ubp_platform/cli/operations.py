"""The commands that look after a workspace: ui, versions, monitor, rollback, deliver and forget."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Annotated, Any

import typer

import ubp_platform
from ubp_platform.cli.common import WORKSPACE, AsJson, ConfigFile, Data, WorkspaceFolder, opened, print_table, settings
from ubp_platform.cli.terminal import progress_bars
from ubp_platform.errors import UbpError

if TYPE_CHECKING:
    from ubp_platform.config import Config
    from ubp_platform.workspace import Workspace

app = typer.Typer()
LOOPBACK = "127.0.0.1"


@app.command()
def ui(
    port: Annotated[
        int, typer.Option(min=1, max=65535, help="Dagster's port. MLflow's is that of tracking.ui_url.")
    ] = 3000,
    data: Data = None,
    config: ConfigFile = None,
    workspace: WorkspaceFolder = WORKSPACE,
) -> None:
    """Serve Dagster and MLflow on this machine only, until Ctrl-C. The schedules run while it is up."""
    from urllib.parse import urlsplit

    from ubp_platform import mlflow_artifacts
    from ubp_platform.defs.exact_command import MODULE, prepare_home
    from ubp_platform.models.names import block_names
    from ubp_platform.sources.layouts import layout
    from ubp_platform.tracking import OFFLINE, TRAINING_VIEW, Tracker
    from ubp_platform.warehouse.models import load_models

    chosen, place = settings(config, data), opened(workspace)
    layout(chosen.source)  # with no data set, or a misspelt block, every run from the UI would fail
    block_names(chosen, load_models(chosen))
    environment = {
        "DAGSTER_HOME": str(prepare_home(place.root)),
        **os.environ,
        **OFFLINE,
        "UBP_WORKSPACE": str(place.root),
    }
    environment |= {"UBP_CONFIG": str(config.resolve())} if config else {}
    environment |= {"UBP_SOURCE__CHALLENGE": str(data.resolve())} if data else {}
    servers = {("Dagster", port): ["dagster", "dev", "-m", MODULE, "--log-level", "warning"]}
    if not (chosen.tracking.uri or "").startswith("http"):
        uri = Tracker(place, chosen.tracking).uri()
        environment["MLFLOW_SERVER_ENABLE_JOB_EXECUTION"] = "false"
        mlflow = ["mlflow", "server", "--backend-store-uri", uri, "--workers", "1", "--artifacts-destination"]
        mlflow.append((place.root / mlflow_artifacts.FOLDER).as_uri())
        servers["MLflow", urlsplit(chosen.tracking.ui_url).port or 5000] = mlflow
    for name, number in servers:
        _require_free(name, number)

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with ExitStack() as running, suppress(KeyboardInterrupt):
        processes = {}
        for (name, number), arguments in servers.items():
            command = [sys.executable, "-m", *arguments, "--host", LOOPBACK, "--port", str(number)]
            processes[name] = running.enter_context(subprocess.Popen(command, env=environment, start_new_session=True))
            running.callback(_stop, processes[name])
            page = f"/#/experiments{TRAINING_VIEW}" if name == "MLflow" else ""
            typer.echo(f"{name} is starting at http://{LOOPBACK}:{number}{page}")
        while not (ended := [name for name, process in processes.items() if process.poll() is not None]):
            time.sleep(0.5)
        raise UbpError(f"{ended[0]} stopped; its own message is above.")


@app.command()
def versions(config: ConfigFile = None, workspace: WorkspaceFolder = WORKSPACE) -> None:
    """List the published versions that are kept."""
    from ubp_platform.store.versions import all_versions, lineage

    sound = lineage(opened(workspace))
    rows = [
        (
            "*" if version == sound[0] else "",
            *(version.manifest[key] for key in ("version", "as_of", "model_version", "published_at")),
            "refresh" if version.manifest["is_refresh"] else "training",
            "rolled back" if version not in sound else "changes accepted" if version.accepted_changes else "",
        )
        for version in all_versions(opened(workspace))
    ]
    print_table(["current", "version", "as of", "model", "published", "by", "note"], rows)


@app.command()
def monitor(as_json: AsJson = False, config: ConfigFile = None, workspace: WorkspaceFolder = WORKSPACE) -> None:
    """Show how published predictions scored against what then happened."""
    rows = ubp_platform.open(workspace, config).monitor()
    if as_json:
        typer.echo(json.dumps(rows.to_dicts(), indent=1, default=str))
    elif rows.is_empty():
        typer.echo("Nothing is scored yet. A refresh scores each night's predictions once their horizon has passed.")
    else:
        _print_ledger(rows.to_dicts())


@app.command()
def rollback(
    version: Annotated[str | None, typer.Argument(help="By default, the one that the current one replaced.")] = None,
    config: ConfigFile = None,
    workspace: WorkspaceFolder = WORKSPACE,
) -> None:
    """Make an earlier version current. Refreshes then use its model."""
    from ubp_platform.defs.launch import report_rollback
    from ubp_platform.store.versions import require_current, roll_back
    from ubp_platform.store.warehouse_export import export_warehouse
    from ubp_platform.tracking import Tracker

    place, chosen = opened(workspace), settings(config)
    require_current(place)
    with place.locked(chosen.compute.lock_wait_seconds), progress_bars():
        current = roll_back(place, version)
        export_warehouse(place, chosen)
        report_rollback(place, chosen, current, Tracker(place, chosen.tracking).set_champion(current))
    typer.echo(f"Version {current.name}, as of {current.manifest['as_of']}, is current.")
    _deliver(place, chosen)


@app.command()
def deliver(config: ConfigFile = None, workspace: WorkspaceFolder = WORKSPACE) -> None:
    """Deliver the current version to the outputs again. Every publish does this itself."""
    from ubp_platform.store.versions import require_current

    place, chosen = opened(workspace), settings(config)
    if not chosen.outputs:
        raise UbpError('There is nowhere to deliver to. Add a section such as [outputs.shop], with path = "ADDRESS".')
    require_current(place)
    _deliver(place, chosen)


@app.command()
def forget(client_id: str, config: ConfigFile = None, workspace: WorkspaceFolder = WORKSPACE) -> None:
    """Remove a customer from the warehouse, the versions, the ledger and campaigns, and keep them out of later runs."""
    from ubp_platform.store import forgetting
    from ubp_platform.store.warehouse_export import export_warehouse

    place, chosen = opened(workspace), settings(config)
    if not (place.build.exists() or place.versions.exists()):
        raise UbpError(f"{place.root} is not a workspace. Name one with --workspace.")
    with place.locked(chosen.compute.lock_wait_seconds):
        had = forgetting.forget(place, client_id, chosen.source.client_ids)
        export_warehouse(place, chosen)
    typer.echo(
        f"Removed {client_id} from {had['tables']} tables and {had['versions']} published versions.\n"
        f"Later runs reject their rows, for which the id itself stays in {place.forgotten_file}.\n"
        "This cannot remove them from your source files, from mailing lists, exports and other copies, or from what\n"
        "trained weights (here and in MLflow) learned of them. `ubp run` trains new weights without them."
    )
    _deliver(place, chosen)


def _deliver(workspace: "Workspace", chosen: "Config") -> None:
    if chosen.outputs and workspace.current.exists():
        from ubp_platform.defs.launch import launch
        from ubp_platform.defs.resources import DELIVER

        with progress_bars():
            launch(workspace, chosen, DELIVER)
        typer.echo(f"Delivered to {', '.join(chosen.outputs)}.")


def _print_ledger(scores: list[dict[str, Any]]) -> None:
    from ubp_platform.evaluation.intervals import standing

    columns = ["task", "as_of", "auroc", "baseline_auroc", "standing", "calibration_error", "expected", "actual"]
    for row in scores:
        lead = {"low": row["lead_low"], "high": row["lead_high"]}
        row.update(expected=round(row["expected"]), standing=row["baseline_auroc"] and standing(lead))
    print_table([*columns, "model"], [[row[key] for key in (*columns, "model_version")] for row in scores])
    typer.echo("For churn, the counts are of past buyers who bought. The baseline is trees on hand-made features.")


def _require_free(name: str, port: int) -> None:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((LOOPBACK, port))
        except OSError:
            setting = "--port" if name == "Dagster" else f"tracking.ui_url, such as http://{LOOPBACK}:5001"
            raise UbpError(f"Port {port} is in use. Give {name} another with {setting}.") from None


def _stop(process: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGINT)
