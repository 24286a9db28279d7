"""The text of a `ubp.toml` for the user's tables."""

import os
import textwrap
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import duckdb
import polars as pl

from ubp_platform.config.source import EventTable, Source, Table
from ubp_platform.errors import UbpError
from ubp_platform.remote.addresses import kind_of
from ubp_platform.schema import UNANSWERED
from ubp_platform.sources import notation, zones
from ubp_platform.sources.column_names import (
    WHEN,
    is_named,
    known_event,
    money_in_name,
)
from ubp_platform.sources.data_warnings import as_toml
from ubp_platform.sources.ids import NOBODY
from ubp_platform.sources.init.attributes import propose_attributes, says_where_or_who
from ubp_platform.sources.init.money import is_in_minor_units, read_money
from ubp_platform.sources.init.purchases import Asked, MoneyColumns
from ubp_platform.sources.init.rows import discount_lines, leave_out_other_rows
from ubp_platform.sources.init.seen import Seen, product_like
from ubp_platform.sources.init.tables import arrange, event_type_of
from ubp_platform.sources.init.values import MIN_EVIDENCE
from ubp_platform.sources.mapping import NUMBER_ROLES
from ubp_platform.sources.nested import EACH
from ubp_platform.sources.quality import EXCEL_DAYS, EXCEL_DAYS_ADVICE
from ubp_platform.sources.statuses import UNKNOWN, meaning_of, status_question
from ubp_platform.warehouse.engine import connect

_NEEDED = ("client_id", "timestamp")
_SEVERAL = ("other_client_ids", "other_product_ids", "event", "status", "cancelled")
_REMARKS = {
    "attributes": "they describe the customer: tasks, segments and outputs get them",
    "vouched": "these have no dates, and are taken to have been so all along",
    "timezone": 'of times that name none, such as "Europe/London"',
    "other_client_ids": "rows that share one are one customer's",
    "device_id": "what was done on it before a log-in joins that customer's history",
    "minor_units": "1395 is 13.95",
    "order_id": "its lines are one basket",
    "status": "cancelled, voided, failed and refunded orders are not purchases",
    "cancelled": "an order that has this filled in is no purchase",
    "is_return": "where it is set, the row is a return",
    "product_id": "what was bought or viewed",
    "price": "of one unit",
    "amount": "of the whole line",
    "quantity": "a negative one marks a return",
    "event": "the column that says what happened",
    "event_type": "what every row is: purchase, return, cart, remove, view, search or a type of your own",
}


