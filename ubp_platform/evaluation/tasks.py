"""The six tasks on the hold-out: a probe is fitted to the first window's labels and scored on the second's."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import polars as pl

from ubp_platform.features.labels import Labels
from ubp_platform.schema import TASKS
from ubp_platform.warehouse.engine import Warehouse

Result = TypeVar("Result")
_TOO_FEW = {
    "propensity_category": "the purchases have fewer than two categories",
    "propensity_sku": "the purchases have fewer than two products",
    "propensity_new_sku": "fewer than two products were first bought in the first hold-out window",
    "propensity_price": "the purchases have fewer than two prices",
}


@dataclass(frozen=True)
class Task:
    name: str
    rows: np.ndarray  # of the scored clients
    fitted: np.ndarray  # rows by labels
    scored: np.ndarray
    popularity: np.ndarray | None = None


@dataclass(frozen=True)
class Holdout:
    snapshots: pl.DataFrame  # the scored clients, at the start of the hold-out
    tasks: list[Task]
    skipped: dict[str, str]

    def each(self, work: Callable[[Task], Result]) -> Iterator[tuple[Task, Result]]:
        """Do something for each task. Where every client has bought, conversion is churn again, and is not redone."""
        for task in self.tasks:
            if not (
                task.name == "conversion"
                and self.tasks[0].name == "churn"
                and len(self.tasks[0].rows) == len(task.rows)
            ):
                result = work(task)
            yield task, result

    @classmethod
    def read(cls, warehouse: Warehouse) -> "Holdout":
        tables = (warehouse.read(f"holdout_{name}") for name in ("snapshots", "labels", "candidates"))
        return cls.of(next(tables), Labels(*tables))

    @classmethod
    def of(cls, snapshots: pl.DataFrame, labels: Labels) -> "Holdout":
        windows = snapshots.sort("cutoff", maintain_order=True).partition_by("cutoff")
        everyone = np.arange(len(windows[0]))
        tasks, skipped = [], {}
        for name in TASKS:
            if name in _TOO_FEW:
                popularity = labels.candidates.filter(task=name).sort("position")["popularity"].to_numpy()
                task = Task(
                    name, everyone, labels.matrix(windows[0], name), labels.matrix(windows[1], name), popularity
                )
            else:
                rows = everyone[windows[0]["has_bought"].to_numpy()] if name == "churn" else everyone
                task = Task(
                    name, rows, ~labels.matrix(windows[0], "any")[rows], ~labels.matrix(windows[1], "any")[rows]
                )
            if name in _TOO_FEW and task.test_labels.shape[1] < 2:
                skipped[name] = _TOO_FEW[name]
            elif not (task.test_labels.any(0) & ~task.test_labels.all(0)).any():
                skipped[name] = "every client has the same labels in the second hold-out window"
            else:
                tasks.append(task)
        return cls(windows[0], tasks, skipped)
