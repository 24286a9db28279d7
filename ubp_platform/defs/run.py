"""One run's way of making an asset: gather what it declares, and skip it if none of that has changed."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any
from uuid import uuid4

import duckdb
import polars as pl

from ubp_platform.cluster import Cluster
from ubp_platform.config import Config
from ubp_platform.defs.asset import OUTSIDE, Asset, Check, Step, Verdict, parameters, with_upstream
from ubp_platform.defs.graph import all_assets, for_refresh
from ubp_platform.errors import UbpError
from ubp_platform.files import digest
from ubp_platform.history.timeline import DAY, today
from ubp_platform.memory import hand_back_freed_memory, holds_much
from ubp_platform.progress import Progress, log
from ubp_platform.schema import FINAL, FORMAT_VERSION
from ubp_platform.sources.layouts import describe_source
from ubp_platform.sources.staging import source_stamps, table_stamp
from ubp_platform.store.audience_files import saved_audiences
from ubp_platform.store.cache import FAILURE, Cache, Metadata
from ubp_platform.store.campaign_files import records
from ubp_platform.store.checksums import content_digest
from ubp_platform.store.ledger import Ledger, entries, latest_scores
from ubp_platform.store.version import MODEL_PARTS, Damage, Version
from ubp_platform.store.versions import all_versions, require_current, sound_predecessor
from ubp_platform.tracking import Tracker
from ubp_platform.warehouse.engine import Warehouse
from ubp_platform.warehouse.models import load_models
from ubp_platform.workspace import Workspace

RELEASE = version("ubp-platform")
LARGE_STEP_SECONDS = 5  # a shorter one leaves too little memory behind to be worth a look


@dataclass
class Run:
    workspace: Workspace
    settings: Config
    wants_refresh: bool = False
    id: str = field(default_factory=lambda: uuid4().hex)  # a child run or a re-execution has that of its origin
    database: duckdb.DuckDBPyConnection | None = None  # for all its SQL to run in, which saves starting one each time

    def __post_init__(self) -> None:
        self.cache = Cache(self.workspace.build)
        self.tracker = Tracker(self.workspace, self.settings.tracking, describe_source(self.settings.source))
        self.published = self._published_model()
        self.refreshed = self.published if self.wants_refresh else None  # whose model stands in for training
        self.models = load_models(self.settings)
        self.graph = all_assets(self.settings, self.models)
        self.assets = for_refresh(self.graph) if self.refreshed else self.graph  # what its publish rests on
        self._memory: dict[str, Any] = {}

    def build(self, names: Iterable[str]) -> set[str]:
        """Materialize these and all that they need, with no record of it. Returns those that had to be built."""
        return {name for name in with_upstream(names, self.assets) if not self.materialize(name)["reused"]}

    def materialize(self, name: str) -> Metadata:
        is_reused = not self.make(self.assets[name])
        metadata = self.cache.output(name).metadata
        outcome = "still valid" if is_reused else f"built in {metadata['seconds']} s"
        log.info(f"{name}: {outcome}", extra={"seconds": 0 if is_reused else metadata["seconds"]})
        return metadata | {"reused": is_reused}

    def make(self, asset: Asset) -> bool:
        """Whether it had to be built."""
        key = self.key(asset)
        if self.cache.holds(asset.name, key) and FAILURE not in self.cache.output(asset.name).metadata:
            return False
        self.fill(asset, key)
        return True

    def fill(self, asset: Asset, key: str) -> None:
        name = asset.name
        self._require_sound(asset.inputs)
        log.debug(f"{name}: starting", extra={"progress": Progress(name, 0, None)})
        given = {each: self._given(each, asset) for each in asset.takes}
        self.cache.fill(
            name, key, self._versions(asset), lambda out: asset.write(self.step(name, out), **given), asset.passes_on
        )
        if self.cache.output(name).metadata["seconds"] >= LARGE_STEP_SECONDS and holds_much():
            hand_back_freed_memory()

    def key(self, asset: Asset) -> str:
        """A digest of all that the output depends on. A customer's shard is DuckDB's hash, which may change."""
        settings = self.settings.only([*asset.settings, "source.timezone"]).model_dump(mode="json")
        outside = [self._stamp(name, asset) for name in asset.takes if name in OUTSIDE]
        code = RELEASE, FORMAT_VERSION, duckdb.__version__, asset.code_version
        return digest(code, self._versions(asset), settings, outside)

    def step(self, name: str, out: Path) -> Step:
        asset = self.assets[name]
        inputs, sections = self._declared(asset)
        settings = self.settings.only([*sections, "source.timezone", "compute"])
        outputs = {each: self.cache.output(each) for each in inputs}
        cluster = Cluster(settings.compute, self.workspace.scratch)
        return Step(
            name,
            self.key(asset),
            out,
            settings,
            outputs,
            self.warehouse(inputs, settings),
            cluster,
            self.tracker,
            self._memory,
        )

    def verdicts(self, name: str, only_blocking: bool = False) -> dict[Check, Verdict]:
        asset, output = self.assets[name], self.cache.output(name)
        special = {"settings": lambda: self.settings, "warehouse": lambda: self.warehouse([name, *asset.inputs])}

        def judge(check: Check) -> Verdict:
            given = {
                each: special[each]() if each in special else self._given(each, asset)
                for each in parameters(check.judge)
            }
            return check.judge(output, **given)

        return {check: judge(check) for check in asset.checks if check.blocking or not only_blocking}

    def warehouse(self, tables: Iterable[str], settings: Config | None = None) -> Warehouse:
        folders = {name: self.cache.folder(name) for name in tables}
        return Warehouse(
            settings or self.settings, self.models, folders, self.workspace.scratch / "tables", database=self.database
        )

    @cached_property
    def baseline(self) -> Version | None:
        """The latest version that is sound throughout. Today's data and results are compared with its."""
        return sound_predecessor(self.workspace, self.settings.source)

    def _given(self, name: str, asset: Asset) -> Any:
        match name:
            case "source_files":
                if asset.group == "sources":
                    return source_stamps(asset.name, self.settings.source, self.id)
                return [table_stamp(table, self.id) for table in asset.files]
            case "segment_centres":  # they outlive a model, so that segments keep their numbers
                return self.workspace.segments
            case "campaign_records":
                return records(self.workspace)
            case "audience_records":
                return saved_audiences(self.workspace)
            case "forgotten":
                return self.workspace.forgotten()
            case "days_ended":  # the clock matters only while the source has rows of today or later
                last_day = self.warehouse(["daily_counts"]).read("daily_counts").select(pl.max("day")).item()
                return min(today(self.settings.source.timezone), (last_day or date.min) + DAY)
            case "previous":
                return self.cache.salvage(asset.name)
            case "ledger":
                return Ledger(entries(self.workspace), latest_scores(self.workspace, self.settings.source, asset.name))
            case "published" | "refreshed" | "baseline":
                return getattr(self, name)
        assert name in asset.upstream, f"{asset.name} does not declare {name}"
        return self.cache.output(name)

    def _stamp(self, name: str, asset: Asset) -> Any:
        """What stands in a key for something from outside. An earlier output may save work, but changes no result."""
        match name, None if name in ("previous", "segment_centres") else self._given(name, asset):
            case "baseline", Version() as found:
                return found.folder.name, found.manifest["content"]
            case "campaign_records" | "audience_records", list() as found:
                return [content_digest(each.folder) for each in found]
            case _, Version() as found:
                return found.manifest["model_version"]
            case _, Ledger() as found:
                return list(found.entries), found.scores.rows()
            case _, value:
                return value

    def _versions(self, asset: Asset) -> dict[str, str]:
        return {name: self.cache.output(name).version for name in asset.inputs}

    def _declared(self, asset: Asset) -> tuple[set[str], set[str]]:
        """Its inputs and its settings, with those that its inputs pass on."""
        found, waiting = {asset.name}, [asset]
        inputs, settings = set[str](), set[str]()
        while waiting:
            each = waiting.pop()
            inputs.update(each.inputs)
            settings.update(each.settings)
            waiting += [self.assets[name] for name in set(each.inputs) - found if self.assets[name].passes_on]
            found.update(each.inputs)
        return inputs, settings

    def _require_sound(self, inputs: list[str]) -> None:
        """They were not checked if this run left them out."""
        for name in inputs:
            if damaged := self.cache.damaged_files(name):
                raise UbpError(f"{damaged[0]} is damaged. Materialize {FINAL} alone, which builds it again.")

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
