"""The resource `run`: a `Run`, with its workspace locked."""

from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack

import dagster as dg

from ubp_platform.config import Config
from ubp_platform.defs import run_history
from ubp_platform.defs.exact_command import PARENT_TAG
from ubp_platform.defs.killed_runs import fail_killed_runs, marked_as_alive
from ubp_platform.defs.messages import plain_failure, sent_to
from ubp_platform.defs.run import Run
from ubp_platform.errors import UbpError, explained
from ubp_platform.progress import log
from ubp_platform.store.forgetting import recover
from ubp_platform.store.warehouse_export import export_warehouse
from ubp_platform.workspace import Workspace

REFRESH, RETRAIN, DELIVER, UPSTREAM = "refresh", "retrain", "deliver", "build_upstream_assets"
UNATTENDED_WAIT_SECONDS = 6 * 3600


def run_resource(
    workspace: Workspace, assets_for: Callable[[Config, dg.DagsterRun], Collection[str]]
) -> dg.ResourceDefinition:
    @dg.resource(required_resource_keys={"settings"}, description="The workspace, locked for the run.")
    def run(context: dg.InitResourceContext) -> Iterator[Run]:
        assert context.run and context.log and context.instance
        settings, is_child = context.resources.settings, PARENT_TAG in context.run.tags
        run_id = context.run.tags.get(PARENT_TAG, context.run.run_id)
        is_unattended = bool(context.run.remote_job_origin) or "dagster/schedule_name" in context.run.tags
        with ExitStack() as held:
            with sent_to(context.log), plain_failure():
                held.enter_context(marked_as_alive(workspace, context.instance, context.run.run_id))
                assets = assets_for(settings, context.run)
                held.enter_context(
                    workspace.locked(UNATTENDED_WAIT_SECONDS if is_unattended else settings.compute.lock_wait_seconds)
                )
                recover(workspace, settings)
                opened = Run(workspace, settings, assets, context.run.job_name == REFRESH, run_id)
                if not is_child and not workspace.parent:
                    fail_killed_runs(workspace, context.instance)
                    run_history.prune(context.instance, settings.publish.keep_history_days)
                    held.callback(_export, opened, context.log)
            yield opened

    return run


def _export(run: Run, run_log: dg.DagsterLogManager) -> None:
    with sent_to(run_log):
        try:
            with explained():
                export_warehouse(run.workspace, run.settings)
        except UbpError as error:
            log.warning(f"{run.workspace.database.name} is not up to date. {error}")
