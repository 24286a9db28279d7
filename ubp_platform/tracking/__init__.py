"""MLflow: a run for each training, logged as it goes, and the published model as `champion`.

The workspace is the record and MLflow its mirror, so a server that is down costs only a warning.
"""

import json
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

from ubp_platform import mlflow_artifacts
from ubp_platform.config.operations import Tracking
from ubp_platform.evaluation.findings import Findings
from ubp_platform.files import plain_path, read_json, remove, write_json
from ubp_platform.history.timeline import SECONDS_PER_DAY
from ubp_platform.progress import log
from ubp_platform.remote.addresses import redacted
from ubp_platform.schema import FINAL
from ubp_platform.store.version import MANIFEST, Version
from ubp_platform.store.versions import all_versions
from ubp_platform.temporary import temporary_folder
from ubp_platform.tracking.connection import client_of, every, own_store
from ubp_platform.tracking.ownership import WORKSPACE_TAG, own_model_name
from ubp_platform.tracking.registered import page_of, save_pyfunc, usage
from ubp_platform.workspace import Workspace

if TYPE_CHECKING:
    from mlflow import MlflowClient

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

TRAINING_VIEW = "?workflowType=machine_learning"  # or MLflow opens its GenAI one
_KIND_TAG = "mlflow.experimentKind", "custom_model_development"
MAX_DESCRIPTION = 5_000
_OWN_TAG = "ubp_platform"  # on our runs: the user may log others to the same experiment
_OLD_SCHEMA = "out-of-date database schema"


def _mirrored(
    method: Callable[Concatenate["Tracker", Arguments], Result],
) -> Callable[Concatenate["Tracker", Arguments], Result | None]:
    """The method gives None and a warning if MLflow fails, and is then skipped for the rest of the run."""

    @wraps(method)
    def forgiving(tracker: "Tracker", /, *arguments: Arguments.args, **named: Arguments.kwargs) -> Result | None:
        try:
            return None if tracker.is_down else method(tracker, *arguments, **named)
        except Exception as error:
            cause = redacted(str(error), tracker.settings.uri or "")[:200]
            if _OLD_SCHEMA in cause:
                cause = "its database is of another release of MLflow. Back it up, and run `mlflow db upgrade` on it."
            log.warning(f"MLflow is unreachable or refused, so it lacks the rest of this run: {cause}")
            tracker.is_down = True
            return None

    return forgiving


