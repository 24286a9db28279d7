"""Every client's events as sorted, memory-mapped arrays. History at any cut-off is a slice of them."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from scipy import sparse

from ubp_platform.files import read_json, write_json
from ubp_platform.timeline import SECONDS_PER_DAY

# A key holds the client in its high bits and the second, shifted to be positive, in its low ones.
_TIME_BITS = 34
_TIME_SHIFT = 1 << 32


def seconds_of(cutoffs: pl.Series) -> np.ndarray:
    return cutoffs.cast(pl.Int64).to_numpy() * SECONDS_PER_DAY


def ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The ranges `start .. start + length`, end to end."""
    return np.repeat(starts - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum())


@dataclass(frozen=True)
class History:
    key: np.ndarray
    kind: np.ndarray
    item: np.ndarray
    basket_start: np.ndarray  # the first event of each run with one client, time and kind; then the number of events
    event_types: list[str]

    @staticmethod
    def write(sequences: pl.LazyFrame, folder: Path) -> None:
        event_types = sequences.select(pl.col("event_type").unique().sort()).collect()["event_type"].to_list()
        columns = sequences.select(
            key=pl.col("client_index").cast(pl.Int64) * (1 << _TIME_BITS) + pl.col("second") + _TIME_SHIFT,
            kind=pl.col("event_type").cast(pl.Enum(event_types)).to_physical().cast(pl.Int32),
            item="item_index",
        ).collect(engine="streaming")
        key, kind = columns["key"].to_numpy(), columns["kind"].to_numpy()
        opens_basket = np.r_[True, (key[1:] != key[:-1]) | (kind[1:] != kind[:-1]), True]
        np.save(folder / "basket_start.npy", np.flatnonzero(opens_basket))
        for column in columns:
            np.save(folder / f"{column.name}.npy", column.to_numpy())
        write_json(folder / "event_types.json", event_types)

    @classmethod
    def open(cls, folder: Path) -> "History":
        names = ("key", "kind", "item", "basket_start")
        key, kind, item, basket_start = (np.asarray(np.load(folder / f"{name}.npy", mmap_mode="r")) for name in names)
        return cls(key, kind, item, basket_start, read_json(folder / "event_types.json"))

    def position(self, clients: np.ndarray, seconds: np.ndarray | int = -_TIME_SHIFT) -> np.ndarray:
        """Where each client's events from that second on begin: by default, all of them."""
        return np.searchsorted(self.key, (clients.astype(np.int64) << _TIME_BITS) + seconds + _TIME_SHIFT)

    def second(self, events: np.ndarray) -> np.ndarray:
        return (self.key[events] & ((1 << _TIME_BITS) - 1)) - _TIME_SHIFT

    def decayed_counts(
        self, clients: np.ndarray, cutoff: int, half_life_days: float, items: int, event_type: str | None = None
    ) -> sparse.csr_array:
        """Clients by items: each event before the cut-off counts a half for every half-life of its age."""
        starts = self.position(clients)
        lengths = self.position(clients, cutoff) - starts
        events = ranges(starts, lengths)
        weights = np.exp2((self.second(events) - cutoff).astype(np.float32) / (half_life_days * SECONDS_PER_DAY))
        if event_type:
            weights *= np.equal(self.event_types, event_type)[self.kind[events]]
        return sparse.csr_array((weights, self.item[events], np.r_[0, np.cumsum(lengths)]), (len(clients), items))
