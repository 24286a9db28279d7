"""A killed run would show as running, and hold up Dagster's queue, for ever.

Each run locks a file of its own, which the system frees when its process dies. One that died before it got so far is
known by its silence.
"""

import fcntl
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import dagster as dg

from ubp_platform.defs.run_history import OWN_TAG
from ubp_platform.store.last_run import KILLED, is_free
from ubp_platform.workspace import Workspace

WORKSPACE_TAG = "ubp/workspace"
MAX_SILENCE_SECONDS = 300
_UNDER_WAY = [dg.DagsterRunStatus.STARTING, dg.DagsterRunStatus.STARTED, dg.DagsterRunStatus.CANCELING]


@contextmanager
def marked_as_alive(workspace: Workspace, instance: dg.DagsterInstance, run_id: str) -> Iterator[None]:
    tags = OWN_TAG | {WORKSPACE_TAG: workspace.id}
    workspace.running.mkdir(exist_ok=True)
    with (file := workspace.running / run_id).open("w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        instance.add_run_tags(run_id, tags)
        try:
            yield
        finally:
            file.unlink(missing_ok=True)


def fail_killed_runs(workspace: Workspace, instance: dg.DagsterInstance, code_location: str | None = None) -> None:
    """The instance may be shared, and a run that has not yet said whose it is belongs to its `code_location`."""
    is_own_instance = Path(instance.root_directory).resolve().is_relative_to(workspace.home.resolve())
    for record in instance.get_run_records(dg.RunsFilter(statuses=_UNDER_WAY)):
        run, file = record.dagster_run, workspace.running / record.dagster_run.run_id
        owner, origin = run.tags.get(WORKSPACE_TAG), run.remote_job_origin
        is_from_here = is_own_instance or (origin is not None and origin.location_name == code_location)
        if not (owner == workspace.id if owner else is_from_here):
            continue
        if is_free(file) if owner and file.exists() else _silence(instance, record) > MAX_SILENCE_SECONDS:
            instance.report_run_failed(run, KILLED)
    for file in workspace.running.glob("*"):
        if (not (known := instance.get_run_by_id(file.name)) or known.is_finished) and is_free(file):
            file.unlink(missing_ok=True)


def _silence(instance: dg.DagsterInstance, record: dg.RunRecord) -> float:
    latest = instance.get_records_for_run(record.dagster_run.run_id, limit=1, ascending=False).records
    return time.time() - max([record.update_timestamp.timestamp(), *(each.timestamp for each in latest)])
