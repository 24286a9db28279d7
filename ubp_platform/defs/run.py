"""What the assets of one run share."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar
from uuid import uuid4

from ubp_platform.cluster import Cluster
from ubp_platform.config import Config
from ubp_platform.progress import log
from ubp_platform.store.cache import Cache
from ubp_platform.store.version import MODEL_PARTS, Damage, Version
from ubp_platform.store.versions import all_versions, require_current, sound_predecessor
from ubp_platform.tracking import Tracker
from ubp_platform.warehouse.engine import Warehouse
from ubp_platform.warehouse.models import load_models
from ubp_platform.workspace import Workspace

Value = TypeVar("Value")


@dataclass
class Run:
    workspace: Workspace
    settings: Config
    assets: Collection[str]
    wants_refresh: bool = False
    id: str = field(default_factory=lambda: uuid4().hex)  # a child run has its parent's
    _loaded: dict[tuple[str, str, str], Any] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        self.cache = Cache(self.workspace.build)
        self.cluster = Cluster(self.settings.compute, self.workspace.scratch)
        self.tracker = Tracker(self.workspace, self.settings.tracking)
        self.published = self._published_model()
        self.refreshed = self.published if self.wants_refresh else None  # whose model stands in for training

    def __getstate__(self) -> dict[str, Any]:
        """A Ray worker loads for itself what it needs."""
        return vars(self) | {"_loaded": {}}

    @cached_property
    def baseline(self) -> Version | None:
        """The latest version that is sound throughout. Today's data and results are compared with its."""
        return sound_predecessor(self.workspace, self.settings.source)

    @cached_property
    def events(self) -> Warehouse:
        tables = {name: self.cache.folder(name) for name in self.assets}
        return Warehouse(self.settings, load_models(self.settings), tables, self.workspace.scratch / "tables")

    def loaded(self, kind: str, name: str, load: Callable[[], Value]) -> Value:
        """What `load` makes of an asset. That of the latest asset is kept, since the next step often reads it too."""
        asset = name, self.cache.record(name).version
        if any(key[1:] != asset for key in self._loaded):
            self._loaded.clear()
        if (kind, *asset) not in self._loaded:
            self._loaded[kind, *asset] = load()
        value: Value = self._loaded[kind, *asset]
        return value

    def _published_model(self) -> Version | None:
        """A refresh never turns to another model by itself. A retrain does, or a damaged one would stay for ever."""
        current = require_current(self.workspace) if all_versions(self.workspace) else None
        if current and self.wants_refresh:
            current.verify(*MODEL_PARTS)
        found = sound_predecessor(self.workspace, self.settings.source, *MODEL_PARTS)
        if current and (damaged := current.damaged_files()):
            outcome = "A publish replaces it."
            if found != current:
                outcome = f"Version {found.name} stands in for it." if found else "A retrain begins a new space."
            log.warning(f"{Damage(current, damaged).finding} {outcome}")
        return found
