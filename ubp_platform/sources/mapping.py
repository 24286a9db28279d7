"""Presenting a sheet under our column names, as the relation `source` that the staging models read."""

from collections.abc import Iterable

from ubp_platform.config.source import EventTable, FeatureTable, IdRules, Source, Table
from ubp_platform.sources import notation, orders, zones
from ubp_platform.sources.ids import further_id, respell, respelt
from ubp_platform.sources.joins import UNMATCHED, Lookup, joined
from ubp_platform.sources.layouts import id_type
from ubp_platform.sources.money import money_columns
from ubp_platform.sources.nested import with_fields
from ubp_platform.sources.readers.sheet import Sheet
from ubp_platform.sources.row_filter import LEFT_OUT, columns_read, with_reasons
from ubp_platform.warehouse.models import identifier, literal

ID_ROLES = ("client_id", "product_id", "url")
NUMBER_ROLES = ("price", "amount", "quantity")
TEXT_ROLES = ("timestamp", "device_id", "order_id", "category", "name", "currency", "query")
NULL = "null::varchar"


def create_source(sheet: Sheet, table: Table, source: Source, lookups: list[Lookup] | None = None) -> None:
    sheet.connection.sql(f"create temp view source as {source_sql(sheet, table, source, lookups)[0]}")


def columns_wanted(table: Table) -> list[str]:
    """Every column that the settings name."""
    joins = table.join if isinstance(table, EventTable) else ()
    return [*table.columns().values(), *(join.on for join in joins), *columns_read(table), *_attributes(table)]


def source_sql(
    sheet: Sheet, table: Table, source: Source, lookups: list[Lookup] | None = None, other_columns: bool = False
) -> tuple[str, list[str]]:
    """Every role as a column, null where it is not mapped, and the file's notation.

    With `other_columns`, the unmapped columns come along as text, and their names are returned.
    """
    own = dict(zip(sheet.types, sheet.names, strict=True))
    if sheet.names:
        sheet = with_reasons(joined(with_fields(sheet, columns_wanted(table)), lookups or []), table)
    cells = {role: sheet.cell(column, role) for role, column in table.columns().items() if sheet.names}
    others = {name: cell for cell, name in own.items() if other_columns and name and cell not in cells.values()}
    ids_as, text = id_type(source), {role: sheet.texts[cell] for role, cell in cells.items()}
    if ids_as == "bigint":
        text |= {role: cell for role, cell in cells.items() if role in ID_ROLES and sheet.types[cell] == "BIGINT"}
    numbers = [cell for role, cell in cells.items() if role.startswith((*NUMBER_ROLES, "money_"))]
    times = [cells["timestamp"]] if "timestamp" in cells else []
    numbers += others.values() if isinstance(table, FeatureTable) else ()
    decimal, date_order = notation.of_sheet(sheet, table, numbers, times)

    roles = (*ID_ROLES, *NUMBER_ROLES, *TEXT_ROLES, "time_of_day", *table.columns())
    columns = {role: text.get(role, NULL) for role in roles}
    columns |= {"unmatched": _first_named(sheet, UNMATCHED), "left_out": _first_named(sheet, LEFT_OUT)}
    columns |= {identifier(f"other:{name}"): sheet.texts[cell] for name, cell in others.items()}
    if isinstance(table, EventTable) and source.order_attributes:
        columns["attributes"] = _attribute_values(sheet, table, source)
    rows = _filled_rows(sheet, columns, [*cells.values(), *own])
    rows = f"select * exclude (time_of_day) replace ({_timestamp(text)} as timestamp) from ({rows})"

    ids = {"client_id": source.client_ids, "product_id": source.product_ids, "url": IdRules()}
    final = {role: f"{respelt(role, rules)}::{ids_as}" for role, rules in ids.items()}
    final |= {role: notation.with_plain_digits(role) for role in NUMBER_ROLES}
    final["timestamp"] = f"if(timestamp like '20__-__-__ __:__:__', timestamp, {_plain_time(source)})"
    added = {"source_file": sheet.where.rpartition("/")[2], "decimal": decimal, "date_order": date_order}
    added |= {f"{role}_column": table.columns().get(role) for role in NUMBER_ROLES}
    more = {name: literal(value) for name, value in added.items()}
    if isinstance(table, EventTable):
        if "order_id" in text and (gaps := orders.gaps_in(sheet, text)):
            rows = orders.with_order_fields(rows, gaps)
        rows = _with_names_for_blank_products(rows) if source.name_stands_in and "name" in text else rows
        more |= {"event": _event(table)} | orders.status_columns(sheet, text, table, source)
        more |= money_columns(sheet, text, table, source, decimal)
    rows = f"select * replace ({_aliased(final)}), {_aliased(more)} from ({rows})"
    return _with_further_ids(rows, table, source) if isinstance(table, EventTable) else rows, list(others)


