"""Each snapshot's purchases of products, one client at a time: what the product-ranking blocks read."""

from typing import NamedTuple

import numpy as np
import polars as pl

from ubp_platform.features.dataset import Dataset
from ubp_platform.features.history import seconds_of
from ubp_platform.timeline import SECONDS_PER_DAY

MAX_EVENTS = 5_000  # that are looked through for one client


class Bought(NamedTuple):
    """Oldest first."""

    items: np.ndarray
    seconds: np.ndarray

    def latest(self, count: int) -> np.ndarray:
        """The latest distinct items, newest first. The basket that only partly fits is thinned evenly."""
        places = np.sort(np.unique(self.items[::-1], return_index=True)[1])
        items, seconds = self.items[::-1][places], self.seconds[::-1][places]
        if len(items) <= count:
            return items
        whole, basket = items[seconds > seconds[count - 1]], items[seconds == seconds[count - 1]]
        room = count - len(whole)
        return np.r_[whole, basket[np.arange(room) * len(basket) // room]]


class Purchases:
    def __init__(self, data: Dataset, snapshots: pl.DataFrame) -> None:
        self.history, self.is_product = data.history, data.is_product
        self.is_purchase = np.equal(data.history.event_types, "purchase")
        clients, self.cutoff = snapshots["client_index"].to_numpy(), seconds_of(snapshots["cutoff"])
        self.start, self.now = data.history.position(clients), data.history.position(clients, self.cutoff)
        self.end = data.history.position(clients, self.cutoff + data.config.time.horizon_days * SECONDS_PER_DAY)

    def first(self, row: int) -> Bought:
        return self._between(self.start[row], min(self.now[row], self.start[row] + MAX_EVENTS))

    def past(self, row: int) -> Bought:
        return self._between(self.start[row], self.now[row])

    def future(self, row: int) -> Bought:
        return self._between(self.now[row], self.end[row])

    def past_and_future(self, row: int) -> Bought:
        return self._between(self.start[row], self.end[row])

    def _between(self, start: int, end: int) -> Bought:
        events = np.arange(max(start, end - MAX_EVENTS), end)
        events = events[self.is_purchase[self.history.kind[events]] & self.is_product[self.history.item[events]]]
        return Bought(self.history.item[events], self.history.second(events))


def padded(lists: list[np.ndarray]) -> np.ndarray:
    """Arrays of one rank, stacked, each filled out with zeros to the size of the largest."""
    stacked = np.zeros((len(lists), *np.max([each.shape for each in lists], 0).clip(1)), lists[0].dtype)
    for row, each in enumerate(lists):
        stacked[row][tuple(map(slice, each.shape))] = each
    return stacked
