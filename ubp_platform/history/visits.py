"""Some customers' events, gathered into visits: one customer's events of one kind on one day."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from ubp_platform.history.calendar import Calendar
from ubp_platform.history.events import History

KINDS = ("purchase", "cart", "browse", "return", "adjustment")  # browsing is every other type of event
PURCHASE, CART, BROWSE, RETURN, ADJUSTMENT = range(len(KINDS))
PAID = (PURCHASE, RETURN, ADJUSTMENT)  # the kinds whose amounts add up to what a customer has paid
MIN_CYCLE_GAPS, MIN_CYCLE_SHARE = 50, 0.6


def kind_of(event_type: str) -> int:
    return KINDS.index(event_type if event_type in KINDS else "browse")


@dataclass(frozen=True)
class Visits:
    """Sorted by customer and day. A customer is a row number, in the order in which the customers were read."""

    customers: np.ndarray  # the `client_index` of each
    client: np.ndarray
    day: np.ndarray
    kind: np.ndarray
    events: np.ndarray
    amount: np.ndarray
    known_day: np.ndarray  # on which it was tied to its customer: its own, unless a later link did that
    items: sparse.csr_array  # visits by items, 1 where the visit has the item. A return has none: it shows no interest

    @classmethod
    def read(cls, history: History, clients: np.ndarray, calendar: Calendar, items: int) -> "Visits":
        events = history.before(clients, calendar.date(calendar.today)).events()
        days = calendar.days(events.date) + 1  # -1 is before the calendar's first day
        kinds = np.array(list(map(kind_of, history.event_types)))[events.kind]
        known = days if history.known_on is None else calendar.days(events.known_on) + 1
        shape = (max(1, len(clients)), calendar.today + 1, len(KINDS), calendar.today + 1)
        keys, visit = np.unique(np.ravel_multi_index((events.row, days, kinds, known), shape), return_inverse=True)
        client, day, kind, known_day = np.unravel_index(keys, shape)
        held = kinds != RETURN
        cells = visit[held].astype(np.int32), events.item[held]
        contents = sparse.csr_array((np.ones(held.sum(), np.float32), cells), (len(keys), items)).sign()
        amount = np.bincount(visit, events.amount).astype(np.float32)
        counts = np.bincount(visit).astype(np.float32)
        return cls(clients, client, day - 1, kind, counts, amount, known_day - 1, contents)

    @property
    def clients(self) -> int:
        return len(self.customers)

    def where(self, chosen: np.ndarray) -> "Visits":
        if len(rows := np.flatnonzero(chosen)) == len(chosen):
            return self
        columns = (self.client, self.day, self.kind, self.events, self.amount, self.known_day, self.items)
        return Visits(self.customers, *(column[rows] for column in columns))

    def by_client(self, weights: np.ndarray) -> sparse.csr_array:
        """Customers by visits, with each visit's weight."""
        columns = np.flatnonzero(weights).astype(np.int32)
        starts = np.searchsorted(self.client[columns], np.arange(self.clients + 1)).astype(np.int32)
        return sparse.csr_array((weights[columns].astype(np.float32), columns, starts), (self.clients, len(weights)))

    def bought(self, start: int, end: int) -> sparse.csr_array:
        """Customers by items: on how many of these days each was bought."""
        window = self.where((self.day >= start) & (self.day < end) & (self.kind == PURCHASE))
        return window.by_client(np.ones(len(window.day))) @ window.items

    def cycle_days(self) -> int | None:
        """The length of a billing cycle: a gap that most repeat purchases keep to, within a day or two."""
        client, day = (column[self.kind == PURCHASE] for column in (self.client, self.day))
        gaps = np.diff(day)[np.diff(client) == 0]
        if len(gaps) < MIN_CYCLE_GAPS or (usual := int(np.median(gaps))) < 7:
            return None
        return usual if np.mean(abs(gaps - usual) <= usual // 14) >= MIN_CYCLE_SHARE else None


def present(counts: sparse.csr_array) -> sparse.csr_array:
    """1 for each entry of a sparse product. SciPy's `sign` would sort them first."""
    return sparse.csr_array((np.ones(counts.nnz, np.float32), counts.indices, counts.indptr), counts.shape)
