"""Presenting a sheet under our column names, as the relation `source` that the staging models read."""

import duckdb

from ubp_platform.config.source import EventTable, Source, Table
from ubp_platform.sources import notation, orders, zones
from ubp_platform.sources.ids import respelt
from ubp_platform.sources.joins import UNMATCHED, Lookup, joined
from ubp_platform.sources.layouts import id_type
from ubp_platform.sources.nested import with_fields
from ubp_platform.sources.readers.sheet import Sheet
from ubp_platform.warehouse.models import identifier, literal

ID_ROLES = ("client_id", "product_id", "url")
NUMBER_ROLES = ("price", "amount", "quantity")
TEXT_ROLES = ("timestamp", "event", "order_id", "category", "name", "currency", "query")
NULL = "null::varchar"


def create_source(
    sheet: Sheet, table: Table, source: Source, lookups: list[Lookup] | None = None, other_columns: bool = False
) -> list[str]:
    sql, others = source_sql(sheet, table, source, lookups, other_columns)
    sheet.connection.sql(f"create temp view source as {sql}")
    return others


def source_sql(
    sheet: Sheet, table: Table, source: Source, lookups: list[Lookup] | None = None, other_columns: bool = False
) -> tuple[str, list[str]]:
    """Every role as a column, null where it is not mapped, and the file's notation.

    With `other_columns`, the unmapped columns come along as text, and their names are returned.
    """
    own_cells = list(sheet.types)
    if sheet.names:
        wanted = [*table.columns().values(), *(lookup.join.on for lookup in lookups or [])]
        sheet = joined(with_fields(sheet, wanted), lookups or [])
    types, texts = sheet.types, sheet.texts
    cells = {role: sheet.cell(column, role) for role, column in table.columns().items() if sheet.names}
    others = {
        name: cell
        for name, cell in zip(sheet.names, own_cells, strict=False)
        if other_columns and name and cell not in cells.values()
    }
    ids_as, text = id_type(source), {role: texts[cell] for role, cell in cells.items()}
    text |= {
        role: cells[role] for role in ID_ROLES if role in cells and types[cells[role]].lower() == ids_as == "bigint"
    }

    def written(roles: tuple[str, ...], *more: str, unless: str = "false") -> duckdb.DuckDBPyRelation | None:
        chosen = [cell for cell in (*map(cells.get, roles), *more) if cell and types[cell] == "VARCHAR"]
        selects = [f"select distinct {cell} as value from {sheet.view} where not ({unless})" for cell in chosen]
        return notation.tidied(sheet.connection.sql(" union all ".join(selects))) if chosen else None

    decimal: str | None = table.decimal
    date_order: str | None = table.date_order
    if not decimal and (numbers := written(NUMBER_ROLES, *others.values())) is not None:
        decimal = notation.decimal_mark(numbers, sheet.where, default="." if sheet.has_real_numbers else None)
    if not date_order and (times := written(("timestamp",), unless=notation.BEGINS_WITH_YEAR)) is not None:
        date_order = notation.date_order(times, sheet.where)
    unmatched = [cell for name, cell in zip(sheet.names, types, strict=True) if name.startswith(UNMATCHED)]
    roles = (*ID_ROLES, *NUMBER_ROLES, *TEXT_ROLES, "time_of_day", *table.columns())
    columns = {role: text.get(role, NULL) for role in roles}
    columns["unmatched"] = f"coalesce({', '.join([*unmatched, NULL])})"
    columns |= {identifier(f"other:{name}"): texts[cell] for name, cell in others.items()}
    if isinstance(table, EventTable) and not table.event:
        columns["event"] = literal(table.event_type)
    filled = [
        f"{cell if types[cell] == 'BIGINT' else texts[cell]} is not null" for cell in (*cells.values(), *own_cells)
    ]
    rows = f"""
        select source_row, broken_line, {", ".join(f"{sql} as {name}" for name, sql in columns.items())}
        from {sheet.view}
        where case {" ".join(f"when {test} then true" for test in [*filled, "broken_line is not null"])} end
    """
    rows = f"select * exclude (time_of_day) replace ({_timestamp(text)} as timestamp) from ({rows})"
    if isinstance(table, EventTable):
        if "order_id" in text and (gaps := orders.gaps_in(sheet, text)):
            rows = orders.with_order_fields(rows, gaps)
        rows = _with_names_for_blank_products(rows) if source.name_stands_in and "name" in text else rows
    ids = {
        "client_id": respelt("client_id", source.client_ids),
        "product_id": respelt("product_id", source.product_ids),
    }
    final = {role: f"{ids.get(role, role)}::{ids_as}" for role in ID_ROLES}
    final |= {role: notation.with_plain_digits(role) for role in NUMBER_ROLES}
    final["event"] = f"if({orders.is_set('is_return')}, 'return', event)" if "is_return" in text else "event"
    final["timestamp"] = f"if(timestamp like '20__-__-__ __:__:__', timestamp, {_plain_time(source)})"
    sql = f"""
        select * replace ({", ".join(f"{sql} as {role}" for role, sql in final.items())}),
            {orders.cancelled_as(sheet, text, table, source)} as cancelled_as,
            {literal(sheet.where.rpartition("/")[2])} as source_file,
            {literal(decimal or ".")} as decimal, {literal(date_order)} as date_order,
            {", ".join(f"{literal(table.columns().get(role))} as {role}_column" for role in NUMBER_ROLES)}
        from ({rows})
    """
    return sql, list(others)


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