@dataclass
class Proposal:
    """The settings, the reasons for them, and the questions that the user must answer in them."""

    folder: Path  # where the settings will be, and what their paths are relative to
    source: list[str] = field(default_factory=list)
    adopted: dict[str, tuple[Any, str]] = field(default_factory=dict)  # further settings of the source, each with why
    tables: list[str] = field(default_factory=list)
    questions: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    event_names: dict[str, str | None] = field(default_factory=dict)  # None for a type of its own
    attributes: list[str] = field(default_factory=list)
    statuses: list[str] = field(default_factory=list)  # that are not known

    def text(self) -> str:
        lines = [
            "# Proposed by `ubp init`. `ubp validate` shows what becomes of each row; `ubp run` builds the vectors."
        ]
        lines += ["", "[source]", *self.source]
        for setting, (value, why) in self.adopted.items():
            lines += [_comment(why), _line(setting, value)]
        lines += self.tables
        if self.statuses:
            lines += ["", '[source.statuses]  # answer "purchase" or "cancelled"']
            lines += [f"{as_toml(status)} = {as_toml(UNANSWERED)}" for status in self.statuses]
        if self.event_names:
            lines += ["", "[source.event_names]  # a name stays a type of its own, unless you say which it is:"]
            lines += ["# purchase, cart, remove, view, search, return, adjustment, discount or ignore"]
            for name, kind in sorted(self.event_names.items()):
                lines.append(f'{as_toml(name)} = "{kind}"' if kind else f'# {as_toml(name)} = "ignore"')
        return "\n".join([*lines, ""])

    def adopt(self, setting: str, value: Any, why: str) -> None:
        self.adopted[setting] = value, why
        self.remarks.append(f"{why} So {setting} is set.")

    def ask_about_statuses(self, lines: dict[str, int]) -> None:
        if new := {status: count for status, count in lines.items() if status not in self.statuses}:
            self.statuses += new
            self.questions.append(status_question(new))

    def add_events(self, seen: Seen) -> None:
        event_type = None if seen.has("event") else event_type_of(seen)
        if event_type in (None, "purchase"):
            leave_out_other_rows(seen)
        money = read_money(seen, event_type)
        self.add_table(
            "[[source.events]]", seen, [role for role in EventTable.model_fields if role in (*_NEEDED, *seen.found)]
        )
        if event_type:
            self.tables.append(_line("event_type", event_type))
        else:
            types = seen.event_types().items()
            self.event_names |= {name: kind for name, kind in types if not kind or kind != known_event(name)}
        self._add_units(seen, money)
        if event_type in (None, "purchase"):
            self.add_attributes(seen, is_of_customers=False)
        self._add_conditions("source.events", seen.table)
        self._add_money(seen, money)
        self._tell_statuses(seen)
        self._adopt_lists(seen)
        for other, on, key in seen.joins:
            self._open("[[source.events.join]]", other.table)
            self.tables += [_line("on", on), *([_line("key", key)] if key != on else [])]
            self._add_conditions("source.events.join", other.table)

    def add_table(self, heading: str, seen: Seen, roles: list[str]) -> None:
        self._open(heading, seen.table)
        self.remarks += seen.remarks if roles != ["client_id"] else []  # those are about an order's columns
        for role in roles:
            columns = seen.found.get(role)
            if role in _NEEDED and (columns is None or len(columns) > 1):
                self._ask(self.tables, _question(seen, role), role, columns or ["COLUMN"])
            elif columns:
                self.tables.append(_line(role, columns if role in _SEVERAL and len(columns) > 1 else columns[0]))
        self._notation(seen, [role for role in roles if seen.found.get(role)])
        if kind_of(seen.table.path) == "database" and "client_id" in roles and heading == "[[source.events]]":
            self.tables.append('# new_rows_by = "COLUMN"  # such as updated_at: a night then reads only what is new')

    def add_attributes(self, seen: Seen, is_of_customers: bool) -> None:
        """Several tables of orders may tell the same attribute, and the customers table must not tell it again."""
        found = propose_attributes(seen, is_of_customers, self.attributes if is_of_customers else [])
        spelt = {name.lower(): name for name in self.attributes}
        for setting, names in {"attributes": found.attributes, "vouched": found.vouched}.items():
            self.tables += [_line(setting, [spelt.get(name.lower(), name) for name in names])] if names else []
        self.attributes += found.attributes
        if found.derived:
            self.remarks.append(
                f"These seem to be worked out from what customers did, and would give the future away, so they are "
                f"not among the attributes: {', '.join(found.derived)}."
            )

    def _add_units(self, seen: Seen, money: MoneyColumns) -> None:
        if (is_minor := is_in_minor_units(seen, money)) is None:
            example = seen.amounts().drop_nulls().head(1).to_list() or [1395]
            question = f"The amounts are whole numbers. Is {example[0]:.0f} in cents, and so {example[0] / 100:.2f}?"
            self._ask_in_place(seen, "minor_units", f"{question} Answer true or false.")
        elif is_minor:
            self.tables.append(_line("minor_units", True))
            self.remarks.append(f"The amounts of {seen.table.label} seem to be in cents or the like.")
        if seen.has("price") and not seen.has("amount"):
            units = seen.number("quantity").filter(seen.number("price").is_not_null())
            is_optional = (
                seen.has("quantity") and (EACH in seen.found["quantity"][0] or 1.0 not in units) and units.count()
            )
            if units.has_nulls() and (is_optional or "order_total" in money.values()):
                self.tables.append(_line("blank_quantity", 1))
        if seen.has("quantity") and not (seen.has("product_id") or seen.has("event")) and (names := product_like(seen)):
            self._ask_in_place(
                seen,
                "product_id",
                f"Which column tells the product: {' or '.join(names)}? If none does, delete the line.",
            )

    def _add_money(self, seen: Seen, money: MoneyColumns) -> None:
        if money:
            self.tables += ["", "[source.events.money]  # what each further column of money is"]
        for name, meaning in money.items():
            if isinstance(meaning, Asked):
                self.questions.append(f"{seen.table.label}: {meaning}")
                self.tables.append(_comment(meaning))
            self.tables.append(f"{as_toml(name)} = {as_toml(UNANSWERED if isinstance(meaning, Asked) else meaning)}")
        if unused := [name for name in seen.unused if money.get(name) == "ignore"]:
            self.remarks.append(f"These look like money, and are not used: {', '.join(unused)}.")

    def _add_conditions(self, heading: str, table: Table) -> None:
        if table.leave_out:
            self.tables += [
                "",
                f"[{heading}.leave_out]  # each reason, and the SQL condition of the rows that it rejects",
            ]
            self.tables += [f"{reason} = {_as_toml_sql(condition)}" for reason, condition in table.leave_out.items()]

    def _tell_statuses(self, seen: Seen) -> None:
        if not seen.has("event") and event_type_of(seen) != "purchase":
            return
        lines = seen.rows.filter(seen.is_event("purchase")) if seen.has("event") else seen.rows
        meanings = {
            column: {status: meaning_of(status, Source()) for status in lines[column].drop_nulls().unique().sort()}
            for column in seen.found.get("status", [])
        }

        def such(column: str, meaning: str) -> list[str]:
            return [status for status, its in meanings[column].items() if its == meaning]

        standing = lines.filter(
            True, *(~pl.col(each).is_in(such(each, "cancelled")).fill_null(False) for each in meanings)
        )
        for column in meanings:
            unknown = standing.filter(pl.col(column).is_in(such(column, UNKNOWN)))
            self.ask_about_statuses(dict(sorted(unknown.group_by(column).len().rows())))
            sold, cancelled = (", ".join(such(column, each)) for each in ("purchase", "cancelled"))
            if sold or cancelled:
                self.remarks.append(
                    f"By {column}, these count as purchases: {sold or 'none'}. These do not: {cancelled or 'none'}. "
                    "source.statuses changes that."
                )
        unused = [name for name in seen.unused if not says_where_or_who(name)]
        few = [name for name in unused if 1 < lines[name].drop_nulls().n_unique() <= 5 and not money_in_name(name)]
        if few and not meanings and len(lines) >= MIN_EVIDENCE:
            listed = "; ".join(
                f"{name} ({', '.join(lines[name].drop_nulls().unique().sort())[:60]})" for name in few[:8]
            )
            self.remarks.append(f"No status was found. If one of these says which orders stand, set it so: {listed}.")

    def _adopt_lists(self, seen: Seen) -> None:
        if discounts := discount_lines(seen):
            self.adopt("discounts", discounts, f"Some lines are marked as discounts: {', '.join(discounts[:20])}.")
        if seen.found.get("client_id") and (seen.has("other_client_ids") or seen.has("device_id")):
            ids = seen.column("client_id").drop_nulls().unique().sort()
            if len(nobody := ids.filter(ids.str.contains(f"(?i)^({NOBODY}|0+|-1)$"))):
                why = (
                    f"The customer id {', '.join(map(repr, nobody))} seems to mean a guest, whom their other ids tell."
                )
                self.adopt("anonymous_ids", nobody.to_list(), why)

    def _ask_in_place(self, seen: Seen, setting: str, question: str) -> None:
        self.questions.append(f"{seen.table.label}: {question}")
        self.tables += [_comment(question), f"{setting} = {as_toml(UNANSWERED)}"]

    def choose_zone(self, events: list[Seen]) -> None:
        times = [each.column("timestamp") for each in events if each.has("timestamp")]
        written = {name for each in times for name in each.str.extract(zones.ABBREVIATION).drop_nulls().unique()}
        written -= {"UTC"} if written - {"UTC", "GMT"} else {"UTC", "GMT"}
        fitting = zones.zones_with(written)
        ending = f"Times end in {', '.join(sorted(written))}"
        if written and len(fitting) > 1:
            self._ask(self.source, f"{ending}, which several zones use. Set timezone.", "timezone", fitting)
        elif written and fitting:
            self.adopt("timezone", fitting[0], f"{ending}.")
        else:
            self.source.append(_line("timezone", "UTC"))

    def _open(self, heading: str, table: Table) -> None:
        is_inside = isinstance(table.path, Path) and table.path.is_relative_to(self.folder)
        settings = {"path": os.path.relpath(table.path, self.folder) if is_inside else str(table.path)}
        settings |= table.model_dump(exclude={"path", "leave_out"}, exclude_defaults=True)
        self.tables += ["", heading, *(_line(*setting) for setting in settings.items())]

    def _notation(self, seen: Seen, mapped: list[str]) -> None:
        """What the files tell together is written down, since a single day's file may not tell."""
        where, default = str(seen.table.path), "." if seen.sample.has_real_numbers else None
        inferences: dict[str, tuple[tuple[str, ...], Callable[[duckdb.DuckDBPyRelation], str | None]]] = {
            "date_order": (("timestamp",), lambda values: notation.date_order(values, where)),
            "decimal": (NUMBER_ROLES, lambda values: notation.decimal_mark(values, where, default)),
        }
        for setting, (roles, infer) in inferences.items():
            columns = [seen.column(role) for role in roles if role in mapped]
            values = pl.concat([pl.Series(dtype=pl.String), *columns]).to_frame("value")
            try:
                with connect() as connection:
                    if (value := infer(notation.tidied(connection.from_arrow(values.to_arrow())))) not in (None, "."):
                        self.tables.append(_line(setting, value))
            except notation.AmbiguousError as error:
                self._ask(self.tables, str(error), setting, list(error.choices))

    def _ask(self, lines: list[str], question: str, setting: str, choices: list[str]) -> None:
        self.questions.append(question)
        lines += ["# Choose one:", *(f"# {setting} = {as_toml(choice)}" for choice in choices)]


