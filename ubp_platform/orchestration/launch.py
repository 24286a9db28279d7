"""Launching the Dagster jobs from the command line, into the same run history that the UI shows."""

import os
from collections.abc import Collection

import dagster as dg

from ubp_platform.config import Config
from ubp_platform.dagster_defaults import prepare_home
from ubp_platform.errors import UbpError
from ubp_platform.orchestration.assets import failure_message
from ubp_platform.orchestration.jobs import PLAIN_LOGS, RETRAIN, make_definitions
from ubp_platform.pipeline.graph import open_build
from ubp_platform.workspace import Workspace


def launch(workspace: Workspace, config: Config, job: str = RETRAIN, select: Collection[str] = ()) -> None:
    """Run a job, or just the `select`ed assets and all that they need."""
    build = open_build(workspace, config, goals=select)
    if unknown := set(select) - set(build.steps):
        raise UbpError(f"There is no asset {', '.join(unknown)}. The assets are: {', '.join(sorted(build.steps))}.")
    selection = [dg.AssetKey(name) for name in build.upstream(select)] or None
    home = os.environ.get("DAGSTER_HOME") or str(prepare_home(workspace.home))
    # The lock comes first: two processes that create Dagster's database at once can corrupt it.
    with workspace.locked(config.compute.lock_wait_seconds), dg.DagsterInstance.from_config(home) as instance:
        definition = make_definitions(workspace, lambda: config, select).resolve_job_def(job)
        result = definition.execute_in_process(PLAIN_LOGS, instance, raise_on_error=False, asset_selection=selection)
    if not result.success:
        raise UbpError(failure_message(result.all_events))
