"""Bringing a workspace to today's format. Each version is replaced in one step, so a kill loses nothing.

Format 2 kept the user's SQL with a model, but not ours. `sql/` has our feature SQL of that time, and is frozen.
"""

import os
import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ubp_platform.config import Config
from ubp_platform.embedding.names import block_names
from ubp_platform.errors import UbpError
from ubp_platform.features.vocabulary import SQL_FILE, load_sql, save_sql
from ubp_platform.files import read_json, remove, write_json
from ubp_platform.legacy.format1 import layout
from ubp_platform.progress import log
from ubp_platform.schema import FORMAT_VERSION
from ubp_platform.store.campaign_files import MEMBERS_FILE, records
from ubp_platform.store.checksums import CHECKSUM_FILE
from ubp_platform.store.records import reseal
from ubp_platform.store.version import MANIFEST, MODEL_PARTS, Version
from ubp_platform.store.versions import all_versions, drop_leftovers, revising
from ubp_platform.warehouse.models import load_models
from ubp_platform.workspace import Workspace

FROZEN_SQL = Path(__file__).with_name("sql")


def outdated(workspace: Workspace) -> list[Version]:
    found = []
    for version in all_versions(workspace).values():
        with suppress(UbpError):  # whoever reads a damaged or a newer version is told
            if version.unverified_manifest()["format_version"] < FORMAT_VERSION:
                found.append(version)
    return found


def upgrade(workspace: Workspace, settings: Config) -> None:
    """The caller holds the lock. A version that cannot be upgraded is left as it is, and tried again next time."""
    for record in records(workspace):
        if not (workspace.mirror or (record.folder / CHECKSUM_FILE).exists()):
            with suppress(UbpError):  # whoever reads it is told
                record.verify()
                reseal(record.folder / MEMBERS_FILE)
    for version in outdated(workspace):
        try:
            _upgrade_version(workspace, version, _stored_settings(version.unverified_manifest(), settings))
        except UbpError as error:
            log.warning(f"Version {version.name} is of an older format, and cannot be upgraded yet. {error}")
        else:
            if not workspace.mirror:
                log.warning(f"Version {version.name} is now of format {FORMAT_VERSION}. Older releases cannot open it.")


def _upgrade_version(workspace: Workspace, version: Version, settings: Config) -> None:
    if not (version.folder / CHECKSUM_FILE).exists() and not (version.model / "model.json").exists():
        layout.add_checksums(workspace, version, settings)
    version.verify(*MODEL_PARTS)
    if not workspace.mirror:
        layout.tidy(workspace)
        remove(workspace.heads)
    with revising(workspace, version) as drafts:
        upgrade_model(drafts[version.folder] / "model", settings)
        remove(drafts[version.folder] / MANIFEST)
        write_json(drafts[version.folder] / MANIFEST, version.manifest | {"format_version": FORMAT_VERSION})
    if (derived := workspace.derived / version.folder.name).exists():
        derived.rename(workspace.derived / all_versions(workspace)[version.name].folder.name)
    drop_leftovers(workspace)


def upgrade_model(folder: Path, settings: Config) -> None:
    """`settings` are those in the manifest of a version that has it."""
    if not (folder / "model.json").exists():
        layout.rearrange(folder, settings)
    for model in filter(Path.exists, (folder, folder / "backtest_model")):
        described, vocabulary = read_json(model / "model.json"), model / "vocabulary"
        trained_with = Config.model_validate(described["settings"])
        frozen = load_models(trained_with.changed(sql={"folder": FROZEN_SQL})).items()
        ours = {name: replace(each, is_own=False) for name, each in frozen if each.is_own}
        sql = ours | load_sql(vocabulary / "own_sql.json")
        save_sql(sql, vocabulary)
        remove(vocabulary / "own_sql.json")
        remove(model / "model.json")
        write_json(model / "model.json", described | {"blocks": block_names(trained_with, sql)})


def upgraded_copy(folder: Path, manifest: dict[str, Any], scratch: Path) -> Path:
    """Of a model that is kept elsewhere, such as in MLflow; or the folder itself, if it is up to date."""
    if (folder / "vocabulary" / SQL_FILE).exists():
        return folder
    copy = mirror(folder, scratch / "model")
    upgrade_model(copy, _stored_settings(manifest, Config()))
    return copy


def mirror(folder: Path, target: Path) -> Path:
    """The same tree, with a link for each file. Its folders are ours to change, even if the original's are not."""
    shutil.copytree(folder.resolve(), target, symlinks=True, copy_function=os.symlink)
    for each, _, _ in os.walk(target):
        Path(each).chmod(0o700)
    return target


def _stored_settings(manifest: dict[str, Any], today: Config) -> Config:
    """The user's SQL may have moved since, with the workspace."""
    stored = Config.model_validate(manifest["settings"])
    return stored.changed(sql={"folder": today.sql.folder}) if stored.sql.folder and today.sql.folder else stored
