"""Removing a client from a workspace. Each step is atomic, and whoever next holds the lock finishes the job."""

import os
import shutil
from pathlib import Path

from ubp_platform.config import Config
from ubp_platform.errors import UbpError
from ubp_platform.files import discard, read_json, remove, replacing, write_json
from ubp_platform.progress import log
from ubp_platform.remote.addresses import kind_of
from ubp_platform.sources.pieces import require_unread
from ubp_platform.sources.staging import part_suffix
from ubp_platform.store import ledger
from ubp_platform.store.cache import RECORD_FILE, Cache
from ubp_platform.store.campaign_files import MEMBERS_FILE, read_members
from ubp_platform.store.checksums import CHECKSUM_FILE, is_sealed, seal
from ubp_platform.store.entries import ENTRY_FILES, VECTOR_TABLE, write_entry
from ubp_platform.store.erasure import Client
from ubp_platform.store.version import Damage, Version
from ubp_platform.store.version_data import adopt_data
from ubp_platform.store.versions import all_versions, current_version, drop, drop_leftovers, point_at
from ubp_platform.warehouse.tables import read_parts
from ubp_platform.workspace import Workspace, require_outside_workspaces

# These hold clients by position, or not in Parquet. The next run makes them again.
_REBUILT = (
    "sequences",
    "history",
    "data_quality",
    "conversation_quality",
    "examples",
    "backtest_examples",
    "prediction_matrices",
)
_REBUILT_IN_FORMAT_1 = ("training_behaviour", "stack_inputs")


def recover(workspace: Workspace, settings: Config) -> None:
    """What every writer does first, once it has the lock."""
    for path in settings.paths():
        require_outside_workspaces(path)
    for output in settings.outputs.values():
        if isinstance(output.path, Path) and kind_of(output.path) == "files":
            require_unread(output.path / f"{output.prefix}{output.tables[0]}.parquet", settings.paths())
    if not current_version(workspace) and len(versions := all_versions(workspace)) == 1:
        point_at(workspace, *versions.values())  # the first publish was killed just before it did so
    adopt_data(workspace, settings)
    if workspace.forgetting_file.exists():
        try:
            _remove(workspace, Client(read_json(workspace.forgetting_file)))
            log.warning("A `ubp forget` had been cut short, and is now finished.")
        except UbpError as damage:
            log.warning(f"A `ubp forget` was cut short, and cannot be finished yet. {damage}")


def forget(workspace: Workspace, client_id: str, settings: Config) -> tuple[Client, dict[str, int]]:
    """Returns the client, and the numbers of tables and of versions that had them."""
    recover(workspace, settings)
    if current := current_version(workspace):
        current.verify()
    _drop_damaged_cache(Cache(workspace.build))
    sound = [version for version in all_versions(workspace).values() if not version.damaged_files()]
    stored = [*workspace.build.glob("stg_*/*.parquet"), *_records(workspace)]
    stored += [file for version in sound for file in _tables(version)]
    client = Client.named(client_id, settings.source.client_ids, stored)
    if client_id not in workspace.forgotten() and not any(map(client.is_in, stored)):
        raise UbpError(f"Nothing here has the id {client_id!r}, so nothing was changed. Check its spelling.")
    with replacing(workspace.forgetting_file) as draft:
        write_json(draft, client.spellings)
    return client, _remove(workspace, client)


def _remove(workspace: Workspace, client: Client) -> dict[str, int]:
    with replacing(workspace.forgotten_file) as draft:
        write_json(draft, sorted({*workspace.forgotten(), client.spellings[0]}))
    versions = _remove_from_versions(workspace, client)
    places = workspace.build, workspace.ledger, workspace.campaigns
    drafts = [*workspace.root.glob(".draft.*"), *(each for place in places for each in place.rglob(".*"))]
    for leftover in (workspace.scratch, workspace.heads, workspace.derived, workspace.database, *drafts):
        remove(leftover)
    _remove_from_files(_records(workspace), client)
    tables = _remove_from_cache(workspace, client)
    workspace.forgetting_file.unlink()
    return {"tables": tables, "versions": versions}


def _records(workspace: Workspace) -> list[Path]:
    campaigns = list(workspace.campaigns.glob(f"[!.]*/{MEMBERS_FILE}"))
    for file in campaigns:
        read_members(file)  # which names a damaged one
    return [*ledger.entries(workspace).values(), *campaigns]


def _tables(version: Version) -> list[Path]:
    return [*version.tables.values(), *version.data.glob("*/*.parquet")]


def _remove_from_versions(workspace: Workspace, client: Client) -> int:
    current, having = current_version(workspace), 0
    for version in reversed(all_versions(workspace).values()):
        if damaged := version.damaged_files():
            if version == current:
                raise Damage(version, damaged)
            log.warning(f"{Damage(version, damaged).finding} Nobody can be removed from it, so it is deleted.")
            drop(version)
        elif any(map(client.is_in, _tables(version))):
            revised = Version(workspace.versions / f"{version.name}.{version.revision + 1}")
            if version.data.exists():
                _copy_without(version.data, revised.data, "*/*.parquet", client)
            _copy_without(version.folder, revised.folder, "*.parquet", client)
            if version == current:
                point_at(workspace, revised)
            having += 1
    drop_leftovers(workspace)
    return having


def _copy_without(folder: Path, target: Path, tables: str, client: Client) -> None:
    """The files that do not have the client are shared with the original."""
    with replacing(target) as draft:
        shutil.copytree(folder, draft, copy_function=os.link, ignore=shutil.ignore_patterns(CHECKSUM_FILE))
        for file in filter(client.is_in, folder.glob(tables)):
            if file == folder / VECTOR_TABLE:
                for name in ENTRY_FILES:
                    (draft / name).unlink()
                write_entry(draft, (part.filter(~client.is_row) for part in read_parts(file)))
            else:
                (copy := draft / file.relative_to(folder)).unlink()
                client.write_without(file, copy)
        if is_sealed(folder):
            seal(draft)


def _remove_from_files(files: list[Path], client: Client) -> bool:
    """Returns whether any had the client."""
    having = list(filter(client.is_in, files))
    for file in having:
        with replacing(file) as draft:
            client.write_without(file, draft)
    return bool(having)


def _remove_from_cache(workspace: Workspace, client: Client) -> int:
    _drop_damaged_cache(cache := Cache(workspace.build))
    tables = 0
    for folder in list(workspace.build.glob("*/")):
        if folder.name in (*_REBUILT, *_REBUILT_IN_FORMAT_1):
            discard(folder)
            continue
        tables += (had := _remove_from_files(list(folder.glob("*.parquet")), client))
        if folder.name == "stg_events":
            _mark_as_cleaned(folder, workspace.forgotten(), client)
        if (had or folder.name == "stg_events") and folder.name in cache.names():
            cache.invalidate(folder.name)
    return tables


def _mark_as_cleaned(staged: Path, forgotten: list[str], client: Client) -> None:
    """The parts are now what cleaning their source files again would give, so the next run need not."""
    before = part_suffix([each for each in forgotten if each != client.spellings[0]])
    for part in list(staged.glob(f"*{before}")):
        part.rename(part.with_name(part.name.removesuffix(before) + part_suffix(forgotten)))


def _drop_damaged_cache(cache: Cache) -> None:
    """Nobody can tell who is in a damaged table. Those of release 0.1 never had a record."""
    for folder in list(cache.root.glob("[!.]*/")):
        if (folder / RECORD_FILE).exists() and cache.damaged_files(folder.name):
            discard(folder)
