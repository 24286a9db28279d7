"""Opening a file of any supported format as the relation `file_rows`, with nothing guessed about its types.

`file_rows` has `source_row` (the row as a spreadsheet would number it), `broken_line` (the text of a line that could
not be split into cells) and the file's own columns as `c0`, `c1`, ..., so that no name of the user's is ever SQL.
"""

import csv
import glob
import gzip
import re
import tempfile
import zlib
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from statistics import mode

import duckdb
import fastexcel
import polars as pl

from ubp_platform.config.source import Table
from ubp_platform.errors import UbpError
from ubp_platform.warehouse.models import identifier, literal

MAX_LINE_LENGTH = 1_000_000
MAX_COLUMNS = 2_000
HEADER_WITHIN_ROWS = 50
DELIMITERS = ",;\t|"

Connection = duckdb.DuckDBPyConnection


def plain_name(column: str) -> str:
    """A column's name without what exports vary: letter case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", column.casefold()) or column.strip()


def find_files(path: Path) -> list[Path]:
    """The files that a file name, a folder or a glob stands for."""
    if path.is_file():
        return [path]
    found = path.rglob("*") if path.is_dir() else map(Path, glob.iglob(str(path), recursive=True))  # noqa: PTH207
    files = sorted(
        f for f in found if f.is_file() and file_format(f) in _READERS and not f.name.startswith((".", "~$"))
    )
    if not files:
        raise UbpError(f"No data file at {path}. The formats are {', '.join(_READERS)}; text files may be gzipped.")
    return files


@contextmanager
def open_rows(connection: Connection, file: Path, table: Table, expected: Collection[str]) -> Iterator[list[str]]:
    """Create `file_rows` and yield the file's column names. The header is the row with most `expected` names."""
    if file_format(file) not in _READERS:
        raise UbpError(f"{file}: unknown format. The formats are {', '.join(_READERS)}; text files may be gzipped.")
    try:
        yield _READERS[file_format(file)](connection, file, table, {plain_name(name) for name in expected})
    except UnicodeError as error:
        raise UbpError(
            f'{file} is not {table.encoding} text. Name its encoding beside its path, such as encoding = "cp1252" '
            '(Excel on Windows) or "utf-16"; for `ubp init`, use --encoding.'
        ) from error
    except (duckdb.Error, fastexcel.FastExcelError, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise UbpError(
            f"Cannot read {file}, which may be truncated or damaged: {str(error).splitlines()[0]}"
        ) from error


def file_format(file: Path) -> str:
    return Path(file.name.lower().removesuffix(".gz")).suffix.lstrip(".")


def _lines(file: Path, table: Table) -> Iterator[str]:
    opener = gzip.open if file.suffix.lower() == ".gz" else open
    with opener(file, "rt", encoding=table.encoding) as text:
        for number, line in enumerate(iter(lambda: text.readline(MAX_LINE_LENGTH + 1), ""), 1):
            if len(line) > MAX_LINE_LENGTH:
                raise UbpError(f"{file}, line {number}: longer than the limit of {MAX_LINE_LENGTH:,} characters.")
            yield line.removeprefix("\ufeff")


def _checked(file: Path, names: Sequence[str | None]) -> list[str]:
    if len(names) > MAX_COLUMNS:
        raise UbpError(f"{file} has {len(names):,} columns, and the limit is {MAX_COLUMNS:,}.")
    return [(name or "").strip() for name in names]


def _header_rank(rows: Sequence[Sequence[str | None]], expected: set[str]) -> list[tuple[int, bool]]:
    """How like a header each row is: the names it shares with `expected`, then whether it is fuller than a title."""
    filled = [[cell for cell in row if cell and cell.strip()] for row in rows]
    widest = max(map(len, filled), default=0)
    return [(len({*map(plain_name, row)} & expected), len(row) > widest / 2) for row in filled]


def _read_delimited(connection: Connection, file: Path, table: Table, expected: set[str]) -> list[str]:
    lines = _lines(file, table)
    head = list(islice(lines, HEADER_WITHIN_ROWS))
    if not "".join(head).strip():
        return _no_rows(connection)
    delimiter, header, header_end = _find_header(head, table.delimiter or DELIMITERS, expected)
    names = _checked(file, header)
    blank_lines = []
    with tempfile.TemporaryDirectory() as scratch:
        # DuckDB reads a copy that is UTF-8 throughout, with one kind of line end and nothing above the rows.
        body = Path(scratch, "body.csv")
        with body.open("w", encoding="utf-8", newline="\n") as copy:
            for number, line in enumerate(chain(head[header_end:], lines), 1):
                if line.isspace():
                    blank_lines.append(number)
                copy.write("\n" if line.isspace() else line)
        columns = ", ".join(f"c{index}: 'varchar'" for index in range(len(names)))
        connection.sql(f"""
            create temp table cells as
            select * from read_csv({literal(body)}, auto_detect = false, header = false, columns = {{{columns}}},
                delim = {literal(delimiter)}, quote = '"', escape = '"', store_rejects = true,
                max_line_size = {4 * MAX_LINE_LENGTH})
        """)
    broken = connection.sql("select line, trim(min(csv_line), chr(10)) as text from reject_errors group by line").pl()
    if len(spanning := broken.filter(pl.col("text").str.contains("\n"))):
        # Such a line swallows the ones after it, so they could not be accounted for.
        line, text = spanning.sort("line").row(0)
        raise UbpError(f"{file}, line {line + header_end}: a quote is not closed where it should be: {text[:80]!r}")
    gaps = sorted({*blank_lines, *broken["line"]}) if len(names) > 1 else []
    connection.from_arrow(broken.to_arrow()).create("broken")
    connection.from_arrow(pl.DataFrame({"line": gaps}, {"line": pl.Int64}).to_arrow()).create("gaps")
    connection.sql(f"""
        create temp view file_rows as
        with skips as (select line, row_number() over (order by line) as skipped from gaps),
        steps as (select line - skipped as after_row, max(skipped) as skipped from skips group by all)
        select row + 1 + coalesce(skipped, 0) + {header_end} as source_row, null::varchar as broken_line,
            columns('^c\\d')
        from (select rowid as row, * from cells) asof left join steps on row >= after_row
        union all by name
        select line::bigint + {header_end} as source_row, text[:200] as broken_line from broken
    """)
    return names


def _find_header(head: list[str], delimiters: str, expected: set[str]) -> tuple[str, list[str], int]:
    """The delimiter, the header's cells and the number of its last line."""
    csv.field_size_limit(MAX_LINE_LENGTH * HEADER_WITHIN_ROWS)
    choices = []
    for delimiter in delimiters:
        reader = csv.reader(head, delimiter=delimiter)
        rows, ends = zip(*((row, reader.line_num) for row in reader if row), strict=True)
        for rank, row, end in zip(_header_rank(rows, expected), rows, ends, strict=True):
            splits = len(row) > 1 and len(row) == mode(map(len, rows))
            choices.append(((rank[0], splits, rank[1], -end, len(row)), delimiter, row, end))
    return max(choices, key=lambda choice: choice[0])[1:]


def _read_excel(connection: Connection, file: Path, table: Table, expected: set[str]) -> list[str]:
    book = fastexcel.read_excel(file)
    if table.table and table.table not in book.sheet_names:
        raise UbpError(f"{file} has no sheet '{table.table}'. Its sheets are: {', '.join(book.sheet_names)}.")
    sheets = {
        name: book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string").to_polars()
        for name in ([table.table] if table.table else book.sheet_names)
    }
    ranks = {name: _header_rank(rows.head(HEADER_WITHIN_ROWS).rows(), expected) for name, rows in sheets.items()}
    best = {name: max(rank)[0] for name, rank in ranks.items() if rank}
    if not best:
        return _no_rows(connection)
    chosen = [name for name, matches in best.items() if matches == max(best.values())]
    if len(chosen) > 1:
        raise UbpError(_choose_table(file, "sheets", chosen))
    sheet, rank = sheets[chosen[0]], ranks[chosen[0]]
    header = rank.index(max(rank))
    names = _checked(file, sheet.row(header))
    connection.from_arrow(sheet.slice(header + 1).to_arrow()).create("cells")
    _number_rows(connection, "cells", sheet.columns, row=f"rowid + {header + 2}")
    return names


def _read_json_lines(connection: Connection, file: Path, table: Table, expected: set[str]) -> list[str]:
    connection.sql("create temp table lines (line varchar)")
    lines = _lines(file, table)
    while chunk := list(islice(lines, 100_000)):
        connection.from_arrow(pl.DataFrame({"line": chunk}).to_arrow()).insert_into("lines")
    connection.sql("""
        create temp view objects as
        select rowid + 1 as source_row, line,
            case when json_valid(line) and ltrim(line)[1] = '{' then line end as object
        from lines where not regexp_full_match(line, '\\s*')
    """)
    keys = connection.sql("select distinct unnest(json_keys(object)) from objects order by all").fetchall()
    names = _checked(file, [key for (key,) in keys])
    pointers = ["/" + key.replace("~", "~0").replace("/", "~1") for (key,) in keys]
    paths = ", ".join(map(literal, pointers or ["/"]))
    cells = "".join(f", cells[{index + 1}] as c{index}" for index in range(len(names)))
    connection.sql(f"""
        create temp table file_rows as
        select source_row, if(object is null, line[:200], null) as broken_line {cells}
        from (select *, json_extract_string(object, [{paths}]) as cells from objects)
    """)
    return names


def _read_parquet(connection: Connection, file: Path, table: Table, expected: set[str]) -> list[str]:
    rows = f"read_parquet({literal(glob.escape(str(file)))}, hive_partitioning = true, hive_types_autocast = false)"
    columns = connection.sql(f"from {rows}").columns
    _number_rows(connection, rows, columns, row="file_row_number + 1")
    return _checked(file, columns)


def _read_duckdb(connection: Connection, file: Path, table: Table, expected: set[str]) -> list[str]:
    connection.sql(f"attach {literal(file)} as shop (read_only)")
    listed = "select table_schema, table_name from information_schema.tables where table_catalog = 'shop' order by all"
    tables = {
        f"{schema}.{name}".removeprefix("main."): (schema, name) for schema, name in connection.sql(listed).fetchall()
    }
    chosen = table.table.removeprefix("main.") if table.table else next(iter(tables)) if len(tables) == 1 else None
    if chosen not in tables:
        raise UbpError(_choose_table(file, "tables", list(tables)))
    rows = ".".join(map(identifier, ("shop", *tables[chosen])))
    columns = connection.sql(f"from {rows}").columns
    _number_rows(connection, rows, columns, row="row_number() over ()")
    return _checked(file, columns)


def _choose_table(file: Path, kind: str, names: list[str]) -> str:
    return f'{file} has the {kind} {", ".join(names)}. Choose one with table = "NAME"; for `ubp init`, use --table.'


def _number_rows(connection: Connection, rows: str, columns: list[str], row: str) -> None:
    cells = ", ".join(f"{identifier(name)} as c{index}" for index, name in enumerate(columns))
    connection.sql(
        f"create temp view file_rows as select {row} as source_row, null::varchar as broken_line, {cells} from {rows}"
    )


def _no_rows(connection: Connection) -> list[str]:
    connection.sql("create temp table file_rows (source_row bigint, broken_line varchar)")
    return []


_READERS = {
    "csv": _read_delimited,
    "tsv": _read_delimited,
    "txt": _read_delimited,
    "parquet": _read_parquet,
    "jsonl": _read_json_lines,
    "ndjson": _read_json_lines,
    "xlsx": _read_excel,
    "duckdb": _read_duckdb,
    "db": _read_duckdb,
}
