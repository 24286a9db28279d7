"""`leave_out`: the user's SQL conditions on a table's own columns. DuckDB parses them, and we swap the names."""

import json
from collections.abc import Iterator
from functools import cache
from typing import Any

import duckdb

from ubp_platform.config.source import Table
from ubp_platform.errors import UbpError
from ubp_platform.files import digest
from ubp_platform.sources import notation
from ubp_platform.sources.readers.sheet import Sheet
from ubp_platform.warehouse.engine import connect
from ubp_platform.warehouse.models import literal, render_text

LEFT_OUT = "\0left_out"  # the name of a column: the reason, where a row has one
_MACROS = """
    {% from 'macros/parsing.sql' import local_time, number %}
    create temp macro if not exists as_number_{{ suffix }}(text) as {{ number('text', decimal | literal) }};
    create temp macro if not exists as_time_{{ suffix }}(text) as {{ local_time('text', date_order | literal) }}
"""

Node = dict[str, Any]


def columns_read(table: Table) -> list[str]:
    return [name for condition in table.leave_out.values() for name in _columns(json.loads(_parsed(condition)))]


def with_reasons(sheet: Sheet, table: Table) -> Sheet:
    """Adds the column `LEFT_OUT`. The first condition that a row meets gives its reason."""
    if not table.leave_out:
        return sheet
    trees = {reason: json.loads(_parsed(condition)) for reason, condition in table.leave_out.items()}
    calls = [node for node in _nodes(trees) if node.get("function_name") in ("as_number", "as_time")]

    def cells_given_to(function: str) -> list[str]:
        names = (name for call in calls if call["function_name"] == function for name in _columns(call))
        return [sheet.cell(name, "a column of leave_out") for name in names]

    decimal, date_order = notation.of_sheet(sheet, table, cells_given_to("as_number"), cells_given_to("as_time"))
    suffix = digest(decimal, date_order)[:8]  # one connection may read tables of several notations
    sheet.connection.sql(render_text(_MACROS, suffix=suffix, decimal=decimal, date_order=date_order))
    for call in calls:
        call["function_name"] += f"_{suffix}"
        call["qualified_name"] = {"path": [call["function_name"]]}

    texts = ", ".join(f"{text} as text_{cell}" for cell, text in sheet.texts.items())
    rows, cases = f"(select *, {texts} from {sheet.view})", []
    for reason, tree in trees.items():
        for node in filter(_is_column, _nodes(tree)):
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


@cache
def _parsed(condition: str) -> str:
    with connect() as connection:
        [(text,)] = connection.execute("select json_serialize_sql($1::varchar)", [f"select ({condition}\n)"]).fetchall()
    tree = json.loads(text)
    if tree["error"]:
        raise UbpError(f"The condition {condition!r} of leave_out is not SQL: {tree['error_message']}")
    query, *more = (statement["node"] for statement in tree["statements"])
    is_bare = len(query.get("select_list", ())) == 1 and query["from_table"]["type"] == "EMPTY" and not more
    if not is_bare or any(node.get("class") in ("SUBQUERY", "STAR") for node in _nodes(tree)):
        raise UbpError(f"The condition {condition!r} of leave_out must be one expression, with no query in it.")
    return str(text)


def _nodes(tree: Any) -> Iterator[Node]:
    if isinstance(tree, dict):
        yield tree
    for child in tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ():
        yield from _nodes(child)


def _is_column(node: Node) -> bool:
    return node.get("class") == "COLUMN_REF"


def _columns(tree: Node) -> list[str]:
    return [".".join(node["column_names"]) for node in _nodes(tree) if _is_column(node)]
