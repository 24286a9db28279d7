"""The examples that one fit trains on: customers at past cut-offs, with what they did in the horizon after."""

from dataclasses import dataclass
from datetime import date
from pathlib import Path

import numpy as np
import polars as pl

from ubp_platform.errors import UbpError
from ubp_platform.features.dataset import Dataset
from ubp_platform.features.label_history import label_matrix
from ubp_platform.features.labels import Labels
from ubp_platform.files import read_json, write_json
from ubp_platform.schema import KEYS

MIN_STRATUM = 256
REPRESENTATIVE_ROWS = 1_000


@dataclass(frozen=True)
class Examples:
    """`snapshots` also say each example's `role`, and whether its customer `is_requested` and `has_bought`.

    Those who go on to buy are drawn more often than the rest. An example's `weight` is how many it stands for.
    """

    until: date  # no label reaches this day
    snapshots: pl.DataFrame
    labels: Labels
    activity: pl.DataFrame

    @classmethod
    def draw(cls, data: Dataset, until: date) -> "Examples":
        encoders, stack = data.timeline.training_cutoffs(until, data.config.time)
        snapshots = pl.concat([_snapshots(data, encoders, "encoder"), _snapshots(data, stack, "stack")])
        activity = snapshots.select(KEYS).hstack(data.sql_features("activity_features", snapshots))
        return cls(until, snapshots, _labels(data, snapshots), activity)

    def precomputed(self) -> dict[str, pl.DataFrame]:
        """Feature tables that every model of the fit would otherwise work out again."""
        return {"activity_features": self.activity}

    def of(self, role: str) -> pl.DataFrame:
        return self.snapshots.filter(role=role)

    @property
    def stack_start(self) -> date:
        """The stack's first cut-off. No label of the encoders' examples reaches it."""
        first: date = self.of("stack")["cutoff"][0]
        return first

    def save(self, folder: Path) -> None:
        write_json(folder / "until.json", self.until)
        tables = {"snapshots": self.snapshots, "labels": self.labels.rows, "candidates": self.labels.candidates}
        for name, rows in (tables | {"activity": self.activity}).items():
            rows.write_ipc(folder / f"{name}.arrow")

    @classmethod
    def load(cls, folder: Path) -> "Examples":
        snapshots, labels, candidates, activity = (
            pl.read_ipc((folder / f"{name}.arrow").read_bytes())
            for name in ("snapshots", "labels", "candidates", "activity")
        )
        return cls(
            date.fromisoformat(read_json(folder / "until.json")), snapshots, Labels(labels, candidates), activity
        )


def _snapshots(data: Dataset, cutoffs: list[date], role: str) -> pl.DataFrame:
    """A sample of the customers with history at each cut-off. The stack learns from the requested customers only."""
    limit, seed = data.growth.applied(data.config.features).max_examples, data.config.seed
    clients = data.clients.filter(pl.col("first_event_at") < cutoffs[-1], pl.col("is_requested") | (role == "encoder"))
    if clients.is_empty():
        raise UbpError(
            f"None of the customers to embed has an event before {cutoffs[-1]}, so there is nothing to learn."
        )
    clients = clients.sample(fraction=1, shuffle=True, seed=seed)
    clients = clients.filter(pl.int_range(pl.len()).over("is_requested") < limit)
    drawn = pl.concat(_stratified(data, clients, cutoff, max(limit // len(cutoffs), 1)) for cutoff in cutoffs)
    has_bought = (pl.col("first_purchase_at") < pl.col("cutoff")).fill_null(False)
    columns = [*KEYS, "client_index", "is_requested", "weight"]
    return drawn.select(*columns, role=pl.lit(role), has_bought=has_bought).sort("cutoff", "client_id")


def _stratified(data: Dataset, clients: pl.DataFrame, cutoff: date, limit: int) -> pl.DataFrame:
    """Most customers do nothing in most windows, and teach little. So one of them is drawn for every two buyers."""
    snapshots = data.snapshots_at(clients.filter(pl.col("first_event_at") < cutoff), cutoff)
    snapshots = snapshots.sample(fraction=1, shuffle=True, seed=data.config.seed + cutoff.toordinal())
    future = data.history.of(snapshots).following(data.config.time.horizon_days)
    buys = future.events(["purchase"]).totals() > 0
    snapshots = snapshots.with_columns(stratum=(future.lengths > 0).astype(int) + buys)  # absent, browsing or buying
    # The strata take turns, as do requested and other customers within each.
    snapshots = snapshots.sort(pl.int_range(pl.len()).over("stratum", "is_requested"), maintain_order=True)
    snapshots = snapshots.with_columns(turn=pl.int_range(pl.len()).over("stratum"), size=pl.len().over("stratum"))
    is_wanted = (pl.col("stratum") == 2) | (pl.col("turn") < max(buys.sum() // 2, MIN_STRATUM))
    drawn = snapshots.filter(is_wanted).sort("turn", "stratum").head(limit)
    return drawn.with_columns(weight=(pl.col("size") / pl.len().over("stratum")).cast(pl.Float32))


def _labels(data: Dataset, snapshots: pl.DataFrame) -> Labels:
    future, parts = data.history.of(snapshots).following(data.config.time.horizon_days), []
    named = pl.DataFrame({"task": ["any"], "position": [0]}).vstack(data.candidates.select("task", "position"))
    for event_type in ("purchase", "cart"):
        counts = future.decayed_counts(np.inf, len(data.items), event_type)
        rows, columns = (counts @ label_matrix(data)).nonzero()
        parts.append(snapshots.select(KEYS)[rows].hstack(named[columns]).with_columns(event_type=pl.lit(event_type)))
    return Labels(pl.concat(parts), data.candidates)


def validation_window(snapshots: pl.DataFrame, horizon_days: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows to train on, and those to stop by. No event is a label in both.

    Those to stop by are of the latest cut-off. If that would leave too few cut-offs, they are of every fifth customer.
    """
    cutoffs = snapshots["cutoff"].cast(pl.Int64).to_numpy()
    trained, held = cutoffs + horizon_days <= cutoffs.max(), cutoffs == cutoffs.max()
    if trained.mean() < 0.5:
        held = snapshots["client_id"].rank("dense").to_numpy() % 5 == 0
        trained = ~held
    return np.flatnonzero(trained), np.flatnonzero(held)


def at_most(snapshots: pl.DataFrame, limit: int, seed: int) -> pl.DataFrame:
    """A sample, in order, for a network whose inputs are too costly to work out for more examples than it reads."""
    return snapshots[np.sort(np.random.default_rng(seed).permutation(len(snapshots))[:limit])]


def representative(snapshots: pl.DataFrame) -> np.ndarray:
    """Rows of the latest cut-off, evenly spaced by weight, so that they are like all its customers."""
    rows = np.flatnonzero((snapshots["cutoff"] == snapshots["cutoff"].max()).to_numpy())
    ends = snapshots["weight"].to_numpy()[rows].cumsum()
    return rows[np.searchsorted(ends, np.linspace(0, ends[-1], min(len(rows), REPRESENTATIVE_ROWS), endpoint=False))]
