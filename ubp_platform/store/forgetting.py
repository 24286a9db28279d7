"""Removing a client from the published versions."""

from pathlib import Path

import polars as pl

from ubp_platform.files import replacing, write_json
from ubp_platform.schema import FINAL
from ubp_platform.store.entries import write_entry
from ubp_platform.store.versions import all_versions, amending
from ubp_platform.warehouse.tables import read_parts
from ubp_platform.workspace import Workspace


def is_client(client_id: str) -> pl.Expr:
    return pl.col("client_id").cast(pl.String).eq_missing(client_id)


def holds(file: Path, client_id: str) -> bool:
    rows = pl.scan_parquet(file, glob=False)
    return "client_id" in rows.collect_schema() and not rows.filter(is_client(client_id)).head(1).collect().is_empty()


def keep_out(workspace: Workspace, client_id: str) -> None:
    with replacing(workspace.forgotten_file) as draft:
        write_json(draft, sorted({*workspace.forgotten(), client_id}))


def remove_from_versions(workspace: Workspace, client_id: str) -> int:
    """Returns how many versions had the client."""
    having = [
        version
        for version in all_versions(workspace)
        if any(holds(file, client_id) for file in version.tables.values())
    ]
    for version in having:
        with amending(workspace, version) as folder:
            for name, file in version.tables.items():
                if name == FINAL:
                    write_entry(folder, (part.filter(~is_client(client_id)) for part in read_parts(file)))
                else:
                    pl.scan_parquet(file, glob=False).filter(~is_client(client_id)).sink_parquet(folder / file.name)
    return len(having)