def propose(tables: list[Table], folder: Path) -> Proposal:
    found, proposal = arrange(tables), Proposal(folder)
    if not found.events:
        kinds = {"customers, whose sign-ups are not purchases": found.clients, "products": found.products}
        listed = " ".join(f"{seen.table.label} is a table of {kind}." for kind, seen in kinds.items() if seen)
        raise UbpError(f"There are no orders or events here. {listed} Give `ubp init` the orders too.")
    proposal.choose_zone(found.events)
    for seen in found.events:
        proposal.add_events(seen)
    if found.products:
        proposal.add_table("[source.products]", found.products, ["product_id", "category", "name", "price"])
    if found.clients:
        proposal.add_table("[source.clients]", found.clients, ["client_id"])
        proposal.add_attributes(found.clients, is_of_customers=True)
    for role, seen in found.aliases.items():
        roles = [role, "alias", *["timestamp"] * bool(seen.found.get("timestamp"))]
        proposal.add_table(f"[source.{role.removesuffix('_id')}_aliases]", seen, roles)
    for seen in found.unused:
        if seen.has("order_id") and (
            money_in_name(seen.table.stem) in ("refund", "discount") or event_type_of(seen) == "return"
        ):
            raise UbpError(
                f"{seen.table.label} would change the revenue, but none of its columns holds a time. Export it with "
                "one, or add its amounts to the orders as a column."
            )
    if found.unused:
        labels = ", ".join(seen.table.label for seen in found.unused)
        proposal.remarks.append(f"Not used, as neither events, orders, lines, customers nor products: {labels}.")
    return proposal


