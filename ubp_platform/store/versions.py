"""The versions that a workspace keeps, and the one pointer that says which is current."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ubp_platform.config.source import Source
from ubp_platform.errors import UbpError
from ubp_platform.files import discard, read_json, remove, replacing
from ubp_platform.store.checksums import CHECKSUM_FILE, listed, seal
from ubp_platform.store.version import MANIFEST, Damage, Version
from ubp_platform.workspace import Workspace


def current_version(workspace: Workspace) -> Version | None:
    if workspace.current.is_symlink():
        return Version(workspace.versions / workspace.current.readlink().name)
    if workspace.current.exists():  # in a copy of the workspace that followed the link
        return _latest_revisions(workspace).get(read_json(workspace.current / MANIFEST)["version"])
    return None


def require_current(workspace: Workspace) -> Version:
    if version := current_version(workspace):
        return version
    if versions := all_versions(workspace):
        raise UbpError(
            f"The link {workspace.current} is missing. Choose among the versions {', '.join(versions)} with "
            "`ubp rollback VERSION`."
        )
    raise UbpError(f"Nothing is published in {workspace.root} yet. `ubp run` trains and publishes.")


def all_versions(workspace: Workspace) -> dict[str, Version]:
    """By name, oldest first."""
    current = current_version(workspace)
    return dict(sorted((_latest_revisions(workspace) | ({current.name: current} if current else {})).items()))


def lineage(workspace: Workspace) -> list[Version]:
    """The current version, the one that it took over from, and so on. The others have been rolled back."""
    found, latest = [], (current := current_version(workspace)) and current.name
    for name, version in reversed(all_versions(workspace).items()):
        if latest and name <= latest:
            found.append(version)
            with suppress(Damage):
                latest = version.manifest.get("previous_version") or latest
    return found


def sound_predecessor(workspace: Workspace, source: Source, *parts: str) -> Version | None:
    """The latest published version whose `parts` are sound, unless it is of another kind of source: the demo says
    nothing of the user's shop."""
    version = next((each for each in lineage(workspace) if not each.damaged_files(*parts)), None)
    return version if version and version.manifest["source_kind"] == source_kind(source) else None


def source_kind(source: Source) -> str:
    return source.demo or ("challenge" if source.challenge else "tables")


@contextmanager
def publishing(workspace: Workspace, keep: int) -> Iterator[tuple[Version, Path]]:
    """Yield the next version and an empty folder for it. It becomes current only when it is whole."""
    version = Version(workspace.versions / f"{max(map(int, all_versions(workspace)), default=0) + 1:06}")
    with replacing(version.folder) as draft:
        draft.mkdir()
        yield version, draft
        seal(draft)
    point_at(workspace, version)
    for old in sorted(all_versions(workspace).values(), key=lineage(workspace).__contains__)[:-keep]:
        drop(old)


@contextmanager
def revising(workspace: Workspace, version: Version) -> Iterator[dict[Path, Path]]:
    """Yield drafts of the version's folder and of its data, which then become its next revision.

    The drafts share their files with the originals, so a file is changed only by putting another in its place.
    """
    revised = Version(workspace.versions / f"{version.name}.{version.revision + 1}")
    is_current = version == current_version(workspace)
    with ExitStack() as held:
        pairs = {version.folder: revised.folder, version.data: revised.data}
        drafts = {old: held.enter_context(replacing(new)) for old, new in pairs.items() if old.exists()}
        for old, draft in drafts.items():
            shutil.copytree(old, draft, symlinks=True, copy_function=os.link)
        yield drafts
        for old, draft in drafts.items():
            # An untouched file keeps its checksum, and so any damage stays in sight.
            if sealed := listed(old):
                remove(draft / CHECKSUM_FILE)
                seal(draft, {name: each for name, each in sealed.items() if _inode(old / name) == _inode(draft / name)})
    if is_current:
        point_at(workspace, revised)


def _inode(file: Path) -> int | None:
    return file.stat().st_ino if file.exists() else None


def roll_back(workspace: Workspace, name: str | None) -> Version:
    """Make a kept version current: by default, the one that the current one took over from."""
    versions = all_versions(workspace)
    chosen = versions.get(name.zfill(6)) if name else next(iter(lineage(workspace)[1:]), None)
    if not chosen:
        wanted = f"no version {name}" if name else f"no version before {require_current(workspace).name}"
        raise UbpError(f"There is {wanted}. Kept: {', '.join(versions)}.")
    if damaged := chosen.damaged_files():
        finding = Damage(chosen, damaged).finding
        raise UbpError(f"{finding} Nothing was rolled back. `ubp verify` shows which versions are sound.")
    point_at(workspace, chosen)
    return chosen


def point_at(workspace: Workspace, version: Version) -> None:
    with replacing(workspace.current) as link:
        link.symlink_to(Path("versions", version.folder.name), target_is_directory=True)


def drop(version: Version) -> None:
    if version.folder.exists():
        discard(version.folder)


def drop_leftovers(workspace: Workspace) -> None:
    """Earlier revisions, the data of versions that are gone, and whatever a killed writer left."""
    kept = {version.folder.name for version in all_versions(workspace).values()}
    for place in (workspace.versions, workspace.data):
        for folder in [*place.glob(".*"), *place.glob("[0-9]*")]:
            if folder.name not in kept:
                remove(folder) if folder.name.startswith(".") else discard(folder)


def _latest_revisions(workspace: Workspace) -> dict[str, Version]:
    folders = (folder for folder in workspace.versions.glob("*") if re.fullmatch(r"\d+(\.\d+)?", folder.name))
    return {version.name: version for version in sorted(map(Version, folders), key=lambda each: each.revision)}
