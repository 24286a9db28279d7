"""Proposing a `ubp.toml` for the user's files."""

import json
import os
import re
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Any

import duckdb
import polars as pl

from ubp_platform.config.source import Table
from ubp_platform.errors import UbpError
from ubp_platform.sources import notation
from ubp_platform.sources.mapping import NUMBER_ROLES, as_text, cell_types, holds_real_numbers
from ubp_platform.sources.readers import find_files, open_rows, plain_name
from ubp_platform.sources.recognition import (
    CANCELLED,
    HEADER_WORDS,
    cancelling_statuses,
    candidates,
    event_in_file_name,
    known_event,
)
from ubp_platform.timeline import days_ago
from ubp_platform.warehouse.engine import connect
from ubp_platform.warehouse.models import render_text

SAMPLE_ROWS = 50_000
MAX_FILES = 40
LIVE_EXPORT_DAYS = 3
_REMARKS = {
    "product_id": "what was bought or viewed",
    "price": "of one unit",
    "amount": "of the whole line",
    "quantity": "a negative one marks a return",
    "event": "the column that says what happened",
    "event_type": "what every row is: purchase, cart, remove, view, search or a type of your own",
}


@dataclass
class Proposal:
    """The text of the settings, and the questions that the user must answer in it."""

    folder: Path
    lines: list[str] = field(default_factory=list)
    questions: list[str] = field(default_factory=list)
    unknown_events: set[str] = field(default_factory=set)
    remarks: list[str] = field(default_factory=list)
    last_day: date = date.min

    def text(self) -> str:
        lines = [
            "# Proposed by `ubp init`. `ubp validate` shows what becomes of each row; `ubp run` builds the vectors.",
            "",
            "[source]",
            'timezone = "UTC"  # of times that name none, such as "Europe/London"',
            *self.lines,
        ]
        if self.unknown_events:
            lines += ["", "[source.event_names]  # these stay types of their own, unless you say which they are:"]
            lines += ["# purchase, cart, remove, view, search, return or ignore"]
            lines += [f'# {_quoted(name)} = "ignore"' for name in sorted(self.unknown_events)]
        is_live = 0 <= days_ago(self.last_day, "UTC") < LIVE_EXPORT_DAYS
        stale = f"max_age_days = {LIVE_EXPORT_DAYS}  # for a nightly export: refuse one that ends longer ago"
        return "\n".join([*lines, "", "[checks]", stale if is_live else f"# {stale}", ""])

    def add(self, table: Table, several: bool) -> None:
        sample = _sample(table)
        with connect() as connection:
            times = _times(connection, sample)
            found = candidates(sample, list(times))
            if several and "product_id" in found and "client_id" not in found:
                heading, roles = "[source.products]", ["product_id", "category", "name", "price"]
            elif several and "client_id" in found and not {"timestamp", "product_id"} & set(found):
                heading, roles = "[source.clients]", ["client_id"]
            else:
                heading, roles = "[[source.events]]", list(dict.fromkeys(["client_id", "timestamp", *found]))
            self.lines += ["", heading]
            self._set(
                "path",
                os.path.relpath(table.path, self.folder) if table.path.is_relative_to(self.folder) else table.path,
            )
            for setting, value in table.model_dump(exclude={"path"}, exclude_defaults=True).items():
                self._set(setting, value)
            for role in roles:
                self._map(table, role, found.get(role, []), sample.columns)
            if "timestamp" in roles:
                self._events(table, found, sample)
                self.last_day = max([self.last_day, *(times[name] for name in found.get("timestamp", []))])
            self._notation(connection, table, sample, {role: found[role][0] for role in roles if role in found})

    def _map(self, table: Table, role: str, columns: list[str], every: list[str]) -> None:
        if role in ("client_id", "timestamp") and len(columns) != 1:
            problem = (
                f"could be {' or '.join(map(repr, columns))}"
                if columns
                else f"is not plain among {', '.join(every[:30])}"
            )
            hint = " Excel's day numbers, such as 45123, must be saved as dates." * (
                role == "timestamp" and not columns
            )
            self._ask(f"{table.path}: the column for {role} {problem}. Set {role}.{hint}", role, columns or ["COLUMN"])
        elif columns:
            self._set(role, columns[0])

    def _events(self, table: Table, found: dict[str, list[str]], sample: pl.DataFrame) -> None:
        if "event" not in found:
            by_columns = (
                "purchase"
                if {*NUMBER_ROLES} & set(found)
                else "search"
                if "query" in found
                else "view"
                if "url" in found
                else None
            )
            self._set("event_type", event_in_file_name(table.path.name.split(".")[0]) or by_columns or "purchase")
            for column, values in cancelling_statuses(sample).items():
                meanings = (
                    f'{_quoted(value)} = "{"ignore" if re.search(CANCELLED, value) else "purchase"}"'
                    for value in values
                )
                self.remarks.append(
                    f"{table.path}: every row counts, whatever its {column}. To leave out orders that did not stand, "
                    f"add event = {_quoted(column)} beside the path, and under [source]:\n"
                    f"  event_names = {{ {', '.join(meanings)} }}"
                )
            return
        names = sample[found["event"][0]].drop_nulls().unique().to_list()
        self.unknown_events |= {name for name in names if not known_event(name)}

    def _notation(
        self, connection: duckdb.DuckDBPyConnection, table: Table, sample: pl.DataFrame, mapped: dict[str, str]
    ) -> None:
        """What the files tell together is written down, since a single day's file may not tell."""

        def values(*roles: str) -> duckdb.DuckDBPyRelation:
            columns = [sample[mapped[role]] for role in roles if role in mapped]
            return connection.from_arrow(pl.concat([pl.Series(dtype=pl.String), *columns]).to_frame("value").to_arrow())

        default = "." if holds_real_numbers(find_files(table.path)[0]) else None
        for setting, infer in {
            "date_order": lambda: notation.date_order(values("timestamp"), str(table.path)),
            "decimal": lambda: notation.decimal_mark(values(*NUMBER_ROLES), str(table.path), default),
        }.items():
            try:
                if (value := infer()) not in (None, "."):
                    self._set(setting, value)
            except notation.AmbiguousError as error:
                self._ask(str(error), setting, list(error.choices))

    def _set(self, setting: str, value: Any) -> None:
        self.lines.append(f"{setting} = {_quoted(value)}" + (f"  # {_REMARKS[setting]}" if setting in _REMARKS else ""))

    def _ask(self, question: str, setting: str, choices: list[str]) -> None:
        self.questions.append(question)
        self.lines += ["# Choose one:", *(f"# {setting} = {_quoted(choice)}" for choice in choices)]


