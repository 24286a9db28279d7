"""A user's SQL expression, as DuckDB parses it. It is one expression, so it reads only the rows that it is given."""

import json
from collections.abc import Iterator
from functools import cache
from typing import Any

from ubp_platform.errors import UbpError
from ubp_platform.warehouse.engine import connect

Node = dict[str, Any]


def parsed(expression: str, setting: str) -> Node:
    tree: Node = json.loads(_serialised(expression))
    if tree["error"]:
        raise UbpError(f"{expression!r}, given as {setting}, is not SQL: {tree['error_message']}")
    query, *more = (statement["node"] for statement in tree["statements"])
    is_bare = len(query.get("select_list", ())) == 1 and query["from_table"]["type"] == "EMPTY" and not more
    if not is_bare or any(node.get("class") in ("SUBQUERY", "STAR") for node in nodes(tree)):
        raise UbpError(f"{expression!r}, given as {setting}, must be one expression, with no query in it.")
    return tree


def names_in(expression: str | None, setting: str) -> set[str]:
    """The columns that it reads. SQL takes no notice of letter case, so they are in lower case."""
    return {name.lower() for name in columns(parsed(expression, setting))} if expression else set()


def nodes(tree: Any) -> Iterator[Node]:
    if isinstance(tree, dict):
        yield tree
    for child in tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ():
        yield from nodes(child)


def is_column(node: Node) -> bool:
    return node.get("class") == "COLUMN_REF"


def columns(tree: Node) -> list[str]:
    return [".".join(node["column_names"]) for node in nodes(tree) if is_column(node)]


@cache
def _serialised(expression: str) -> str:
    with connect() as connection:
        [(text,)] = connection.execute(
            "select json_serialize_sql($1::varchar)", [f"select ({expression}\n)"]
        ).fetchall()
    return str(text)
