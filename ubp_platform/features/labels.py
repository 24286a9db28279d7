"""From the warehouse's label rows to one target matrix for each task."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.special import entr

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

    def purchases(self, snapshots: pl.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """Any purchase and then every candidate, side by side; and loss weights under which the tasks count alike."""
        matrices = [
            self.matrix(snapshots, task) for task in ("any", *self.candidates["task"].unique(maintain_order=True))
        ]
        weights = []
        for matrix in matrices:
            rates = matrix.mean(0)
            chance_loss = max(float((entr(rates) + entr(1 - rates)).mean()), 0.01)
            weights.append(np.full(len(rates), 1 / chance_loss / max(len(rates), 2), np.float32))
        return np.hstack(matrices), np.concatenate(weights)
