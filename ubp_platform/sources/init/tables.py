"""Telling what each table is (events, orders, their lines, customers or the catalogue) and how they fit together."""

import re
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from ubp_platform.config.source import Table
from ubp_platform.remote.addresses import kind_of
from ubp_platform.sources.column_names import event_in_file_name, is_named, named_as, ranked
from ubp_platform.sources.init.recognition import LINE_ROLES, Found, candidates, is_unique
from ubp_platform.sources.init.sample import Sample, sample_of
from ubp_platform.sources.pieces import files_at
from ubp_platform.sources.readers.sheet import plain_name

MAX_KINDS_OF_FILE = 20
_OF_CLIENTS = "customer|client|user|member|sign.?up|account|contact|subscriber|kunde"
_OF_PRODUCTS = "product|catalog|article|artikel|item|sku"
_OF_THE_ORDER = ("client_id", "timestamp", "time_of_day", "cancelled", "currency")


@dataclass(eq=False)
class Seen:
    """A table, with the columns that each role could be. Those of the tables joined to it are among them."""

    sample: Sample
    found: Found
    remarks: list[str]
    joins: list[tuple["Seen", str, str]] = field(default_factory=list)  # the table, our column and its own
    columns: dict[str, pl.Series] = field(default_factory=dict)

    @classmethod
    def of(cls, table: Table) -> "Seen":
        sample = sample_of(table)
        return cls(sample, *candidates(sample), columns={column.name: column for column in sample.rows})

    @property
    def table(self) -> Table:
        return self.sample.table

    def has(self, *roles: str) -> bool:
        return all(role in self.found for role in roles)

    def is_named(self, pattern: str) -> bool:
        return bool(re.search(pattern, self.table.stem.lower()))

    def keys(self, role: str) -> list[str]:
        """The columns that could be its rows' own id."""
        named = [name for group in ranked(role, self.sample.rows.columns) for name in group]
        bare = [name for name in self.sample.rows.columns if is_named(name, "id|entityid")]
        return [
            name for name in dict.fromkeys(named + bare) if self.columns[name].count() and is_unique(self.columns[name])
        ]

    def join(self, other: "Seen", on: str, key: str, roles: dict[str, list[str]]) -> None:
        own = set(map(plain_name, self.columns))
        names = {name: f"{other.table.stem}.{name}" if plain_name(name) in own else name for name in other.columns}
        self.columns |= {names[name]: values for name, values in other.columns.items()}
        for role, columns in roles.items():
            self.found[role] = self.found.get(role, []) * (role == "status") + [names[name] for name in columns]
        self.joins.append((other, on, key))
        self.remarks += other.remarks


@dataclass
class Arrangement:
    events: list[Seen]
    products: Seen | None
    clients: Seen | None
    unused: list[Seen]


def arrange(tables: list[Table]) -> Arrangement:
    rest = [Seen.of(each) for table in tables for each in _kinds_of_file(table)]
    several = len(rest) > 1
    clients = [each for each in rest if _is_of_clients(each, several)]
    products = [each for each in rest if several and each not in clients and _is_catalogue(each)]
    rest = [each for each in rest if each not in clients + products]
    joined = [orders for lines in rest if (orders := _join_orders(lines, rest))]
    rest = [each for each in rest if each not in joined]
    # A table that lacks the customer or the time is asked about only if there is nothing better.
    events = [each for each in rest if each.has("client_id", "timestamp") and not _is_beside_orders(each, rest)]
    events = events or sorted(rest, key=lambda each: -len(each.found))[:1]
    for each in events if clients else []:
        _join_persons(each, clients[0])
    for role, table in (("product_id", products), ("client_id", clients)):
        if table and events:
            _match_key(table[0], role, events)
    unused = [each for each in rest if each not in events] + products[1:] + clients[1:]
    return Arrangement(events, next(iter(products), None), next(iter(clients), None), unused)


def _is_of_clients(seen: Seen, several: bool) -> bool:
    """Such a table often has a time too: that of the sign-up."""
    if seen.has("product_id") or seen.has("event") or event_in_file_name(seen.table.stem):
        return False
    if seen.is_named(_OF_CLIENTS) and seen.keys("client_id"):
        return True
    is_bare = not {"order_id", "url", "query", *LINE_ROLES} & set(seen.found)
    return (
        several
        and is_bare
        and seen.has("client_id")
        and (not seen.has("timestamp") or is_unique(seen.columns[seen.found["client_id"][0]]))
    )


