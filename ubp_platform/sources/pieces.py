"""Finding a table's pieces, wherever it is. A file that may hold rows is read, or else refused: never skipped."""

import glob
import json
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from ubp_platform.config.source import Table
from ubp_platform.errors import UbpError
from ubp_platform.files import matches
from ubp_platform.remote import s3
from ubp_platform.remote.addresses import kind_of
from ubp_platform.remote.piece import Piece
from ubp_platform.sources.readers import FORMATS, READERS, file_format
from ubp_platform.sources.readers.sheet import plain_name
from ubp_platform.temporary import temporary_folder

DELTA_LOG = "_delta_log"
MAX_NOTE_BYTES, MAX_NOTE_OBJECTS = 1_000_000, 5
_HIDDEN = re.compile(r"(^|/)(\.|~\$|_[^/=]*/)")  # as Excel's lock files and Spark's `_temporary/` are
_NO_TABLE = re.compile(
    r"(^|/)(_[^/.]*|_[^/]*\.json|readme(\.\w+)?|licen[cs]e(\.\w+)?|manifest|success|thumbs\.db)$|(~|/|\$folder\$)$"
    r"|\.(md|rst|pdf|docx?|html?|png|jpe?g|log|toml|ya?ml|ini|py|ipynb|sql|sh)$"  # notes
    r"|\.(crc|md5|sha\d+|sig|done|ok|lock|wal|bak|tmp|part|partial|filepart|crdownload)$",  # left by a transfer
    re.IGNORECASE,
)


def pieces_of(table: Table) -> list[Piece]:
    if kind_of(table.path) == "database":
        from ubp_platform.remote import database

        return database.pieces(table)
    if table.sql or table.new_rows_by:
        raise UbpError(
            f"{table.path}: sql and new_rows_by are for PostgreSQL, MySQL and SQLite. Of files, only the new and "
            "changed ones are read in any case."
        )
    return list(files_at(table.path, table.columns().values()).values())


def files_at(place: str | Path, columns: Collection[str] = ()) -> dict[str, Piece]:
    """The data files that a name, a folder or a glob stands for, each by its path below the folder."""
    if isinstance(place, Path) and place.is_file():
        return {place.name: _local(place)}
    found = s3.objects(place) if isinstance(place, str) else _below(place)
    is_pattern = glob.has_magic(place) if isinstance(place, str) else not place.is_dir()
    if any(name.startswith(f"{DELTA_LOG}/") for name in found) and not is_pattern:
        from ubp_platform.remote import delta

        return {f"{number}.parquet": piece for number, piece in enumerate(delta.pieces(place))}
    if delta_table := _delta_table_around(place, found):
        raise UbpError(
            f"{place} takes files from the Delta table {delta_table}, which keeps its replaced files too. "
            "Give that table's folder as the path."
        )
    if not (files := _data_files(found, columns)):
        raise UbpError(f"No data file at {place}. {FORMATS}")
    return files


def is_live(table: Table) -> bool:
    """Whether only a look inside tells if it has changed. A DuckDB file may hold a view, or have a log beside it."""
    if isinstance(table.path, str) or kind_of(table.path) == "database" or (table.path / DELTA_LOG).is_dir():
        return True
    return any(piece.stamp is None for piece in pieces_of(table))


def require_unread(file: Path, places: Iterable[Path]) -> None:
    """A result must neither replace one of the inputs nor become one."""
    for place in map(Path.resolve, places):
        if file.resolve().is_relative_to(place) or matches(str(file.resolve()), str(place)):
            raise UbpError(f"{file} is among the files that are read, as {place}. Choose another place.")


def file_stamp(file: Path) -> tuple[str, int, int]:
    return str(file), file.stat().st_size, file.stat().st_mtime_ns


def _local(file: Path) -> Piece:
    stamp = (*file_stamp(file), file.stat().st_ctime_ns)  # `cp -p` and `unzip` can leave the size and time as they were
    return Piece(
        str(file),
        None if file_format(file) in ("duckdb", "db") else stamp,
        lambda _: file,
        modified=file.stat().st_mtime,
    )


def _below(path: Path) -> dict[str, Piece]:
    """A folder that exists is never a pattern, whatever its name. A link such as `latest.csv` adds no second copy."""
    folder = next(each for each in (path, *path.parents) if each.is_dir())
    matching = glob.iglob(str(path.relative_to(folder)), root_dir=folder, recursive=True)  # noqa: PTH207
    files = _walk(path) if folder == path else (folder / name for name in matching if not (folder / name).is_dir())
    names: dict[Path, str] = {}
    for file in sorted(files, key=lambda file: (file.resolve() != file, file)):
        if not _NO_TABLE.search(name := file.relative_to(folder).as_posix()):
            names.setdefault(file.resolve(), name)
    return {name: _local(folder / name) for name in names.values()}


def _walk(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Unlike `rglob`, it follows links, and fails on a folder that it may not read."""
    if folder.resolve() not in above:
        for path in (each for each in folder.iterdir() if not each.name.startswith(".") and each.name != "lost+found"):
            yield from _walk(path, (*above, folder.resolve())) if path.is_dir() else [path]


def _data_files(found: dict[str, Piece], columns: Collection[str]) -> dict[str, Piece]:
    files = {name: found[name] for name in sorted(found) if not _HIDDEN.search(name) and not _NO_TABLE.search(name)}
    if unknown := [piece.name for name, piece in files.items() if file_format(name) not in READERS]:
        raise UbpError(
            f"{unknown[0]} may hold rows, and its format is not one that can be read. Convert it or move it away, or "
            f"name the other files by a pattern such as *.csv. {FORMATS}"
        )
    if all(file_format(name) == "json" for name in files):
        return files
    return {name: piece for name, piece in files.items() if file_format(name) != "json" or not _is_note(piece, columns)}


def _is_note(piece: Piece, columns: Collection[str]) -> bool:
    """Tools leave a JSON object beside their data, such as a manifest. It lacks the table's columns, and is short."""
    objects: list[dict[str, object]] = []

    def noted(found: dict[str, object]) -> dict[str, object]:
        objects.append(found)
        return found

    with temporary_folder() as scratch:
        if (file := piece.fetch(scratch)).stat().st_size > MAX_NOTE_BYTES:
            return False
        try:
            document = json.loads(file.read_bytes(), object_hook=noted)
        except (ValueError, RecursionError):
            return False
    wanted = {plain_name(name) for column in columns for name in (column, column.rpartition(".")[2])}
    has_columns = len(wanted & {plain_name(key) for each in objects for key in each}) > 1
    has_rows = len(objects) > MAX_NOTE_OBJECTS and not re.search(
        "manifest|metadata|schema", Path(piece.name).name.lower()
    )
    return isinstance(document, dict) and not has_columns and not has_rows


def _delta_table_around(place: str | Path, found: dict[str, Piece]) -> str | None:
    if logs := [piece.name for name, piece in found.items() if f"{DELTA_LOG}/" in name]:
        return logs[0].partition(f"/{DELTA_LOG}")[0]
    if isinstance(place, str):
        folder = re.split(r"[*?\[]", place)[0].rpartition("/")[0]
        return folder if glob.has_magic(place) and s3.objects(f"{folder}/{DELTA_LOG}") else None
    folders = {folder for piece in found.values() for folder in Path(piece.name).parents}
    return next((str(folder) for folder in folders if (folder / DELTA_LOG).is_dir()), None)
