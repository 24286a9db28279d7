"""A task's `target` and `where`, worked out by DuckDB for some customers in any window of days."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from functools import cached_property

import duckdb
import numpy as np
import polars as pl

from ubp_platform.errors import UbpError
from ubp_platform.history.calendar import Calendar
from ubp_platform.schema import MAX_CLIENTS, ORDER_EVENTS
from ubp_platform.warehouse.engine import Warehouse, connect, scan
from ubp_platform.warehouse.expressions import names_in, nodes, parsed
from ubp_platform.warehouse.models import identifier
from ubp_platform.warehouse.tables import files_of

NO_CLASS, OTHER_CLASS = "none", "other"
NET_SPEND = "greatest(sum(amount), 0)", f"event in {ORDER_EVENTS}"  # as a target and its condition
MONEY = "decimal(18, 4)"  # exact, so that no rounding decides a comparison
COLUMNS = {  # each with its type, and how it is had from the events and the products
    "event": ("varchar", "event_type"),
    "product_id": ("varchar", "product_id"),
    "name": ("varchar", "coalesce(events.name, products.name)"),
    "category": ("varchar", "coalesce(products.category, events.category)"),
    "price": (MONEY, "events.price"),
    "quantity": ("double", "coalesce(quantity, case event_type when 'purchase' then 1 when 'return' then -1 end)"),
    "amount": (MONEY, "amount"),
    "order_id": ("varchar", "coalesce(order_id, occurred_at::varchar)"),
    "order_amount": (
        MONEY,
        "sum(amount) over (partition by row, event_type, occurred.day, events.order_id, "
        "if(events.order_id is null, occurred_at, null))",
    ),
}
_NOTHING = ", ".join([*(f"null::{kind} as {name}" for name, (kind, _) in COLUMNS.items()), "null::integer as days"])


@contextmanager
def explaining(setting: str, expression: str, columns: list[str]) -> Iterator[None]:
    """DuckDB's complaint about a user's expression, as one message."""
    try:
        yield
    except duckdb.Error as error:
        cause = str(error).splitlines()[0].partition("Error: ")[2].rstrip(".!")
        if "Referenced column" in cause:
            listed = ", ".join(name if name.isidentifier() else identifier(name) for name in columns)
            cause = f"there is no column {cause.split(chr(34))[1]!r}. The columns are {listed}. Put text in 'quotes'"
            cause += ", and a customer's attribute in among" * (setting != "among")
        elif "convert string" in cause:
            cause += ". Ids and categories are text, so put one in 'quotes'"
        elif "GROUP BY" in cause:
            cause = "it must sum up the customer's events, as in count(*) > 0, sum(amount) or max(order_amount) > 500"
        raise UbpError(f"Cannot use {setting} = {expression!r}: {cause}.") from error


@dataclass(frozen=True)
class Outcome:
    target: str
    where: str | None = None

    def __post_init__(self) -> None:
        condition, rows = self.condition, f"(select {_NOTHING})"
        with connect() as connection, explaining("where", self.where or "", [*COLUMNS, "days"]):
            require_truth("where", connection.sql(f"select ({self.where or 'true'}\n) from {rows}"))
            connection.sql(f"from {rows} where {condition}")  # which refuses an aggregate

    @property
    def kind(self) -> str:
        return {bool: "binary", float: "numeric", str: "multiclass"}[type(self.of_nothing)]

    @cached_property
    def names(self) -> set[str]:
        return names_in(self.target, "target") | names_in(self.where, "where")

    @property
    def adds_up(self) -> bool:
        """Whether twice the events would give twice the number, as with a sum, and not as with a maximum."""
        functions = {node.get("function_name") for node in nodes(parsed(self.target, "target"))}
        return functions <= {None, "sum", "count", "count_star", "count_if", "greatest", "abs", "round", "+", "-", "*"}

    @cached_property
    def condition(self) -> str:
        """Purchases count, unless `where` names the event."""
        written = f"({self.where or 'true'}\n)"
        return written if "event" in names_in(self.where, "where") else f"event = 'purchase' and {written}"

    @cached_property
    def of_nothing(self) -> bool | float | str:
        """For a customer with no such event."""
        parsed(self.target, "target")
        with connect() as connection, explaining("target", self.target, [*COLUMNS, "days"]):
            values = (
                connection.sql(f"select ({self.target}\n), count(*) from (select {_NOTHING}) where false")
                .pl()
                .to_series()
            )
        if values.dtype == pl.Boolean:
            return bool(values[0])
        if values.dtype.is_numeric():
            return float(values.cast(pl.Float64).fill_nan(0).replace([np.inf, -np.inf], 0).fill_null(0)[0])
        if values.dtype == pl.String:
            return str(values.fill_null(NO_CLASS)[0])
        raise UbpError(f"Cannot use target = {self.target!r}: it must give true or false, a number or text.")

    @property
    def value(self) -> str:
        """The target's SQL, with no gaps."""
        if self.kind == "multiclass":
            return f"coalesce(({self.target}\n), '{NO_CLASS}')"
        return f"if(isfinite(({self.target}\n)::double), ({self.target}\n)::double, 0)"

    def may_count(self, products: pl.DataFrame) -> np.ndarray:
        """For each product, whether an event of it could meet `where`."""
        known = "products.product_id::varchar as product_id, products.name as name, products.category as category"
        rows = f"select rest.* replace ({known}) from products, (select {_NOTHING}) as rest order by products.rowid"
        with connect() as connection, explaining("where", self.where or "", []):
            connection.from_arrow(products.to_arrow()).create("products")
            found = connection.sql(f"select ({self.where or 'true'}\n) is not false from ({rows})")
            return found.pl().to_series().to_numpy()


