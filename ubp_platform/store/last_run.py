"""How the latest run that was to publish went, for those who do not look at Dagster."""

import fcntl
from contextlib import suppress
from pathlib import Path
from typing import Any

from ubp_platform.files import read_json, replacing, write_json
from ubp_platform.history.timeline import now
from ubp_platform.workspace import Workspace

RUNNING, SUCCEEDED, FAILED = "running", "succeeded", "failed"
KILLED = "Its process was killed."


def record_run(workspace: Workspace, run_id: str, outcome: str, cause: str | None = None) -> None:
    """The `cause` holds none of the shop's data. A full disk is for the run itself to report."""
    with suppress(OSError), replacing(workspace.last_run_file) as draft:
        write_json(
            draft, {"run_id": run_id, "outcome": outcome, "cause": cause, "at": now().isoformat(timespec="seconds")}
        )


def last_run(workspace: Workspace) -> dict[str, Any] | None:
    try:
        found = dict(read_json(workspace.last_run_file))
    except (OSError, ValueError):
        return None
    mark = workspace.running / found["run_id"]
    is_killed = found["outcome"] == RUNNING and (is_free(mark) or not mark.exists())
    return found | {"outcome": FAILED, "cause": KILLED} if is_killed else found


def is_free(mark: Path) -> bool:
    """Each run locks a file of its own, which the system frees when its process dies."""
    try:
        with mark.open() as opened:
            fcntl.flock(opened, fcntl.LOCK_SH | fcntl.LOCK_NB)
            return mark.exists()  # or its run has just ended
    except (BlockingIOError, FileNotFoundError):
        return False
