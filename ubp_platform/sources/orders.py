"""What holds for an order as a whole: its status, and the fields that an export gives on its first line only."""

import re

from ubp_platform.config.source import Source, Table
from ubp_platform.sources.readers.sheet import Sheet, plain_name
from ubp_platform.warehouse.models import literal

ORDER_FIELDS = ("client_id", "event", "currency")
NOT_SET = ("false", "f", "no", "n", "null", "none", "nan", "nat", "na", "n/a", "-", r"\n")
_FELL_THROUGH = (
    "cancel|void|fail|refund|returned|declin|denied|reject|fraud|abandon|expired|trash|draft|chargeback|incomplete"
    "|unavailable|storn|annul|anulad|erstattet|rembours|reembols"
)
_STANDS_ALL_THE_SAME = "partial|partly|teil|request|delivery|window|^(no|not|non|un)(cancel|void|refund|returned)"


def is_cancelled(status: str, source: Source) -> bool:
    own = {plain_name(name): meaning == "cancelled" for name, meaning in source.statuses.items()}
    plain = plain_name(status)
    return own.get(plain, bool(re.search(_FELL_THROUGH, plain)) and not re.search(_STANDS_ALL_THE_SAME, plain))


def is_set(flag: str) -> str:
    """Nothing but zeros is unset too, as in `0.0`, the byte `00` or MySQL's date `0000-00-00`."""
    return f"(lower({flag}) not in ({', '.join(map(literal, NOT_SET))}) and regexp_matches({flag}, '[^-0.,: ]'))"


def cancelled_as(sheet: Sheet, text: dict[str, str], table: Table, source: Source) -> str:
    """The SQL of what says that a line did not stand; null if nothing does."""
    signs = []
    for status in (role for role in text if role.startswith("status")):
        found = sheet.connection.sql(f"select distinct {text[status]} from {sheet.view}").fetchall()
        if cancelling := [literal(value) for (value,) in found if value and is_cancelled(value, source)]:
            signs.append(f"if({status} in ({', '.join(cancelling)}), {status}, null)")
    if "cancelled" in text:
        signs.append(f"if({is_set('cancelled')}, {literal(table.columns()['cancelled'])}, null)")
    return f"coalesce({', '.join([*signs, 'null::varchar'])})"


def gaps_in(sheet: Sheet, text: dict[str, str]) -> list[str]:
    """The order's fields that some of its lines lack. Filling them in is slow, and seldom needed.

    A status that later lines have and their first line lacks is each line's own, and so has no gaps.
    """
    roles = [role for role in text if role.startswith((*ORDER_FIELDS, "status", "cancelled"))]
    measures = [f"count({text['timestamp']}) < count(*)"]
    for role in roles:
        filled, first = f"count({text[role]})", f"arg_min_null({text[role]}, source_row)"
        measures += [f"count({text['order_id']}) > 0 and {filled} between 1 and count(*) - 1"]
        measures += ["false" if role in ORDER_FIELDS else f"{filled} > 0 and {first} is null"]
    of_orders = f"select {', '.join(measures)} from {sheet.view} group by {text['order_id']}"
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
                if(coalesce(timestamp, client_id) is null, last(order_id ignore nulls) over so_far, order_id)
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
        select * replace ({fields}) from timed window whole as (partition by order_id, timestamp)
        union all
        from numbered where order_id is null
    """
