"""What tasks read: a shop as it stood on a date, and on each day before that."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np
import polars as pl
from scipy import sparse

from ubp_platform.features.customers import Catalogue, Past
from ubp_platform.features.dataset import Dataset
from ubp_platform.features.linear import indicator
from ubp_platform.features.shop_statistics import ShopStatistics
from ubp_platform.forecasting.outlook import Outlook
from ubp_platform.forecasting.seasons import own_season
from ubp_platform.history.calendar import Calendar
from ubp_platform.history.timeline import DAY, EPOCH
from ubp_platform.history.visits import PURCHASE, Visits, kind_of
from ubp_platform.methods.network_scores import Networks
from ubp_platform.threads import in_threads

MAX_CLIENTS, MAX_EVENTS = 60_000, 2_500_000  # of a sample
MIN_REQUESTED = 1_000  # with fewer requested customers than this, the others are learned from as well
PAIRS_PER_CHUNK = 1_600_000  # with fewer, the threads wait for each other at Python's lock

Result = TypeVar("Result")
Embed = Callable[[pl.DataFrame], np.ndarray]  # from snapshots to their vectors


class Sample(NamedTuple):
    customers: pl.DataFrame
    visits: Visits

    def some(self, count: int, seed: int) -> pl.DataFrame:
        return self.customers.sample(min(count, len(self.customers)), seed=seed).sort("client_id")


class Shop:
    """It has no event from `as_of` on. Its shop-wide facts come from the `visits` of a bounded `panel` of customers."""

    def __init__(
        self, data: Dataset, as_of: date, networks: Networks | None = None, embed: Embed | None = None
    ) -> None:
        self.data, self.as_of, self.seed = data, as_of, data.config.seed
        self.networks, self.embed = networks or Networks(), embed
        self.panel = self._draw(self.seed)
        purchases = data.history.before(self.panel["client_index"], as_of).events(["purchase"])
        dates = pl.DataFrame({"row": purchases.row, "date": purchases.date}).unique()["date"].to_numpy()
        first = (min(data.timeline.first_day, as_of) - EPOCH).days
        self.calendar = Calendar.of(dates.clip(first), first, as_of)
        self.today = self.calendar.today
        self.visits = self.read(self.panel)
        self._kept: dict[object, Any] = {}
        self.catalogue = Catalogue(
            price=data.items["price"].cast(pl.Float32).fill_null(0).to_numpy(),
            text=np.ascontiguousarray(data.item_text),
            category=self.labels("category"),
            kinds=sorted({PURCHASE, *map(kind_of, data.item_vectors.event_types)}),
        )

    @cached_property
    def sample(self) -> Sample:
        """Whom the trees learn from. They are drawn apart, so that they are in the panel as often as anyone is."""
        customers = self._draw(self.seed + 1)
        return Sample(customers, self.visits if customers.equals(self.panel) else self.read(customers))

    @cached_property
    def outlook(self) -> Outlook:
        return Outlook(self.data.warehouse, self.as_of)

    def change_since(self, day: int, horizon_days: int) -> tuple[float, float]:
        """How many times as much a buyer will order in the next horizon as in the one from that day; and spend."""
        return self.outlook.change_since(*self.window(day, horizon_days), horizon_days)

    def window(self, day: int, days: int) -> tuple[date, date]:
        return self.calendar.date(day), self.calendar.date(min(day + days, self.today))

    def own_season(
        self, daily: sparse.csr_array, orders: np.ndarray, lately: int, days: int, ahead: tuple[int, int]
    ) -> np.ndarray:
        """Of labels whose `daily` orders these are, among all `orders`: from the days from `lately` to some `ahead`."""

        def counts(start: date, end: date) -> tuple[np.ndarray, float]:
            window = slice(self.calendar.day(start), self.calendar.day(end))
            return daily[window].sum(0), orders[window].sum()

        coming = self.as_of + ahead[0] * DAY, self.as_of + ahead[1] * DAY
        return own_season(counts, self.calendar.date(0), self.as_of, self.window(lately, days), coming)

    def kept(self, key: object, compute: Callable[[], Result]) -> Result:
        """For what a task needs more than once."""
        if key not in self._kept:
            self._kept[key] = compute()
        result: Result = self._kept[key]
        return result

    def on(self, day: date) -> "Shop":
        return Shop(self.data, day, self.networks, self.embed)

    def now(self, horizon_days: int) -> "Cutoff":
        return self.kept(("now", horizon_days), lambda: Cutoff(self, self.today, horizon_days))

    def read(self, customers: pl.DataFrame) -> Visits:
        return Visits.read(self.data.history, customers["client_index"].to_numpy(), self.calendar, len(self.data.items))

    def labels(self, attribute: str) -> sparse.csr_array:
        """Items by every value of `product`, `category` or `price`."""

        def compute() -> sparse.csr_array:
            values = self.data.items[attribute].rank("dense").cast(pl.Int64).fill_null(0).to_numpy()
            return indicator(values - 1, int(values.max()))

        return self.data.cached(("labels", attribute), compute)

    def _draw(self, seed: int) -> pl.DataFrame:
        known = self.data.clients.filter(pl.col("first_event_at") < self.as_of)
        if known["is_requested"].sum() >= MIN_REQUESTED:
            known = known.filter("is_requested")
        drawn = known.select("client_id", "client_index").sample(fraction=1, shuffle=True, seed=seed).head(MAX_CLIENTS)
        events = self.data.history.before(drawn["client_index"], self.as_of).lengths
        return drawn.filter(events.cumsum() - events < MAX_EVENTS).sort("client_id")


@dataclass(frozen=True)
class Cutoff:
    """One day of a shop's calendar. Each part is worked out when it is first asked for."""

    shop: Shop
    day: int
    horizon_days: int

    @property
    def date(self) -> date:
        return self.shop.calendar.date(self.day)

    @cached_property
    def statistics(self) -> ShopStatistics:
        return ShopStatistics(self.past_of(self.shop.visits))

    @cached_property
    def past(self) -> Past:
        """The sample's."""
        visits = self.shop.sample.visits
        return self.statistics.past if visits is self.shop.visits else self.past_of(visits)

    def bought_next(self, days: int | None = None) -> sparse.csr_array:
        """The sample by items: on how many days of the horizon each was bought."""
        return self.shop.sample.visits.bought(self.day, self.day + (days or self.horizon_days))

    def past_of(self, visits: Visits) -> Past:
        attributes = self.shop.data.attributes.features(visits.customers, self.date)
        return Past(visits, self.day, self.horizon_days, self.shop.catalogue, attributes)

    def for_each_chunk(
        self, customers: pl.DataFrame, work: Callable[[pl.DataFrame, Past], Result], labels: int = 1
    ) -> list[Result]:
        """Any customers, in order and side by side, a bounded number of pairs and of events at a time."""
        parts = self.shop.data.history.chunks(self.shop.data.snapshots_at(customers, self.date))
        chunks = [chunk for part in parts for chunk in part.iter_slices(max(1, PAIRS_PER_CHUNK // labels))]
        return in_threads(lambda chunk: work(chunk, self.past_of(self.shop.read(chunk))), chunks)