def _is_catalogue(seen: Seen) -> bool:
    if seen.has("client_id") or seen.has("order_id"):
        return False
    return seen.has("product_id") or bool(seen.is_named(_OF_PRODUCTS) and seen.keys("product_id"))


def _join_orders(lines: Seen, tables: list[Seen]) -> Seen | None:
    """Give a table of lines, or of returns, the customer and the time of their orders."""
    is_of_returns = event_in_file_name(lines.table.stem) == "return"
    if not lines.has("order_id") or lines.has("event") or not (lines.has("product_id") or is_of_returns):
        return None
    choices = [
        (_overlap(lines.columns[on], orders.columns[key]), orders.has("timestamp"), orders, on, key)
        for orders in tables
        if orders is not lines
        and orders.has("client_id")
        and not orders.has("product_id")
        and event_in_file_name(orders.table.stem) != "return"
        for key in orders.keys("order_id")
        for on in lines.found["order_id"]
    ]
    if not choices:
        return None
    _, _, orders, on, key = max(choices, key=lambda choice: choice[:2])
    roles = ["client_id", "currency"] if is_of_returns else [*_OF_THE_ORDER, "status"]
    if not is_of_returns and orders.has("timestamp"):
        lines.found.pop("time_of_day", None)
    lines.found["order_id"] = [on]
    lines.join(orders, on, key, {role: orders.found[role] for role in roles if orders.has(role)})
    return orders if not is_of_returns else None


def _is_beside_orders(seen: Seen, tables: list[Seen]) -> bool:
    """Payments, shipments or reviews would count each order a second time."""
    has_lines = any(each.has("product_id", "client_id", "timestamp") for each in tables)
    is_plain = (
        seen.has("event")
        or seen.has("url")
        or seen.has("query")
        or event_in_file_name(seen.table.stem) not in (None, "purchase")
    )
    return has_lines and not is_plain and (not seen.has("product_id") or seen.is_named("review|rating|shipment"))


def _join_persons(events: Seen, clients: Seen) -> None:
    """Some shops make a customer row for every order, and say in another column of it who the person is."""
    persons = [name for name in clients.columns if is_named(name, r"\w*(unique|master|person)\w*id")]
    if persons and events.has("client_id") and not is_unique(clients.columns[persons[0]]):
        on = events.found["client_id"][0]
        if key := max(
            clients.keys("client_id"), key=lambda key: _overlap(events.columns[on], clients.columns[key]), default=None
        ):
            events.join(clients, on, key, {"client_id": persons[:1]})
            events.remarks.append(f"Several values of {on} are one person, so the customer is told by {persons[0]}.")


def _match_key(listed: Seen, role: str, events: list[Seen]) -> None:
    """Of a catalogue's or a customer table's ids, choose the one that the events use."""
    used = [each.columns[each.found[role][0]] for each in events if each.has(role)]
    keys = [name for group in ranked(role, listed.columns) for name in group] + listed.keys(role)
    if keys:
        listed.found[role] = [max(keys, key=lambda key: sum(_overlap(ids, listed.columns[key]) for ids in used))]
    if role == "product_id" and (names := named_as("name", listed.columns)):
        listed.found.setdefault("name", names)


def _overlap(values: pl.Series, known: pl.Series) -> float:
    def plain(ids: pl.Series) -> pl.Series:
        return ids.drop_nulls().str.to_lowercase().str.replace_all(r"^0+|\.0+$", "").unique()

    return int(plain(values).is_in(plain(known).implode()).sum()) / max(1, len(plain(values)))


def _kinds_of_file(table: Table) -> list[Table]:
    """A folder may hold daily drops of one table, or `orders.csv` beside `views_0101.csv` and `views_0102.csv`."""
    if (
        kind_of(table.path) == "database"
        or "*" in str(table.path)
        or (isinstance(table.path, Path) and table.path.is_file())
    ):
        return [table]
    names = (name.partition("/")[0] for name in files_at(table.path))
    patterns = sorted({re.sub(r"\d[\d_.-]*\d|\d|(?<==).*", "*", name) for name in names})
    if not 1 < len(patterns) <= MAX_KINDS_OF_FILE or any("=" in pattern for pattern in patterns):
        return [table]
    places = [
        table.path / each if isinstance(table.path, Path) else f"{table.path.rstrip('/')}/{each}" for each in patterns
    ]
    parts = [table.model_copy(update={"path": place}) for place in places]
    kinds = {
        (event_in_file_name(part.stem), frozenset(candidates(sample_of(part))[0]) - {"status", "cancelled"})
        for part in parts
    }
    return [table] if len(kinds) == 1 else parts