def of_each_class(values: np.ndarray, classes: list[str]) -> np.ndarray:
    """Values by classes: whether each is of it."""
    known = np.where(pl.Series(values, dtype=pl.String).is_in(classes), values, OTHER_CLASS)
    return np.asarray(known[:, None] == np.array(classes, object))


def require_truth(setting: str, rows: duckdb.DuckDBPyRelation) -> None:
    if str(rows.types[0]) != "BOOLEAN":
        raise UbpError(f"{setting} must be a condition, which is true or false, and it gives a {rows.types[0]}.")


class Lines:
    """Some customers' events that count for an outcome, on the days of a calendar."""

    def __init__(
        self, events: Warehouse, outcome: Outcome, customers: pl.DataFrame, calendar: Calendar, since: date = date.min
    ) -> None:
        self.outcome, self.customers, self.connection = outcome, len(customers), events.connect()
        shards = (customers["client_index"] // (MAX_CLIENTS // len(events.shards))).unique()
        files = {file for shard in shards for file in files_of(events.locate("events"), shard)}
        dates = np.arange(calendar.open_dates[0], calendar.open_dates[-1] + 1)
        days = pl.DataFrame({"date": dates, "day": calendar.days(dates)}).with_columns(pl.col("date").cast(pl.Date))
        self.connection.register("days", days.to_arrow())
        self.connection.register("customers", customers.select("client_id").with_row_index("row").to_arrow())
        known_at = "greatest(occurred_at, known_at)" if events.config.source.links_customers else "occurred_at"
        read = {name: COLUMNS[name] for name in COLUMNS if name in {"event", "amount", "order_amount", *outcome.names}}
        rows = scan(sorted(files) or files_of(events.locate("events")))
        if "order_id" not in events.scan("events").collect_schema():  # as an earlier release stored them
            rows = f"select *, null::varchar as order_id from ({rows})"
        sql = f"""
            create table lines as
            select * exclude ("#time") from (
                select row as "#row", occurred_at as "#time", occurred.day as "#day",
                    coalesce(known.day, $end) as "#known",
                    {", ".join(f"({value})::{kind} as {name}" for name, (kind, value) in read.items())}
                from ({rows}) as events
                join customers using (client_id)
                left join ({scan(files_of(events.locate("products")))}) as products using (product_id)
                join days as occurred on occurred.date = greatest(occurred_at::date, $first)
                left join days as known on known.date = greatest({known_at}::date, $first)
                where occurred_at >= $since and occurred_at < $until
                    {"" if "event" in names_in(outcome.where, "where") else "and event_type = 'purchase'"}
            )
            where {"true" if "days" in outcome.names else outcome.condition}
            order by "#row", "#time", {", ".join(read)}
        """
        limits = {"first": calendar.date(0), "since": since, "until": calendar.date(calendar.today)}
        with explaining("where", outcome.where or "", []):
            self.connection.execute(sql, limits | {"end": calendar.today})
        self.connection.sql("set threads = 1")  # so that `first` and `mode` give the same each time

    def following(self, day: int, horizon_days: int) -> np.ndarray:
        """Each customer's target, in the horizon from that day."""
        rows = self._by_period(f'"#day" >= {day} and "#day" < {day + horizon_days}', day, horizon_days, "0")
        values = np.full(
            self.customers, self.outcome.of_nothing, object if self.outcome.kind == "multiclass" else float
        )
        values[rows["row"].to_numpy()] = rows["value"].to_numpy()
        return values

    def before(self, day: int, horizon_days: int, periods: int) -> pl.DataFrame:
        """The same in each earlier `period` that has an event, with some figures of those. The latest is period 0.

        Number `periods` holds all that is older than the rest, so its `value` means nothing.
        """
        figures = f"""
            count(*) as lines, count(distinct "#day") as days, {day} - max("#day") as since_last,
            coalesce(sum(amount), 0)::double as amount, max(abs(order_amount))::double as largest_order
        """
        period = f'least(({day} - 1 - "#day") // {horizon_days}, {periods})'
        return self._by_period(f'"#known" < {day}', day, horizon_days, period, figures)

    def daily(self, days: int) -> np.ndarray:
        """On each of the calendar's days, how many of the customers had such an event."""
        with self.connection.cursor() as cursor:
            counted = cursor.sql('select "#day", count(distinct "#row") from lines group by all').pl()
        return np.bincount(counted[:, 0], counted[:, 1], days)

    def _by_period(self, window: str, day: int, horizon_days: int, period: str, *figures: str) -> pl.DataFrame:
        days = f'((("#day" - {day}) % {horizon_days} + {horizon_days}) % {horizon_days})::integer'
        sql = f"""
            select "#row" as row, "#period" as period, {", ".join([f"{self.outcome.value} as value", *figures])}
            from (select *, {period} as "#period", {days} as days from lines where {window})
            where {self.outcome.condition if "days" in self.outcome.names else "true"}
            group by "#row", "#period"
        """
        with explaining("target", self.outcome.target, []), self.connection.cursor() as cursor:
            return cursor.sql(sql).pl()
