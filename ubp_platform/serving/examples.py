"""The examples of a user's own task: labelled snapshots, from a declaration or from a file."""

from dataclasses import dataclass
from datetime import date

import numpy as np
import polars as pl

from ubp_platform.config.source import OwnTask
from ubp_platform.errors import UbpError
from ubp_platform.features.dataset import Dataset
from ubp_platform.schema import EVENT_NAMES, KEYS
from ubp_platform.sources.lists import TRUTH, read_labels
from ubp_platform.timeline import DAY, past_cutoffs, window_end

MAX_EXAMPLES = 14_000
CUTOFFS = 12
MAX_CLASSES = 50


@dataclass(frozen=True)
class Examples:
    snapshots: pl.DataFrame
    targets: np.ndarray
    kind: str
    classes: list[str]
    notes: list[str]


def examples(data: Dataset, task: OwnTask, horizon_days: int) -> Examples:
    return _from_file(data, task, horizon_days) if task.labels else _declared(data, task, horizon_days)


def eligible(data: Dataset, task: OwnTask, snapshots: pl.DataFrame) -> pl.DataFrame:
    """The snapshots that the task is about."""
    if task.labels:
        return snapshots
    events = data.warehouse.scan("client_days").select("client_id", "event_type", "day")
    events = events.filter(event_type="purchase") if task.who == "buyers" else events
    age_days = (pl.col("cutoff") - pl.col("day")).dt.total_days()
    seen = (
        snapshots.lazy().join(events, "client_id").filter(age_days > 0, age_days <= (task.active_within_days or 10**6))
    )
    return snapshots.join(seen.select(KEYS).unique().collect(), KEYS, "semi", maintain_order="left")


def own_past(data: Dataset, task: OwnTask, snapshots: pl.DataFrame, horizon_days: int) -> np.ndarray:
    """What the task measures, over the last one, four and sixteen horizons. A file's task has no such past."""
    if task.labels:
        return np.empty((len(snapshots), 0))
    return _totals(data, task, snapshots, [(-spans * horizon_days, 0) for spans in (1, 4, 16)])


def _declared(data: Dataset, task: OwnTask, horizon_days: int) -> Examples:
    cutoffs = past_cutoffs(data.timeline, horizon_days, CUTOFFS)
    clients = data.warehouse.read("snapshots").drop("cutoff")
    clients = clients.gather_every(len(clients) // MAX_EXAMPLES + 1)
    everyone = eligible(data, task, clients.join(pl.DataFrame({"cutoff": cutoffs}, {"cutoff": pl.Date}), how="cross"))
    snapshots = _sampled(everyone)
    totals = _totals(data, task, snapshots, [(0, horizon_days)])[:, 0]
    is_binary = task.measure == "any"
    return Examples(
        snapshots, (totals > 0).astype(float) if is_binary else totals, "binary" if is_binary else "numeric", [], []
    )


def _totals(data: Dataset, task: OwnTask, snapshots: pl.DataFrame, windows: list[tuple[int, int]]) -> np.ndarray:
    """Snapshots by windows, each given in days from the cut-off."""
    catalogue = data.warehouse.read("catalogue").select("product_id", "category")
    events = data.warehouse.scan("events").filter(event_type=EVENT_NAMES.get(task.event, task.event))
    if task.products or task.categories:
        product, category = (pl.col(name).cast(pl.String) for name in ("product_id", "category"))
        for kind, wanted, column in (("product", task.products, product), ("category", task.categories, category)):
            if unknown := set(wanted) - set(catalogue.select(column).to_series()):
                raise UbpError(
                    f"The data has no {kind} {', '.join(map(repr, sorted(unknown)))}. The table products lists them."
                )
        chosen = catalogue.filter(product.is_in(task.products) | category.is_in(task.categories))
        events = events.join(chosen.lazy(), "product_id", "semi")
    value = pl.col("amount").sum() if task.measure == "amount" else pl.len()
    days = events.group_by("client_id", day=pl.col("occurred_at").dt.date()).agg(value=value)
    offset = (pl.col("day") - pl.col("cutoff")).dt.total_days()
    sums = [pl.col("value").filter(offset.is_between(*span, closed="left")).sum().alias(str(span)) for span in windows]
    totals = snapshots.lazy().select(KEYS).unique().join(days, "client_id").group_by(KEYS).agg(sums).collect()
    return (
        snapshots.select(KEYS)
        .join(totals, KEYS, "left", maintain_order="left")
        .drop(KEYS)
        .cast(pl.Float64)
        .fill_null(0)
        .to_numpy()
    )


def _from_file(data: Dataset, task: OwnTask, horizon_days: int) -> Examples:
    assert task.labels
    rows, as_of = read_labels(data.warehouse, task.labels), data.timeline.as_of
    latest: date = rows.select(pl.col("cutoff").max()).item()
    if window_end(latest, horizon_days) > as_of:
        raise UbpError(
            f"The label window from {latest} has not finished: it runs for {horizon_days} days, and the data ends on "
            f"{as_of - DAY}. Leave those labels out, or give the task its true horizon_days."
        )
    clients = data.warehouse.read("clients").select(
        "client_id", "client_index", written=pl.col("client_id").cast(pl.String)
    )
    known = rows.rename({"client_id": "written"}).join(clients, "written").drop("written")
    notes = (
        [f"{len(rows) - len(known):,} labels are of clients that the data does not have."]
        if len(known) < len(rows)
        else []
    )
    if known.is_empty():
        raise UbpError(f"None of the client ids in {task.labels.path} is in the data.")
    snapshots = _sampled(known)
    labels, numbers = snapshots["label"], snapshots["number"]
    truth = labels.str.to_lowercase().replace_strict(TRUTH, default=None)
    is_measure = not numbers.has_nulls() and (numbers.n_unique() > 10 or (numbers % 1 != 0).any())
    kind = task.kind or ("binary" if not truth.has_nulls() else "numeric" if is_measure else "multiclass")
    if kind == "multiclass":
        classes = labels.unique().sort().to_list()
        if len(classes) > MAX_CLASSES:
            raise UbpError(
                f"The labels have {len(classes):,} classes, such as {classes[-1]!r}, and the limit is {MAX_CLASSES}."
            )
        return Examples(snapshots, labels.rank("dense").to_numpy() - 1, kind, classes, notes)
    targets = truth if kind == "binary" else numbers
    if targets.has_nulls():
        raise UbpError(f"The task is {kind}, but has the label {labels.filter(targets.is_null())[0]!r}.")
    return Examples(snapshots, targets.to_numpy(), kind, [], notes)


def _sampled(snapshots: pl.DataFrame) -> pl.DataFrame:
    """The latest date, on which the task is tested, gets up to a quarter of the room."""
    snapshots = snapshots.sort(KEYS).sample(fraction=1, shuffle=True, seed=0)
    is_first = (pl.col("cutoff") == pl.col("cutoff").max()) & (
        pl.int_range(pl.len()).over("cutoff") < MAX_EXAMPLES // 4
    )
    return snapshots.sort(is_first, descending=True, maintain_order=True).head(MAX_EXAMPLES).sort("cutoff", "client_id")
