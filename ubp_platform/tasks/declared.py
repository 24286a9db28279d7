"""A task that is declared in the settings, or `spend`: whom it is about, what it counts, and its features."""

from difflib import get_close_matches
from functools import lru_cache

import numpy as np
import polars as pl
from scipy import sparse

from ubp_platform.config.source import OwnTask
from ubp_platform.errors import UbpError
from ubp_platform.features.customers import Features, Past, take_rows
from ubp_platform.features.dataset import Dataset
from ubp_platform.features.pairs import pair_features
from ubp_platform.features.shop_statistics import ShopStatistics
from ubp_platform.history.timeline import SECONDS_PER_DAY
from ubp_platform.history.visits import PURCHASE, events_before
from ubp_platform.schema import EVENT_NAMES, ORDER_EVENTS
from ubp_platform.sources.ids import respell
from ubp_platform.tasks.shop import Shop

PAST_WINDOWS = (1, 4, 16)


def named_items(data: Dataset, products: list[str], categories: list[str]) -> np.ndarray:
    """For each item, whether it is one of the products or in one of the categories, all of which must exist."""
    items, products = data.items, respell(products, data.warehouse.config.source.product_ids)
    for kind, wanted in (("product", products), ("category", categories)):
        if unknown := set(wanted) - set(items[kind].filter(items[kind].is_in(wanted))):
            raise not_found(kind, sorted(unknown), items[kind])
    return (items["product"].is_in(products) | items["category"].is_in(categories)).fill_null(False).to_numpy()


def not_found(kind: str, unknown: list[str], known: pl.Series) -> UbpError:
    spellings = {name.casefold(): name for name in known.drop_nulls().unique()}
    near = get_close_matches(unknown[0].casefold(), spellings, n=1)
    hint = f"Did you mean {spellings[near[0]]!r}?" if near else "The table products lists them."
    if not spellings:
        hint = f"No column is set as {kind}."
    return UbpError(f"The data has no {kind} {', '.join(map(repr, unknown))}. {hint}")


class DeclaredTask:
    def __init__(self, shop: Shop, task: OwnTask) -> None:
        self.shop, self.task, self.has_label = shop, task, bool(task.products or task.categories)
        self.counts = named_items(shop.data, task.products, task.categories) | (not self.has_label)  # for each item
        members = sparse.csr_array(self.counts[:, None].astype(np.float32))
        self._label_facts = lru_cache(1)(lambda market: market.describe(members))

    def daily(self, clients: pl.DataFrame) -> sparse.csr_array:
        """Clients by the shop's days: what the task measures. The amount of purchases is net of returns."""
        history, calendar = self.shop.data.history, self.shop.calendar
        rows, events = events_before(history, clients["client_index"].to_numpy(), calendar.open_dates[-1])
        event_type = EVENT_NAMES.get(self.task.event, self.task.event)
        is_net = (event_type, self.task.measure) == ("purchase", "amount")
        is_of_type = np.isin(history.event_types, ORDER_EVENTS if is_net else event_type)
        kept = is_of_type[history.kind[events]] & self.counts[history.item[events]]
        rows, events = rows[kept], events[kept]
        values = history.amount[events].astype(float) if self.task.measure == "amount" else np.ones(len(events))
        values = abs(values) if event_type == "return" else values
        days = calendar.days(history.second(events) // SECONDS_PER_DAY).clip(0)
        return sparse.csr_array((values, (rows, days)), (len(clients), calendar.today))

    def eligible(self, past: Past) -> np.ndarray:
        """The rows of the clients that the task is about."""
        counted = (past.visits.kind == PURCHASE) | (self.task.who == "all")
        dates = self.shop.calendar.open_dates
        age_days = dates[past.cutoff] - dates[past.visits.day.clip(0)]
        return np.unique(past.visits.client[counted & (age_days <= (self.task.active_within_days or np.inf))])

    def features(self, market: ShopStatistics, past: Past, daily: sparse.csr_array, rows: np.ndarray) -> Features:
        """With the client's own past of what is measured; and `scale`, a first guess at an amount or a count."""
        if self.has_label:
            features = pair_features(market, self._label_facts(market), past, rows, np.zeros_like(rows))
        else:
            features = take_rows(market.client_features(past), rows)
        known = past.age[np.searchsorted(past.visits.client, rows)] / past.horizon_days
        for windows in PAST_WINDOWS:
            total = daily[:, max(0, past.cutoff - windows * past.horizon_days) : past.cutoff].sum(1)[rows]
            features[f"total_of_{windows}"] = total
            features[f"mean_of_{windows}"] = total.clip(0) / (np.minimum(known, windows) + 1)
        if self.task.measure != "any":
            # Half of it is the rate over their whole life, which a first order alone says little of.
            life = daily[:, : past.cutoff][rows]
            days = np.diff(life.indptr).clip(1)
            rate = life.sum(1).clip(0) * (1 - 0.5 / days) / (known + 45 / past.horizon_days)
            features["scale"] = 0.5 + rate / 2 + (features["mean_of_4"] + features["mean_of_16"]) / 4
        return features
