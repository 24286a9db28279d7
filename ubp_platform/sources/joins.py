"""Adding the columns of another table, such as each line's order."""

from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from ubp_platform.config.source import IdRules, Join
from ubp_platform.errors import UbpError
from ubp_platform.sources.ids import respelt
from ubp_platform.sources.nested import with_fields
from ubp_platform.sources.pieces import pieces_of
from ubp_platform.sources.readers import open_sheet
from ubp_platform.sources.readers.sheet import Sheet
from ubp_platform.sources.row_filter import LEFT_OUT, columns_read, with_reasons
from ubp_platform.warehouse.engine import Warehouse, copy_to, scan
from ubp_platform.warehouse.models import identifier, literal

UNMATCHED = "\0unmatched"  # the name of a column: the key, where the other table lacks it
_AS_KEY = IdRules(whole_numbers=True)
# A key of which every row is left out keeps one, so that its lines are rejected for the same reason.
_ONE_ROW_EACH = """
    select distinct * from ({rows}) as rows
    where key is not null
    qualify left_out is null or row_number() over (partition by key order by left_out nulls first, rows) = 1
"""


class Lookup(NamedTuple):
    """What is wanted of a joined table, with one row for each key."""

    join: Join
    file: Path
    cells: dict[str, str]  # of the wanted columns that it has


def read_lookup(warehouse: Warehouse, join: Join, wanted: Collection[str], folder: Path) -> Lookup:
    key, cells = join.key or join.on, {name: f"c{index}" for index, name in enumerate(wanted)}
    own_names = {name: name.removeprefix(f"{join.stem}.") for name in wanted}
    found, named = set(), [key, *own_names.values(), *columns_read(join)]
    folder.mkdir()
    for number, piece in enumerate(pieces_of(join)):
        with (
            warehouse.connect() as connection,
            open_sheet(connection, piece, join, named) as sheet,
        ):
            if not sheet.names:
                continue
            sheet.refuse_broken_lines()
            sheet = with_reasons(with_fields(sheet, named), join)
            texts = sheet.texts
            had = {name: texts[sheet.cell(own, "a column")] for name, own in own_names.items() if sheet.matches(own)}
            columns = "".join(f", {had.get(name, 'null::varchar')} as {cell}" for name, cell in cells.items())
            columns += f", {list(texts)[-1] if join.leave_out else 'null::varchar'} as left_out"
            keys = respelt(texts[sheet.cell(key, "the key of a join")], _AS_KEY)
            copy_to(connection, f"select {keys} as key {columns} from {sheet.view}", folder / f"{number}.parquet")
            found |= set(had)
    if not (parts := sorted(folder.iterdir())):
        raise UbpError(f"{join.path} has no rows.")
    with warehouse.connect() as connection:
        copy_to(connection, _ONE_ROW_EACH.format(rows=scan(parts)), file := folder / "all")
        twice = connection.sql(f"select key from ({scan([file])}) group by key having count(*) > 1 order by 1 limit 1")
        for (value,) in twice.fetchall():
            raise UbpError(
                f"{join.label} has several different rows for the {key} {value!r}, so lines cannot be joined to it. "
                "The table with a row for each line is the one under [[source.events]]. If these are an order's "
                "versions, reject the earlier ones with leave_out."
            )
    return Lookup(join, file, {name: cells[name] for name in wanted if name in found})


def joined(sheet: Sheet, lookups: list[Lookup]) -> Sheet:
    """A name that both tables have stays the sheet's own. `orders.created_at` is then the other's."""
    for number, lookup in enumerate(lookups):
        key = respelt(sheet.texts[sheet.cell(lookup.join.on, "the column to join on")], _AS_KEY)
        other = identifier(f"other_{number}")
        columns = {name: f"other.{cell}" for name, cell in lookup.cells.items() if not sheet.matches(name)}
        described = f"{literal(f'{lookup.join.label} has no {lookup.join.on} ')} || {key}"
        columns[f"{UNMATCHED} {number}"] = f"if(other.key is null, {described}, null)"
        columns[f"{LEFT_OUT} {number}"] = "other.left_out"
        packed = f"(select key as {other}, rows as other from ({scan([lookup.file])}) as rows)"
        sheet = sheet.with_columns(columns, f"{sheet.view} left join {packed} on {other} = {key}")
    return sheet
