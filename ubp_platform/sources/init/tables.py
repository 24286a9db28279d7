"""Telling what each table is (events, orders, their lines, customers or the catalogue) and how they fit together."""

import re
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from ubp_platform.config.source import Table
from ubp_platform.remote.addresses import kind_of
from ubp_platform.sources.column_names import DEVICE, event_in_file_name, is_named, money_in_name, named_as, ranked
from ubp_platform.sources.init.recognition import LINE_ROLES
from ubp_platform.sources.init.rows import leave_out_earlier_versions
from ubp_platform.sources.init.seen import Seen
from ubp_platform.sources.init.values import are_emails, is_unique
from ubp_platform.sources.mapping import NUMBER_ROLES
from ubp_platform.sources.pieces import files_at

MAX_KINDS_OF_FILE = 20
_OF_CLIENTS = "customer|client|user|member|sign.?up|account|contact|subscriber|kunde"
_OF_PRODUCTS = "product|catalog|article|artikel|item|sku"
_OF_THE_BUYER = ("client_id", "other_client_ids", "device_id", "currency")
_OF_THE_ORDER = (*_OF_THE_BUYER, "timestamp", "time_of_day", "cancelled", "status")
_OF_ALIASES = "alias|identit|merge|mapping|_map|link|xref|renam|duplicate"
_EARLIER_ID = r"\w*(alias|old|previous|former|legacy|from|source|duplicate|merged|guest|anonymous|cookie|email)\w*"


@dataclass
class Arrangement:
    events: list[Seen]
    products: Seen | None
    clients: Seen | None
    aliases: dict[str, Seen]  # by the role whose ids they link
    unused: list[Seen]


def arrange(tables: list[Table]) -> Arrangement:
    rest = [Seen.of(each) for table in tables for each in _kinds_of_file(table)]
    several = len(rest) > 1
    listings = [
        each for each in rest if several and each.is_named(_OF_ALIASES) and not each.has("order_id", "product_id")
    ]
    rest = [each for each in rest if each not in listings]
    for each in rest:
        leave_out_earlier_versions(each)
    clients = [each for each in rest if _is_of_clients(each, several)]
    products = [each for each in rest if several and each not in clients and _is_catalogue(each)]
    rest = [each for each in rest if each not in clients + products]
    joined = [orders for lines in rest if (orders := _join_orders(lines, rest))]
    rest = [each for each in rest if each not in joined]
    for each in rest:
        if _is_of_corrections(each) and each.has("order_id") and not each.has("client_id"):
            each.found["client_id"] = []  # its orders tell
    # A table that lacks the customer or the time is asked about only if there is nothing better.
    events = [each for each in rest if each.has("client_id", "timestamp") and not _is_beside_orders(each, rest)]
    events = events or sorted(rest, key=lambda each: -len(each.found))[:1]
    _link_devices(events)
    for each in events if clients else []:
        _join_persons(each, clients[0])
    for role, table in (("product_id", products), ("client_id", clients)):
        if table and events:
            _match_key(table[0], role, events)
    aliases = {kind: each for each in [*clients[:1], *listings] if (kind := _as_aliases(each, events, each in clients))}
    unused = [each for each in rest + listings if each not in (*events, *aliases.values())] + products[1:] + clients[1:]
    return Arrangement(events, next(iter(products), None), next(iter(clients), None), aliases, unused)


def event_type_of(seen: Seen) -> str:
    """Of a table that has no column for it."""
    signs = {**dict.fromkeys(NUMBER_ROLES, "purchase"), "query": "search", "url": "view"}
    if money_in_name(seen.table.stem) == "discount" and not seen.has("product_id"):
        return "discount"
    return event_in_file_name(seen.table.stem) or next(
        (kind for role, kind in signs.items() if seen.has(role)), "purchase"
    )


def _is_of_corrections(seen: Seen) -> bool:
    return not seen.has("event") and event_type_of(seen) in ("return", "discount")


def _link_devices(events: list[Seen]) -> None:
    """Where few buyers sign in, the device is the customer. Otherwise, every table must call its id a device's."""
    for each in (each for each in events if each.has("device_id")):
        buyers = each.column("client_id").filter(each.is_event("purchase")) if each.has("event") else pl.Series([0])
        if buyers.null_count() > len(buyers) / 2:
            each.found["other_client_ids"] = each.found["client_id"][:1] + each.found.get("other_client_ids", [])
            each.found["client_id"] = each.found.pop("device_id")
    if any(each.has("device_id") for each in events):
        for each in events:
            if each.found.get("client_id") and is_named(each.found["client_id"][0], DEVICE):
                each.found["device_id"], each.found["client_id"] = each.found["client_id"][:1], []


