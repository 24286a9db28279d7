"""From the warehouse's label rows to one target matrix for each task."""

from dataclasses import dataclass

import numpy as np
import polars as pl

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
