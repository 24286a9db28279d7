"""Every customer's events as sorted, memory-mapped arrays. `History.before` is the one way to slice them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date
from itertools import chain
from pathlib import Path

import numpy as np
import polars as pl
from scipy import sparse

from ubp_platform.errors import UbpError
from ubp_platform.files import read_json, write_json
from ubp_platform.history.timeline import EPOCH, SECONDS_PER_DAY
from ubp_platform.schema import CORRECTIONS, MAX_CLIENTS

# A key holds the customer in its high bits and the second, shifted to be positive, in its low ones.
_TIME_BITS = 34
_TIME_SHIFT = 1 << 32
_ARRAYS = {"key": "<u8", "kind": "<i4", "item": "<i4", "amount": "<f4", "basket_start": "<i8"}
_OF_LINKS = {"known_on": "<i4", "link_key": "<u8", "link_copy": "<i8"}  # only where some event was linked late
_EVENTS_PER_CHUNK, _ROWS_PER_CHUNK = 4_000_000, 16_000


def _key(clients: np.ndarray, seconds: np.ndarray | int) -> np.ndarray:
    return (clients.astype(np.uint64) << _TIME_BITS) + np.asarray(seconds + _TIME_SHIFT, np.uint64)


def ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The ranges `start .. start + length`, end to end."""
    return np.repeat(starts - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum())


@dataclass(frozen=True)
class History:
    """An event may be tied to its customer only later, as by a log-in. So that a cut-off before that does not see it,
    the customers' own events are followed by a *copy* for each such link: the customer as they were known until then.
    """

    key: np.ndarray
    kind: np.ndarray
    item: np.ndarray
    amount: np.ndarray  # of money; 0 where it is not known
    basket_start: np.ndarray  # the first event of each order, or of each moment; then the number of events
    event_types: list[str]
    known_on: np.ndarray | None = None  # the day of each event's link, or 0
    link_key: np.ndarray | None = None  # of each link's customer and day, in order
    link_copy: np.ndarray | None = None  # what stands for the customer in the keys of its copy

    @staticmethod
    def write(shards: list[pl.LazyFrame], event_types: list[str], folder: Path) -> None:
        """Each shard of the table `sequences` is appended in turn, which keeps the keys in order."""
        written, links = 0, _late_links(shards)

        def append(name: str, values: np.ndarray) -> None:
            with (folder / f"{name}.bin").open("ab") as file:
                file.write(values.astype((_ARRAYS | _OF_LINKS)[name]).data)

        for rows in filter(len, chain(map(pl.LazyFrame.collect, shards), _copies(shards, links))):
            key = _key(rows["client_index"].to_numpy(), rows["second"].to_numpy())
            kind = rows["event_type"].cast(pl.Enum(event_types)).to_physical().to_numpy()
            append("key", key)
            append("kind", kind)
            append("item", rows["item_index"].to_numpy())
            append("amount", rows["amount"].to_numpy())
            if len(links):
                append("known_on", rows["known_on"].fill_null(0).to_numpy())
            basket = [key, kind, *([rows["basket"].to_numpy()] if "basket" in rows.columns else [])]
            opens = np.any([part[1:] != part[:-1] for part in basket], 0)
            append("basket_start", written + np.flatnonzero(np.r_[True, opens]))
            written += len(rows)
        if not written:
            raise UbpError("None of the customers to embed has an event. Do their ids match those in the log?")
        append("basket_start", np.array([written]))
        if len(links := links.sort("client_index", "until")):
            append("link_key", _key(links["client_index"].to_numpy(), links["until"].to_numpy() * SECONDS_PER_DAY))
            append("link_copy", links["copy"].to_numpy())
        write_json(folder / "event_types.json", event_types)

    @classmethod
    def open(cls, folder: Path) -> "History":
        kinds = _ARRAYS | (_OF_LINKS if (folder / "link_key.bin").exists() else {})
        arrays = {name: np.asarray(np.memmap(folder / f"{name}.bin", kind, "r")) for name, kind in kinds.items()}
        return cls(event_types=read_json(folder / "event_types.json"), **arrays)

    @property
    def size(self) -> int:
        """The number of events, without the copies."""
        return int(self.position(np.array([MAX_CLIENTS]), -_TIME_SHIFT)[0])

    def before(self, customers: np.ndarray | pl.Series, cutoff: date | pl.Series) -> "Spans":
        """All that these customers, given by their `client_index`, did before one cut-off or before one each."""
        indexes = np.asarray(customers)
        days = (cutoff - EPOCH).days if isinstance(cutoff, date) else cutoff.cast(pl.Int64).to_numpy()
        seconds = np.zeros(len(indexes), np.int64) + days * SECONDS_PER_DAY
        known = self.as_known(indexes, seconds)
        return Spans(self, indexes, seconds, self.position(known, -_TIME_SHIFT), self.position(known, seconds))

    def as_known(self, customers: np.ndarray, seconds: np.ndarray) -> np.ndarray:
        """The copy of each customer's next link, if they have one to come."""
        if self.link_key is None or self.link_copy is None:
            return customers
        keys = _key(customers, seconds)
        link = np.searchsorted(self.link_key, keys).clip(max=len(self.link_key) - 1)
        is_to_come = (self.link_key[link] >= keys) & (self.link_key[link] >> _TIME_BITS == keys >> _TIME_BITS)
        return np.where(is_to_come, self.link_copy[link], customers)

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

    def buyers_of(self, is_wanted: np.ndarray, since: date | None) -> np.ndarray:
        """The `client_index` of each who bought any of these items."""
        found, first = [], (since - EPOCH).days * SECONDS_PER_DAY if since else -_TIME_SHIFT
        for start in range(0, self.size, _EVENTS_PER_CHUNK):
            part = slice(start, min(start + _EVENTS_PER_CHUNK, self.size))
            places = start + np.flatnonzero(is_wanted[self.item[part]] & self.is_type(part, ["purchase"]))
            buyers = self.key[places[self.second(places) >= first]] >> _TIME_BITS
            found.append(buyers[np.diff(buyers, prepend=np.uint64(MAX_CLIENTS)) != 0])
        return np.concatenate(found)

    def second(self, places: np.ndarray) -> np.ndarray:
        return (self.key[places] & ((1 << _TIME_BITS) - 1)).view(np.int64) - _TIME_SHIFT

    def is_type(self, places: np.ndarray | slice, types: Sequence[str]) -> np.ndarray:
        return np.isin(self.event_types, types)[self.kind[places]]


