"""Presenting a file under our column names, as the relation `source` that the staging models read."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb

from ubp_platform.config.source import EventTable, Table
from ubp_platform.errors import UbpError
from ubp_platform.sources import notation
from ubp_platform.sources.readers import file_format, open_rows, plain_name
from ubp_platform.warehouse.models import identifier, literal

ID_ROLES = ("client_id", "product_id", "url")
NUMBER_ROLES = ("price", "amount", "quantity")
TEXT_ROLES = ("timestamp", "time_of_day", "event", "category", "name", "query")
_SPACES = ("chr(32)", "chr(9)", "chr(160)")
FLOAT_TYPES = ("DOUBLE", "FLOAT", "DECIMAL")


def as_text(cell: str, sql_type: str) -> str:
    """A cell as trimmed text, or null if blank. A whole number that was stored as a float loses its `.0`."""
    if sql_type.startswith(FLOAT_TYPES):
        return rf"nullif(regexp_replace({cell}::varchar, '\.0+$', ''), 'nan')"
    text = f"{cell}::varchar"
    # Trimming is slow, and seldom needed.
    is_tidy = f"unicode({text}) between 33 and 126" + "".join(f" and not suffix({text}, {end})" for end in _SPACES)
    return f"if({is_tidy}, {text}, nullif(trim({text}, {' || '.join(_SPACES)}), ''))"


def holds_real_numbers(file: Path) -> bool:
    """Such a file's numbers reach us as text with a decimal point, whatever the user's locale."""
    return file_format(file) in ("xlsx", "jsonl", "ndjson", "parquet", "duckdb", "db")


def cell_types(connection: duckdb.DuckDBPyConnection) -> dict[str, str]:
    rows = connection.sql("from file_rows")
    return {cell: str(sql_type) for cell, sql_type in zip(rows.columns[2:], rows.types[2:], strict=True)}


@contextmanager
def open_source(
    connection: duckdb.DuckDBPyConnection, file: Path, table: Table, id_type: str, other_columns: bool = False
) -> Iterator[list[str]]:
    """Create `source`: every role as a column, null where it is not mapped, and the file's notation.

    With `other_columns`, the unmapped columns come along as text, and their names are yielded.
    """
    with open_rows(connection, file, table, table.columns().values()) as names:
        types = cell_types(connection)
        mapped = {role: _cell(file, names, role, column) for role, column in table.columns().items() if names}
        text = {role: as_text(cell, types[cell]) for role, cell in mapped.items()}
        values = {role: text.get(role, "null::varchar") for role in (*ID_ROLES, *NUMBER_ROLES, *TEXT_ROLES)}
        for role in ID_ROLES:
            exact = role in mapped and types[mapped[role]].lower() == id_type == "bigint"
            values[role] = mapped[role] if exact else f"{values[role]}::{id_type}"
        if "time_of_day" in text:
            day = rf"regexp_replace({text['timestamp']}, ' 00:00:00$', '')"
            clock = rf"regexp_replace({text['time_of_day']}, '^1899-\S+ ', '')"  # Excel dates a time to its epoch
            values["timestamp"] = f"concat_ws(' ', {day}, {clock})"
        if isinstance(table, EventTable) and not table.event:
            values["event"] = literal(table.event_type)
        others = {
            name: cell
            for name, cell in zip(names, types, strict=True)
            if other_columns and name and cell not in mapped.values()
        }

        def written(cells: list[str]) -> duckdb.DuckDBPyRelation:
            texts = [as_text(cell, "VARCHAR") for cell in cells if types[cell] == "VARCHAR"]
            selects = [f"select {text} as value from file_rows" for text in texts]
            return connection.sql(" union all ".join(selects) or "select null::varchar as value")

        numbers = [mapped[role] for role in NUMBER_ROLES if role in mapped] + list(others.values())
        default = "." if holds_real_numbers(file) else None
        decimal = table.decimal or notation.decimal_mark(written(numbers), str(file), default)
        dates = [mapped["timestamp"]] if "timestamp" in mapped else []
        date_order = table.date_order or notation.date_order(written(dates), str(file))

        columns = [f"{value} as {role}" for role, value in values.items()]
        columns += [f"{as_text(cell, types[cell])} as {identifier('other:' + name)}" for name, cell in others.items()]
        filled = [
            f"{cell if types[cell] == 'BIGINT' else as_text(cell, types[cell])} is not null"
            for cell in (*mapped.values(), *types)
        ]
        connection.sql(f"""
            create temp view source as
            select {literal(file.name)} as source_file, source_row, broken_line, {", ".join(columns)},
                {literal(decimal)} as decimal, {literal(date_order)} as date_order
            from file_rows
            where case {" ".join(f"when {test} then true" for test in [*filled, "broken_line is not null"])} end
        """)
        yield list(others)


def _cell(file: Path, names: list[str], role: str, column: str) -> str:
    matches = [index for index, name in enumerate(names) if name == column.strip()] or [
        index for index, name in enumerate(names) if plain_name(name) == plain_name(column)
    ]
    if len(matches) != 1:
        problem = "more than one column" if matches else "no column"
        found = ", ".join(repr(name[:40]) for name in names[:30])
        hint = ' If it is UTF-16 text, set encoding = "utf-16".' if "\0" in "".join(names) else ""
        raise UbpError(f"{file} has {problem} '{column}', which is set as {role}. Its columns are {found}.{hint}")
    return f"c{matches[0]}"
