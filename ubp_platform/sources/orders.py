"""What holds for an order as a whole: its status, and the fields that an export gives on its first line only."""

import re

from ubp_platform.config.source import Source
from ubp_platform.sources.readers.sheet import plain_name

ORDER_FIELDS = ("client_id", "event", "currency")
NOT_SET = ("0", "false", "f", "no", "n", "null", "none", "nan", "nat", "na", "n/a", "-", r"\n", "0000-00-00 00:00:00")
_FELL_THROUGH = (
    "cancel|void|fail|refund|returned|declin|denied|reject|fraud|abandon|expired|trash|draft|chargeback|incomplete"
    "|unavailable|storn|annul|anulad|erstattet|rembours|reembols"
)
_STANDS_ALL_THE_SAME = "partial|partly|teil|request|delivery|window|^(no|not|non|un)(cancel|void|refund|returned)"


def is_cancelled(status: str, source: Source) -> bool:
    own = {plain_name(name): meaning == "cancelled" for name, meaning in source.statuses.items()}
    plain = plain_name(status)
    return own.get(plain, bool(re.search(_FELL_THROUGH, plain)) and not re.search(_STANDS_ALL_THE_SAME, plain))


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
