"""Taking runs out of Dagster's history: the old ones, and those that quote a forgotten customer."""

import re
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import dagster as dg

from ubp_platform.defs.exact_command import PARENT_TAG
from ubp_platform.sources.ids import mention_pattern

OWN_TAG = {"ubp/platform": "true"}  # the instance may be shared with other projects, whose runs are not ours to delete
_QUOTED = re.compile(r"""(?<!\w)['"].*['"]""")  # messages quote the user's values, and nothing else holds any
_MESSAGES = {dg.DagsterEventType.ASSET_CHECK_EVALUATION, dg.DagsterEventType.STEP_FAILURE}


def prune(instance: dg.DagsterInstance, keep_days: int) -> None:
    before = datetime.now(UTC) - timedelta(days=keep_days)
    for run in instance.get_runs(dg.RunsFilter(tags=OWN_TAG, created_before=before)):
        if run.is_finished:
            _delete(instance, run.run_id)


def forget(instance: dg.DagsterInstance, spellings: list[str], jobs: tuple[str, ...]) -> int:
    """Returns the number of runs that it deleted."""
    mentions, doomed = re.compile(mention_pattern(spellings)).search, set()
    for run in instance.get_runs():
        if run.is_finished and (run.job_name in jobs or OWN_TAG.items() <= run.tags.items()):
            quotes = (quote for text in _messages(instance, run) for quote in _QUOTED.findall(text))
            if any(map(mentions, quotes)):
                doomed |= {run.run_id, run.tags.get(PARENT_TAG, run.run_id)}  # a parent repeats its child's log
    for run_id in doomed:
        _delete(instance, run_id)
    if doomed:
        instance.wipe_assets([dg.AssetKey("data_quality")])  # its checks' messages are kept apart from their runs
    for database in ("runs.db", "runs/index.db"):
        if (file := Path(instance.root_directory, "history", database)).exists():
            with closing(sqlite3.connect(file, timeout=60)) as connection:  # deleted rows stay in its free pages
                connection.executescript("vacuum; pragma wal_checkpoint(truncate)")
    return len(doomed)


def _messages(instance: dg.DagsterInstance, run: dg.DagsterRun) -> list[str]:
    found = [entry.get_dagster_event().event_specific_data for entry in instance.all_logs(run.run_id, _MESSAGES)]
    errors = [error.to_string() for each in found if (error := getattr(each, "error", None))]
    return [*errors, *(getattr(each, "description", None) or "" for each in found)]


def _delete(instance: dg.DagsterInstance, run_id: str) -> None:
    """Dagster's own deletion leaves the run's output, and with SQLite an emptied database for each run."""
    instance.delete_run(run_id)
    instance.compute_log_manager.delete_logs(prefix=[run_id])
    if path_of := getattr(instance.event_log_storage, "path_for_shard", None):
        database = Path(path_of(run_id))
        for file in database.parent.glob(f"{database.name}*"):
            file.unlink()
