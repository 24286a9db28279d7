"""The six tasks on the hold-out: a probe is fitted to the first window's labels and scored on the second's."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

import numpy as np
import polars as pl

from ubp_platform.features.labels import Labels
from ubp_platform.schema import ORDER_EVENTS, TASKS
from ubp_platform.warehouse.engine import Warehouse

Result = TypeVar("Result")
_TOO_FEW = {
    "propensity_category": "the purchases have fewer than two categories",
    "propensity_sku": "the purchases have fewer than two products",
    "propensity_new_sku": "fewer than two products were first bought in the first hold-out window",
    "propensity_price": "the purchases have fewer than two prices",
}


class ProbeVectors(NamedTuple):
    """The scored customers' vectors that a probe is fitted to, and those that it is scored on."""

    train: np.ndarray
    test: np.ndarray


@dataclass(frozen=True)
class ProbeTask:
    name: str
    rows: np.ndarray  # of the scored customers
    train_labels: np.ndarray  # rows by labels, in the first window
    test_labels: np.ndarray  # in the second
    popularity: np.ndarray | None = None


@dataclass(frozen=True)
class Holdout:
    snapshots: pl.DataFrame  # the scored customers, at the start of the hold-out
    tasks: list[ProbeTask]
    skipped: dict[str, str]
    buyers: int  # of the scored customers with history, in the window that has fewer
    later_snapshots: pl.DataFrame | None = None  # at the start of the second window, where purchases come in a cycle
    has_only_orders: bool = False

    def at_each_date(self, work: Callable[[pl.DataFrame], Result]) -> tuple[Result, Result]:
        """For fitting a probe and for scoring it. As in the challenge, the same vectors serve for both, if they can."""
        first = work(self.snapshots)
        return first, first if self.later_snapshots is None else work(self.later_snapshots)

    def churn(self) -> ProbeTask | None:
        """The churn task, if both its windows have both outcomes."""
        return next((task for task in self.tasks if task.name == "churn" and 0 < task.train_labels.mean() < 1), None)

    @property
    def distinct_tasks(self) -> list[ProbeTask]:
        """Where every customer has bought, conversion is churn again."""
        churn = self.tasks[0] if self.tasks and self.tasks[0].name == "churn" else None
        is_repeat = churn and len(churn.rows) == len(self.snapshots)
        return [task for task in self.tasks if not (is_repeat and task.name == "conversion")]

    @property
    def averaged_tasks(self) -> list[ProbeTask]:
        """In a log of orders alone, conversion is churn but for any customers with no history, so it counts once."""
        is_repeat = self.has_only_orders and any(task.name == "churn" for task in self.tasks)
        return [task for task in self.distinct_tasks if not (is_repeat and task.name == "conversion")]

    def each(self, work: Callable[[ProbeTask], Result]) -> Iterator[tuple[ProbeTask, Result]]:
        """Do something for each task. One that repeats the task before it is not redone."""
        distinct = [task.name for task in self.distinct_tasks]
        for task in self.tasks:
            if task.name in distinct:
                result = work(task)
            yield task, result

    @classmethod
    def read(cls, warehouse: Warehouse, active_clients: np.ndarray | None = None) -> "Holdout":
        """Churn is of the `active_clients`: by default, those who had bought before the hold-out."""
        snapshots, *labels = (warehouse.read(f"holdout_{name}") for name in ("snapshots", "labels", "candidates"))
        if active_clients is not None:
            snapshots = snapshots.with_columns(
                has_bought=pl.col("client_id").is_in(pl.Series(active_clients).implode())
            )
        has_only_orders = warehouse.read("event_counts")["event_type"].is_in(ORDER_EVENTS).all()
        return replace(cls.of(snapshots, Labels(*labels)), has_only_orders=has_only_orders)

    @classmethod
    def of(cls, snapshots: pl.DataFrame, labels: Labels) -> "Holdout":
        windows = snapshots.sort("cutoff", maintain_order=True).partition_by("cutoff")
        everyone = np.arange(len(windows[0]))
        tasks, skipped = [], {}
        for name in TASKS:
            if name in _TOO_FEW:
                popularity = labels.candidates.filter(task=name).sort("position")["popularity"].to_numpy()
                task = ProbeTask(
                    name, everyone, labels.matrix(windows[0], name), labels.matrix(windows[1], name), popularity
                )
            else:
                rows = everyone[windows[0]["has_bought"].to_numpy()] if name == "churn" else everyone
                task = ProbeTask(
                    name, rows, ~labels.matrix(windows[0], "any")[rows], ~labels.matrix(windows[1], "any")[rows]
                )
            if name in _TOO_FEW and task.test_labels.shape[1] < 2:
                skipped[name] = _TOO_FEW[name]
            elif not (task.test_labels.any(0) & ~task.test_labels.all(0)).any():
                skipped[name] = "every customer has the same labels in the second hold-out window"
            else:
                tasks.append(task)
        # In a subscription, who buys in one window is unlikely to buy in the next, so the labels would be inverted.
        first, second = (labels.matrix(window, "any")[:, 0] for window in windows)
        by_chance = first.mean() * second.sum()
        is_cyclic = (first & second).sum() < by_chance - 2 * by_chance**0.5
        buyers = min(int(windows[0]["has_history"].filter(bought).sum()) for bought in (first, second))
        return cls(windows[0], tasks, skipped, buyers, windows[1] if is_cyclic else None)
