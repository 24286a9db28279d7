"""MLflow: one run for each training step, and the published model as `champion`.

The workspace is the record and MLflow its mirror, so a server that is down costs only a warning.
"""

import os
import re
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from ubp_platform.config.operations import Tracking
from ubp_platform.files import replacing
from ubp_platform.workspace import Workspace

if TYPE_CHECKING:
    from mlflow import MlflowClient

OFFLINE = {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true", "MLFLOW_MODEL_CATALOG_URI": ""}
_PATIENCE = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "15",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
}


@dataclass
class Tracker:
    workspace: Workspace
    settings: Tracking
    report: Callable[[str], None]

    def uri(self) -> str:
        """The tracking URI. The workspace's own database is created on first use."""
        if self.settings.uri:
            return self.settings.uri
        database, artifacts = self.workspace.home / "mlflow.db", self._artifacts()
        if not database.exists():
            with replacing(database) as draft:  # a killed migration would leave it unusable
                _client(_sqlite(draft)).create_experiment(self.settings.experiment, artifacts)
        # MLflow stores absolute paths, and the workspace may have moved.
        with closing(sqlite3.connect(database, timeout=30)) as connection, connection:
            connection.execute("update experiments set artifact_location = ?", [artifacts])
            connection.execute("update runs set artifact_uri = ? || '/' || run_uuid || '/artifacts'", [artifacts])
        return _sqlite(database)

    def log_run(
        self, name: str, settings: dict[str, Any], curve: list[dict[str, float]], folder: Path, started: float
    ) -> dict[str, str]:
        """Record a finished training, and return the metadata that leads to it."""
        with self._mirroring():
            client = _client(self.uri())
            from mlflow.entities import Metric, Param

            found = client.get_experiment_by_name(self.settings.experiment)
            location = None if self.settings.uri else self._artifacts()
            experiment = found.experiment_id if found else client.create_experiment(self.settings.experiment, location)
            run_id = client.create_run(experiment, start_time=int(started * 1000), run_name=name).info.run_id
            metrics = [
                Metric(f"loss/{key}", value, _now(), int(point["step"]))
                for point in curve
                for key, value in point.items()
                if key != "step"
            ]
            client.log_batch(run_id, metrics, [Param(key, str(value)) for key, value in settings.items()])
            client.log_artifacts(run_id, str(folder))
            client.set_terminated(run_id)
            return {"mlflow_run_id": run_id, "mlflow_url": f"{self._page()}/#/experiments/{experiment}/runs/{run_id}"}
        return {}

    def log_scores(self, scores_by_run: dict[str, dict[str, float]]) -> None:
        with self._mirroring():
            client = _client(self.uri())
            from mlflow.entities import Metric

            for run_id, scores in scores_by_run.items():
                client.log_batch(run_id, [Metric(f"auroc/{task}", value, _now(), 0) for task, value in scores.items()])

    def crown(self, model_version: str, model: Path) -> None:
        """Point the registry's `champion` at this model, registering it if it is new."""
        with self._mirroring():
            client, name = _client(self.uri()), self.settings.experiment
            if not any(registered.name == name for registered in client.search_registered_models()):
                client.create_registered_model(name)
            known = [
                each
                for each in client.search_model_versions()
                if each.name == name and each.tags.get("model_version") == model_version
            ]
            if not known:
                run_id = self.log_run("published_model", {"model_version": model_version}, [], model, time.time())[
                    "mlflow_run_id"
                ]
                source = client.get_run(run_id).info.artifact_uri
                known = [client.create_model_version(name, source, run_id, tags={"model_version": model_version})]
            client.set_registered_model_alias(name, "champion", known[0].version)

    def _artifacts(self) -> str:
        return (self.workspace.home / "mlflow-artifacts").as_uri()

    def _page(self) -> str:
        uri = urlsplit(self.settings.uri or "")
        is_server = uri.scheme in ("http", "https") and "ui_url" not in self.settings.model_fields_set
        return (
            uri._replace(netloc=uri.netloc.rpartition("@")[2]).geturl() if is_server else self.settings.ui_url
        ).rstrip("/")

    @contextmanager
    def _mirroring(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            cause = re.sub(r"://[^/\s]*@", "://", str(error))[:200]  # without the URI's password
            self.report(f"Warning: MLflow is unreachable or refused, so it lacks this record: {cause}")


def _client(uri: str) -> "MlflowClient":
    os.environ.update(_PATIENCE | dict(os.environ) | OFFLINE)
    from mlflow import MlflowClient

    return MlflowClient(uri, uri)


def _sqlite(database: Path) -> str:
    return f"sqlite:///{database}"


def _now() -> int:
    return int(time.time() * 1000)