def _question(seen: Seen, role: str) -> str:
    where = " with ".join(each.table.label for each in (seen, *(other for other, _, _ in seen.joins)))
    if seen.has(role):
        return f"{where}: the column for {role} could be {' or '.join(map(repr, seen.found[role]))}. Set {role}."
    columns = ", ".join(seen.rows.columns[:30])
    if role == "client_id":
        return f"{where}: the column for client_id is not plain among {columns}. Set client_id."
    for name, values in seen.rows.to_dict().items():
        if is_named(name, rf"\w*{WHEN}") and values.count() and values.str.contains(f"^{EXCEL_DAYS}$").all():
            return f"{where}: {name} has values such as {values.drop_nulls()[0]}. {EXCEL_DAYS_ADVICE}"
    return f"{where} has no time column: none of {columns} holds dates. Each event needs one, as timestamp."


def _comment(text: str) -> str:
    printable = "".join(character if character.isprintable() else " " for character in text)
    return textwrap.fill(printable, 118, initial_indent="# ", subsequent_indent="# ")


def _as_toml_sql(condition: str) -> str:
    """In triple quotes, it needs no backslashes."""
    is_plain = condition.isprintable() and "'''" not in condition and not condition.endswith("'")
    return f"'''{condition}'''" if is_plain else as_toml(condition)


def _line(setting: str, value: Any) -> str:
    return f"{setting} = {as_toml(value)}" + (f"  # {_REMARKS[setting]}" if setting in _REMARKS else "")
