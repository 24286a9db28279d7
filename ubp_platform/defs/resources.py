"""The resource `run`: a `Run`, with its workspace locked."""

from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager

import dagster as dg

from ubp_platform.config import Config
from ubp_platform.defs import run_history
from ubp_platform.defs.exact_command import PARENT_TAG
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
        context.instance.add_run_tags(context.run.run_id, run_history.OWN_TAG)
        settings, is_child = context.resources.settings, PARENT_TAG in context.run.tags
        run_id = context.run.tags.get(PARENT_TAG, context.run.run_id)
        is_unattended = bool(context.run.remote_job_origin) or "dagster/schedule_name" in context.run.tags
        with ExitStack() as held:
            with sent_to(context.log), plain_failure():
                assets = assets_for(settings, context.run)
                held.enter_context(
                    workspace.locked(UNATTENDED_WAIT_SECONDS if is_unattended else settings.compute.lock_wait_seconds)
                )
                recover(workspace, settings)
                opened = Run(workspace, settings, assets, context.run.job_name == REFRESH, run_id)
                if not is_child:
                    held.enter_context(_marked_as_running(workspace, context))
                if not is_child and not workspace.parent:
                    run_history.prune(context.instance, settings.publish.keep_history_days)
                    held.callback(_export, opened, context.log)
            yield opened

    return run


def fail_killed_runs(workspace: Workspace, instance: dg.DagsterInstance) -> None:
    """A killed run would show as running, and hold up the queue, for ever. Whoever holds the lock knows better."""
    if workspace.running_file.exists():
        killed = workspace.running_file.read_text()
        for run in (instance.get_run_by_id(killed), *instance.get_runs(dg.RunsFilter(tags={PARENT_TAG: killed}))):
            if run and not run.is_finished:
                instance.report_run_failed(run, "Its process was killed.")
        workspace.running_file.unlink()


@contextmanager
def _marked_as_running(workspace: Workspace, context: dg.InitResourceContext) -> Iterator[None]:
    assert context.instance and context.run
    fail_killed_runs(workspace, context.instance)
    workspace.running_file.write_text(context.run.run_id)
    try:
        yield
    finally:
        workspace.running_file.unlink()


def _export(run: Run, run_log: dg.DagsterLogManager) -> None:
    with sent_to(run_log):
        try:
            with explained():
                export_warehouse(run.workspace, run.settings)
        except UbpError as error:
            log.warning(f"{run.workspace.database.name} is not up to date. {error}")
