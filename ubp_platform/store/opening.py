"""Opening what a workspace has stored: a version's models, and the events of the latest run."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from ubp_platform.config import Config
from ubp_platform.store.cache import Cache
from ubp_platform.store.version import Version
from ubp_platform.warehouse.engine import Warehouse
from ubp_platform.warehouse.models import downstream, load_models
from ubp_platform.workspace import Workspace

if TYPE_CHECKING:
    from ubp_platform.model import Model


def open_model(folder: Path, manifest: dict[str, Any] | None, settings: Config) -> "Model":
    """Format 1 kept a model's settings in its `manifest`, and none of the user's SQL, which `settings` then finds."""
    from ubp_platform.legacy.format1.model import load_format1
    from ubp_platform.model import Model

    if manifest and not (folder / "model.json").exists():
        return load_format1(folder, Config.model_validate(manifest["settings"] | {"sql": settings.sql}))
    return Model.load(folder)


def open_backtest_model(version: Version, settings: Config) -> "Model | None":
    """The version's model that was fitted without the hold-out. In format 1 that was the only one, unless refitted."""
    if version.manifest["format_version"] > 1:
        return open_model(version.model / "backtest_model", None, settings)
    return None if version.manifest["settings"]["refit"] else open_model(version.model, version.manifest, settings)


def open_events(workspace: Workspace, settings: Config, scratch: Path | None = None) -> Warehouse:
    """Tables that a run left out of step with the price buckets or pages, or that format 1 built, are derived anew."""
    cache, models = Cache(workspace.build), load_models(settings)
    records = {name: cache.record(name) for name in cache.names()}
    fitted = {name for name, model in models.items() if model.fitted}
    stale = {"sequences"} - records.keys()
    for name in downstream(fitted, models) & records.keys():
        if any(ref in records and records[ref].version != seen for ref, seen in records[name].inputs.items()):
            stale.add(name)
    stale = downstream(stale - fitted if records else fitted, models)
    tables = {folder.name: folder for folder in workspace.build.glob("[a-z]*") if folder.name not in stale}
    return Warehouse(settings, models, tables, scratch or workspace.scratch / "tables")
