"""Fields inside a column that holds JSON, structs or lists.

`customer.id` is a field. So is `event_params.page_location`, of a list of key and value pairs. `items[].sku` gives a
row for each item, and keeps a row that has none. A key with a dot in it is quoted: `properties."utm.source"`.
"""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from ubp_platform.errors import UbpError
from ubp_platform.sources.readers.json_files import json_pointer
from ubp_platform.sources.readers.sheet import Sheet
from ubp_platform.warehouse.models import literal

EACH = "[]"
MAX_DEPTH = 5
_STEP = re.compile(r'\[\]|"[^"]+"|[^.\[\]"]+')
# A pair's value may be wrapped by its type, as in {"string_value": null, "int_value": 7}.
_MACROS = """
    create temp macro if not exists unwrapped(value) as if(
        json_type(value) = 'OBJECT', list_filter(json_extract(value, '$.*'), lambda v: json_type(v) != 'NULL')[1], value
    );
    create temp macro if not exists place(pairs, wanted) as coalesce(
        list_position(json_extract_string(pairs, '$[*].key'), wanted),
        list_position(json_extract_string(pairs, '$[*].name'), wanted)
    );
    create temp macro if not exists field(parent, wanted, pointer) as if(
        starts_with(parent, '['),
        unwrapped(json_extract(json_extract(parent, '$[*]')[place(parent, wanted)], 'value')),
        json_extract(parent, pointer)
    );
    create temp macro if not exists parsed(text) as try_cast(ltrim(text::varchar) as json);
    create temp macro if not exists items_of(list, holder) as
        if(json_array_length(list) > 0, list::json[], [holder::json])
"""


def with_fields(sheet: Sheet, wanted: Iterable[str]) -> Sheet:
    """Add those of the `wanted` columns that are paths into the sheet's own."""
    paths = {name: path for name in wanted if not sheet.matches(name) and (path := _path(sheet, name))}
    if not paths:
        return sheet
    sheet.connection.sql(_MACROS)
    types, rows = sheet.types, sheet.view
    roots = {path[0] for path in paths.values()}
    as_json = (f"{'to_json' if is_nested(types[cell]) else 'parsed'}({cell}) as json_{cell}" for cell in roots)
    rows = f"(select *, {', '.join(as_json)} from {rows})"
    known: dict[tuple[str, ...], str] = {(cell,): f"json_{cell}" for cell in roots}

    def value(path: tuple[str, ...]) -> str:
        return known.get(path) or f"field({value(path[:-1])}, {literal(path[-1])}, {json_pointer(path[-1])})"

    arrays = {path[: at + 1] for path in paths.values() for at, step in enumerate(path) if step == EACH}
    for depth, array in enumerate(sorted(arrays, key=len)):
        if any(other[: len(array)] != array for other in arrays if len(other) >= len(array)):
            listed = ", ".join(name for name in paths if EACH in name)
            raise UbpError(f"{sheet.where}: a row can be made for the items of one list only, and not for {listed}.")
        holder = value(array[:-2]) if len(array) > 2 else "null"  # an event about one product may have no list
        rows = f"(select *, unnest(items_of({value(array[:-1])}, {holder})) as item_{depth} from {rows})"
        known[array] = f"item_{depth}"
    return sheet.with_columns(
        {name: f"nullif(json_extract_string({value(path)}, '$'), '(not set)')" for name, path in paths.items()}, rows
    )


def is_nested(sql_type: str) -> bool:
    return sql_type.startswith(("STRUCT", "MAP", "VARIANT")) or sql_type.endswith("]")


def paths_in(value: Any, path: str, depth: int = 0) -> Iterator[str]:
    """The path of every filled field of a JSON value."""
    if depth > MAX_DEPTH or value is None:
        return
    if isinstance(value, dict):
        for key, field in value.items():
            yield from paths_in(field, _below(path, key), depth + 1)
    elif not isinstance(value, list):
        yield path
    elif all(
        isinstance(item, dict) and len(item) == 2 and "value" in item and {"key", "name"} & set(item) for item in value
    ):
        yield from (_below(path, str(pair.get("key", pair.get("name")))) for pair in value)
    else:
        for item in value:
            yield from paths_in(item, path + EACH, depth + 1)


def steps_of(name: str) -> list[str]:
    return [step.strip('"') for step in _STEP.findall(name)]


def _below(path: str, key: str) -> str:
    return f'{path}."{key}"' if re.search(r"[.\[\]]", key) else f"{path}.{key}"


def _path(sheet: Sheet, name: str) -> tuple[str, ...] | None:
    """The cell of the column that the name starts with, then the steps from there."""
    for cut in reversed(
        [match.start() for match in re.finditer(r"\.|\[\]", name) if EACH not in name[: match.start()]]
    ):
        if len(cells := sheet.matches(name[:cut])) == 1:
            return cells[0], *steps_of(name[cut:])
    return None
