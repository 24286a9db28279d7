"""A shop as it stood on a date: its calendar, its catalogue, and bounded samples of its clients' visits."""

from collections.abc import Callable
from datetime import date
from functools import cached_property

import numpy as np
import polars as pl
from scipy import sparse

from ubp_platform.features.customers import Catalogue, Past
from ubp_platform.features.dataset import Dataset
from ubp_platform.features.linear import indicator
from ubp_platform.features.shop_statistics import ShopStatistics
from ubp_platform.history.calendar import EPOCH, Calendar
from ubp_platform.history.timeline import SECONDS_PER_DAY
from ubp_platform.history.visits import PURCHASE, Visits, events_before, kind_of
from ubp_platform.threads import Result, in_threads

MAX_CLIENTS, MAX_EVENTS = 60_000, 2_500_000  # of a sample
MIN_REQUESTED = 1_000  # with fewer requested clients than this, the others are learned from as well
PAIRS_PER_CHUNK = 1_600_000  # with fewer, the threads wait for each other at Python's lock


class Shop:
    def __init__(self, data: Dataset, as_of: date) -> None:
        self.data, self.as_of, history = data, as_of, data.history
        self.sample = self._draw(data.config.seed)
        rows, events = events_before(history, self.sample["client_index"].to_numpy(), (as_of - EPOCH).days)
        bought = np.equal(history.event_types, "purchase")[history.kind[events]]
        dates = pl.DataFrame({"row": rows[bought], "date": history.second(events[bought]) // SECONDS_PER_DAY}).unique()
        first = (min(data.timeline.first_day, as_of) - EPOCH).days
        self.calendar = Calendar.of(dates["date"].to_numpy().clip(first), first, as_of)
        self.today, self.visits = self.calendar.today, self.read(self.sample)
        self.catalogue = Catalogue(
            price=data.items["price"].cast(pl.Float32).fill_null(0).to_numpy(),
            text=np.ascontiguousarray(data.item_text),
            category=self.labels("category"),
            kinds=sorted({PURCHASE, *map(kind_of, data.item_vectors.event_types)}),
        )

    @cached_property
    def learners(self) -> tuple[pl.DataFrame, Visits]:
        """Whom the trees learn from. A sample of its own, so that they are in the market's as often as anyone is."""
        sample = self._draw(self.data.config.seed + 1)
        return sample, self.visits if sample.equals(self.sample) else self.read(sample)

    def read(self, clients: pl.DataFrame) -> Visits:
        return Visits.read(self.data.history, clients["client_index"].to_numpy(), self.calendar, len(self.data.items))

    def labels(self, attribute: str) -> sparse.csr_array:
        """Items by every value of `product`, `category` or `price`."""
        values = self.data.items[attribute].rank("dense").cast(pl.Int64).fill_null(0).to_numpy()
        return indicator(values - 1, int(values.max()))

    def market(self, cutoff: int, horizon_days: int) -> ShopStatistics:
        return ShopStatistics(Past(self.visits, cutoff, horizon_days, self.catalogue))

    def past(self, market: ShopStatistics, visits: Visits) -> Past:
        """These visits, as they stood at the market's cut-off."""
        own = market.past
        return own if visits is self.visits else Past(visits, own.cutoff, own.horizon_days, self.catalogue)

    def for_each_chunk(
        self,
        market: ShopStatistics,
        clients: pl.DataFrame,
        work: Callable[[pl.DataFrame, Past], Result],
        labels: int = 1,
    ) -> list[Result]:
        """The clients in order and side by side, a bounded number of pairs and of events at a time."""
        parts = self.data.history.chunks(self.data.snapshots_at(clients, self.as_of))
        chunks = [chunk for part in parts for chunk in part.iter_slices(max(1, PAIRS_PER_CHUNK // labels))]
        return in_threads(lambda chunk: work(chunk, self.past(market, self.read(chunk))), chunks)

    def _draw(self, seed: int) -> pl.DataFrame:
        known = self.data.clients.filter(pl.col("first_event_at") < self.as_of)
        if known["is_requested"].sum() >= MIN_REQUESTED:
            known = known.filter("is_requested")
        drawn = known.select("client_id", "client_index").sample(fraction=1, shuffle=True, seed=seed).head(MAX_CLIENTS)
        history, clients = self.data.history, drawn["client_index"].to_numpy()
        events = history.position(clients, (self.as_of - EPOCH).days * SECONDS_PER_DAY) - history.position(clients)
        return drawn.filter(events.cumsum() - events < MAX_EVENTS).sort("client_id")
