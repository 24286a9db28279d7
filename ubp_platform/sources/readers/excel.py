"""Excel workbooks."""

import re
from functools import reduce
from zipfile import ZipFile

import fastexcel

from ubp_platform.errors import UbpError, choose_table
from ubp_platform.sources.readers.sheet import (
    HEADER_WITHIN_ROWS,
    Reading,
    header_names,
    header_rank,
    no_rows,
    number_rows,
    plain_name,
)
from ubp_platform.sources.readers.text import refuse_expansion
from ubp_platform.warehouse.models import identifier

BYTES_PER_CELL = 32  # that the library needs for every cell of a sheet's extent, filled or not
MEMORY_FACTOR = 10  # a workbook may take this many times more memory than it may unpack to
_FILLED_CELL = re.compile(rb'<c r="([A-Z]+)(\d+)"[^>/]*><[^/]')
_SHARED_TEXT = re.compile(rb't="s"[^>]*><v>(\d+)')


def read_excel(reading: Reading) -> list[str]:
    _refuse_if_huge(reading)
    book, wanted = fastexcel.read_excel(reading.file), reading.table.table
    if wanted and wanted not in book.sheet_names:
        raise UbpError(f"{reading.where} has no sheet '{wanted}'. Its sheets are: {', '.join(book.sheet_names)}.")
    sheets = {
        name: book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string").to_polars()
        for name in ([wanted] if wanted else book.sheet_names)
    }
    ranks = {name: header_rank(rows.head(HEADER_WITHIN_ROWS).rows(), reading.expected) for name, rows in sheets.items()}
    best = {name: max(rank)[0] for name, rank in ranks.items() if rank}
    if not best:
        return no_rows(reading)
    header_rows = {name: ranks[name].index(max(ranks[name])) for name in best}
    headers = {name: {plain_name(cell) for cell in sheets[name].row(row) if cell} for name, row in header_rows.items()}
    chosen = max(best, key=best.__getitem__)
    rivals = [
        name for name in best if best[name] == best[chosen] or _are_alike(reading, headers[name], headers[chosen])
    ]
    if len(rivals) > 1:
        raise UbpError(
            f"{choose_table(reading.where, 'sheets', rivals)} To read several, list the workbook once for each; "
            "for `ubp init`, repeat --table."
        )
    sheet, header = sheets[chosen], header_rows[chosen]
    names = header_names(reading, sheet.row(header))
    reading.connection.from_arrow(sheet.slice(header + 1).to_arrow()).create("cells")
    number_rows(reading, "cells", list(map(identifier, sheet.columns)), row=f"rowid + {header + 2}")
    return names


def _are_alike(reading: Reading, header: set[str], chosen: set[str]) -> bool:
    """Whether a sheet may hold more of the chosen one's rows, as January's does beside February's."""
    named = reading.table.columns()
    keys = {plain_name(named[role]) for role in ("client_id", "timestamp") if role in named}
    return len(header & chosen) >= 2 / 3 * len(chosen) or (len(keys) == 2 and keys <= header)


def _refuse_if_huge(reading: Reading) -> None:
    """A small workbook can be huge in three ways: unpacked, by one far-off cell, or by a long text in many cells."""
    with ZipFile(reading.file) as book:
        refuse_expansion(reading, sum(part.file_size for part in book.infolist()))
        shared = b"".join(book.read(name) for name in book.namelist() if name.endswith("sharedStrings.xml"))
        lengths = dict(enumerate(map(len, shared.split(b"</si>"))))
        for name in (name for name in book.namelist() if re.search(r"worksheets/[^/]+\.xml$", name)):
            rows, columns, text = 0, {b"A"}, 0
            with book.open(name) as sheet:
                while xml := sheet.read(1 << 24):
                    cells = _FILLED_CELL.findall(xml)
                    rows = max(rows, int(cells[-1][1]) if cells else 0)
                    columns.update(column for column, _ in cells)
                    text += sum(lengths.get(int(index), 0) for index in _SHARED_TEXT.findall(xml))
            width = max(reduce(lambda number, letter: number * 26 + letter - 64, column, 0) for column in columns)
            refuse_expansion(reading, rows * width * BYTES_PER_CELL + text, MEMORY_FACTOR)
