"""What changes a workspace outside a run: a rollback, and forgetting a client."""

import polars as pl

from ubp_platform.errors import UbpError
from ubp_platform.files import content_digest, discard, read_json, remove, replacing, write_json
from ubp_platform.pipeline.presenting import present
from ubp_platform.pipeline.publishing import crown
from ubp_platform.pipeline.step import RECORD_FILE, Build
from ubp_platform.profiles.forgetting import holds, is_client, keep_out, remove_from_versions
from ubp_platform.profiles.versions import Version, roll_back

# These hold clients by position and not by id. The next run makes them again.
_BY_POSITION = ("sequences", "history", "training_behaviour", "stack_inputs")


def rollback(build: Build, name: str | None) -> Version:
    version = roll_back(build.workspace, name)
    present(build)
    crown(build, version)
    return version


def forget(build: Build, client_id: str) -> dict[str, int]:
    """Returns the numbers of tables and of versions that had the client. It can be repeated if it is cut short."""
    workspace = build.workspace
    stored = [*workspace.build.glob("stg_*/*.parquet"), *workspace.versions.glob("[0-9]*/*.parquet")]
    if client_id not in workspace.forgotten() and not any(holds(file, client_id) for file in stored):
        raise UbpError(f"Nothing here has the id {client_id!r}, so nothing was changed. Check its spelling.")
    keep_out(workspace, client_id)
    remove(workspace.scratch)
    remove(workspace.heads)
    for leftover in workspace.build.glob(".*"):
        remove(leftover)
    tables = 0
    for folder in filter(lambda path: path.is_dir(), list(workspace.build.glob("*"))):
        if folder.name in _BY_POSITION:
            discard(folder)
        elif files := [file for file in folder.glob("*.parquet") if holds(file, client_id)]:
            tables += 1
            for file in files:
                with replacing(file) as draft:
                    pl.scan_parquet(file, glob=False).filter(~is_client(client_id)).sink_parquet(draft)
            with replacing(folder / RECORD_FILE) as draft:
                write_json(
                    draft, read_json(folder / RECORD_FILE) | {"key": "amended", "digest": content_digest(folder)}
                )
    versions = remove_from_versions(workspace, client_id)
    remove(workspace.database)
    present(build)
    return {"tables": tables, "versions": versions}
