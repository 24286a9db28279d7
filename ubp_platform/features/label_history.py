"""A customer's own history with each candidate label: the strongest single sign that they will buy it again."""

from itertools import groupby

import numpy as np
import polars as pl
from scipy import sparse

from ubp_platform.features.dataset import Dataset
from ubp_platform.features.items import positions
from ubp_platform.features.linear import indicator
from ubp_platform.history.events import History, ranges
from ubp_platform.history.timeline import SECONDS_PER_DAY
from ubp_platform.threads import in_threads

HALF_LIVES_DAYS = {"purchase": (7, 28, 112, np.inf), "cart": (3, 28), "remove": (28,), "view": (3, 28)}


def label_matrix(data: Dataset) -> sparse.csr_array:
    """Items by labels. Column 0 stands for any item; the model's candidates follow in their own order."""

    def compute() -> sparse.csr_array:
        columns = [sparse.csr_array(np.ones((len(data.items), 1), np.float32))]
        for (_, attribute), labels in data.candidates.group_by("task", "attribute", maintain_order=True):
            columns.append(indicator(positions(data.items[attribute], labels["label"].to_list()), len(labels)))
        return sparse.hstack(columns, format="csr")

    return data.cached("label_matrix", compute)


def label_history(data: Dataset, snapshots: pl.DataFrame, labels: sparse.csr_array) -> np.ndarray:
    """Snapshots by labels by channels: for each event type and half-life, log(1 + decayed baskets with it)."""
    history = data.history
    channels = [(kind, days) for kind in data.item_vectors.event_types for days in HALF_LIVES_DAYS.get(kind, ())]
    result = np.zeros((len(snapshots), labels.shape[1], len(channels)), np.float16)

    def fill(chunk: pl.DataFrame) -> None:
        past = history.of(chunk)
        first = np.searchsorted(history.basket_start, past.start)
        lengths = np.searchsorted(history.basket_start, past.end) - first
        baskets, owners = ranges(first, lengths), np.arange(len(chunk)).repeat(lengths)
        kinds, rows = history.kind[history.basket_start[baskets]], chunk["index"].to_numpy()
        for kind, numbered in groupby(enumerate(channels), lambda each: each[1][0]):
            chosen = np.flatnonzero(np.equal(history.event_types, kind)[kinds])
            distinct, column = np.unique(baskets[chosen], return_inverse=True)
            holds = _labels_held(history, distinct, labels)
            ends = np.searchsorted(owners[chosen], range(len(chunk) + 1))
            seconds = history.second(history.basket_start[distinct])[column]
            age_days = (past.cutoff[owners[chosen]] - seconds) / SECONDS_PER_DAY
            for channel, (_, days) in numbered:
                weights = np.exp2(-age_days.astype(np.float32) / np.float32(days))
                found = (sparse.csr_array((weights, column, ends), (len(chunk), len(distinct))) @ holds).tocoo()
                result[rows[found.row], found.col, channel] = np.log1p(found.data)

    in_threads(fill, history.chunks(snapshots.with_row_index().sort("client_index")))
    return result


def _labels_held(history: History, baskets: np.ndarray, labels: sparse.csr_array) -> sparse.csr_array:
    """Baskets by labels."""
    starts = history.basket_start[baskets]
    sizes = history.basket_start[baskets + 1] - starts
    items, ends = history.item[ranges(starts, sizes)], np.r_[0, np.cumsum(sizes)]
    return (
        sparse.csr_array((np.ones(len(items), np.float32), items, ends), (len(baskets), labels.shape[0])) @ labels
    ).sign()
