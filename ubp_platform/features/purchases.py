"""Each snapshot's purchases of products, one customer at a time: what the product-ranking blocks read."""

from datetime import date
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy import sparse

from ubp_platform.features.dataset import Dataset

MAX_EVENTS = 5_000  # that are looked through for one customer
MAX_KNOWN_CLIENTS = 100_000
POPULARITY_HALF_LIFE_DAYS, USUAL_HALF_LIFE_DAYS = 7, 60
MIN_POPULARITY = 0.1  # of a product that nobody has bought lately
PRIOR_BUYERS = 5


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
        past = data.history.of(snapshots)
        self.cutoff, self.start, self.now = past.cutoff, past.start, past.end
        self.next = past.following(data.config.time.horizon_days)

    def first(self, row: int) -> Bought:
        return self._between(self.start[row], min(self.now[row], self.start[row] + MAX_EVENTS))

    def past(self, row: int) -> Bought:
        return self._between(self.start[row], self.now[row])

    def future(self, row: int) -> Bought:
        return self._between(self.next.start[row], self.next.end[row])

    def past_and_future(self, row: int) -> Bought:
        future = self.future(row)
        room = max(0, MAX_EVENTS - (self.next.end[row] - self.next.start[row]))
        past = self._between(max(self.start[row], self.now[row] - room), self.now[row])
        return Bought(np.r_[past.items, future.items], np.r_[past.seconds, future.seconds])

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


def purchase_counts(data: Dataset, clients: np.ndarray, cutoff: date, half_life_days: float) -> sparse.csr_array:
    """Customers by items, decayed."""
    counts = data.history.before(clients, cutoff).decayed_counts(half_life_days, len(data.items), "purchase")
    counts.sum_duplicates()
    counts.eliminate_zeros()
    return counts


def bought_next(data: Dataset, clients: np.ndarray, cutoff: date, horizon_days: int) -> sparse.csr_array:
    """Customers by items: 1 for a product bought in the horizon from the cut-off."""
    events = data.history.before(clients, cutoff).following(horizon_days).events(["purchase"])
    products = events.where(data.is_product[events.item])
    return products.by_item(np.ones(len(products.row), np.float32), len(data.items)).sign()


def known_buyers(data: Dataset, cutoff: date) -> pl.DataFrame:
    """A sorted sample of those who had bought by the cut-off."""
    known = data.clients.filter(pl.col("first_purchase_at") < cutoff)
    return known.gather_every(len(known) // MAX_KNOWN_CLIENTS + 1).sort("client_index")


def popularity(data: Dataset, cutoff: date, half_life_days: float = POPULARITY_HALF_LIFE_DAYS) -> np.ndarray:
    """For each item: about how many bought it lately."""
    buyers = known_buyers(data, cutoff)["client_index"].to_numpy()
    return np.asarray(purchase_counts(data, buyers, cutoff, half_life_days).log1p().sum(0))


def log_popularity(data: Dataset, cutoff: date) -> np.ndarray:
    return np.log(popularity(data, cutoff) + MIN_POPULARITY, dtype=np.float32)


def sales_signals(data: Dataset, cutoff: date) -> list[np.ndarray]:
    """Logarithms of each item's popularity lately and usually, and their difference: high if it has begun to sell."""
    lately, usually = log_popularity(data, cutoff), np.log1p(popularity(data, cutoff, USUAL_HALF_LIFE_DAYS))
    return [each[None].astype(np.float32) for each in (lately, usually, lately - usually)]


def repeat_rates(data: Dataset, cutoff: date) -> np.ndarray:
    """For each item: the share of its buyers who bought it again, drawn towards the shop's."""
    counts = purchase_counts(data, known_buyers(data, cutoff)["client_index"].to_numpy(), cutoff, np.inf)
    buyers, repeaters = (counts > 0).sum(0), (counts > 1).sum(0)
    usual = (repeaters.sum() + 1) / (buyers.sum() + 1)
    return np.asarray((repeaters + PRIOR_BUYERS * usual) / (buyers + PRIOR_BUYERS), np.float32)
