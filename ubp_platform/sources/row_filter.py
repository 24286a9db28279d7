"""`leave_out`: the user's SQL conditions on a table's own columns. DuckDB parses them, and we swap the names."""

import json

import duckdb

from ubp_platform.config.source import Table
from ubp_platform.errors import UbpError
from ubp_platform.files import digest
from ubp_platform.sources import notation
from ubp_platform.sources.readers.sheet import Sheet
from ubp_platform.warehouse.expressions import columns, is_column, nodes, parsed
from ubp_platform.warehouse.models import literal, render_text

LEFT_OUT = "\0left_out"  # the name of a column: the reason, where a row has one
_MACROS = """
    {% from 'macros/parsing.sql' import local_time, number %}
    create temp macro if not exists as_number_{{ suffix }}(text) as {{ number('text', decimal | literal) }};
    create temp macro if not exists as_time_{{ suffix }}(text) as {{ local_time('text', date_order | literal) }}
"""


def columns_read(table: Table) -> list[str]:
    return [name for condition in table.leave_out.values() for name in columns(parsed(condition, "leave_out"))]


def with_reasons(sheet: Sheet, table: Table) -> Sheet:
    """Adds the column `LEFT_OUT`. The first condition that a row meets gives its reason."""
    if not table.leave_out:
        return sheet
    trees = {reason: parsed(condition, "leave_out") for reason, condition in table.leave_out.items()}
    calls = [node for node in nodes(trees) if node.get("function_name") in ("as_number", "as_time")]

    def cells_given_to(function: str) -> list[str]:
        names = (name for call in calls if call["function_name"] == function for name in columns(call))
        return [sheet.cell(name, "a column of leave_out") for name in names]

    decimal, date_order = notation.of_sheet(sheet, table, cells_given_to("as_number"), cells_given_to("as_time"))
    suffix = digest(decimal, date_order)[:8]  # one connection may read tables of several notations
    sheet.connection.sql(render_text(_MACROS, suffix=suffix, decimal=decimal, date_order=date_order))
    for call in calls:
        call["function_name"] += f"_{suffix}"
        call["qualified_name"] = {"path": [call["function_name"]]}

    read = {cell for name in columns_read(table) for cell in sheet.matches(name)}
    texts = "".join(f", {text} as text_{cell}" for cell, text in sheet.texts.items() if cell in read)
    rows, cases = f"(select * {texts} from {sheet.view})", []
    for reason, tree in trees.items():
        for node in filter(is_column, nodes(tree)):
            node["column_names"] = ["text_" + sheet.cell(".".join(node["column_names"]), f"leave_out.{reason}")]
        [(query,)] = sheet.connection.execute("select json_deserialize_sql($1)", [json.dumps(tree)]).fetchall()
        condition = query.removeprefix("SELECT ")
        try:
            sheet.connection.sql(f"select bool_or(met) from (select {condition} as met from {rows})").fetchall()
        except duckdb.Error as error:
            raise UbpError(
                f"{sheet.where}: leave_out.{reason} failed: {str(error).splitlines()[0]}\n"
                'Every column is text there, so write as_number("Price") = 0 or as_time("Date") < \'2024-01-01\'.'
            ) from error
        cases.append(f"when {condition} then {literal(reason)}")
    return sheet.with_columns({LEFT_OUT: f"case {' '.join(cases)} end"}, rows)