def propose(tables: list[Table], folder: Path) -> Proposal:
    """`folder` is where the settings will be, and what their paths are relative to."""
    proposal = Proposal(folder)
    groups = [table.model_copy(update={"path": path}) for table in tables for path in _kinds_of_file(table.path)]
    for table in groups:
        proposal.add(table, several=len(groups) > 1)
    return proposal


def _kinds_of_file(path: Path) -> list[Path]:
    """A folder may hold daily drops of one table, or `orders.csv` beside `views_0101.csv` and `views_0102.csv`."""
    files = find_files(path)
    if not path.is_dir() or any(file.parent != path for file in files):
        return [path]
    patterns = sorted({re.sub(r"\d[\d_.-]*\d|\d", "*", file.name) for file in files})
    kinds = {
        event_in_file_name(name.split(".")[0])
        or re.findall("product|item|catalog|customer|client|user|$", name.lower())[0]
        for name in patterns
    }
    return [path] if len(kinds) == 1 else [path / pattern for pattern in patterns]


def _sample(table: Table) -> pl.DataFrame:
    """Rows from all over the files, as text."""
    files = find_files(table.path)
    files = files[:: len(files) // MAX_FILES + 1]
    size = SAMPLE_ROWS // len(files)
    parts, spelling = [], dict[str, str]()
    for file in files:
        with (
            connect() as connection,
            open_rows(connection, file, table, HEADER_WORDS) as names,
        ):
            names = [spelling.setdefault(plain_name(name), name) for name in names]  # as the first file has them
            named = {name: cell for name, cell in zip(names, cell_types(connection).items(), strict=True) if name}
            if named:
                cells = ", ".join(as_text(*cell) for cell in named.values())
                rows = connection.sql(
                    f"select {cells} from file_rows using sample reservoir({size} rows) repeatable (0)"
                ).pl()
                parts.append(rows.rename(dict(zip(rows.columns, named, strict=True))))
    if not parts or not sum(map(len, parts)):
        raise UbpError(f"{table.path} has no rows.")
    return pl.concat(parts, how="diagonal")


def _times(connection: duckdb.DuckDBPyConnection, sample: pl.DataFrame) -> dict[str, date]:
    """The columns whose values are times, each with its latest day."""
    values = sample.head(2_000).unpivot(variable_name="name").drop_nulls().filter(pl.col("value").str.contains(r"\d\d"))
    connection.from_arrow(values.to_arrow()).create("cells")
    template = """
        {% from 'macros/parsing.sql' import local_time %}
        select name, count(distinct cells.rowid) filter (year(time) between 1990 and 2100), max(time)::date
        from cells, (values ('day_first'), ('month_first')) as orders(date_order),
            lateral (select {{ local_time('value', 'date_order') }} as time)
        group by name
    """
    filled = sample.head(2_000).count().row(0, named=True)
    return {
        name: last
        for name, parsed, last in connection.sql(render_text(template)).fetchall()
        if parsed >= 0.8 * filled[name]
    }


def _quoted(value: Any) -> str:
    return json.dumps(str(value), ensure_ascii=False)
