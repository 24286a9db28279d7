"""Each version's own copy of the data that it was made from. No later night changes it, so readers need no lock."""

import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ubp_platform.config import Config
from ubp_platform.files import discard, read_json, remove, replacing, write_json
from ubp_platform.store.cache import Cache, copy_output
from ubp_platform.store.checksums import damaged_files, seal
from ubp_platform.store.opening import open_events
from ubp_platform.store.version import Damage, Version
from ubp_platform.store.versions import current_version, lineage
from ubp_platform.warehouse.engine import Warehouse
from ubp_platform.warehouse.models import load_models
from ubp_platform.workspace import Workspace

VERSIONS_FILE = "data_versions.json"
# With the staged side tables and the fitted ones. All else that a model reads can be derived from these.
_KEPT = ("events", "products", "clients", "snapshots", "timeline", "sharding", "event_counts")
_SEGMENT_FEATURES = ("activity_features", "aggregated_features")


def keep_data(version: Version, events: Warehouse, data_versions: dict[str, str]) -> None:
    """`data_versions` tells which of the cache's tables are of the same data, for as long as they stay so."""
    with replacing(version.data) as draft:
        draft.mkdir()
        for name in _kept_tables(events):
            copy_output(events.tables[name], draft / name)
        write_json(draft / VERSIONS_FILE, data_versions)
        seal(draft)


def keep_derived(workspace: Workspace, version: Version) -> None:
    """Link the cache's other tables of the same data, which saves each reader the work of deriving them."""
    cache, folder = Cache(workspace.build), workspace.derived / version.folder.name
    if not _is_derived_from(version, folder):
        with replacing(folder) as draft:
            draft.mkdir()
            shutil.copyfile(version.data / VERSIONS_FILE, draft / VERSIONS_FILE)
            for name, data_version in read_json(version.data / VERSIONS_FILE).items():
                is_same = not name.startswith("stg_") and cache.record(name).version == data_version
                if is_same and not (version.data / name).exists():
                    copy_output(cache.folder(name), draft / name, link=True)
            seal(draft)
    in_use = [each.folder.name for each in lineage(workspace)[:2]]  # a reader may be in the middle of the one before
    for other in sorted(workspace.derived.iterdir()):
        if other.name not in in_use:
            remove(other) if other.name.startswith(".") else discard(other)


def adopt_data(workspace: Workspace, settings: Config) -> None:
    """Release 0.1 kept no data with a version. Take it from the cache, if that has it, before a run replaces it."""
    version, summary = current_version(workspace), workspace.build / "data_quality/summary.json"
    if version and not version.has_checksums and not version.data.exists() and summary.exists():
        with suppress(Damage):
            account = read_json(summary)
            if all(account[key] == value for key, value in version.manifest["data"].items()):
                keep_data(version, open_events(workspace, settings), {})


def open_kept(version: Version, settings: Config, scratch: Path) -> Warehouse | None:
    """The version's own tables alone."""
    if damaged := version.damaged_data():
        raise Damage(version, damaged)
    return Warehouse(settings, load_models(settings), _tables(version.data), scratch) if version.data.exists() else None


def open_published(workspace: Workspace, version: Version, settings: Config, scratch: Path) -> Warehouse:
    """Those, and the derived ones if they are sound. A version with no data has only the cache."""
    if not (events := open_kept(version, settings, scratch)):
        return open_events(workspace, settings, scratch)
    if _is_derived_from(version, derived := workspace.derived / version.folder.name):
        events.tables |= _tables(derived)
    return events


def _is_derived_from(version: Version, folder: Path) -> bool:
    """The name is not enough: numbers begin again if `published` is deleted, or replaced by another workspace's."""
    ours, theirs = folder / VERSIONS_FILE, version.data / VERSIONS_FILE
    return not damaged_files(folder) and ours.exists() and read_json(ours) == read_json(theirs)


def _tables(folder: Path) -> dict[str, Path]:
    return {table.name: table for table in folder.glob("[!.]*/")}


def _kept_tables(events: Warehouse) -> Iterator[str]:
    for name in events.tables:
        is_side_table = name.startswith("stg_") and name != "stg_events"
        is_fitted = name in events.models and events.models[name].fitted
        if name in (*_KEPT, *_SEGMENT_FEATURES) or is_side_table or is_fitted:
            yield name
