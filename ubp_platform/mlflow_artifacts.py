"""An MLflow plugin: `ubp-workspace:/...` names an artifact beside the workspace's own `mlflow.db`.

MLflow stores absolute paths, which would break when the workspace is moved.
"""

from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from ubp_platform.files import plain_path

SCHEME = "ubp-workspace"
FOLDER = "mlflow-artifacts"


def repository(artifact_uri: str, tracking_uri: str | None = None, registry_uri: str | None = None) -> Any:
    from mlflow import get_tracking_uri
    from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

    store, path = tracking_uri or get_tracking_uri(), urlsplit(artifact_uri).path.lstrip("/")
    if store.startswith("http"):  # `ubp ui` serves that folder
        return get_artifact_repository(f"mlflow-artifacts:/{path}", store)
    database = Path(store.removeprefix("sqlite:///")).absolute()
    return get_artifact_repository((plain_path(database.parent) / FOLDER / path).as_uri())
