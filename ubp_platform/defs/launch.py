"""Launching the Dagster jobs from the command line, into the same run history that the UI shows."""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager

import dagster as dg
from dagster._core.storage.noop_compute_log_manager import NoOpComputeLogManager

from ubp_platform.config import Config
from ubp_platform.defs import last_schedule, run_history
from ubp_platform.defs.asset import with_upstream
from ubp_platform.defs.exact_command import prepare_home
from ubp_platform.defs.graph import all_assets
from ubp_platform.defs.messages import QUIET, failure_message
from ubp_platform.defs.project import make_definitions
from ubp_platform.defs.published import describe_version
from ubp_platform.defs.resources import REFRESH, RETRAIN, UPSTREAM
from ubp_platform.errors import UbpError
from ubp_platform.schema import FINAL
from ubp_platform.store.version import Version
from ubp_platform.warehouse.models import load_models
from ubp_platform.workspace import Workspace

VERBOSE = {"loggers": {"console": {"config": {"log_level": "DEBUG"}}}}


def launch(
    workspace: Workspace, settings: Config, job: str = RETRAIN, select: Collection[str] = (), verbose: bool = False
) -> None:
    """Run a job, or just the `select`ed assets and all that they need."""
    assets, selection = all_assets(settings, load_models(settings)), None
    if unknown := set(select) - {*assets, FINAL}:
        raise UbpError(
            f"There is no asset {', '.join(unknown)}. The assets are: {', '.join(sorted([*assets, FINAL]))}."
        )
    if select and FINAL not in select:
        selection = [dg.AssetKey(name) for name in with_upstream(select, assets)]
    definition = make_definitions(workspace, settings, lambda _: settings).resolve_job_def(job)
    with _instance(workspace, settings) as instance:
        last_schedule.remember(workspace, settings.schedule)
        # To copy the terminal's output, Dagster would start helper processes, and each prints a traceback at Ctrl-C.
        vars(instance.compute_log_manager)["capture_logs"] = NoOpComputeLogManager().capture_logs
        run_config = VERBOSE if verbose else QUIET
        result = definition.execute_in_process(run_config, instance, raise_on_error=False, asset_selection=selection)
    if not result.success:
        raise UbpError(failure_message(result.all_events))


def report_rollback(workspace: Workspace, settings: Config, version: Version, report_url: str | None) -> None:
    """Tell the UI which version is current, since no run has."""
    metadata = describe_version(version, report_url) | {"outcome": "Rolled back to this version"}
    tags = {"dagster/data_version": version.manifest["content"], "dagster/data_version_is_user_provided": "true"}
    with _instance(workspace, settings) as instance:
        instance.report_runless_asset_event(dg.AssetMaterialization(FINAL, metadata=metadata, tags=tags))


def forget_in_history(workspace: Workspace, settings: Config, spellings: list[str]) -> int:
    with _instance(workspace, settings) as instance:
        return run_history.forget(instance, spellings, (REFRESH, RETRAIN, UPSTREAM))


@contextmanager
def _instance(workspace: Workspace, settings: Config) -> Iterator[dg.DagsterInstance]:
    home = os.environ.get("DAGSTER_HOME") or str(prepare_home(workspace.home))
    # The lock comes first: two processes that create Dagster's database at once can corrupt it.
    with workspace.locked(settings.compute.lock_wait_seconds), dg.DagsterInstance.from_config(home) as instance:
        yield instance
