"""What looks wrong with a log's ids, and the setting that would put it right.

`ubp init` writes those settings. Every run warns of a doubt until its setting has been given, whichever way.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import duckdb

from ubp_platform.config.source import IdRules, Source
from ubp_platform.sources.ids import NOBODY, NOBODY_NUMBER, respelt
from ubp_platform.warehouse.engine import Warehouse, scan
from ubp_platform.warehouse.tables import files_of

_CHARGE = "postage|shipping|delivery|carriage|freight|handling|versand(kosten)?|porto"
NOT_PRODUCT = (
    rf"((standard|express|next day|flat rate|free|dotcom|international) )?({_CHARGE})( (and|&) (handling|packing))?"
    r"( (fee|charge|cost)s?)?|(\w+ ){0,2}(fee|surcharge|commission)s?|(bank|service|packing) charges?"
    r"|(\w+ ){0,2}(postage|shipping|delivery)( ?[-(:].*)?|p ?& ?p|samples|tip|gratuity|(sales )?tax|vat"
    r"|(dhl|ups|usps|fedex|dpd|gls|hermes|royal mail)"
    r"( (paket|päckchen|ground|express|standard|priority|next day|tracked).*)?"
)
DISCOUNT = (
    r"(\S+ ){0,2}(discounts?|coupon|promo(tion)?|rabatt|remise|descuento|korting)( code)?( ?[-(:].*| [A-Z]*\d\S*)?"
)
_GIFT_CARD = "gift[ _-]?(card|certificate|voucher)|geschenk(gutschein|karte)|carte cadeau|tarjeta regalo|ギフトカード"
GIFT_CARD = rf".*({_GIFT_CARD})s?(\W.*\d.*|\W*| ?[-(].*)"  # and not a holder for one
_POSTAGE_ID = r"(ship(ping)?|postage|delivery|freight|versand)[-_ ][a-z]\w*"
_REFUND = r"(\w+ )?refund( ?[-(:].*| (of|for) .*)?|credit (note|memo)|goodwill"
_ADJUSTMENT = r"manual|rounding|(\w+ )?(adjust(ment)?|correction|credit)( bad debt)?"
_OTHER_LINES = {
    "not_products": "no products",
    "discounts": "discounts or refunds, though their amounts are positive",
    "adjustments": "coupons or corrections, which change what a customer has paid and are no products",
}
# An id with this share of the orders, this many times the median customer's, and this many, is hardly one customer.
MAX_SHARE, MAX_FACTOR, MIN_ORDERS = 0.03, 10, 20
_TABLES = ("events", "client_totals", "stg_clients", "stg_products")

Connection = duckdb.DuckDBPyConnection


@dataclass(frozen=True)
class DataWarning:
    message: str
    why: str = ""  # the message without the advice
    setting: str | None = None  # below `source`
    value: Any = None


def doubts(warehouse: Warehouse) -> list[DataWarning]:
    source = warehouse.config.source
    with warehouse.connect() as connection:
        for name in (*_TABLES, *["shared_ids"] * source.links_customers):
            connection.sql(f"create view {name} as {scan(files_of(warehouse.locate(name)))}")
        if not source.events:
            return list(_dominant(connection, []))
        connection.sql("""
            create table lines as
            select product_id, name, count(*) as lines, count_if(event_type = 'purchase') as purchases from events
            where event_type in ('purchase', 'return') group by all;
            create view client_ids as select client_id as id from client_totals union select client_id from stg_clients;
            create table product_ids as
            select product_id as id, bool_or(is_sold) as is_sold, bool_or(not is_sold) as is_listed
            from (select product_id, true as is_sold from lines union all select product_id, false from stg_products)
            where product_id is not null group by id
        """)
        nobody = list(_nobody(connection, source))
        products = list(_spellings(connection, "product_ids", source.product_ids))
        return [
            *nobody,
            *_dominant(connection, [each for doubt in nobody for each in doubt.value]),
            *_spellings(connection, "client_ids", source.client_ids),
            *(products or _unlisted(connection)),
            *_blank_products(connection, source),
            *_other_lines(connection, source),
            *(_shared_ids(connection) if source.links_customers else ()),
            *_empty_columns(connection, source),
        ]


def as_toml(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _doubt(why: str, setting: str, value: Any, otherwise: Any) -> DataWarning:
    advice = f"Under [source], set {setting} = {as_toml(value)}; or {as_toml(otherwise)}, if all is as it should be."
    return DataWarning(f"{why} {advice}", why, setting, value)


def _nobody(connection: Connection, source: Source) -> Iterator[DataWarning]:
    if source.anonymous_ids is not None:
        return
    found = connection.execute(
        """
        select client_id, events from client_totals
        where regexp_full_match(lower(client_id), $1) or (regexp_full_match(client_id, $2) and orders > (
            select coalesce(max(orders), 0) from client_totals where not regexp_full_match(client_id, $2)
        ))
        order by events desc, client_id limit 50
        """,
        [NOBODY, NOBODY_NUMBER],
    ).fetchall()
    if found:
        ids, rows = [each for each, _ in found], sum(count for _, count in found)
        why = f"The customer id {', '.join(map(repr, ids))} seems to mean nobody, such as a guest ({rows:,} rows)."
        yield _doubt(why, "anonymous_ids", ids, [])


def _dominant(connection: Connection, explained: list[str]) -> Iterator[DataWarning]:
    found = connection.sql(f"""
        select client_id::varchar, orders, orders / total
        from client_totals, (select sum(orders) as total, median(orders) as usual from client_totals where orders > 0)
        where orders >= greatest({MIN_ORDERS}, {MAX_SHARE} * total, least({MAX_FACTOR} * usual, total / 2))
        order by orders desc, client_id
    """)
    for client_id, orders, share in found.fetchall():
        if client_id not in explained:
            yield DataWarning(
                f"The customer id {client_id!r} holds {share:.0%} of all orders ({orders:,}). If it stands for guests "
                "or for a till, add it to source.anonymous_ids."
            )


def _spellings(connection: Connection, ids: str, rules: IdRules) -> Iterator[DataWarning]:
    """Each rule is tried on top of those that were found before it. The spelling that most ids have is the one kept."""
    [(total, upper, lower, mixed, padded, width, numbers, wide)] = connection.sql(rf"""
        select count(*), count_if(id != lower(id)), count_if(id != upper(id)),
            count_if(id != lower(id) and id != upper(id) and not contains(id, '@')),
            count_if(id like '0_%'), max(length(id)) filter (regexp_full_match(id, '0\d+')),
            count_if(contains(id, ',') or contains(id, '.0')), mode(length(id))
        from {ids}
    """).fetchall()
    if not total:
        return
    is_padded = (ids == "product_ids" and padded >= total / 3) or wide == width
    trials: dict[str, tuple[Any, Any, Any, str]] = {
        "whole_numbers": (numbers, True, False, "a number's format, as after a data frame or a spreadsheet"),
        "leading_zeros": (width, width if is_padded else "drop", "keep", "leading zeros"),
        "case": (upper and lower, "upper" if upper > lower else "lower", "keep", "letter case"),
    }
    kind, found = "customer" if ids == "client_ids" else "product", dict[str, Any]()
    for name, (is_possible, value, otherwise, cause) in trials.items():
        if not is_possible or getattr(rules, name) is not None:
            continue
        before, after = (respelt("id", IdRules(**each)) for each in (found, found | {name: value}))
        [(merged, changed, example)] = connection.sql(f"""
            select count_if(len(spellings) > 1), count_if(spellings != [id]),
                arg_max(spellings[:2], (len(spellings), id))
            from (select {after} as id, list_sort(list(distinct {before})) as spellings from {ids} group by 1)
        """).fetchall()
        # Random ids of mixed case, such as a CRM's, do differ by case alone now and then.
        is_chance = name == "case" and mixed > total / 2 and merged < total / 100
        if merged and not is_chance:
            why = (
                f"{merged:,} {kind} ids are spelt in ways that differ only by {cause}: {example[0]!r}, {example[1]!r}."
            )
        elif name == "whole_numbers" and changed > total / 2:
            why = f"The {kind} ids have {cause}: {example[0]!r}."
        else:
            continue
        found[name] = value
        yield _doubt(why, f"{ids}.{name}", value, otherwise)


def _unlisted(connection: Connection) -> Iterator[DataWarning]:
    [(sold, matched, example, listed)] = connection.sql("""
        select count_if(is_sold), count_if(is_sold and is_listed),
            min(id) filter (is_sold and not is_listed), min(id) filter (is_listed)
        from product_ids
    """).fetchall()
    if listed and matched < sold / 2:
        yield DataWarning(
            f"The products table has only {matched:,} of the {sold:,} products that were sold. Its ids are like "
            f"{listed!r}, and it lacks {example!r}. Is product_id the same kind of id in both?"
        )


def _blank_products(connection: Connection, source: Source) -> Iterator[DataWarning]:
    [(named,)] = connection.sql("select sum(lines) from lines where product_id is null and name is not null").fetchall()
    if named and source.name_stands_in is None:
        why = f"{named:,} lines have a product's name, but no product id. The name can stand in for it."
        yield _doubt(why, "name_stands_in", True, False)


def _other_lines(connection: Connection, source: Source) -> Iterator[DataWarning]:
    """By a product's usual name, since a stock keeper's remark may stand on one of its lines."""
    described = connection.sql("""
        with bought as (select distinct client_id, order_id, occurred_at from events where event_type = 'purchase'),
        beside as (
            select coalesce(product_id, name) as id, count(*) as lines
            from (from events where event_type = 'return') as line
            semi join bought on bought.client_id = line.client_id and bought.occurred_at = line.occurred_at
                and bought.order_id is not distinct from line.order_id
            group by id
        )
        select id,
            coalesce(arg_max(lines.name, lines.lines), min(listed.name), id) as name,
            sum(purchases) = sum(lines.lines) as is_never_negative,
            sum(purchases) = 0 and any_value(beside.lines) >= greatest(2, 0.9 * sum(lines.lines)) as is_coupon
        from (select *, coalesce(product_id, name) as id from lines) as lines
        left join (select product_id, min(name) as name from stg_products group by all) as listed using (product_id)
        left join beside using (id)
        where id is not null group by id order by id
    """)
    found: dict[str, dict[str, str]] = {setting: {} for setting in _OTHER_LINES}
    for product, name, is_never_negative, is_coupon in described.fetchall():
        if re.fullmatch(NOT_PRODUCT, name, re.IGNORECASE) or re.fullmatch(_POSTAGE_ID, product, re.IGNORECASE):
            found["not_products"][product] = name
        elif re.fullmatch(f"{DISCOUNT}|{_REFUND}", name, re.IGNORECASE):
            found["discounts" if is_never_negative else "adjustments"][product] = name
        elif is_coupon or re.fullmatch(_ADJUSTMENT, name, re.IGNORECASE):
            found["adjustments"][product] = name
    for setting, lines in found.items():
        # A shop goes on making coupons, so a list of them is never complete.
        if lines and (listed := getattr(source, setting)) != [] and (listed is None or setting != "not_products"):
            names = ", ".join(list(dict.fromkeys(lines.values()))[:20])
            yield _doubt(
                f"Some lines seem to be {_OTHER_LINES[setting]}: {names}.", setting, [*(listed or []), *lines], []
            )


def _shared_ids(connection: Connection) -> Iterator[DataWarning]:
    if shared := connection.sql("select id, ties from shared_ids limit 5").fetchall():
        listed = ", ".join(f"{each!r} (with {ties:,} others)" for each, ties in shared)
        yield DataWarning(
            f"These ids seem to be shared by many customers, and merge nobody: {listed}. If so, add them to "
            "source.anonymous_ids. If one is a single customer's, set source.max_linked_ids above its count."
        )


def _empty_columns(connection: Connection, source: Source) -> Iterator[DataWarning]:
    """A misspelt path to a nested field is no error, since a day's file may lack the field."""
    for role in ("order_id", "product_id", "category", "name", "price", "amount", "quantity"):
        columns = [column for table in source.events if (column := getattr(table, role)) and "." in column]
        if columns and not connection.sql(f"select 1 from events where {role} is not null limit 1").fetchall():
            yield DataWarning(f"'{columns[0]}', which is set as {role}, is empty in every event.")