def _late_links(shards: list[pl.LazyFrame]) -> pl.DataFrame:
    """`client_index` and the day `until`. Copies are numbered by shard and `turn`, as they are then written."""
    links = [pl.DataFrame(schema={"client_index": pl.Int32, "until": pl.Int64, "shard": pl.Int32})]
    for number, rows in enumerate(shards):
        if "known_on" in rows.collect_schema():
            found = rows.select("client_index", until=pl.col("known_on").cast(pl.Int64), shard=number)
            links.append(found.drop_nulls().unique().collect())
    turns = pl.concat(links).with_columns(turn=pl.col("until").rank("dense").over("client_index"))
    return turns.sort("shard", "turn", "client_index").with_columns(copy=pl.int_range(pl.len()) + MAX_CLIENTS)


def _copies(shards: list[pl.LazyFrame], links: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """A turn has one link of each customer, so no part is larger than its shard."""
    for (shard,), of_shard in links.group_by("shard", maintain_order=True):
        rows, until = shards[shard].collect(), pl.col("until")
        for turn in of_shard.partition_by("turn"):
            known = rows.join(turn, "client_index", maintain_order="left").filter(
                pl.col("second") < until * SECONDS_PER_DAY, pl.col("known_on").fill_null(0) < until
            )
            yield known.with_columns(client_index="copy")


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

    @property
    def awaits_link(self) -> np.ndarray:
        """Whether each row's customer has a link that is learned only from its cut-off on."""
        return np.asarray(self.history.as_known(self.customer, self.cutoff) != self.customer)

    def following(self, days: int) -> "Spans":
        """The same customers' events in so many days from their cut-offs."""
        start, end = (self.history.position(self.customer, self.cutoff + each * SECONDS_PER_DAY) for each in (0, days))
        return replace(self, start=start, end=end)

    def events(self, types: Sequence[str] | None = None) -> "Events":
        every = Events(self, np.arange(len(self.start)).repeat(self.lengths), ranges(self.start, self.lengths))
        return every if types is None else every.where(self.history.is_type(every.place, types))

    def decayed_counts(self, half_life_days: float, items: int, event_type: str | None = None) -> sparse.csr_array:
        """Rows by items: each event counts a half for every half-life of its age.

        Without an `event_type`, every sign of interest counts, which a return is not.
        """
        types = [event_type] if event_type else [name for name in self.history.event_types if name not in CORRECTIONS]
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
    def known_on(self) -> np.ndarray:
        """The date from whose end each is known to be its customer's."""
        linked = self.spans.history.known_on
        return self.date if linked is None else np.maximum(self.date, linked[self.place])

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
