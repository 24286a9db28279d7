"""Removing a customer from a workspace. Each step is atomic, and whoever next holds the lock finishes the job."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ubp_platform import mlflow_artifacts
from ubp_platform.config import Config
from ubp_platform.errors import UbpError
from ubp_platform.files import discard, read_json, remove, replacing, write_json
from ubp_platform.progress import log
from ubp_platform.sources.staging import part_suffix
from ubp_platform.store import ledger
from ubp_platform.store.audience_files import SEEDS_FILE, saved_audiences
from ubp_platform.store.cache import FAILURE, RECORD_FILE, Cache
from ubp_platform.store.campaign_files import MEMBERS_FILE, records
from ubp_platform.store.entries import ENTRY_FILES, VECTOR_TABLE, write_entry
from ubp_platform.store.erasure import Client
from ubp_platform.store.own_texts import VOCABULARIES, OwnTexts, files_in
from ubp_platform.store.records import reseal
from ubp_platform.store.version import Damage
from ubp_platform.store.versions import all_versions, current_version, drop, drop_leftovers, revising
from ubp_platform.temporary import sweep
from ubp_platform.warehouse.tables import read_parts
from ubp_platform.workspace import Workspace

# These hold customers by position or not in Parquet, or what they searched for. The next run makes them again.
_REBUILT = (
    "sequences",
    "history",
    "items",
    "query_vectors",
    "data_quality",
    "conversation_quality",
    "examples",
    "backtest_examples",
    "prediction_matrices",
)


def finish_forgetting(workspace: Workspace) -> None:
    if workspace.forgetting_file.exists():
        try:
            _remove(workspace, Client(read_json(workspace.forgetting_file)))
            log.warning(
                "A `ubp forget` had been cut short, and is now finished. Repeat it to clear Dagster's history too."
            )
        except UbpError as damage:
            log.warning(f"A `ubp forget` was cut short, and cannot be finished yet. {damage}")


class Forgotten(NamedTuple):
    client: Client
    tables: int  # that had them
    versions: int


def forget(workspace: Workspace, client_id: str, settings: Config) -> tuple[Forgotten, list[str]]:
    """Returns what was done, and any ids that look like theirs."""
    if current := current_version(workspace):
        current.verify()
    for record in records(workspace):
        record.verify()
    for audience in saved_audiences(workspace):
        audience.verify()
    _drop_damaged_cache(Cache(workspace.build))
    cached = [file for tables in ("stg_*", "client_aliases") for file in workspace.build.glob(f"{tables}/*.parquet")]
    stored = [*cached, *_records(workspace), *_sound_files(workspace)]
    client = Client.named(client_id, settings.source.client_ids, stored)
    namesakes = client.namesakes(stored)
    if client_id not in workspace.forgotten() and not any(map(client.is_in, stored)):
        hint = f"Did you mean {' or '.join(map(repr, namesakes))}?" if namesakes else "Check its spelling."
        raise UbpError(f"Nothing here has the id {client_id!r}, so nothing was changed. {hint}")
    with replacing(workspace.forgetting_file) as draft:
        write_json(draft, client.spellings)
    return _remove(workspace, client), namesakes


def _remove(workspace: Workspace, client: Client) -> Forgotten:
    with replacing(workspace.forgotten_file) as draft:
        write_json(draft, sorted({*workspace.forgotten(), *client.spellings}))
    in_mlflow = _models_in_mlflow(workspace)
    places = workspace.build, workspace.ledger, workspace.campaigns, workspace.audiences, *in_mlflow
    drafts = [*workspace.root.glob(".draft.*"), *(each for place in places for each in place.rglob(".*"))]
    for leftover in (workspace.scratch, workspace.heads, workspace.derived, workspace.database, *drafts):
        remove(leftover)
    sweep()
    _drop_damaged_cache(Cache(workspace.build))
    stored = [*files_in(workspace.build, *in_mlflow), *_sound_files(workspace)]
    client = replace(client, own_texts=OwnTexts.find(client.spellings, stored))
    _remove_from_files(_records(workspace), client)
    for file in _lists(workspace):
        reseal(file)
    for folder in in_mlflow:
        client.own_texts.remove_from(folder)
    versions, tables = _remove_from_versions(workspace, client), _remove_from_cache(workspace, client)
    workspace.forgetting_file.unlink()
    return Forgotten(client, tables, versions)


def _records(workspace: Workspace) -> list[Path]:
    return [*ledger.entries(workspace).values(), *_lists(workspace)]


def _lists(workspace: Workspace) -> list[Path]:
    members = [each.folder / MEMBERS_FILE for each in records(workspace)]
    return members + [each.folder / SEEDS_FILE for each in saved_audiences(workspace)]


def _models_in_mlflow(workspace: Workspace) -> list[Path]:
    """The user may have logged runs of their own there."""
    runs = (workspace.root / mlflow_artifacts.FOLDER).rglob("artifacts")
    return [folder for folder in runs if any(folder.rglob(VOCABULARIES))]


def _sound_files(workspace: Workspace) -> list[Path]:
    sound = [version for version in all_versions(workspace).values() if not version.damaged_files()]
    return [file for version in sound for file in files_in(version.folder, version.data)]


def _remove_from_versions(workspace: Workspace, client: Client) -> int:
    current, having = current_version(workspace), 0
    for version in reversed(all_versions(workspace).values()):
        if damaged := version.damaged_files():
            if version == current:
                raise Damage(version, damaged)
            log.warning(f"{Damage(version, damaged).finding} Nobody can be removed from it, so it is deleted.")
            drop(version)
        elif any(map(client.is_in, files_in(version.folder, version.data))):
            with revising(workspace, version) as drafts:
                for folder, draft in drafts.items():
                    _write_without(folder, draft, client)
            having += 1
    drop_leftovers(workspace)
    return having


def _write_without(folder: Path, draft: Path, client: Client) -> None:
    for file in filter(client.is_in, files_in(folder)):
        if file == folder / VECTOR_TABLE:
            for name in ENTRY_FILES:
                (draft / name).unlink()
            write_entry(draft, (part.filter(~client.is_row) for part in read_parts(file)))
        else:
            (copy := draft / file.relative_to(folder)).unlink()
            client.write_without(file, copy)


def _remove_from_files(files: list[Path], client: Client) -> bool:
    """Returns whether any had the customer."""
    having = list(filter(client.is_in, files))
    for file in having:
        with replacing(file) as draft:
            client.write_without(file, draft)
    return bool(having)


def _remove_from_cache(workspace: Workspace, client: Client) -> int:
    cache, tables = Cache(workspace.build), 0
    failed = [name for name in cache.names() if FAILURE in cache.output(name).metadata]  # a message may quote them
    for folder in list(workspace.build.glob("*/")):
        if folder.name in (*_REBUILT, *failed):
            discard(folder)
            continue
        tables += (had := _remove_from_files(files_in(folder), client))
        if folder.name == "stg_events":
            _mark_as_cleaned(folder, workspace.forgotten(), client)
        if (had or folder.name == "stg_events") and folder.name in cache.names():
            cache.invalidate(folder.name)
    return tables


def _mark_as_cleaned(staged: Path, forgotten: list[str], client: Client) -> None:
    """The parts are now what cleaning their source files again would give, so the next run need not."""
    before = part_suffix([each for each in forgotten if each not in client.spellings])
    for part in list(staged.glob(f"*{before}")):
        part.rename(part.with_name(part.name.removesuffix(before) + part_suffix(forgotten)))


def _drop_damaged_cache(cache: Cache) -> None:
    """Nobody can tell who is in a damaged table."""
    for folder in list(cache.root.glob("[!.]*/")):
        if (folder / RECORD_FILE).exists() and cache.damaged_files(folder.name):
            discard(folder)
