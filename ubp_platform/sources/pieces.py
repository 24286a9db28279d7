"""Finding a table's pieces, wherever it is."""

import glob
import re
from collections.abc import Iterable
from pathlib import Path

from ubp_platform.config.source import Table
from ubp_platform.errors import UbpError
from ubp_platform.remote import s3
from ubp_platform.remote.addresses import kind_of
from ubp_platform.remote.piece import Piece
from ubp_platform.sources.readers import FORMATS, READERS, file_format

DELTA_LOG = "_delta_log"


def pieces_of(table: Table) -> list[Piece]:
    if kind_of(table.path) == "database":
        from ubp_platform.remote import database

        return database.pieces(table)
    if table.sql or table.new_rows_by:
        raise UbpError(
            f"{table.path}: sql and new_rows_by are for PostgreSQL, MySQL and SQLite. Of files, only the new and "
            "changed ones are read in any case."
        )
    return list(files_at(table.path).values())


def files_at(place: str | Path) -> dict[str, Piece]:
    """The data files that a name, a folder or a glob stands for, each by its path below the folder."""
    if isinstance(place, Path) and place.is_file():
        return {place.name: _local(place)}
    found = s3.objects(place) if isinstance(place, str) else _below(place)
    is_pattern = glob.has_magic(place) if isinstance(place, str) else not place.is_dir()
    if any(name.startswith(f"{DELTA_LOG}/") for name in found) and not is_pattern:
        from ubp_platform.remote import delta

        return {f"{number}.parquet": piece for number, piece in enumerate(delta.pieces(place))}
    if not (names := _data_files(found)):
        raise UbpError(f"No data file at {place}. {FORMATS}")
    if delta_table := _delta_table_around(place, found):
        raise UbpError(
            f"{place} takes files from the Delta table {delta_table}, which keeps its replaced files too. "
            "Give that table's folder as the path."
        )
    return {name: found[name] for name in names}


def is_live(table: Table) -> bool:
    """Whether only a look inside tells if it has changed. A DuckDB file may hold a view, or have a log beside it."""
    if isinstance(table.path, str) or kind_of(table.path) == "database" or (table.path / DELTA_LOG).is_dir():
        return True
    return any(piece.stamp is None for piece in pieces_of(table))


def file_stamp(file: Path) -> tuple[str, int, int]:
    return str(file), file.stat().st_size, file.stat().st_mtime_ns


def _local(file: Path) -> Piece:
    return Piece(str(file), None if file_format(file) in ("duckdb", "db") else file_stamp(file), lambda _: file)


def _below(path: Path) -> dict[str, Piece]:
    """A folder that exists is never a pattern, whatever its name."""
    folder = next(each for each in (path, *path.parents) if each.is_dir())
    matches = glob.iglob(str(path.relative_to(folder)), root_dir=folder, recursive=True)  # noqa: PTH207
    files = path.rglob("*") if folder == path else map(folder.joinpath, matches)
    return {file.relative_to(folder).as_posix(): _local(file) for file in files if file.is_file()}


def _data_files(names: Iterable[str]) -> list[str]:
    """Not hidden files, nor Spark's `_temporary/`, nor the JSON notes that tools leave beside their data."""
    is_hidden = re.compile(r"(^|/)(\.|~\$|_[^/=]*/)").search
    known = sorted(name for name in names if file_format(name) in READERS and not is_hidden(name))
    return [name for name in known if file_format(name) != "json"] or known


def _delta_table_around(place: str | Path, found: dict[str, Piece]) -> str | None:
    if logs := [piece.name for name, piece in found.items() if f"{DELTA_LOG}/" in name]:
        return logs[0].partition(f"/{DELTA_LOG}")[0]
    if isinstance(place, str):
        folder = re.split(r"[*?\[]", place)[0].rpartition("/")[0]
        return folder if glob.has_magic(place) and s3.objects(f"{folder}/{DELTA_LOG}") else None
    folders = {folder for piece in found.values() for folder in Path(piece.name).parents}
    return next((str(folder) for folder in folders if (folder / DELTA_LOG).is_dir()), None)
