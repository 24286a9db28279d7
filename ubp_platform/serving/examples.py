"""The examples of a user's own task: labelled snapshots with their features, from a declaration or from a file."""

from dataclasses import dataclass, field
from datetime import date

import numpy as np
import polars as pl

from ubp_platform.config.source import OwnTask
from ubp_platform.errors import UbpError
from ubp_platform.exports import unescaped
from ubp_platform.features.customers import Features, Past, concat
from ubp_platform.history.timeline import DAY, window_end
from ubp_platform.schema import KEYS
from ubp_platform.sources.lists import TRUTH, read_labels
from ubp_platform.tasks.declared import DeclaredTask
from ubp_platform.tasks.shop import Shop

MAX_LABELS = 14_000  # from a file: each is embedded
CUTOFFS, CLIENTS_PER_CUTOFF = 16, 10_000  # of a declared task
MAX_CLASSES = 50


@dataclass(frozen=True)
class Examples:
    snapshots: pl.DataFrame
    features: Features
    targets: np.ndarray
    kind: str
    classes: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    today: Features = field(default_factory=dict)  # of the same sample, for a declared task


def examples(shop: Shop, task: OwnTask, horizon_days: int) -> Examples:
    return _from_file(shop, task, horizon_days) if task.labels else _declared(shop, task, horizon_days)


def activity(shop: Shop, clients: pl.DataFrame, cutoff: date, horizon_days: int) -> Features:
    """The features of a file's task. Its dates may be many, so it reads nothing that is shop-wide."""
    parts = shop.data.history.chunks(shop.data.snapshots_at(clients, shop.as_of))
    day = shop.calendar.day(cutoff)
    return concat([Past(shop.read(part), day, horizon_days, shop.catalogue).activity for part in parts])


def _declared(shop: Shop, task: OwnTask, horizon_days: int) -> Examples:
    declared, (clients, visits) = DeclaredTask(shop, task), shop.learners
    daily, rng = declared.daily(clients), np.random.default_rng(shop.data.config.seed)
    snapshots, features, totals = [], [], []

    def at(cutoff: int) -> tuple[np.ndarray, Features]:
        market = shop.market(cutoff, horizon_days)
        past = shop.past(market, visits)
        rows = np.sort(rng.permutation(declared.eligible(past))[:CLIENTS_PER_CUTOFF])
        return rows, declared.features(market, past, daily, rows) if len(rows) else {}

    for cutoff in shop.calendar.cutoffs(horizon_days, CUTOFFS, step_days=max(7, horizon_days // 2))[::-1]:
        rows, found = at(cutoff)
        if found:
            snapshots.append(shop.data.snapshots_at(clients[rows], shop.calendar.date(cutoff)))
            features.append(found)
            totals.append(daily[:, cutoff : cutoff + horizon_days].sum(1)[rows])
    if not snapshots:
        raise UbpError(f"The task has no example with a finished label window of {horizon_days} days.")
    targets, is_binary = np.concatenate(totals), task.measure == "any"
    return Examples(
        pl.concat(snapshots),
        concat(features),
        (targets > 0).astype(float) if is_binary else targets.clip(0),
        "binary" if is_binary else "numeric",
        today=at(shop.today)[1],
    )


def _from_file(shop: Shop, task: OwnTask, horizon_days: int) -> Examples:
    assert task.labels
    rows = read_labels(task.labels, shop.data.warehouse.config.source)
    latest: date = rows.select(pl.col("cutoff").max()).item()
    if window_end(latest, horizon_days) > shop.as_of:
        raise UbpError(
            f"The label window from {latest} has not finished: it runs for {horizon_days} days, and the data ends on "
            f"{shop.as_of - DAY}. Leave those labels out, or give the task its true horizon_days."
        )
    clients = shop.data.clients.select("client_id", "client_index", written=pl.col("client_id").cast(pl.String))
    rows = rows.with_columns(written=unescaped(rows["client_id"], lambda: clients["written"]))
    known = rows.drop("client_id").join(clients, "written").drop("written")
    if known.is_empty():
        raise UbpError(f"None of the client ids in {task.labels.path} is in the data.")
    unknown, snapshots = len(rows) - len(known), _sampled(known)
    notes = [f"{unknown:,} labels are of clients that the data does not have."] if unknown else []
    targets, kind, classes = _targets(snapshots["label"], snapshots["number"], task.kind)
    features = [activity(shop, part, part["cutoff"][0], horizon_days) for part in snapshots.partition_by("cutoff")]
    return Examples(snapshots, concat(features), targets, kind, classes, notes)


def _targets(labels: pl.Series, numbers: pl.Series, kind: str | None) -> tuple[np.ndarray, str, list[str]]:
    """The labels as numbers, the kind of task, and any classes."""
    truth = labels.str.to_lowercase().replace_strict(TRUTH, default=None)
    is_measure = not numbers.has_nulls() and (numbers.n_unique() > 10 or (numbers % 1 != 0).any())
    kind = kind or ("binary" if not truth.has_nulls() else "numeric" if is_measure else "multiclass")
    if kind == "multiclass":
        classes = labels.unique().sort().to_list()
        if len(classes) > MAX_CLASSES:
            raise UbpError(
                f"The labels have {len(classes):,} classes, such as {classes[-1]!r}, and the limit is {MAX_CLASSES}."
            )
        return labels.rank("dense").to_numpy() - 1, kind, classes
    targets = truth if kind == "binary" else numbers
    if targets.has_nulls():
        raise UbpError(f"The task is {kind}, but has the label {labels.filter(targets.is_null())[0]!r}.")
    return targets.to_numpy(), kind, []


def _sampled(snapshots: pl.DataFrame) -> pl.DataFrame:
    """The latest date, on which the task is tested, gets up to a quarter of the room."""
    snapshots = snapshots.sort(*KEYS, "label").sample(fraction=1, shuffle=True, seed=0)
    is_first = (pl.col("cutoff") == pl.col("cutoff").max()) & (pl.int_range(pl.len()).over("cutoff") < MAX_LABELS // 4)
    kept = snapshots.sort(is_first, descending=True, maintain_order=True).head(MAX_LABELS)
    return kept.sort("cutoff", "client_id", maintain_order=True)
