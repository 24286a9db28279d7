"""A step, and the build that runs steps: each writes one folder, atomically, unless that folder is still valid."""

import os
import shutil
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from ubp_platform.config import Config
from ubp_platform.errors import UbpError
from ubp_platform.features.dataset import Dataset
from ubp_platform.files import content_digest, digest, read_json, remove, replacing, write_json
from ubp_platform.warehouse.engine import Warehouse
from ubp_platform.warehouse.tables import TABLE_FILE
from ubp_platform.workspace import Workspace

RECORD_FILE = "step.json"
Metadata = dict[str, Any]


class Verdict(NamedTuple):
    passed: bool
    message: str


@dataclass(frozen=True)
class Check:
    name: str
    description: str
    judge: Callable[["Build"], Verdict]
    blocking: bool = True


@dataclass(frozen=True)
class Step:
    """`run` fills an empty folder. It is run again when the code, `deps`, `settings` or `outside` have changed.

    A `fitted` step's output belongs to the model: a refresh takes it from the published version.
    """

    name: str
    group: str
    description: str
    run: Callable[["Build", Path], Metadata | None]
    deps: tuple[str, ...] = ()
    settings: tuple[str, ...] = ()
    outside: Callable[["Build"], Any] = lambda build: None
    checks: tuple[Check, ...] = ()
    fitted: bool = False
    kind: str = "python"


@dataclass
class Build:
    workspace: Workspace
    config: Config
    steps: dict[str, Step]
    model: Path | None = None  # a published model, whose fitted steps stand in for our own
    apart: Path | None = None
    report: Callable[[str], None] = field(default=lambda message: None)

    @cached_property
    def warehouse(self) -> Warehouse:
        return Warehouse(self.config, self.locate, self.workspace.scratch / "spill")

    def dataset(self) -> Dataset:
        return Dataset(self.warehouse)

    def training_dataset(self) -> Dataset:
        """For training snapshots only: their behaviour features are looked up."""
        behaviour = pl.read_ipc(self.locate("training_behaviour") / "features.arrow")
        return Dataset(self.warehouse, {"behaviour_features": behaviour})

    def folder(self, name: str) -> Path:
        if self.model and self.steps[name].fitted:
            return self.model / name
        return (self.apart if self.apart and self.follows_model(name) else self.workspace.build) / name

    def locate(self, name: str) -> Path:
        if not (self.folder(name) / RECORD_FILE).exists():
            in_model = self.folder(name).parent == self.model
            lacking, command = ("published model", "run") if in_model else ("workspace", "refresh")
            raise UbpError(f"The {lacking} lacks {name}. `ubp {command}` builds it.")
        return self.folder(name)

    def record(self, name: str) -> dict[str, Any]:
        record: dict[str, Any] = read_json(self.locate(name) / RECORD_FILE)
        return record

    def key(self, name: str) -> str:
        """A digest of all that the step's output depends on."""
        step, settings = self.steps[name], self.config.model_dump(mode="json")
        inputs = [self.record(dep)["digest"] for dep in step.deps]
        return digest(code_digest(), inputs, [settings[section] for section in step.settings], step.outside(self))

    def is_valid(self, name: str) -> bool:
        if not (self.folder(name) / RECORD_FILE).exists():
            return False
        record = self.record(name)
        return bool(record["key"] == self.key(name) and record["sizes"] == _sizes(self.folder(name)))

    def run(self, name: str) -> Metadata:
        if self.is_valid(name):
            return {**self.record(name)["metadata"], "reused": True}
        key, started = self.key(name), time.monotonic()
        with replacing(self.folder(name)) as draft:
            draft.mkdir()
            metadata = self.steps[name].run(self, draft) or {}
            if tables := sorted(draft.glob("*.parquet")):
                metadata["rows"] = pl.scan_parquet(tables, glob=False).select(pl.len()).collect().item()
            metadata["seconds"] = round(time.monotonic() - started, 2)
            record = {"key": key, "digest": content_digest(draft), "sizes": _sizes(draft), "metadata": metadata}
            write_json(draft / RECORD_FILE, record)
        remove(self.checkpoints(name))
        return {**metadata, "reused": False}

    def upstream(self, names: Iterable[str]) -> list[str]:
        """These steps and all that this build must run for them, in an order that works."""
        graph: dict[str, list[str]] = {}
        is_ours = {name: not (self.model and step.fitted) for name, step in self.steps.items()}
        waiting = [name for name in names if is_ours[name]]
        while waiting:
            name = waiting.pop()
            if name not in graph:
                graph[name] = [dep for dep in self.steps[name].deps if is_ours[dep]]
                waiting += graph[name]
        return list(TopologicalSorter(graph).static_order())

    def checkpoints(self, name: str) -> Path:
        return self.workspace.scratch / "checkpoints" / name

    def with_model(self, model: Path) -> "Build":
        """Today's data as a published model sees it. What depends on the model is built apart from ours."""
        return replace(self, model=model, apart=self.workspace.scratch / "published")

    def borrow(self, name: str) -> None:
        """Link in the workspace's own output of a step that is built apart, if it is what would be built."""
        ours = self.workspace.build / name
        if (
            not self.is_valid(name)
            and (ours / RECORD_FILE).exists()
            and read_json(ours / RECORD_FILE)["key"] == self.key(name)
        ):
            with replacing(self.folder(name)) as draft:
                shutil.copytree(ours, draft, copy_function=os.link)

    def ensure(self, names: Iterable[str]) -> None:
        for name in self.upstream(names):
            self.run(name)

    def follows_model(self, name: str) -> bool:
        return any(self.steps[dep].fitted for step in self.upstream([name]) for dep in self.steps[step].deps)


def write_table(rows: pl.DataFrame, folder: Path) -> None:
    rows.write_parquet(folder / TABLE_FILE)


@cache
def code_digest() -> str:
    return content_digest(Path(__file__).parents[1], "*.py")


def _sizes(folder: Path) -> dict[str, int]:
    return {file.name: file.stat().st_size for file in folder.iterdir() if file.name != RECORD_FILE}
