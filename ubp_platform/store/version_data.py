"""Each version's own copy of the data that it was made from, so that no later night changes what it serves."""

from collections.abc import Iterator
from pathlib import Path

from ubp_platform.config import Config
from ubp_platform.files import read_json, remove, replacing, write_json
from ubp_platform.store.cache import Cache, copy_output
from ubp_platform.store.opening import open_events
from ubp_platform.store.versions import Version, current_version
from ubp_platform.warehouse.engine import Warehouse
from ubp_platform.warehouse.models import load_models
from ubp_platform.workspace import Workspace

VERSIONS_FILE = "data_versions.json"
# With the staged side tables and the fitted ones. All else that a model reads can be derived from these.
_KEPT = ("events", "products", "clients", "snapshots", "timeline", "sharding", "event_counts")
_SEGMENT_FEATURES = ("activity_features", "aggregated_features")


def keep_data(workspace: Workspace, version: str, events: Warehouse, data_versions: dict[str, str]) -> None:
    """`data_versions` tells which of the cache's tables are of the same data, for as long as they stay so."""
    with replacing(workspace.data / version) as draft:
        draft.mkdir()
        for name in _kept_tables(events):
            copy_output(events.tables[name], draft / name)
        write_json(draft / VERSIONS_FILE, data_versions)


def drop_unused_data(workspace: Workspace) -> None:
    for folder in list(workspace.data.glob("*")):
        if folder.name.startswith(".") or not (workspace.versions / folder.name).exists():
            remove(folder)


def adopt_data(workspace: Workspace, settings: Config) -> None:
    """Release 0.1 kept no data with a version. Take it from the cache, if that has it, before a run replaces it."""
    version, summary = current_version(workspace), workspace.build / "data_quality/summary.json"
    if version and not _folder(workspace, version).exists() and summary.exists():
        account = read_json(summary)
        if all(account[key] == value for key, value in version.manifest["data"].items()):
            keep_data(workspace, version.name, open_events(workspace, settings), {})


def open_kept(workspace: Workspace, version: Version, settings: Config) -> Warehouse | None:
    """The version's own tables alone. Nothing changes them, so they need no lock."""
    if not (folder := _folder(workspace, version)).exists():
        return None
    tables = {table.name: table for table in folder.iterdir() if table.is_dir()}
    return Warehouse(settings, load_models(settings), tables, workspace.scratch / "tables")


def open_published(workspace: Workspace, version: Version, settings: Config) -> Warehouse:
    """Those, and what the cache still has of the same data. A version with no data has only the cache."""
    events, cache = open_kept(workspace, version, settings), Cache(workspace.build)
    if not events:
        return open_events(workspace, settings)
    data_versions = read_json(_folder(workspace, version) / VERSIONS_FILE)
    for name in (data_versions.keys() - events.tables.keys()) & set(cache.names()):
        if cache.record(name).version == data_versions[name]:
            events.tables[name] = cache.folder(name)
    return events


def _folder(workspace: Workspace, version: Version) -> Path:
    return workspace.data / version.name


def _kept_tables(events: Warehouse) -> Iterator[str]:
    for name in events.tables:
        is_side_table = name.startswith("stg_") and name != "stg_events"
        is_fitted = name in events.models and events.models[name].fitted
        if name in (*_KEPT, *_SEGMENT_FEATURES) or is_side_table or is_fitted:
            yield name
