"""What holds for an order as a whole: its status, and the fields that an export gives on its first line only."""

from collections.abc import Callable

from ubp_platform.config.source import Source, Table
from ubp_platform.errors import UbpError
from ubp_platform.sources.readers.sheet import Sheet
from ubp_platform.sources.statuses import UNKNOWN, meaning_of, stops_a_refund
from ubp_platform.warehouse.models import literal

ORDER_FIELDS = ("client_id", "other_client_ids", "device_id", "event", "currency")
NO = ("false", "f", "no", "n", "nein", "falsch", "non", "faux", "falso", "não", "nee", "nej")
NOT_SET = (*NO, "null", "none", "nan", "nat", "na", "n/a", "-", r"\n")
MAX_VALUES = 1_000  # of a status or a currency


def distinct_values(sheet: Sheet, text: str, column: str) -> list[str]:
    found = sheet.connection.sql(f"select distinct {text} as value from {sheet.view} where value is not null")
    if len(values := found.limit(MAX_VALUES + 1).fetchall()) > MAX_VALUES:
        raise UbpError(f"{sheet.where}: '{column}' has over {MAX_VALUES:,} values, so it is no status or currency.")
    return sorted(value for (value,) in values)


def is_set(flag: str) -> str:
    """Nothing but zeros is unset too, as in `0.0`, the byte `00` or MySQL's date `0000-00-00`."""
    return f"(lower({flag}) not in ({', '.join(map(literal, NOT_SET))}) and regexp_matches({flag}, '[^-0.,: ]'))"


def status_columns(sheet: Sheet, text: dict[str, str], table: Table, source: Source) -> dict[str, str]:
    """The SQL of what says that a purchase did not stand, that a refund did not, and of a status that is not known."""
    columns = table.columns()
    values = {role: distinct_values(sheet, text[role], columns[role]) for role in text if role.startswith("status")}
    flags = [f"if({is_set(role)}, {literal(columns[role])}, null)" for role in text if role.startswith("cancelled")]

    def first(is_such: Callable[[str], bool], *others: str) -> str:
        such = {role: ", ".join(map(literal, filter(is_such, found))) for role, found in values.items()}
        signs = [f"if({role} in ({listed}), {role}, null)" for role, listed in such.items() if listed]
        return f"coalesce({', '.join([*signs, *others, 'null::varchar'])})"

    return {
        "cancelled_as": first(lambda status: meaning_of(status, source) == "cancelled", *flags),
        "refused_as": first(stops_a_refund),
        "unknown_status": first(lambda status: meaning_of(status, source) == UNKNOWN),
    }


def gaps_in(sheet: Sheet, text: dict[str, str]) -> list[str]:
    """The order's fields that some of its lines lack. Filling them in is slow, and seldom needed.

    A status that later lines have and their first line lacks is each line's own, and so has no gaps.
    """
    roles = [role for role in text if role.startswith((*ORDER_FIELDS, "status", "cancelled"))]
    measures = ["count(timestamp) < count(*)"]
    for role in roles:
        filled, first = f"count({role})", f"arg_min_null({role}, source_row)"
        measures += [f"count(order_id) > 0 and {filled} between 1 and count(*) - 1"]
        measures += ["false" if role.startswith(ORDER_FIELDS) else f"{filled} > 0 and {first} is null"]
    fields = ", ".join(f"{text[role]} as {role}" for role in ("order_id", "timestamp", *roles))
    of_orders = f"select {', '.join(measures)} from (select source_row, {fields} from {sheet.view}) group by order_id"
    [(lacks_times, *found)] = sheet.connection.sql(f"select bool_or(columns(*)) from ({of_orders})").fetchall()
    verdicts = zip(roles, found[::2], found[1::2], strict=True)
    return [role for role, has_gaps, is_own in verdicts if (has_gaps or lacks_times) and not is_own]


def with_order_fields(rows: str, names: list[str]) -> str:
    """The SQL of `rows`, with each line's blanks filled from its order.

    Till numbers restart, so an order is an id at a time, and a field is filled only if its lines agree on it.
    """
    fields = ", ".join(
        f"coalesce({name}, if(min({name}) over whole = max({name}) over whole, min({name}) over whole, null)) as {name}"
        for name in names
    )
    return f"""
        with lines as ({rows}),
        numbered as (
            select * replace (
                if(coalesce(order_id, timestamp, client_id) is null, last(order_id ignore nulls) over so_far, order_id)
                as order_id
            )
            from lines
            window so_far as (order by source_row rows between unbounded preceding and current row)
        ),
        timed as (
            select * replace (
                coalesce(last(timestamp ignore nulls) over earlier, min(timestamp) over any_line) as timestamp
            )
            from numbered
            where order_id is not null
            window any_line as (partition by order_id), earlier as (partition by order_id order by source_row)
        )
        select * replace ({fields})
        from timed
        window whole as (partition by order_id, timestamp, left_out is not distinct from 'earlier_version')
        union all
        from numbered where order_id is null
    """
