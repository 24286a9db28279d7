"""Keeping `warehouse.duckdb` in step with what has been built and published."""

from ubp_platform.files import read_json, remove, replacing, write_json
from ubp_platform.pipeline.step import RECORD_FILE, Build
from ubp_platform.store.versions import current_version


def present(build: Build) -> None:
    """Show every step's table under its name. The vectors and predictions are those of the current version."""
    folders = [*build.workspace.build.glob("[a-z]*"), *(build.model.iterdir() if build.model else ())]
    tables = {folder.name: folder for folder in folders if any(folder.glob("*.parquet"))}
    contents = {name: read_json(folder / RECORD_FILE)["digest"] for name, folder in tables.items()}
    if version := current_version(build.workspace):
        tables |= version.tables
        contents |= {name: f"{version.name} {file.stat().st_mtime_ns}" for name, file in version.tables.items()}
    contents["."] = str(build.workspace.root)  # views hold their files' paths
    stamp, database = build.workspace.build / "presented.json", build.workspace.database
    if tables and not (database.exists() and stamp.exists() and read_json(stamp) == contents):
        remove(stamp)
        build.warehouse.present(tables, database)
        with replacing(stamp) as draft:
            write_json(draft, contents)
