"""A table as `ubp init` sees it."""

import re
from dataclasses import dataclass, field, replace

import polars as pl

from ubp_platform.config.source import Source, Table
from ubp_platform.sources.column_names import document_types, is_named, known_event, money_in_name, ranked
from ubp_platform.sources.init.recognition import Recognition
from ubp_platform.sources.init.sample import Sample, sample_of
from ubp_platform.sources.init.values import Found, determines, is_unique, order_key
from ubp_platform.sources.readers.sheet import Sheet, plain_name
from ubp_platform.sources.row_filter import with_reasons
from ubp_platform.sources.statuses import meaning_of
from ubp_platform.warehouse.engine import connect


@dataclass(eq=False)
class Seen:
    """Its sample has the columns of the tables joined to it too, and lacks the rows that are to be left out."""

    sample: Sample
    found: Found
    remarks: list[str]
    guessed: list[str]
    joins: list[tuple["Seen", str, str]] = field(default_factory=list)  # the table, our column and its own
    joined_columns: set[str] = field(default_factory=set)

    @classmethod
    def of(cls, table: Table) -> "Seen":
        recognition = Recognition(sample := sample_of(table))
        return cls(sample, recognition.found, recognition.remarks, recognition.guessed)

    @property
    def table(self) -> Table:
        return self.sample.table

    @property
    def rows(self) -> pl.DataFrame:
        return self.sample.rows

    @property
    def unused(self) -> list[str]:
        used = {name for columns in self.found.values() for name in columns}
        return [name for name in self.rows.columns if name not in used]

    def has(self, *roles: str) -> bool:
        return all(role in self.found for role in roles)

    def column(self, role: str) -> pl.Series:
        return self.rows[self.found[role][0]]

    def number(self, role: str, default: float | None = None) -> pl.Series:
        name, blank = self.found.get(role, [""])[0], pl.Series([None] * len(self.rows), dtype=pl.Float64)
        values = self.sample.numbers.get_column(name, default=blank)
        return values if default is None else values.fill_null(default)

    def amounts(self) -> pl.Series:
        return self.number("amount").fill_null(self.number("price") * self.number("quantity", 1))

    def orders(self) -> pl.Series:
        """A number for each row's order. One whose id stands on its first line only goes on until the next."""
        if not (key := order_key(self.found)):
            return pl.int_range(len(self.rows), eager=True)
        is_begun = pl.any_horizontal(pl.col(*{*key, *self.found.get("timestamp", [])[:1]}).is_not_null())
        return self.rows.select(
            pl.when(is_begun).then(pl.struct(key).rank("dense")).forward_fill().fill_null(0)
        ).to_series()

    def is_event(self, kind: str) -> pl.Series:
        """For each row of a table that has a column for the event."""
        return self._events().is_in([name for name, its in self.event_types().items() if its == kind]).fill_null(False)

    def event_types(self) -> dict[str, str | None]:
        """None for a name that stays a type of its own. Rows with an order and its lines' money are its purchase."""
        events = self._events()
        names = sorted(events.drop_nulls().unique())
        types = {name: known_event(name) for name in names} | document_types(names)
        if not self.has("order_id"):
            return types
        of_orders = set(events.filter(self.column("order_id").is_not_null()))
        types |= {name: "return" for name in of_orders & types.keys() if not types[name] and _is_a_refund(name)}
        is_line = self.column("order_id").is_not_null() & self.amounts().is_not_null()
        with_lines = set(
            events.filter(is_line & (self.column("product_id").is_not_null() if self.has("product_id") else True))
        )
        with_lines = {name for name in with_lines & types.keys() if types[name] in (None, "purchase")}
        if len(with_lines) == 1:  # any other purchase is then the same order's summary
            summaries = {name: "ignore" for name in types if types[name] == "purchase"}
            types |= summaries | {min(with_lines): "purchase"}
        return types

    def _events(self) -> pl.Series:
        return self.rows.select(
            pl.coalesce(pl.nth(self.rows.columns.index(name)) for name in self.found["event"])
        ).to_series()

    def is_named(self, pattern: str) -> bool:
        return bool(re.search(pattern, self.table.stem.lower()))

    def keys(self, role: str) -> list[str]:
        """The columns that could be its rows' own id."""
        named = [name for group in ranked(role, self.rows.columns) for name in group] + self.found.get(role, [])
        bare = [name for name in self.rows.columns if is_named(name, "id|entityid")]
        return [name for name in dict.fromkeys(named + bare) if self.rows[name].count() and is_unique(self.rows[name])]

    def partners(self, other: "Seen", on: str, key: str) -> pl.Series:
        """For each row, the number of the other table's row that it is joined to."""
        ours, theirs = (ids.str.replace(r"\.0+$", "").to_frame("key") for ids in (self.rows[on], other.rows[key]))
        return ours.join(theirs.with_row_index().unique("key"), "key", "left", maintain_order="left")["index"]

    def join(self, other: "Seen", on: str, key: str, roles: Found) -> None:
        own = set(map(plain_name, self.rows.columns))
        names = {name: f"{other.table.stem}.{name}" if plain_name(name) in own else name for name in other.rows.columns}
        added = other.rows.select(pl.all().gather(self.partners(other, on, key))).rename(names)
        self.sample = replace(self.sample, rows=self.rows.hstack(added))
        self.joined_columns |= set(added.columns)
        for role, columns in roles.items():
            kept = self.found.get(role, []) if role in ("status", "cancelled") else []
            self.found[role] = kept + [names[name] for name in columns]
        self.joins.append((other, on, key))
        self.remarks += other.remarks

    def meets(self, condition: str) -> pl.Series:
        """For each row, as `leave_out` would find it."""
        cells = self.rows.select(pl.nth(index).alias(f"c{index}") for index in range(self.rows.width))
        numbered = cells.with_row_index("source_row").with_columns(broken_line=pl.lit(None, pl.String))
        with connect() as connection:
            connection.from_arrow(numbered.to_arrow()).create("sample")
            sheet = Sheet(connection, self.table.label, self.rows.columns, "sample", self.sample.has_real_numbers)
            sheet = with_reasons(sheet, self.table.model_copy(update={"leave_out": {"met": condition}}))
            found = connection.sql(f"select c{self.rows.width} is not null from {sheet.view} order by source_row")
            return found.pl().to_series()

    def leave_out(self, reason: str, condition: str, why: str) -> None:
        """What such a row says of its whole order, as its total, is kept for the order's other rows."""
        is_met, before = self.meets(condition), self.table.leave_out.get(reason)
        conditions = self.table.leave_out | {reason: f"{before} or {condition}" if before else condition}
        rows, order = self.rows, pl.lit(self.orders())
        if reason != "earlier_version":
            of_orders = [
                name for name in self.unused if rows.select(pl.col(name).count().over(order).max() <= 1).item()
            ]
            rows = rows.with_columns(pl.col(name).max().over(order) for name in of_orders)
        self.sample = replace(
            self.sample, table=self.table.model_copy(update={"leave_out": conditions}), rows=rows.filter(~is_met)
        )
        self.remarks.append(f"{why} Such rows are left out as {reason}.")


def product_like(seen: Seen) -> list[str]:
    """The unused columns of text whose values come again, for other customers too."""
    texts = [name for name in seen.unused if name not in (*seen.sample.numbers.columns, *seen.sample.times)]
    customer = seen.found.get("client_id", [])[:1]
    return [
        name
        for name in texts
        if 5 <= seen.rows[name].n_unique() <= len(seen.rows) / 2
        and not (customer and determines(seen.rows, customer, name))
    ]


def _is_a_refund(event: str) -> bool:
    """And not the request for one."""
    return money_in_name(event) == "refund" and meaning_of(event, Source()) == "cancelled"
