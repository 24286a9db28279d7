"""Published versions: immutable folders, and the one pointer that says which is current."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Any

from ubp_platform.config import Config
from ubp_platform.config.source import Source
from ubp_platform.errors import UbpError
from ubp_platform.files import discard, read_json, remove, replacing
from ubp_platform.schema import FINAL, FORMAT_VERSION
from ubp_platform.workspace import Workspace

ACCEPTED = "Accepted: "


@dataclass(frozen=True)
class Version:
    folder: Path

    @cached_property
    def manifest(self) -> dict[str, Any]:
        manifest: dict[str, Any] = read_json(self.folder / "manifest.json")
        if manifest["format_version"] > FORMAT_VERSION:
            raise UbpError(
                f"{self.folder} has format version {manifest['format_version']}, and this release reads up to "
                f"{FORMAT_VERSION}. Upgrade ubp-platform."
            )
        return manifest

    @property
    def name(self) -> str:
        return str(self.manifest["version"])

    @property
    def as_of(self) -> date:
        return date.fromisoformat(self.manifest["as_of"])

    @property
    def accepted_changes(self) -> list[str]:
        """What a check would have stopped, but for `--accept-changes`."""
        return [said for said in self.manifest.get("checks", {}).values() if said.startswith(ACCEPTED)]

    @property
    def model(self) -> Path:
        return self.folder / "model"

    def fitted_table(self, name: str) -> Path | None:
        """The model's copy of a fitted SQL table, in the place that its format has for it."""
        files = self.model / "vocabulary/tables" / f"{name}.parquet", self.model / name / "table.parquet"
        return next(filter(Path.exists, files), None)

    @property
    def tables(self) -> dict[str, Path]:
        """Its tables, by the names that they have in the warehouse."""
        return {FINAL if file.stem == "embeddings" else file.stem: file for file in self.folder.glob("*.parquet")}


def current_version(workspace: Workspace) -> Version | None:
    if not workspace.current.exists():
        return None
    return Version(workspace.versions / Version(workspace.current).name)


def require_current(workspace: Workspace) -> Version:
    if version := current_version(workspace):
        return version
    raise UbpError(f"Nothing is published in {workspace.root} yet. `ubp run` trains and publishes.")


def predecessor(workspace: Workspace, config: Config) -> Version | None:
    """The published version, unless it is of another kind of source: the demo says nothing of the user's shop."""
    version = current_version(workspace)
    return version if version and version.manifest["source_kind"] == source_kind(config.source) else None


def source_kind(source: Source) -> str:
    return source.demo or ("challenge" if source.challenge else "tables")


def all_versions(workspace: Workspace) -> list[Version]:
    """Oldest first."""
    return [Version(folder) for folder in sorted(workspace.versions.glob("[0-9]*"))]


def lineage(workspace: Workspace) -> list[Version]:
    """The current version, the one that it took over from, and so on. The others have been rolled back."""
    found, latest = [], require_current(workspace).name
    for version in reversed(all_versions(workspace)):
        if version.folder.name <= latest:
            found.append(version)
            latest = version.manifest.get("previous_version") or latest
    return found


@contextmanager
def publishing(workspace: Workspace, keep: int) -> Iterator[tuple[str, Path]]:
    """Yield the next version's name and an empty folder for it. It becomes current only when it is whole."""
    name = f"{max((int(version.folder.name) for version in all_versions(workspace)), default=0) + 1:06}"
    with replacing(workspace.versions / name) as draft:
        draft.mkdir()
        yield name, draft
    _point_at(workspace, name)
    sound = lineage(workspace)
    for old in sorted(all_versions(workspace), key=sound.__contains__)[:-keep]:
        discard(old.folder)
    for leftover in workspace.versions.glob(".*"):
        remove(leftover)


def roll_back(workspace: Workspace, name: str | None) -> Version:
    """Make a kept version current: by default, the one that the current one took over from."""
    current, versions = require_current(workspace), all_versions(workspace)
    if name:
        chosen = [version for version in versions if version.folder.name == name.zfill(6)]
    else:
        chosen = lineage(workspace)[1:]
    if not chosen:
        wanted = f"no version {name}" if name else f"no version before {current.name}"
        raise UbpError(f"There is {wanted}. Kept: {', '.join(version.folder.name for version in versions)}.")
    _point_at(workspace, chosen[0].name)
    return chosen[0]


@contextmanager
def amending(workspace: Workspace, version: Version) -> Iterator[Path]:
    """Yield a copy of a version, which then takes its place. Readers of `current` see the one or the other."""
    is_current = version == current_version(workspace)
    copy = workspace.versions / f".amended.{version.name}"
    if workspace.current.resolve() == copy.resolve():  # an earlier amendment was cut short
        _point_at(workspace, version.name)
    with replacing(copy) as draft:
        shutil.copytree(version.folder, draft)
        yield draft
    if is_current:
        _point_at(workspace, copy.name)
    for file in filter(Path.is_file, copy.iterdir()):
        with replacing(version.folder / file.name) as draft:
            shutil.copyfile(file, draft)
    if is_current:
        _point_at(workspace, version.name)
    discard(copy)


def _point_at(workspace: Workspace, name: str) -> None:
    with replacing(workspace.current) as link:
        link.symlink_to(Path("versions", name), target_is_directory=True)