@dataclass
class Tracker:
    workspace: Workspace
    settings: Tracking
    log_name: str = ""  # of the events that its runs work on
    is_down: bool = False
    _name: str | None = field(default=None, init=False)

    def uri(self) -> str:
        return self.settings.uri or own_store(self.workspace)

    @contextmanager
    def running(
        self, name: str, params: dict[str, Any], data_set: tuple[str, str], artifacts: Path | None = None
    ) -> Iterator[dict[str, str]]:
        """Yield the metadata that leads to a run, which is open while the block works and says how it ended."""
        mark = self.workspace.scratch / f"open_mlflow_run.{name}.json"
        link = self.start(name, params, data_set) or {}
        run_id = link.get("mlflow_run_id", "")
        if link:
            mark.parent.mkdir(exist_ok=True)
            write_json(mark, run_id)
        try:
            yield link
        except BaseException:
            self.end(run_id, "FAILED")
            raise
        else:
            self.end(run_id, "FINISHED", artifacts)
        finally:
            remove(mark)

    def end_killed_runs(self) -> None:
        for mark in self.workspace.scratch.glob("open_mlflow_run*.json"):
            with suppress(ValueError):  # the kill came while it was written
                self.end(read_json(mark), "KILLED")
            remove(mark)

    @_mirrored
    def start(self, name: str, params: dict[str, Any], data_set: tuple[str, str] | None = None) -> dict[str, str]:
        """Open a run, and return the metadata that leads to it. `data_set` is a name and a digest."""
        client = client_of(self.uri())
        from mlflow.entities import Dataset, DatasetInput, Param

        self._model_name(client)  # which gives a copied workspace an id of its own
        experiment, tags = self._experiment(client), {_OWN_TAG: "true", WORKSPACE_TAG: self.workspace.id}
        tags |= {"model_version": params["model_version"]} if "model_version" in params else {}
        run_id = client.create_run(experiment, tags=tags, run_name=name).info.run_id
        client.log_batch(run_id, params=[Param(key, str(value)) for key, value in params.items()])
        if data_set:
            described = Dataset(*data_set, "local", json.dumps({"uri": data_set[0]}))
            client.log_inputs(run_id, [DatasetInput(described)])
        return {"mlflow_run_id": run_id, "mlflow_url": self._link(experiment, run_id)}

    @_mirrored
    def log_metrics(self, run_id: str, metrics: dict[str, float], step: int = 0) -> None:
        client = client_of(self.uri())
        from mlflow.entities import Metric

        now = int(time.time() * 1000)
        client.log_batch(run_id, [Metric(key, value, now, step) for key, value in metrics.items()])

    @_mirrored
    def log_curve(self, run_id: str, name: str, curve: dict[int, float], params: dict[str, Any]) -> None:
        client = client_of(self.uri())
        from mlflow.entities import Metric, Param

        now = int(time.time() * 1000)
        points = [Metric(name, value, now, step) for step, value in curve.items()]
        client.log_batch(run_id, points, [Param(key, str(value)) for key, value in params.items()])

    @_mirrored
    def tag_runs(self, run_ids: list[str], model_version: str) -> None:
        """A model has its version only once all its parts are trained. A part's run may have been deleted since."""
        client = client_of(self.uri())
        from mlflow.exceptions import MlflowException

        for run_id in run_ids:
            with suppress(MlflowException):
                client.set_tag(run_id, "model_version", model_version)

    @_mirrored
    def end(self, run_id: str, status: str, artifacts: Path | None = None) -> None:
        client = client_of(self.uri())
        if artifacts:
            client.log_artifacts(run_id, str(artifacts))
        client.set_terminated(run_id, status)

    @_mirrored
    def set_champion(self, version: Version) -> str:
        """Point the registry's `champion` at the version's model, and return a link that opens its report."""
        client = client_of(self.uri())
        name, wanted = self._model_name(client), version.manifest["model_version"]
        client.update_registered_model(name, usage(self._shown_uri(), f"{name}@champion"))
        known = every(client.search_model_versions, f"tags.model_version = '{wanted}'")
        found = next((each for each in known if each.name == name and _is_loadable(client, each)), None)
        found = found or self._register(client, version)
        page = f"{usage(self._shown_uri(), f'{name}/{found.version}')}\n\n{page_of(version)}"
        client.update_model_version(name, found.version, page[:MAX_DESCRIPTION])
        for key in ("as_of", "version"):
            client.set_model_version_tag(name, found.version, key, version.manifest[key])
        client.set_registered_model_alias(name, "champion", found.version)
        run = client.get_run(found.run_id or "").info
        # Each refresh has a newer report, and a later as-of date.
        client.log_artifact(run.run_id, str(version.folder / "report.html"))
        client.log_artifact(run.run_id, str(version.folder / MANIFEST), "model/artifacts")
        return self._link(run.experiment_id, run.run_id, "/artifacts/report.html")

    @_mirrored
    def prune(self, keep_days: int) -> None:
        """Delete our old runs, with their files and registered models, unless a kept version or an alias needs them."""
        name = self._model_name(client := client_of(self.uri()))
        from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

        before = int((time.time() - keep_days * SECONDS_PER_DAY) * 1000)
        wanted = f"tags.{_OWN_TAG} = 'true' and attributes.start_time < {before}"
        if self.settings.uri:
            wanted += f" and tags.{WORKSPACE_TAG} = '{self.workspace.id}'"
        if not (old := list(every(client.search_runs, [self._experiment(client)], wanted))):
            return
        kept = [each.manifest for each in all_versions(self.workspace).values() if not each.damaged_files(MANIFEST)]
        needed = {run_id for manifest in kept for run_id in manifest["mlflow_run_ids"].values()}
        needed |= {each.get("mlflow_run_id") for manifest in kept for each in manifest.get("answers", {}).values()}
        models, aliased = {manifest["model_version"] for manifest in kept}, client.get_registered_model(name).aliases
        for run in (run for run in old if run.info.run_id not in needed):
            registered = list(every(client.search_model_versions, f"run_id = '{run.info.run_id}'"))
            if any(
                each.name != name
                or each.tags.get("model_version") in models
                or str(each.version) in map(str, aliased.values())
                for each in registered
            ):
                continue
            for each in registered:
                client.delete_model_version(name, each.version)
            if client.list_artifacts(run.info.run_id):
                get_artifact_repository(run.info.artifact_uri, self.uri()).delete_artifacts()
            client.delete_run(run.info.run_id)

    @_mirrored
    def revise_models(self, revise: Callable[[Path], list[Path]]) -> None:
        """`revise` changes files in a copy of each registered model, and says which."""
        name = self._model_name(client := client_of(self.uri()))
        for each in every(client.search_model_versions, "tags.model_version like '%'"):
            if each.name == name and _is_loadable(client, each):
                with temporary_folder() as folder:
                    client.download_artifacts(each.run_id, "", str(folder))
                    for file in revise(folder):
                        client.log_artifact(each.run_id, str(file), "/".join(file.relative_to(folder).parts[:-1]))

    def page(self) -> str:
        is_server = (self.settings.uri or "").startswith("http") and "ui_url" not in self.settings.model_fields_set
        return (self._shown_uri() if is_server else self.settings.ui_url).rstrip("/")

    @_mirrored
    def runs_page(self) -> str:
        """The part of the address that opens our experiment's runs."""
        return f"/#/experiments/{self._experiment(client_of(self.uri()))}/runs{TRAINING_VIEW}"

    def _shown_uri(self) -> str:
        """Without a password, or any options, which may hold one."""
        if not self.settings.uri:
            return self.uri()
        return re.sub(r"(?<=://)[^/]*@|\?.*", "", self.settings.uri)

    def _model_name(self, client: "MlflowClient") -> str:
        self._name = self._name or own_model_name(client, self.workspace, self.settings)
        return self._name

    def _register(self, client: "MlflowClient", version: Version) -> Any:
        manifest, means = version.manifest, Findings.read(version.model).vectors["means"]
        facts = {key: manifest[key] for key in ("model_version", "as_of", "fitted_until")}
        run_id = (self.start("published_model", facts) or {})["mlflow_run_id"]
        self.log_metrics(run_id, {f"mean_auroc/{name}": mean["auroc"] for name, mean in means.items()})
        with temporary_folder() as folder:
            save_pyfunc(Version(plain_path(self.workspace.versions) / version.folder.name), folder)
            self.end(run_id, "FINISHED", folder)
        return client.create_model_version(
            self._model_name(client),
            f"{client.get_run(run_id).info.artifact_uri}/model",
            run_id,
            tags=facts | {"mean_auroc": f"{means[FINAL]['auroc']:.4f}"},
        )

    def _experiment(self, client: "MlflowClient") -> str:
        name, location = self.settings.experiment, None if self.settings.uri else f"{mlflow_artifacts.SCHEME}:/runs"
        found = client.get_experiment_by_name(name)
        if not found:
            return str(client.create_experiment(name, location, dict([_KIND_TAG])))
        if found.lifecycle_stage == "deleted":  # it keeps its name, so no other can be made
            client.restore_experiment(found.experiment_id)
        here = (self.workspace.home / mlflow_artifacts.FOLDER).as_uri()
        if location and found.artifact_location not in (location, here):  # the workspace has moved
            client.rename_experiment(found.experiment_id, f"{name} ({found.experiment_id}, before the move)")
            return str(client.create_experiment(name, location, dict([_KIND_TAG])))
        if _KIND_TAG[0] not in found.tags:
            client.set_experiment_tag(found.experiment_id, *_KIND_TAG)
        return str(found.experiment_id)

    def _link(self, experiment: str, run_id: str, tab: str = "") -> str:
        return f"{self.page()}/#/experiments/{experiment}/runs/{run_id}{tab}{TRAINING_VIEW}"


def _is_loadable(client: "MlflowClient", registered: Any) -> bool:
    """Its run may have been deleted, or hold no model that MLflow can load."""
    return any(file.path == "model/MLmodel" for file in client.list_artifacts(registered.run_id, "model"))
