"""Removing a client from a workspace."""

from pathlib import Path

import polars as pl

from ubp_platform.config.source import IdRules
from ubp_platform.errors import UbpError
from ubp_platform.files import discard, remove, replacing, write_json
from ubp_platform.schema import FINAL
from ubp_platform.sources.ids import respell
from ubp_platform.store.cache import Cache
from ubp_platform.store.entries import write_entry
from ubp_platform.store.versions import all_versions, amending
from ubp_platform.warehouse.tables import read_parts
from ubp_platform.workspace import Workspace

# These hold clients by position, or not in Parquet. The next run makes them again. The last two are format 1's.
_REBUILT = ("sequences", "history", "examples", "backtest_examples", "training_behaviour", "stack_inputs")


def _is_client(spellings: list[str]) -> pl.Expr:
    return pl.col("client_id").cast(pl.String).is_in(spellings).fill_null(False)


def _holds(file: Path, spellings: list[str]) -> bool:
    rows = pl.scan_parquet(file, glob=False)
    return "client_id" in rows.collect_schema() and not rows.filter(_is_client(spellings)).head(1).collect().is_empty()


def _remove_from_versions(workspace: Workspace, spellings: list[str]) -> int:
    """Returns how many versions had the client."""
    having = [
        version
        for version in all_versions(workspace)
        if any(_holds(file, spellings) for file in version.tables.values())
    ]
    for version in having:
        with amending(workspace, version) as folder:
            for name, file in version.tables.items():
                if name == FINAL:
                    write_entry(folder, (part.filter(~_is_client(spellings)) for part in read_parts(file)))
                elif _holds(file, spellings):
                    pl.scan_parquet(file, glob=False).filter(~_is_client(spellings)).sink_parquet(folder / file.name)
    return len(having)


def forget(workspace: Workspace, client_id: str, rules: IdRules) -> dict[str, int]:
    """Returns the numbers of tables and of versions that had the client. It can be repeated if it is cut short."""
    records = [
        *workspace.data.glob("*/*/*.parquet"),
        *workspace.ledger.glob("*.parquet"),
        *workspace.campaigns.glob("*/*.parquet"),
    ]
    stored = [*workspace.build.glob("stg_*/*.parquet"), *workspace.versions.glob("[0-9]*/*.parquet"), *records]
    spellings = _spellings(stored, client_id, rules)
    if client_id not in workspace.forgotten() and not any(_holds(file, spellings) for file in stored):
        raise UbpError(f"Nothing here has the id {client_id!r}, so nothing was changed. Check its spelling.")
    with replacing(workspace.forgotten_file) as draft:
        write_json(draft, sorted({*workspace.forgotten(), client_id}))
    for leftover in (workspace.scratch, workspace.heads, workspace.database, *workspace.build.glob(".*")):
        remove(leftover)
    _remove_from_files(records, spellings)
    return {"tables": _remove_from_cache(workspace, spellings), "versions": _remove_from_versions(workspace, spellings)}


def _spellings(files: list[Path], client_id: str, rules: IdRules) -> list[str]:
    """A version from before a rule was set has the id as the export wrote it, perhaps in several ways."""
    if rules == IdRules():
        return [client_id]
    tables = [
        rows for rows in (pl.scan_parquet(file, glob=False) for file in files) if "client_id" in rows.collect_schema()
    ]
    ids = {
        each
        for rows in tables
        for each in rows.select(pl.col("client_id").cast(pl.String).unique().drop_nulls()).collect().to_series()
    }
    wanted, *respelt = respell([client_id, *ids], rules)
    return [client_id, *(each for each, spelling in zip(ids, respelt, strict=True) if spelling == wanted)]


def _remove_from_files(files: list[Path], spellings: list[str]) -> bool:
    """Returns whether any had the client."""
    having = [file for file in files if _holds(file, spellings)]
    for file in having:
        with replacing(file) as draft:
            pl.scan_parquet(file, glob=False).filter(~_is_client(spellings)).sink_parquet(draft)
    return bool(having)


def _remove_from_cache(workspace: Workspace, spellings: list[str]) -> int:
    cache, tables = Cache(workspace.build), 0
    for folder in filter(Path.is_dir, list(workspace.build.glob("*"))):
        if folder.name in _REBUILT:
            discard(folder)
        elif _remove_from_files(list(folder.glob("*.parquet")), spellings):
            tables += 1
            if folder.name in cache.names():
                cache.invalidate(folder.name)
    return tables
