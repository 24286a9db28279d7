"""Reaching MLflow, and keeping the workspace's own store of it usable."""

import os
import sqlite3
import subprocess
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ubp_platform.errors import UbpError
from ubp_platform.files import plain_path, replacing
from ubp_platform.temporary import temporary_folder
from ubp_platform.workspace import Workspace

if TYPE_CHECKING:
    from mlflow import MlflowClient

OFFLINE = {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true", "MLFLOW_MODEL_CATALOG_URI": ""}
FILE_STORE = {"MLFLOW_ALLOW_FILE_STORE": "true"}  # MLflow otherwise refuses a `file:` URI
_PATIENCE = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "15",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
}
_MLFLOW_RELEASE = zlib.crc32(metadata.version("mlflow").encode()) >> 1  # as a number that SQLite can keep


def client_of(uri: str) -> "MlflowClient":
    os.environ.update(_PATIENCE | FILE_STORE | dict(os.environ) | OFFLINE)
    from mlflow import MlflowClient

    return MlflowClient(uri, uri)


def every(search: Callable[..., Any], *arguments: Any) -> Iterator[Any]:
    """A search gives one page at a time."""
    yield from (page := search(*arguments))
    while page.token:
        yield from (page := search(*arguments, page_token=page.token))


def own_store(workspace: Workspace) -> str:
    """The URI of the workspace's database, which is created on first use."""
    database = plain_path(workspace.home) / "mlflow.db"
    if not database.exists():
        with replacing(database) as draft:  # a killed migration would leave it unusable
            client_of(f"sqlite:///{draft}").search_experiments()
            _mark_as_upgraded(draft)
    _upgrade(database)
    return f"sqlite:///{database}"


def _upgrade(database: Path) -> None:
    """Once for each release of MLflow. A copy is migrated, and its content taken back in one transaction."""
    with closing(sqlite3.connect(database)) as own, temporary_folder() as folder:
        if own.execute("pragma user_version").fetchone() == (_MLFLOW_RELEASE,):
            return
        with closing(sqlite3.connect(file := folder / database.name)) as copy:
            own.backup(copy)
            command = [sys.executable, "-m", "mlflow", "db", "upgrade", f"sqlite:///{file}"]
            if subprocess.run(command, capture_output=True, env=os.environ | OFFLINE).returncode:
                raise UbpError(f"{database.name} cannot be upgraded. If a newer MLflow wrote it, install that one.")
            _mark_as_upgraded(file)
            copy.backup(own)


def _mark_as_upgraded(database: Path) -> None:
    with closing(sqlite3.connect(database)) as connection:
        connection.execute(f"pragma user_version = {_MLFLOW_RELEASE}")