def _attributes(table: Table) -> tuple[str, ...]:
    return table.attributes if isinstance(table, EventTable) else ()


def _attribute_values(sheet: Sheet, table: EventTable, source: Source) -> str:
    """A list, in the order of the settings. An older file, or a frame to embed, may lack such a column."""
    found = {name: sheet.texts[sheet.cell(name, "an attribute")] for name in table.attributes if sheet.matches(name)}
    return f"[{', '.join(found.get(name, NULL) for name in source.order_attributes)}]"


def _with_further_ids(rows: str, table: EventTable, source: Source) -> str:
    """`client_ids` and `product_ids` list a row's ids. Where it lacks its own, it stands under the first of them."""

    def further(prefix: str, rules: IdRules) -> list[str]:
        return [further_id(role, column, rules) for role, column in table.columns().items() if role.startswith(prefix)]

    def listed(ids: list[str], but: Iterable[str] = ()) -> str:
        others = f"[{', '.join(map(literal, but))}]::varchar[]"
        return f"list_filter([{', '.join(ids)}]::varchar[], lambda id: id is not null and id not in {others})"

    if source.links_customers:
        anonymous = respell(source.anonymous_ids or [], source.client_ids)
        ids = listed(["client_id", *further("other_client_ids", source.client_ids)], anonymous)
        device = listed(further("device_id", source.client_ids), anonymous)
        rows = f"select * replace ({device}[1] as device_id), {ids} as client_ids from ({rows})"
        rows = f"select * replace (coalesce(client_ids[1], device_id) as client_id) from ({rows})"
    if source.has_other_product_ids:
        ids = listed(["product_id", *further("other_product_ids", source.product_ids)])
        rows = f"select * replace ({ids}[1] as product_id), {ids} as product_ids from ({rows})"
    return rows


def _aliased(columns: dict[str, str]) -> str:
    return ", ".join(f"{sql} as {name}" for name, sql in columns.items())


def _first_named(sheet: Sheet, prefix: str) -> str:
    cells = [cell for name, cell in zip(sheet.names, sheet.types, strict=True) if name.startswith(prefix)]
    return f"coalesce({', '.join([*cells, NULL])})"


def _filled_rows(sheet: Sheet, columns: dict[str, str], cells: list[str]) -> str:
    tests = [f"{cell if sheet.types[cell] == 'BIGINT' else sheet.texts[cell]} is not null" for cell in cells]
    return f"""
        select source_row, broken_line, {_aliased(columns)}
        from {sheet.view}
        where case {" ".join(f"when {test} then true" for test in [*tests, "broken_line is not null"])} end
    """


def _event(table: EventTable) -> str:
    columns = [f"event_{at}" for at in range(len(table.event))]
    event = f"coalesce({', '.join(columns)})" if columns else literal(table.event_type)
    return f"if({orders.is_set('is_return')}, 'return', {event})" if table.is_return else event


def _timestamp(text: dict[str, str]) -> str:
    if "time_of_day" not in text:
        return "timestamp"
    clock = r"regexp_replace(time_of_day, '^1899-\S+ ', '')"  # Excel dates a time to its epoch
    return f"nullif(concat_ws(' ', regexp_replace(timestamp, ' 00:00:00$', ''), {clock}), '')"


def _plain_time(source: Source) -> str:
    """A lambda's body costs nothing until a row needs it."""
    with_offset = f"list_transform([timestamp], lambda time: {zones.with_offset('time', source.timezone)})[1]"
    return f"if(regexp_matches(timestamp, ' [A-Z]'), {with_offset}, {notation.with_plain_digits('timestamp')})"


def _with_names_for_blank_products(rows: str) -> str:
    """The id that the same name has on other lines, if it has just one; otherwise the name itself."""
    only_id = "if(min(product_id) over named = max(product_id) over named, min(product_id) over named, null)"
    return f"""
        select * replace (coalesce(product_id, if(name is null, null, {only_id}), name) as product_id)
        from ({rows}) window named as (partition by name)
    """
