"""The resource `run`: a `Run`, with its workspace locked."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import dagster as dg
from sqlalchemy.exc import DBAPIError

from ubp_platform.defs import run_history
from ubp_platform.defs.alerts import without_data
from ubp_platform.defs.asset import Assets
from ubp_platform.defs.exact_command import PARENT_TAG, REFRESH_TAG
from ubp_platform.defs.killed_runs import fail_killed_runs, marked_as_alive
from ubp_platform.defs.messages import failure_message, plain_failure, sent_to
from ubp_platform.defs.paired_fits import PairedRun
from ubp_platform.defs.run import Run
from ubp_platform.errors import UbpError, explained
from ubp_platform.memory import collect_garbage_rarely, keep_freed_memory
from ubp_platform.opening import open_to_write
from ubp_platform.progress import log
from ubp_platform.schema import FINAL
from ubp_platform.store.last_run import FAILED, RUNNING, SUCCEEDED, record_run
from ubp_platform.store.warehouse_export import export_warehouse
from ubp_platform.workspace import Workspace

REFRESH, RETRAIN, DELIVER, UPSTREAM = "refresh", "retrain", "deliver", "build_upstream_assets"
UNATTENDED_WAIT_SECONDS = 6 * 3600
TERMINATION_POLL_SECONDS = 1
_OUTCOMES = {
    dg.DagsterEventType.ASSET_MATERIALIZATION,
    dg.DagsterEventType.ASSET_CHECK_EVALUATION,
    dg.DagsterEventType.STEP_FAILURE,
}


def run_resource(workspace: Workspace, loaded: Assets, mistake: str) -> dg.ResourceDefinition:
    """`loaded` are the assets that Dagster knows. With a `mistake` in the settings, every run fails with it."""

    @dg.resource(required_resource_keys={"settings"}, description="The workspace, locked for the run.")
    def run(context: dg.InitResourceContext) -> Iterator[Run]:
        assert context.run and context.log and context.instance
        keep_freed_memory()
        collect_garbage_rarely()
        settings, record, instance = context.resources.settings, context.run, context.instance
        origin = instance.get_run_by_id(record.tags.get(PARENT_TAG, "")) or record
        is_unattended = record.remote_job_origin or "dagster/schedule_name" in record.tags
        is_refresh = record.job_name == REFRESH or record.tags.get(REFRESH_TAG) == "True"
        is_whole = record.job_name not in (DELIVER, UPSTREAM) and not record.asset_selection
        is_to_publish = is_whole or dg.AssetKey(FINAL) in (record.asset_selection or ())
        with ExitStack() as held:
            with sent_to(context.log), plain_failure():
                held.enter_context(marked_as_alive(workspace, instance, record.run_id))
                if is_to_publish:
                    held.enter_context(_outcome_recorded(workspace, instance, record.run_id))
                if mistake:
                    raise UbpError(mistake)
                if not record.remote_job_origin:
                    held.enter_context(_interrupted_if_terminated(instance, record.run_id))
                held.enter_context(
                    open_to_write(workspace, settings, UNATTENDED_WAIT_SECONDS if is_unattended else None)
                )
                if is_to_publish:
                    record_run(workspace, record.run_id, RUNNING)
                has_both = not record.asset_selection or dg.AssetKey("alignment") in record.asset_selection
                run_id = origin.root_run_id or origin.run_id
                opened = PairedRun(workspace, settings, is_refresh, run_id, wants_both_fits=has_both)
                opened.tracker.end_killed_runs()
                if _required(opened.graph) != _required(loaded) and record.asset_selection != {dg.AssetKey(FINAL)}:
                    raise UbpError(
                        f"These settings change which assets there are. Materialize {FINAL} alone with them, or put "
                        "them in ubp.toml and reload the definitions."
                    )
                if PARENT_TAG not in record.tags and not workspace.parent:
                    fail_killed_runs(workspace, instance)
                    run_history.prune(instance, settings.publish.keep_history_days)
                    held.callback(_export, opened, context.log)
                held.callback(opened.close)
            yield opened

    return run


def _required(assets: Assets) -> set[str]:
    return {name for name, each in assets.items() if not each.is_optional}


@contextmanager
def _outcome_recorded(workspace: Workspace, instance: dg.DagsterInstance, run_id: str) -> Iterator[None]:
    """Dagster gives a run its status only after its resources have closed, so this goes by the steps."""
    try:
        yield
    except dg.Failure as error:
        record_run(workspace, run_id, FAILED, without_data(error.description or ""))
        raise
    with suppress(DBAPIError):  # as on a full disk
        events = [entry.get_dagster_event() for entry in instance.all_logs(run_id, _OUTCOMES)]
        is_published = any(each.is_step_materialization and each.asset_key == dg.AssetKey(FINAL) for each in events)
        if is_published and not any(each.is_step_failure for each in events):
            record_run(workspace, run_id, SUCCEEDED)
        else:
            record_run(workspace, run_id, FAILED, failure_message(events, without_data))


@contextmanager
def _interrupted_if_terminated(instance: dg.DagsterInstance, run_id: str) -> Iterator[None]:
    """Dagster's Terminate reaches only a process that it launched. For any other run it just sets the status."""
    ended = threading.Event()

    def watch() -> None:
        while not ended.wait(TERMINATION_POLL_SECONDS):
            try:
                found = instance.get_run_by_id(run_id)
            except DBAPIError:  # as on a full disk, which the run itself reports
                continue
            if found and found.status in (dg.DagsterRunStatus.CANCELING, dg.DagsterRunStatus.CANCELED):
                os.kill(os.getpid(), signal.SIGINT)
                return

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        ended.set()
        watcher.join()


def _export(run: Run, run_log: dg.DagsterLogManager) -> None:
    with sent_to(run_log):
        try:
            with explained():
                export_warehouse(run.workspace, run.settings)
        except UbpError as error:
            log.warning(f"{run.workspace.database.name} is not up to date. {error}")
