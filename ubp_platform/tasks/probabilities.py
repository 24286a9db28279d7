"""One task's predictions for some customers."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

NO_LABEL = pl.Series("label", [None], pl.String)


class Probabilities(NamedTuple):
    client_ids: pl.Series
    labels: pl.Series
    values: np.ndarray  # customers by labels

    @classmethod
    def none(cls, client_ids: pl.Series) -> "Probabilities":
        """Of a task that has no labels."""
        return cls(client_ids, NO_LABEL.clear(), np.empty((len(client_ids), 0)))

    def among(self, client_ids: pl.Series) -> "Probabilities":
        is_kept = self.client_ids.is_in(client_ids.implode())
        return Probabilities(self.client_ids.filter(is_kept), self.labels, self.values[is_kept.to_numpy()])

    def rows(self) -> pl.DataFrame:
        """`client_id`, `label` and `probability`."""
        pairs = self.client_ids.to_frame().join(self.labels.to_frame(), how="cross", maintain_order="left_right")
        return pairs.with_columns(probability=self.values.astype(np.float32, copy=False).ravel())

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.client_ids.to_frame().write_ipc(folder / "client_ids.arrow")
        self.labels.to_frame().write_ipc(folder / "labels.arrow")
        np.save(folder / "values.npy", self.values)

    @classmethod
    def load(cls, folder: Path) -> "Probabilities":
        ids, labels = (pl.read_ipc((folder / f"{name}.arrow").read_bytes()) for name in ("client_ids", "labels"))
        return cls(ids.to_series(), labels.to_series(), np.load(folder / "values.npy"))
