"""From the warehouse's label rows to one target matrix for each task."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.special import entr, logit

from ubp_platform.schema import KEYS


@dataclass(frozen=True)
class Labels:
    rows: pl.DataFrame
    candidates: pl.DataFrame

    def names(self, task: str) -> list[str]:
        return self.candidates.filter(task=task).sort("position")["label"].to_list()

    def matrix(self, snapshots: pl.DataFrame, task: str, event_type: str = "purchase") -> np.ndarray:
        """Snapshots by candidates. The task `any` has one column: whether there was such an event at all."""
        positives = self.rows.filter(task=task, event_type=event_type)
        hits = snapshots.select(KEYS).with_row_index().join(positives, on=KEYS)
        matrix = np.zeros((len(snapshots), 1 if task == "any" else len(self.names(task))), bool)
        matrix[hits["index"].to_numpy(), hits["position"].to_numpy()] = True
        return matrix

    def purchases(self, snapshots: pl.DataFrame) -> np.ndarray:
        """Any purchase and then every candidate, side by side."""
        return np.hstack([self.matrix(snapshots, task) for task in ("any", *self._tasks())])

    def task_weights(self, purchases: np.ndarray) -> np.ndarray:
        """A loss weight for each column of `purchases`, under which the tasks count alike."""
        weights, sizes = [], [1, *(len(self.names(task)) for task in self._tasks())]
        for rates in np.split(purchases.mean(0), np.cumsum(sizes)[:-1]):
            chance_loss = max(float((entr(rates) + entr(1 - rates)).mean()), 0.01)
            weights.append(np.full(len(rates), 1 / chance_loss / max(len(rates), 2), np.float32))
        return np.concatenate(weights)

    def _tasks(self) -> list[str]:
        return self.candidates["task"].unique(maintain_order=True).to_list()


class BaseLogits:
    """Each label's logit in each example's own window.

    A loss adds them to a network's outputs, which then need not learn what was in season or when the shop was closed.
    """

    def __init__(self, snapshots: pl.DataFrame, targets: np.ndarray, weights: np.ndarray) -> None:
        cutoffs, self.window = np.unique(snapshots["cutoff"].to_numpy(), return_inverse=True)
        windows = [self.window == index for index in range(len(cutoffs))]
        rates = [(weights[rows] @ targets[rows] + 0.1) / (weights[rows].sum() + 0.2) for rows in windows]
        self.logits = logit(np.array(rates).clip(1e-6, 1 - 1e-6)).astype(np.float32)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return self.logits[self.window[rows]]
