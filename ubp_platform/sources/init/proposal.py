"""The text of a `ubp.toml` for the user's tables."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import duckdb
import polars as pl

from ubp_platform.config.source import EventTable, Source, Table
from ubp_platform.errors import UbpError
from ubp_platform.remote.addresses import kind_of
from ubp_platform.sources import notation, zones
from ubp_platform.sources.column_names import WHEN, document_types, event_in_file_name, is_named, known_event
from ubp_platform.sources.data_warnings import as_toml
from ubp_platform.sources.init.tables import Seen, arrange
from ubp_platform.sources.mapping import NUMBER_ROLES
from ubp_platform.sources.orders import is_cancelled
from ubp_platform.sources.quality import EXCEL_DAYS, EXCEL_DAYS_ADVICE
from ubp_platform.warehouse.engine import connect

_NEEDED = ("client_id", "timestamp")
_REMARKS = {
    "timezone": 'of times that name none, such as "Europe/London"',
    "order_id": "its lines are one basket",
    "status": "cancelled, voided, failed and refunded orders are not purchases",
    "cancelled": "nor are those that have this filled in",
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
    tables: list[str] = field(default_factory=list)
    questions: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    event_names: dict[str, str | None] = field(default_factory=dict)  # None for a type of its own

    def text(self) -> str:
        lines = [
            "# Proposed by `ubp init`. `ubp validate` shows what becomes of each row; `ubp run` builds the vectors.",
            *("", "[source]", *self.source, *self.tables),
        ]
        if self.event_names:
            lines += ["", "[source.event_names]  # a name stays a type of its own, unless you say which it is:"]
            lines += ["# purchase, cart, remove, view, search, return or ignore"]
            for name, kind in sorted(self.event_names.items()):
                lines.append(f'{as_toml(name)} = "{kind}"' if kind else f'# {as_toml(name)} = "ignore"')
        return "\n".join([*lines, ""])

    def adopt(self, setting: str, value: Any, why: str) -> None:
        self.source += [f"# {' '.join(why.split())}", _line(setting, value)]
        self.remarks.append(f"{why} So {setting} is set.")

    def add_events(self, seen: Seen) -> None:
        roles = [role for role in EventTable.model_fields if role in (*_NEEDED, *seen.found)]
        self.add_table("[[source.events]]", seen, roles)
        if seen.has("event"):
            names = seen.columns[seen.found["event"][0]].drop_nulls().unique()
            self.event_names |= {name: None for name in names if not known_event(name)} | document_types(names)
        else:
            signs = {**dict.fromkeys(NUMBER_ROLES, "purchase"), "query": "search", "url": "view"}
            by_columns = next((kind for role, kind in signs.items() if seen.has(role)), "purchase")
            self.tables.append(_line("event_type", event_in_file_name(seen.table.stem) or by_columns))
        for column in seen.found.get("status", []):
            values = seen.columns[column].drop_nulls().unique().sort().to_list()
            cancelled = [value for value in values if is_cancelled(value, Source())]
            standing = ", ".join(value for value in values[:20] if value not in cancelled)
            self.remarks.append(
                f"By {column}, these count as purchases: {standing or 'none'}. These do not: "
                f"{', '.join(cancelled) or 'none'}. source.statuses changes that."
            )
        for other, on, key in seen.joins:
            self._open("[[source.events.join]]", other.table)
            self.tables += [_line("on", on), *([_line("key", key)] if key != on else [])]

    def add_table(self, heading: str, seen: Seen, roles: list[str]) -> None:
        self._open(heading, seen.table)
        self.remarks += seen.remarks
        for role in roles:
            columns = seen.found.get(role, [])
            if role in _NEEDED and len(columns) != 1:
                self._ask(self.tables, _question(seen, role), role, columns or ["COLUMN"])
            elif columns:
                self.tables.append(_line(role, columns if role == "status" and len(columns) > 1 else columns[0]))
        self._notation(seen, [role for role in roles if seen.has(role)])
        if kind_of(seen.table.path) == "database" and "timestamp" in roles:
            self.tables.append('# new_rows_by = "COLUMN"  # such as updated_at: a night then reads only what is new')

    def choose_zone(self, events: list[Seen]) -> None:
        times = [each.columns[each.found["timestamp"][0]] for each in events if each.has("timestamp")]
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
        settings |= table.model_dump(exclude={"path"}, exclude_defaults=True)
        self.tables += ["", heading, *(_line(*setting) for setting in settings.items())]

    def _notation(self, seen: Seen, mapped: list[str]) -> None:
        """What the files tell together is written down, since a single day's file may not tell."""
        where, default = str(seen.table.path), "." if seen.sample.has_real_numbers else None
        inferences: dict[str, tuple[tuple[str, ...], Callable[[duckdb.DuckDBPyRelation], str | None]]] = {
            "date_order": (("timestamp",), lambda values: notation.date_order(values, where)),
            "decimal": (NUMBER_ROLES, lambda values: notation.decimal_mark(values, where, default)),
        }
        for setting, (roles, infer) in inferences.items():
            columns = [seen.columns[seen.found[role][0]] for role in roles if role in mapped]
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
    if found.unused:
        labels = ", ".join(seen.table.label for seen in found.unused)
        proposal.remarks.append(f"Not used, as neither events, orders, lines, customers nor products: {labels}.")
    return proposal


def _question(seen: Seen, role: str) -> str:
    where = " with ".join(each.table.label for each in (seen, *(other for other, _, _ in seen.joins)))
    if seen.has(role):
        return f"{where}: the column for {role} could be {' or '.join(map(repr, seen.found[role]))}. Set {role}."
    columns = ", ".join(list(seen.columns)[:30])
    if role == "client_id":
        return f"{where}: the column for client_id is not plain among {columns}. Set client_id."
    for name, values in seen.columns.items():
        if is_named(name, rf"\w*{WHEN}") and values.count() and values.str.contains(f"^{EXCEL_DAYS}$").all():
            return f"{where}: {name} has values such as {values.drop_nulls()[0]}. {EXCEL_DAYS_ADVICE}"
    return f"{where} has no time column: none of {columns} holds dates. Each event needs one, as timestamp."


def _line(setting: str, value: Any) -> str:
    return f"{setting} = {as_toml(value)}" + (f"  # {_REMARKS[setting]}" if setting in _REMARKS else "")
