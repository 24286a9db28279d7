"""Batches for the sequence models, cut from the history.

A token is a basket: a customer's events of one type at one moment. A grocery basket would otherwise fill the window in
a few visits. Where events come one at a time, as in a clickstream, or with `pool_baskets = false`, it is one event.
"""

from collections.abc import Callable

import numpy as np
import polars as pl
from scipy import sparse

from ubp_platform.config.models import SequenceModel
from ubp_platform.embedding.batch import Tokens
from ubp_platform.features.dataset import Dataset
from ubp_platform.features.items import FIELDS, positions
from ubp_platform.features.linear import indicator, weighted_sums
from ubp_platform.history.events import Spans, ranges
from ubp_platform.history.timeline import SECONDS_PER_DAY


def id_counts(data: Dataset, limit: int) -> list[int]:
    """How many values of each field have a learned id."""
    return [min(len(data.item_vectors.vocabularies[field]), limit) for field in FIELDS]


def learned_ids(data: Dataset, limit: int) -> tuple[np.ndarray, int]:
    """Items by fields: their rows in one table that serves all fields; and that table's size.

    A rare or new value has no row, which is -1, and is known by its content alone.
    """
    size, columns = 0, []
    for field, count in zip(FIELDS, id_counts(data, limit), strict=True):
        places = data.item_places[field]
        columns.append(np.where((places >= 0) & (places < count), places + size, -1))
        size += count
    return np.column_stack(columns), size


def ids_of_items(data: Dataset, limit: int) -> sparse.csr_array:
    """Items by learned ids."""

    def compute() -> sparse.csr_array:
        ids, size = learned_ids(data, limit)
        return sum(indicator(column, size) for column in ids.T)

    return data.cached(("ids_of_items", limit), compute)


class Tokenizer:
    def __init__(self, data: Dataset, settings: SequenceModel) -> None:
        self.history, self.content, self.settings = data.history, data.item_content, settings
        self.token_start = data.history.basket_start if settings.pool_baskets else np.arange(len(data.history.key) + 1)
        known_types = data.item_vectors.event_types
        self.kind_of = positions(pl.Series(data.history.event_types), known_types) + 1
        self.kinds = len(known_types) + 1

        self.ids_of = ids_of_items(data, settings.max_learned_ids)
        self.ids = self.ids_of.shape[1]

    def tokens(self, spans: Spans, is_shown: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None) -> Tokens:
        """The latest `max_tokens` tokens of each span, end to end. `is_shown` is asked of rows and their items."""
        last = np.searchsorted(self.token_start, spans.end)
        lengths = np.minimum(last - np.searchsorted(self.token_start, spans.start), self.settings.max_tokens)
        token = ranges(last - lengths, lengths)
        first_event = self.token_start[token]
        sizes = self.token_start[token + 1] - first_event

        # A basket over the limit is thinned evenly.
        read = np.minimum(sizes, self.settings.max_events_per_token)
        place = ranges(np.zeros_like(read), read)
        events = np.repeat(first_event, read) + place * np.repeat(sizes, read) // np.repeat(read, read)
        items = self.history.item[events]
        if is_shown:
            shown = is_shown(np.arange(len(lengths)).repeat(lengths).repeat(read), items)
            items, read = items[shown], np.bincount(np.arange(len(read)).repeat(read)[shown], minlength=len(read))
        weights = (np.repeat(read, read) ** -0.5).astype(np.float32)
        baskets = sparse.csr_array((weights, items, np.r_[0, np.cumsum(read)]), (len(token), len(self.content)))
        ids = baskets @ self.ids_of
        age_seconds = np.repeat(spans.cutoff, lengths) - self.history.second(first_event)
        return Tokens.of(
            lengths=lengths,
            kind=self.kind_of[self.history.kind[first_event]],
            log_size=np.log(sizes, dtype=np.float32),
            age_days=(age_seconds / SECONDS_PER_DAY).astype(np.float32),
            content=weighted_sums(baskets, self.content),
            ids=ids.indices.astype(np.int64),
            id_weights=ids.data,
            id_offsets=ids.indptr[:-1].astype(np.int64),
        )

    def age_edges(self, spans: Spans, bins: int) -> list[float]:
        """The quantiles of the ages that a model will see."""
        sample = spans[np.arange(0, len(spans.end), len(spans.end) // 2_000 + 1)]
        return np.unique(
            np.r_[0, np.quantile(self.tokens(sample).age_days.numpy(), np.linspace(0, 1, bins + 1)[1:])]
        ).tolist()
