"""The examples that one fit trains on: clients at past cut-offs, with what they did in the horizon after."""

from dataclasses import dataclass
from datetime import date
from pathlib import Path

import numpy as np
import polars as pl
from scipy import sparse

from ubp_platform.features.behaviour import behaviour_features
from ubp_platform.features.dataset import Dataset
from ubp_platform.features.history import ranges, seconds_of
from ubp_platform.features.label_history import label_matrix
from ubp_platform.features.labels import Labels
from ubp_platform.files import read_json, write_json
from ubp_platform.schema import KEYS
from ubp_platform.timeline import SECONDS_PER_DAY


@dataclass(frozen=True)
class Examples:
    """`snapshots` also say each example's `role`, and whether its client `is_requested` and `has_bought`."""

    until: date  # no label reaches this day
    snapshots: pl.DataFrame
    labels: Labels
    behaviour: pl.DataFrame

    @classmethod
    def draw(cls, data: Dataset, until: date) -> "Examples":
        encoders, stack = data.timeline.training_cutoffs(until, data.config.time)
        snapshots = pl.concat([_snapshots(data, encoders, "encoder"), _snapshots(data, stack, "stack")])
        behaviour = snapshots.select(KEYS).hstack(behaviour_features(data, snapshots))
        return cls(until, snapshots, _labels(data, snapshots), behaviour)

    def precomputed(self) -> dict[str, pl.DataFrame]:
        """Feature tables that every model of the fit would otherwise work out again."""
        return {"behaviour_features": self.behaviour}

    def of(self, role: str) -> pl.DataFrame:
        return self.snapshots.filter(role=role)

    def save(self, folder: Path) -> None:
        write_json(folder / "until.json", self.until)
        tables = {"snapshots": self.snapshots, "labels": self.labels.rows, "candidates": self.labels.candidates}
        for name, rows in (tables | {"behaviour": self.behaviour}).items():
            rows.write_ipc(folder / f"{name}.arrow")

    @classmethod
    def load(cls, folder: Path) -> "Examples":
        snapshots, labels, candidates, behaviour = (
            pl.read_ipc(folder / f"{name}.arrow") for name in ("snapshots", "labels", "candidates", "behaviour")
        )
        return cls(
            date.fromisoformat(read_json(folder / "until.json")), snapshots, Labels(labels, candidates), behaviour
        )


def _snapshots(data: Dataset, cutoffs: list[date], role: str) -> pl.DataFrame:
    """A sample of the clients with history at each cut-off. The stack learns from the requested clients only."""
    limit, seed = data.config.features.max_examples, data.config.seed
    clients = data.clients.filter(pl.col("first_event_at") < cutoffs[-1], pl.col("is_requested") | (role == "encoder"))
    clients = (
        clients.sample(fraction=1, shuffle=True, seed=seed).group_by("is_requested", maintain_order=True).head(limit)
    )
    pairs = clients.join(pl.DataFrame({"cutoff": cutoffs}), how="cross", maintain_order="left_right")
    pairs = pairs.filter(pl.col("first_event_at") < pl.col("cutoff")).sample(fraction=1, shuffle=True, seed=seed)
    # Requested and other clients take turns, so that the others are at most half of a full sample.
    drawn = pairs.sort(pl.int_range(pl.len()).over("is_requested"), "is_requested").head(limit)
    has_bought = (pl.col("first_purchase_at") < pl.col("cutoff")).fill_null(False)
    return drawn.select(*KEYS, "client_index", "is_requested", role=pl.lit(role), has_bought=has_bought).sort(
        "cutoff", "client_id"
    )


def _labels(data: Dataset, snapshots: pl.DataFrame) -> Labels:
    history, clients, cutoffs = data.history, snapshots["client_index"].to_numpy(), seconds_of(snapshots["cutoff"])
    starts = history.position(clients, cutoffs)
    lengths = history.position(clients, cutoffs + data.config.time.horizon_days * SECONDS_PER_DAY) - starts
    events, parts = ranges(starts, lengths), []
    named = pl.DataFrame({"task": ["any"], "position": [0]}).vstack(data.candidates.select("task", "position"))
    for event_type in ("purchase", "cart"):
        counted = np.equal(history.event_types, event_type)[history.kind[events]].astype(np.float32)
        future = sparse.csr_array(
            (counted, history.item[events], np.r_[0, lengths.cumsum()]), (len(clients), len(data.items))
        )
        rows, columns = (future @ label_matrix(data, data.candidates)).nonzero()
        parts.append(snapshots.select(KEYS)[rows].hstack(named[columns]).with_columns(event_type=pl.lit(event_type)))
    return Labels(pl.concat(parts), data.candidates)


def encoder_examples(examples: Examples) -> tuple[pl.DataFrame, np.ndarray, np.ndarray]:
    """Snapshots, the rows to train on, and the validation rows: the first cut-off after the training ones."""
    later, training = examples.of("stack"), examples.of("encoder")
    snapshots = pl.concat([training, later.filter(pl.col("cutoff") == pl.col("cutoff").min())])
    return snapshots, np.arange(len(training)), np.arange(len(training), len(snapshots))


def validation_window(snapshots: pl.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """The rows to train on, and those to stop by: the latest cut-off or, if there is no other, every fifth client."""
    rows, held = np.arange(len(snapshots)), (snapshots["cutoff"] == snapshots["cutoff"].max()).to_numpy()
    if held.all():
        held = rows % 5 == 0
    return rows[~held], rows[held]
