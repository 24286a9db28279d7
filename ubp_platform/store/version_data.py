"""Each version's own copy of the data that it was made from. No later night changes it, so readers need no lock."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from ubp_platform.config import Config
from ubp_platform.files import discard, read_json, remove, replacing, write_json
from ubp_platform.schema import ATTRIBUTE_HISTORY
from ubp_platform.store.cache import Cache, copy_output
from ubp_platform.store.checksums import damaged_files, seal
from ubp_platform.store.version import Damage, Version
from ubp_platform.store.versions import lineage
from ubp_platform.warehouse.engine import Warehouse
from ubp_platform.warehouse.models import downstream, load_models
from ubp_platform.workspace import Workspace

VERSIONS_FILE = "data_versions.json"
# With the staged side tables and the fitted ones. All else that a model reads can be derived from these.
_KEPT = (
    "events",
    "products",
    "client_aliases",
    "clients",
    "snapshots",
    "timeline",
    "sharding",
    "event_counts",
    "activity_features",
    ATTRIBUTE_HISTORY,
    "anonymous_sales",
    "special_days",
)


def keep_data(version: Version, events: Warehouse, data_versions: dict[str, str]) -> None:
    """`data_versions` tells which of the cache's tables are of the same data, for as long as they stay so."""
    with replacing(version.data) as draft:
        draft.mkdir()
        for name in _worth_keeping(events):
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
                is_same = not name.startswith("stg_") and cache.output(name).version == data_version
                if is_same and not (version.data / name).exists():
                    copy_output(cache.folder(name), draft / name, link=True)
            seal(draft)
    in_use = [each.folder.name for each in lineage(workspace)[:2]]  # a reader may be in the middle of the one before
    for other in sorted(workspace.derived.iterdir()):
        if other.name not in in_use:
            remove(other) if other.name.startswith(".") else discard(other)


def kept_tables(version: Version) -> dict[str, Path]:
    if damaged := damaged_files(version.data):
        raise Damage(version, damaged)
    return _tables(version.data)


def open_published(workspace: Workspace, version: Version, settings: Config, scratch: Path) -> Warehouse:
    """Its own tables, and the derived ones if they are sound. A version that has none is left with the cache's."""
    if not (tables := kept_tables(version)):
        return open_events(workspace, settings, scratch)
    events = Warehouse(settings, load_models(settings), tables, scratch)
    if _is_derived_from(version, derived := workspace.derived / version.folder.name):
        events.tables |= _tables(derived)
    return events


def open_events(workspace: Workspace, settings: Config, scratch: Path | None = None) -> Warehouse:
    """The cache's tables. Those that may be out of step with the price buckets or pages are derived anew."""
    cache, models = Cache(workspace.build), load_models(settings)
    outputs = {name: cache.output(name) for name in cache.names()}
    fitted = {name for name, model in models.items() if model.fitted}

    def is_in_step(name: str) -> bool:
        seen = outputs[name].inputs.items() if name in outputs else [(name, None)]
        return all(ref in outputs and outputs[ref].version == version for ref, version in seen)

    stale = downstream({name for name in downstream(fitted, models) - fitted if not is_in_step(name)}, models)
    tables = {folder.name: folder for folder in workspace.build.glob("[a-z]*") if folder.name not in stale}
    return Warehouse(settings, models, tables, scratch or workspace.scratch / "tables")


def _is_derived_from(version: Version, folder: Path) -> bool:
    """The name is not enough: numbers begin again if `published` is deleted, or replaced by another workspace's."""
    ours, theirs = folder / VERSIONS_FILE, version.data / VERSIONS_FILE
    return not damaged_files(folder) and ours.exists() and read_json(ours) == read_json(theirs)


def _tables(folder: Path) -> dict[str, Path]:
    return {table.name: table for table in folder.glob("[!.]*/")}


def _worth_keeping(events: Warehouse) -> Iterator[str]:
    for name in events.tables:
        is_side_table = name.startswith("stg_") and name != "stg_events"
        is_fitted = name in events.models and events.models[name].fitted
        if name in _KEPT or is_side_table or is_fitted:
            yield name
