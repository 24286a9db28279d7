"""Every client's events as sorted, memory-mapped arrays. History at any cut-off is a slice of them."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from scipy import sparse

from ubp_platform.errors import UbpError
from ubp_platform.files import read_json, write_json
from ubp_platform.history.timeline import SECONDS_PER_DAY
from ubp_platform.warehouse.engine import Warehouse

# A key holds the client in its high bits and the second, shifted to be positive, in its low ones.
_TIME_BITS = 34
_TIME_SHIFT = 1 << 32
_ARRAYS = {"key": "<i8", "kind": "<i4", "item": "<i4", "amount": "<f4", "basket_start": "<i8"}
_EVENTS_PER_CHUNK, _ROWS_PER_CHUNK = 4_000_000, 16_000


def seconds_of(cutoffs: pl.Series) -> np.ndarray:
    return cutoffs.cast(pl.Int64).to_numpy() * SECONDS_PER_DAY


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
    basket_start: (
        np.ndarray
    )  # the first event of each run with one client, time, kind and order; then the number of events
    event_types: list[str]

    @staticmethod
    def write(warehouse: Warehouse, folder: Path) -> None:
        """Each shard's sequences are appended in turn, which keeps the keys in order."""
        written, event_types = 0, warehouse.read("event_counts")["event_type"].unique().sort().to_list()

        def append(name: str, values: np.ndarray) -> None:
            with (folder / f"{name}.bin").open("ab") as file:
                file.write(values.astype(_ARRAYS[name]).data)

        for rows in filter(len, (warehouse.read("sequences", shard) for shard in warehouse.shards)):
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
            raise UbpError("None of the clients to embed has an event. Do their ids match those in the log?")
        append("basket_start", np.array([written]))
        write_json(folder / "event_types.json", event_types)

    @classmethod
    def open(cls, folder: Path) -> "History":
        arrays = {name: np.asarray(np.memmap(folder / f"{name}.bin", kind, "r")) for name, kind in _ARRAYS.items()}
        return cls(event_types=read_json(folder / "event_types.json"), **arrays)

    def chunks(self, snapshots: pl.DataFrame) -> list[pl.DataFrame]:
        """The snapshots, in groups that have a bounded number of rows and of events."""
        clients = snapshots["client_index"].to_numpy()
        events = self.position(clients, seconds_of(snapshots["cutoff"])) - self.position(clients)
        chunk = np.cumsum(events + _EVENTS_PER_CHUNK // _ROWS_PER_CHUNK) // _EVENTS_PER_CHUNK
        return snapshots.with_columns(chunk=chunk).partition_by("chunk", include_key=False)

    def position(self, clients: np.ndarray, seconds: np.ndarray | int = -_TIME_SHIFT) -> np.ndarray:
        """Where each client's events from that second on begin: by default, all of them."""
        keys = _key(clients, seconds)
        order, found = keys.argsort(), np.empty(len(keys), np.int64)
        found[order] = np.searchsorted(self.key, keys[order])  # in order, each search finds its pages in the cache
        return found

    def second(self, events: np.ndarray) -> np.ndarray:
        return (self.key[events] & ((1 << _TIME_BITS) - 1)) - _TIME_SHIFT

    def decayed_counts(
        self, clients: np.ndarray, cutoff: int, half_life_days: float, items: int, event_type: str | None = None
    ) -> sparse.csr_array:
        """Clients by items: each event before the cut-off counts a half for every half-life of its age.

        Without an `event_type`, every sign of interest counts, which a return is not.
        """
        starts = self.position(clients)
        lengths = self.position(clients, cutoff) - starts
        events = ranges(starts, lengths)
        is_counted = np.equal(self.event_types, event_type) if event_type else np.not_equal(self.event_types, "return")
        counted = is_counted[self.kind[events]]
        events, ends = events[counted], np.r_[0, np.cumsum(counted)][np.r_[0, np.cumsum(lengths)]]
        weights = np.exp2((self.second(events) - cutoff).astype(np.float32) / (half_life_days * SECONDS_PER_DAY))
        return sparse.csr_array((weights, self.item[events], ends), (len(clients), items))
