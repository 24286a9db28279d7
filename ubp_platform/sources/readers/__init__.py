"""Opening a file of any supported format as a `Sheet`."""

import gzip
import json
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from zipfile import BadZipFile

import duckdb
import fastexcel

from ubp_platform.config.source import Table
from ubp_platform.errors import UbpError
from ubp_platform.remote.piece import Piece
from ubp_platform.sources.readers.delimited import read_delimited
from ubp_platform.sources.readers.excel import read_excel
from ubp_platform.sources.readers.json_files import read_json
from ubp_platform.sources.readers.sheet import Reading, Sheet, plain_name
from ubp_platform.sources.readers.typed import read_duckdb, read_parquet
from ubp_platform.temporary import temporary_folder

READERS = {
    "csv": read_delimited,
    "tsv": read_delimited,
    "txt": read_delimited,
    "parquet": read_parquet,
    "jsonl": read_json,
    "ndjson": read_json,
    "json": read_json,
    "xlsx": read_excel,
    "duckdb": read_duckdb,
    "db": read_duckdb,
}
FORMATS = f"The formats are {', '.join(READERS)} and SQLite; text files may be gzipped."
_DAMAGE = (
    duckdb.Error,
    fastexcel.FastExcelError,
    EOFError,
    gzip.BadGzipFile,
    zlib.error,
    BadZipFile,
    json.JSONDecodeError,
    RecursionError,
)


def file_format(file: str | Path) -> str:
    return Path(Path(file).name.lower().removesuffix(".gz")).suffix.lstrip(".")


@contextmanager
def open_sheet(
    connection: duckdb.DuckDBPyConnection, piece: Piece, table: Table, expected: Collection[str]
) -> Iterator[Sheet]:
    """The header is the row with most `expected` names. A connection can open one sheet."""
    with temporary_folder() as scratch:
        file = piece.fetch(scratch)
        if not (read := READERS.get(file_format(file))):
            raise UbpError(f"{piece.name}: unknown format. {FORMATS}")
        try:
            names = read(Reading(connection, file, piece.name, table, set(map(plain_name, expected))))
            yield Sheet(connection, piece.name, names, has_real_numbers=read is not read_delimited)
        except UnicodeError as error:
            raise UbpError(
                f"{piece.name} is not {table.encoding} text. Name its encoding beside its path, such as "
                'encoding = "cp1252" (Excel on Windows), "cp932" (in Japan) or "utf-16"; '
                "for `ubp init`, use --encoding."
            ) from error
        except _DAMAGE as error:
            raise UbpError(
                f"Cannot read {piece.name}, which may be truncated or damaged: {str(error).splitlines()[0]}"
            ) from error