def _as_aliases(seen: Seen, events: list[Seen], is_of_clients: bool) -> str | None:
    """The role whose ids the table links, if any. Its columns are then in `found`."""
    if is_of_clients:
        emails = [
            column for column in seen.rows if are_emails(column) and column.name not in seen.found.get("client_id", [])
        ]
        if (
            not (emails and seen.has("client_id"))
            or not emails[0].drop_nulls().str.to_lowercase().is_duplicated().any()
        ):
            return None
        seen.found["alias"] = [emails[0].name]
        seen.found.pop("timestamp", None)
        return "client_id"
    ids = [name for name in seen.rows.columns if name not in seen.sample.times]
    earlier = [name for name in ids if is_named(name, _EARLIER_ID) and not is_named(name, r"\w*(into|to)(id)?")][:1]
    later = [name for name in ids if name not in earlier]
    shares = {
        (role, name): max(_overlap(seen.rows[each], table.column(role)) for each in (*earlier, name))
        for role in ("client_id", "product_id")
        for name in later
        for table in events
        if table.found.get(role)
    }
    if not earlier or not any(shares.values()):
        return None
    role, own = max(shares, key=shares.__getitem__)
    seen.found = {role: [own], "alias": earlier} | {"timestamp": list(seen.sample.times)[:1]}
    return role


def _is_of_clients(seen: Seen, several: bool) -> bool:
    """Such a table often has a time too: that of the sign-up."""
    if seen.has("product_id") or seen.has("event") or _is_of_corrections(seen) or event_in_file_name(seen.table.stem):
        return False
    if seen.is_named(_OF_CLIENTS) and seen.keys("client_id"):
        return True
    is_bare = not {"order_id", "url", "query", *LINE_ROLES} & set(seen.found)
    if not is_bare and not seen.has("order_id") and not seen.has("quantity") and seen.has("client_id"):
        is_bare = is_unique(seen.column("client_id")) and any(map(are_emails, seen.rows))  # with a credit limit, say
    return (
        several
        and is_bare
        and seen.has("client_id")
        and (not seen.has("timestamp") or is_unique(seen.column("client_id")))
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
        (_fit(lines, orders, on, key), orders.has("timestamp"), orders, on, key)
        for orders in tables
        if orders is not lines
        and orders.has("client_id")
        and not orders.has("product_id")
        and not _is_of_corrections(orders)
        for key in orders.keys("order_id")
        for on in lines.found["order_id"]
    ]
    if not choices:
        return None
    _, _, orders, on, key = max(choices, key=lambda choice: choice[:2])
    roles = _OF_THE_BUYER if is_of_returns else _OF_THE_ORDER
    if not is_of_returns and orders.has("timestamp"):
        lines.found.pop("time_of_day", None)
    lines.found["order_id"] = [on]
    lines.join(orders, on, key, {role: orders.found[role] for role in roles if orders.has(role)})
    return orders if not is_of_returns else None


def _fit(lines: Seen, orders: Seen, on: str, key: str) -> tuple[float, ...]:
    """Orders may have two ids that look alike. With the right one, their totals go with their lines' amounts."""
    partners = lines.partners(orders, on, key)
    sums = pl.DataFrame({"row": partners, "amount": lines.amounts()}).drop_nulls().group_by("row").sum()
    totals = [column for column in orders.sample.numbers if money_in_name(column.name) == "total"]
    found = [sums.select(pl.corr("amount", pl.lit(each[sums["row"]]), method="spearman")).item() for each in totals]
    is_proven = any(each is not None and each > 0.8 for each in found) and len(sums) >= 5
    return is_proven, partners.count() / len(partners), _overlap(lines.rows[on], orders.rows[key])


def _is_beside_orders(seen: Seen, tables: list[Seen]) -> bool:
    """Payments, shipments or reviews would count each order a second time."""
    has_lines = any(each.has("product_id", "client_id", "timestamp") for each in tables)
    is_plain = seen.has("event") or seen.has("url") or seen.has("query") or event_type_of(seen) != "purchase"
    return has_lines and not is_plain and (not seen.has("product_id") or seen.is_named("review|rating|shipment"))


def _join_persons(events: Seen, clients: Seen) -> None:
    """Some shops make a customer row for every order, and say in another column of it who the person is."""
    persons = [name for name in clients.rows.columns if is_named(name, r"\w*(unique|master|person)\w*id")]
    if persons and events.found.get("client_id") and not is_unique(clients.rows[persons[0]]):
        on = events.found["client_id"][0]
        if key := max(
            clients.keys("client_id"), key=lambda key: _overlap(events.rows[on], clients.rows[key]), default=None
        ):
            events.join(clients, on, key, {"client_id": persons[:1]})
            events.remarks.append(f"Several values of {on} are one person, so the customer is told by {persons[0]}.")


def _match_key(listed: Seen, role: str, events: list[Seen]) -> None:
    """Of a catalogue's or a customer table's ids, choose the one that the events use."""
    used = [each.column(role) for each in events if each.found.get(role)]
    keys = [name for group in ranked(role, listed.rows.columns) for name in group] + listed.keys(role)
    if keys:
        listed.found[role] = [max(keys, key=lambda key: sum(_overlap(ids, listed.rows[key]) for ids in used))]
    if role == "product_id" and (names := named_as("name", listed.rows.columns)):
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
        (event_in_file_name(part.stem), frozenset(Seen.of(part).found) - {"status", "cancelled"}) for part in parts
    }
    return [table] if len(kinds) == 1 else parts
