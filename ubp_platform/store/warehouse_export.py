"""`warehouse.duckdb`: the tables in one file for analysts. It is replaced whole, so a reader is never in the way."""

import shutil
from pathlib import Path

from ubp_platform.config import Config
from ubp_platform.files import digest, remove, replacing
from ubp_platform.sources.pieces import file_stamp
from ubp_platform.store.cache import Cache
from ubp_platform.store.versions import current_version
from ubp_platform.temporary import temporary_folder
from ubp_platform.warehouse.engine import Warehouse, scan
from ubp_platform.warehouse.models import identifier, literal
from ubp_platform.warehouse.tables import files_of
from ubp_platform.workspace import Workspace

MAX_COPIED_BYTES = 200_000_000
STORAGE_VERSION = "v1.0.0"  # analysts' tools bring their own DuckDB, which is often years old


def export_warehouse(workspace: Workspace, settings: Config) -> None:
    """The vectors and predictions that it shows are those of the current version."""
    cache = Cache(workspace.build)
    tables = {folder.name: folder for folder in workspace.build.glob("[a-z]*") if any(folder.glob("*.parquet"))}
    tables.pop("stg_events", None)  # it would double the work, and `events` and `rejects` have its rows
    for name in filter(cache.damaged_files, tables.keys() & cache.names()):
        del tables[name]
    if version := current_version(workspace):
        version.verify("model", *(file.name for file in version.tables.values()))
        tables |= version.tables | {"feature_importance": version.model / "feature_importance"}
    files = {name: files_of(table) for name, table in tables.items()}
    contents = digest([file_stamp(file) for each in files.values() for file in each]).encode()
    stamp, database = workspace.build / "exported.txt", workspace.database
    if tables and not (database.exists() and stamp.exists() and stamp.read_bytes() == contents):
        remove(stamp)
        _write(Warehouse(settings, {}, tables, workspace.scratch / "tables"), files, database)
        with replacing(stamp) as draft:
            draft.write_bytes(contents)


def _write(warehouse: Warehouse, tables: dict[str, list[Path]], database: Path) -> None:
    """Copies work wherever the file is taken, but those of a large log would cost minutes, so it gets views."""
    size = sum(file.stat().st_size for files in tables.values() for file in files)
    kind = "table" if size <= MAX_COPIED_BYTES else "view"
    with replacing(database) as draft, temporary_folder() as folder, warehouse.connect() as connection:
        made = folder / database.name  # DuckDB cannot write where the path has a `?`
        connection.sql(f"attach {literal(made)} as exported (storage_version '{STORAGE_VERSION}')")
        for name, files in tables.items():
            connection.sql(f"create {kind} exported.{identifier(name)} as {scan(files)}")
        connection.sql("detach exported")
        shutil.move(made, draft)
        remove(database.with_name(f"{database.name}.wal"))  # it belongs to the file being replaced
