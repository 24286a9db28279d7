"""What some customers had done by a cut-off: the features that need nobody else's events."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from ubp_platform.features.linear import ratio, unit_rows, weighted_sums
from ubp_platform.history.events import ranges
from ubp_platform.history.visits import ADJUSTMENT, BROWSE, CART, KINDS, PAID, PURCHASE, RETURN, Visits

HALF_LIVES_DAYS = (3, 10, 30, 100)
LONG_DAYS, SHORT_DAYS = 112, 10  # the half-lives of a customer's two item profiles
NEVER = 9999
DAYS_PER_MONTH = 30.44

Features = dict[str, np.ndarray]


@dataclass(frozen=True)
class Catalogue:
    """A row for each item."""

    price: np.ndarray  # its bucket, or 0
    text: np.ndarray
    category: sparse.csr_array
    kinds: list[int]  # of visit, that the model was fitted on

    @property
    def kinds_with_items(self) -> list[int]:
        return [kind for kind in self.kinds if kind not in (RETURN, ADJUSTMENT)]

    @property
    def kinds_of_signs(self) -> list[int]:
        """Those that come before a purchase."""
        return [kind for kind in self.kinds if kind in (CART, BROWSE)]


class Past:
    def __init__(
        self, visits: Visits, cutoff: int, horizon_days: int, catalogue: Catalogue, attributes: Features | None = None
    ) -> None:
        self.attributes = attributes or {}
        self.visits = visits.where(visits.known_day < cutoff)
        self.age = (cutoff - self.visits.day).astype(np.float32)
        self.cutoff, self.horizon_days, self.catalogue = cutoff, horizon_days, catalogue
        self.is_known = np.bincount(self.visits.client, minlength=visits.clients) > 0

    def decayed(self, contents: sparse.csr_array, half_life_days: float) -> sparse.csr_array:
        """From visits by anything to customers by it: the logarithm of a decayed count."""
        weights = np.exp2(-self.age / half_life_days) * (self.age <= 10 * half_life_days)
        counts = self.visits.by_client(weights) @ contents
        np.log1p(counts.data, out=counts.data)
        return counts

    @cached_property
    def long(self) -> sparse.csr_array:
        return self.decayed(self.visits.items, LONG_DAYS)

    @cached_property
    def short(self) -> sparse.csr_array:
        return self.decayed(self.visits.items, SHORT_DAYS)

    @cached_property
    def text(self) -> np.ndarray:
        return unit_rows(weighted_sums(self.long, self.catalogue.text))

    @cached_property
    def categories(self) -> sparse.csr_array:
        return (self.long @ self.catalogue.category).sorted_indices()

    @cached_property
    def activity(self) -> Features:
        features = {
            f"{KINDS[kind]}_{name}": values
            for kind in self.catalogue.kinds
            for name, values in self._activity(kind).items()
        }
        for kind in self.catalogue.kinds_of_signs:
            features |= {f"{KINDS[kind]}_{name}": values for name, values in self._intent(kind, features).items()}
        distinct, visits = np.diff(self.long.indptr), self.visits
        total = np.bincount(visits.client, np.diff(visits.items.indptr), visits.clients)
        features |= {"distinct_items": distinct, "repeat_share": 1 - ratio(distinct, total)}
        return {name: values.astype(np.float32) for name, values in features.items()} | self.attributes

    def _activity(self, kind: int) -> Features:
        visits, rows = self.visits, np.flatnonzero(self.visits.kind == kind)
        client, age, events = visits.client[rows], self.age[rows], visits.events[rows]
        counts = np.bincount(client, minlength=visits.clients)
        ends = np.cumsum(counts)

        def total(values: np.ndarray) -> np.ndarray:
            return np.bincount(client, values, visits.clients)

        features = rhythm(age, ends - counts, counts)
        features |= {f"events_decayed_{days}d": total(events * np.exp2(-age / days)) for days in (10, 100)}
        features |= {"events": total(events), "events_per_day": ratio(total(events), counts)}
        prices, sizes = (visits.items @ self.catalogue.price)[rows], np.diff(visits.items.indptr)[rows]
        features["mean_price_bucket"] = ratio(total(prices), total(sizes))
        place = ends[client] - np.arange(len(client))  # 1 for a customer's latest
        features["last_events"] = total(events * (place == 1))
        features["days_since_third_last"] = np.where(counts > 2, total(age * (place == 3)), NEVER)
        if kind != PURCHASE:
            return features

        features |= {f"size_decayed_{days}d": total(np.sqrt(events) * np.exp2(-age / days)) for days in (10, 60)}
        paid = visits.amount * np.isin(visits.kind, PAID)

        def net_amount(weights: np.ndarray | float) -> np.ndarray:
            return np.bincount(visits.client, paid * weights, visits.clients).clip(0)

        features |= {f"amount_decayed_{days}d": net_amount(np.exp2(-self.age / days)) for days in (10, 100)}
        features["amount_per_day"] = ratio(net_amount(1), counts)
        # The label itself, in earlier windows: the decayed share of them that had a purchase.
        window, windows = (age - 1) // self.horizon_days, np.ceil(features["days_since_first"] / self.horizon_days)
        opens = (np.diff(window, prepend=-1) != 0) | (np.diff(client, prepend=-1) != 0)
        for name, decay in (("recent", 0.8), ("long", 0.93)):
            features[f"{name}_window_share"] = total(opens * decay**window) * (1 - decay) / (1 - decay ** (windows + 1))
        phase = np.cos(2 * np.pi * (age + self.horizon_days / 2) / DAYS_PER_MONTH)
        features["time_of_month_match"] = total(phase * np.exp2(-age / 200)) / np.sqrt(counts + 1)
        return features

    def _intent(self, kind: int, activity: Features) -> Features:
        """Someone who is close to buying looks at few things, again and again, and has not bought since."""
        visits, own = self.visits, self.visits.kind == kind
        since_last, since_purchase = (activity[f"{KINDS[each]}_days_since_last"] for each in (kind, PURCHASE))
        is_last = own & (self.age == since_last[visits.client])
        last, earlier = (
            visits.by_client(each) @ visits.items for each in (is_last, ~is_last * np.exp2(-self.age / 14))
        )
        is_open = own & (self.age < since_purchase[visits.client])
        return {
            "last_items": (items := last.sum(1)),
            "last_events_per_item": ratio(activity[f"{KINDS[kind]}_last_events"], items),
            "last_familiarity": ratio((last * earlier).sum(1), items),
            "open_days": np.bincount(visits.client, is_open * np.exp2(-self.age / 30), visits.clients),
            "days_after_purchase": since_purchase - since_last,
        }


def concat(parts: list[Features]) -> Features:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def take_rows(features: Features, rows: np.ndarray) -> Features:
    return {name: values[rows] for name, values in features.items()}


def rhythm(ages: np.ndarray, starts: np.ndarray, counts: np.ndarray) -> Features:
    """How often, how lately and how evenly, for each run of `ages`. A run's oldest comes first."""
    filled = np.flatnonzero(counts)
    count = counts[filled]
    age, last = ages[ranges(starts[filled], count)], np.cumsum(count) - 1
    first = last - count + 1
    gaps = -np.diff(age, prepend=np.float32(0))
    gaps[first] = 0
    mean_gap = ratio(age[first] - age[last], count - 1)
    variance = ratio(np.add.reduceat(gaps**2, first), np.where(count > 2, count - 1, 0)) - mean_gap**2
    found = {f"days_decayed_{days}d": (np.add.reduceat(np.exp2(-age / days), first), 0.0) for days in HALF_LIVES_DAYS}
    found |= {  # each with its value for an empty run
        "days": (count, 0),
        "daily_rate": (count / (age[first] + 30), 0),
        "days_since_first": (age[first], 0),
        "days_since_last": (age[last], NEVER),
        "days_since_second_last": (np.where(count > 1, age[last - 1], NEVER), NEVER),
        "mean_gap_days": (mean_gap, np.nan),
        "gaps_since_last": (ratio(age[last], mean_gap), np.nan),
        "gap_variation": (ratio(np.sqrt(variance.clip(0)), mean_gap), np.nan),
    }
    features = {name: np.full(len(starts), empty, np.float32) for name, (_, empty) in found.items()}
    for name, (values, _) in found.items():
        features[name][filled] = values
    return features
