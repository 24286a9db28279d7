"""Batches for the networks that read a whole history: its latest tokens, its decayed bags and its activity."""

from dataclasses import asdict
from typing import Any

import numpy as np
import polars as pl
import torch
from scipy import sparse

from ubp_platform.config.models import SequenceModel
from ubp_platform.embedding.batch import Bags, Choices, NetworkInputs, Tokens
from ubp_platform.embedding.feature_blocks import activity_vectors
from ubp_platform.embedding.history_encoder import HistoryShape
from ubp_platform.embedding.layers import SequenceShape
from ubp_platform.embedding.tokens import Tokenizer, id_counts, ids_of_items
from ubp_platform.features.dataset import Dataset
from ubp_platform.features.items import CONTENT_FIELDS, FIELDS
from ubp_platform.features.linear import weighted_sums
from ubp_platform.history.events import Events, Spans
from ubp_platform.history.timeline import SECONDS_PER_DAY
from ubp_platform.schema import ORDER_EVENTS

DECAYS = ((10, 50), (112, np.inf))  # of the recent bag and the lifelong one: half-life and reach, in days
FAINT = 0.05  # the squared length below which a bag fades away, and is no longer scaled up to length 1
HIDDEN_EVENTS = 12  # the most that a network is asked to guess of one customer
TARGETS, BROWSING_TARGET = {"purchase": 1, "return": 0, "adjustment": 0}, 0.3  # how much an event in the horizon counts


def id_fields(data: Dataset, settings: SequenceModel) -> np.ndarray:
    return np.repeat(np.arange(len(FIELDS)), id_counts(data, settings.max_learned_ids))


def content_of_ids(data: Dataset, settings: SequenceModel) -> np.ndarray:
    """Learned ids by content width. A category or price bucket has none."""

    def compute() -> np.ndarray:
        ids_of = ids_of_items(data, settings.max_learned_ids)
        has_content = np.isin(FIELDS, CONTENT_FIELDS)[id_fields(data, settings)]
        return np.asarray(ids_of.T @ data.item_content * (has_content / ids_of.sum(0).clip(1))[:, None], np.float32)

    return data.cached(("content_of_ids", settings.max_learned_ids), compute)


class HistoryReader:
    """Rows are those of `snapshots`."""

    def __init__(self, data: Dataset, settings: SequenceModel, snapshots: pl.DataFrame) -> None:
        self.history, self.content, self.settings = data.history, data.item_content, settings
        self.tokenizer = Tokenizer(data, settings)
        self.spans, self.activity = data.history.of(snapshots), activity_vectors(data, snapshots)
        self.field_of, self.content_of_ids = id_fields(data, settings), content_of_ids(data, settings)
        # Unlike an item's index, its places in the vocabulary do not move when later events bring new items.
        self.item_keys = (data.item_places["product"] + (data.item_places["url"] + 2) * 65_537).astype(np.uint32)
        # Purchases have bags of their own, or views would drown them.
        self.groups = [np.equal(data.history.event_types, "purchase")]
        if browsing := [name for name in data.item_vectors.event_types if name not in ORDER_EVENTS]:
            self.groups.append(np.isin(data.history.event_types, browsing))

    def shape(self, rows: np.ndarray) -> dict[str, Any]:
        sequence = SequenceShape(
            kinds=self.tokenizer.kinds,
            ids=self.tokenizer.ids,
            content_width=self.content.shape[1],
            age_edges=self.tokenizer.age_edges(self.spans[rows], self.settings.time_bins),
            **self.settings.model_dump(include={"width", "heads", "feed_forward", "layers"}),
        )
        return asdict(HistoryShape(sequence, len(self.groups) * len(DECAYS), self.activity.shape[1]))

    def past(self, rows: np.ndarray) -> NetworkInputs:
        spans = self.spans[rows]
        return self._inputs(rows, self.tokenizer.tokens(spans), _with_items(spans))

    def thinned(self, rows: np.ndarray) -> tuple[NetworkInputs, Events]:
        """The past without half of each customer's items, so that training cannot memorise customers.

        The events are some of those that it hides.
        """
        spans = self.spans[rows]
        rng = np.random.default_rng(np.abs(spans.cutoff) + spans.lengths)
        salts = rng.integers(1 << 32, size=len(rows), dtype=np.uint32) | 1

        def is_shown(row: np.ndarray, item: np.ndarray) -> np.ndarray:
            return np.asarray(self.item_keys[item] * salts[row] < 1 << 31)  # the top bit of a hash

        events = _with_items(spans)
        shown = is_shown(events.row, events.item)
        hidden = events.where(np.flatnonzero(~shown))
        place = np.arange(len(hidden.row)) - np.searchsorted(hidden.row, hidden.row)
        few = hidden.where(place % (hidden.totals() // HIDDEN_EVENTS + 1)[hidden.row] == 0)
        return self._inputs(rows, self.tokenizer.tokens(spans, is_shown), events.where(np.flatnonzero(shown))), few

    def choices(self, events: Events) -> Choices:
        of_kind = [TARGETS.get(name, BROWSING_TARGET) for name in self.history.event_types]
        weights = np.array(of_kind, np.float32)[events.kind]
        met = events.by_item(weights, len(self.content)) @ self.tokenizer.ids_of
        ids = np.unique(met.indices).astype(np.int64)
        targets = torch.from_numpy(met[:, ids].toarray()).clamp(max=1)
        by_field = targets.split(np.bincount(self.field_of[ids], minlength=len(FIELDS)).tolist(), 1)
        return Choices(torch.from_numpy(ids), torch.from_numpy(self.content_of_ids[ids]), list(by_field))

    def _inputs(self, rows: np.ndarray, tokens: Tokens, events: Events) -> NetworkInputs:
        return NetworkInputs(tokens, self._bags(events), torch.from_numpy(self.activity[rows]))

    def _bags(self, events: Events) -> Bags:
        """Decayed counts, through log(1 + x) and scaled to length 1 in each field; and the sums of their content."""
        ages, kinds, matrices = events.age_seconds / SECONDS_PER_DAY, events.kind, []
        for group in self.groups:
            for half_life, reach in DECAYS:
                held = np.flatnonzero(group[kinds] & (ages < reach))
                decays = np.exp2(-np.minimum(ages[held] / half_life, 20))
                matrices.append(events.where(held).by_item(decays, len(self.content)))
        items = sparse.vstack(matrices, format="csr")

        content, counts = weighted_sums(items, self.content), items @ self.tokenizer.ids_of
        content /= np.sqrt(np.square(content).sum(1, keepdims=True) + FAINT)
        weights = np.log1p(counts.data)
        bags = np.repeat(np.arange(len(content)), np.diff(counts.indptr))
        fields = bags * len(FIELDS) + self.field_of[counts.indices]
        weights /= np.sqrt(np.bincount(fields, weights * weights) + FAINT)[fields]
        ids, offsets = counts.indices.astype(np.int64), counts.indptr[:-1].astype(np.int64)
        return Bags(*map(torch.from_numpy, (ids, weights, offsets, content)))


def _with_items(spans: Spans) -> Events:
    """Most page views are of no known page, and add nothing to a bag."""
    events = spans.events()
    return events.where(np.flatnonzero(events.item))
