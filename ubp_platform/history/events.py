"""Every customer's events as sorted, memory-mapped arrays. `History.before` is the one way to slice them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path

import numpy as np
import polars as pl
from scipy import sparse

from ubp_platform.errors import UbpError
from ubp_platform.files import read_json, write_json
from ubp_platform.history.timeline import EPOCH, SECONDS_PER_DAY

# A key holds the customer in its high bits and the second, shifted to be positive, in its low ones.
_TIME_BITS = 34
_TIME_SHIFT = 1 << 32
_ARRAYS = {"key": "<i8", "kind": "<i4", "item": "<i4", "amount": "<f4", "basket_start": "<i8"}
_EVENTS_PER_CHUNK, _ROWS_PER_CHUNK = 4_000_000, 16_000


def _key(clients: np.ndarray, seconds: np.ndarray | int) -> np.ndarray:
    return (clients.astype(np.int64) << _TIME_BITS) + seconds + _TIME_SHIFT


def ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The ranges `start .. start + length`, end to end."""
    return np.repeat(starts - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum())


@dataclass(frozen=True)
class History:
    key: np.ndarray
    kind: np.ndarray
    item: np.ndarray
    amount: np.ndarray  # of money; 0 where it is not known
    basket_start: np.ndarray  # the first event of each order, or of each moment; then the number of events
    event_types: list[str]

    @staticmethod
    def write(shards: Iterable[pl.DataFrame], event_types: list[str], folder: Path) -> None:
        """Each shard of the table `sequences` is appended in turn, which keeps the keys in order."""
        written = 0

        def append(name: str, values: np.ndarray) -> None:
            with (folder / f"{name}.bin").open("ab") as file:
                file.write(values.astype(_ARRAYS[name]).data)

        for rows in filter(len, shards):
            key = _key(rows["client_index"].to_numpy(), rows["second"].to_numpy())
            kind = rows["event_type"].cast(pl.Enum(event_types)).to_physical().to_numpy()
            append("key", key)
            append("kind", kind)
            append("item", rows["item_index"].to_numpy())
            append("amount", rows["amount"].to_numpy())
            basket = [key, kind, *([rows["basket"].to_numpy()] if "basket" in rows.columns else [])]
            opens = np.any([part[1:] != part[:-1] for part in basket], 0)
            append("basket_start", written + np.flatnonzero(np.r_[True, opens]))
            written += len(rows)
        if not written:
            raise UbpError("None of the customers to embed has an event. Do their ids match those in the log?")
        append("basket_start", np.array([written]))
        write_json(folder / "event_types.json", event_types)

    @classmethod
    def open(cls, folder: Path) -> "History":
        arrays = {name: np.asarray(np.memmap(folder / f"{name}.bin", kind, "r")) for name, kind in _ARRAYS.items()}
        return cls(event_types=read_json(folder / "event_types.json"), **arrays)

    def before(self, customers: np.ndarray | pl.Series, cutoff: date | pl.Series) -> "Spans":
        """All that these customers, given by their `client_index`, did before one cut-off or before one each."""
        indexes = np.asarray(customers)
        days = (cutoff - EPOCH).days if isinstance(cutoff, date) else cutoff.cast(pl.Int64).to_numpy()
        seconds = np.zeros(len(indexes), np.int64) + days * SECONDS_PER_DAY
        return Spans(self, indexes, seconds, self.position(indexes, -_TIME_SHIFT), self.position(indexes, seconds))

    def of(self, snapshots: pl.DataFrame) -> "Spans":
        return self.before(snapshots["client_index"], snapshots["cutoff"])

    def chunks(self, snapshots: pl.DataFrame) -> list[pl.DataFrame]:
        """The snapshots, in groups that have a bounded number of rows and of events."""
        chunk = np.cumsum(self.of(snapshots).lengths + _EVENTS_PER_CHUNK // _ROWS_PER_CHUNK) // _EVENTS_PER_CHUNK
        return snapshots.with_columns(chunk=chunk).partition_by("chunk", include_key=False)

    def position(self, customers: np.ndarray, seconds: np.ndarray | int) -> np.ndarray:
        """Where each customer's events from that second on begin."""
        keys = _key(customers, seconds)
        order, found = keys.argsort(), np.empty(len(keys), np.int64)
        found[order] = np.searchsorted(self.key, keys[order])  # in order, each search finds its pages in the cache
        return found

    def second(self, places: np.ndarray) -> np.ndarray:
        return (self.key[places] & ((1 << _TIME_BITS) - 1)) - _TIME_SHIFT

    def is_type(self, places: np.ndarray | slice, types: Sequence[str]) -> np.ndarray:
        return np.isin(self.event_types, types)[self.kind[places]]


@dataclass(frozen=True)
class Spans:
    """A row for each customer at a cut-off, with the first and one past the last of their events in the history."""

    history: History
    customer: np.ndarray
    cutoff: np.ndarray  # in seconds
    start: np.ndarray
    end: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> "Spans":
        return Spans(self.history, self.customer[rows], self.cutoff[rows], self.start[rows], self.end[rows])

    @property
    def lengths(self) -> np.ndarray:
        return np.asarray(self.end - self.start)

    def following(self, days: int) -> "Spans":
        """The same customers' events in so many days from their cut-offs."""
        end = self.history.position(self.customer, self.cutoff + days * SECONDS_PER_DAY)
        return replace(self, start=self.end, end=end)

    def events(self, types: Sequence[str] | None = None) -> "Events":
        every = Events(self, np.arange(len(self.start)).repeat(self.lengths), ranges(self.start, self.lengths))
        return every if types is None else every.where(self.history.is_type(every.place, types))

    def decayed_counts(self, half_life_days: float, items: int, event_type: str | None = None) -> sparse.csr_array:
        """Rows by items: each event counts a half for every half-life of its age.

        Without an `event_type`, every sign of interest counts, which a return is not.
        """
        types = [event_type] if event_type else [name for name in self.history.event_types if name != "return"]
        events = self.events(types)
        return events.by_item(np.exp2(-events.age_seconds / (half_life_days * SECONDS_PER_DAY)), items)


@dataclass(frozen=True)
class Events:
    """Some spans' events, end to end. Each has its `row` among the spans, and its `place` in the history."""

    spans: Spans
    row: np.ndarray
    place: np.ndarray

    @property
    def kind(self) -> np.ndarray:
        return self.spans.history.kind[self.place]

    @property
    def item(self) -> np.ndarray:
        return self.spans.history.item[self.place]

    @property
    def amount(self) -> np.ndarray:
        return self.spans.history.amount[self.place]

    @property
    def date(self) -> np.ndarray:
        """In days since 1970."""
        return self.spans.history.second(self.place) // SECONDS_PER_DAY

    @property
    def age_seconds(self) -> np.ndarray:
        return (self.spans.cutoff[self.row] - self.spans.history.second(self.place)).astype(np.float32)

    def where(self, chosen: np.ndarray) -> "Events":
        return Events(self.spans, self.row[chosen], self.place[chosen])

    def totals(self, values: np.ndarray | None = None) -> np.ndarray:
        """For each row. By default, the number of its events."""
        return np.bincount(self.row, values, len(self.spans.start))

    def by_item(self, weights: np.ndarray, items: int) -> sparse.csr_array:
        """Rows by items, with an entry for each event."""
        starts = np.searchsorted(self.row, np.arange(len(self.spans.start) + 1)).astype(np.int32)
        return sparse.csr_array((weights, self.item, starts), (len(starts) - 1, items))
