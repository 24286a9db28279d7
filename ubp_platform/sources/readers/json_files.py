"""JSON Lines, and JSON documents that hold a list of objects."""

import json
from collections.abc import Iterator
from itertools import islice
from typing import Any

import polars as pl

from ubp_platform.errors import UbpError, choose_table
from ubp_platform.sources.readers.sheet import Reading, header_names
from ubp_platform.sources.readers.text import MAX_LINE_LENGTH, lines_of, open_text
from ubp_platform.warehouse.models import literal

MAX_DOCUMENT_LENGTH = 200_000_000  # it is parsed whole


def read_json(reading: Reading) -> list[str]:
    """Tools give either kind of file either extension. One object alone is a row only in a `.jsonl` file."""
    with open_text(reading) as file:
        text = file.read(MAX_LINE_LENGTH).removeprefix("\ufeff")
        lines = [line.strip() for line in text.split("\n") if line.strip()]
        is_named_lines = ".json" not in map(str.lower, reading.file.suffixes)
        if not lines or (lines[0][0] != "[" and (is_named_lines or (len(lines) > 1 and lines[0].endswith("}")))):
            return _read_objects(reading, lines_of(reading))
        text += file.read(MAX_DOCUMENT_LENGTH)
    if len(text) > MAX_DOCUMENT_LENGTH:
        raise UbpError(
            f"{reading.where} is longer than the limit of {MAX_DOCUMENT_LENGTH:,} characters for one JSON document. "
            "Save it as JSON Lines."
        )
    return _read_objects(reading, map(json.dumps, _listed(reading, json.loads(text))))


def json_pointer(key: str) -> str:
    return literal("/" + key.replace("~", "~0").replace("/", "~1"))


def _listed(reading: Reading, document: Any) -> list[Any]:
    """The document itself, or the list in a wrapper such as `{"orders": [...]}`."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    lists = [key for key, value in document.items() if isinstance(value, list) and value]
    chosen = [key for key in lists if reading.table.table in (key, None)]
    if lists and len(chosen) != 1:
        raise UbpError(choose_table(reading.where, "lists", lists))
    return list(document[chosen[0]]) if lists else [document]


def _read_objects(reading: Reading, lines: Iterator[str]) -> list[str]:
    connection = reading.connection
    connection.sql("create temp table lines (line varchar)")
    while chunk := list(islice(lines, 100_000)):
        connection.from_arrow(pl.DataFrame({"line": chunk}).to_arrow()).insert_into("lines")
    connection.sql("""
        create temp view objects as
        select rowid + 1 as source_row, line,
            case when json_valid(line) and ltrim(line)[1] = '{' then line end as object
        from lines where not regexp_full_match(line, '\\s*')
    """)
    keys = [key for (key,) in connection.sql("select distinct unnest(json_keys(object)) from objects").fetchall()]
    names = header_names(reading, sorted(keys))
    paths = ", ".join(map(json_pointer, sorted(keys) or [""]))
    cells = "".join(f", cells[{index + 1}] as c{index}" for index in range(len(names)))
    connection.sql(f"""
        create temp table file_rows as
        select source_row, if(object is null, line, null) as broken_line {cells}
        from (select *, json_extract_string(object, [{paths}]) as cells from objects)
    """)
    return names
