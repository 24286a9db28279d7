"""The resource `run`: the workspace, locked, and what the assets of one run share."""

from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import dagster as dg

from ubp_platform.cluster import Cluster
from ubp_platform.config import Config
from ubp_platform.defs.messages import plain_failure, sent_to
from ubp_platform.errors import UbpError, explained
from ubp_platform.progress import log
from ubp_platform.store.cache import Cache
from ubp_platform.store.version_data import adopt_data
from ubp_platform.store.versions import Version, predecessor
from ubp_platform.store.warehouse_export import export_warehouse
from ubp_platform.tracking import Tracker
from ubp_platform.warehouse.engine import Warehouse
from ubp_platform.warehouse.models import load_models
from ubp_platform.workspace import Workspace

REFRESH, RETRAIN, UPSTREAM = "refresh", "retrain", "build_upstream_assets"
UNATTENDED_WAIT_SECONDS = 6 * 3600
Value = TypeVar("Value")


@dataclass
class Run:
    workspace: Workspace
    settings: Config
    assets: Collection[str]
    wants_refresh: bool = False
    _loaded: dict[str, tuple[str, Any]] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        self.cache = Cache(self.workspace.build)
        self.cluster = Cluster(self.settings.compute, self.workspace.scratch)
        self.tracker = Tracker(self.workspace, self.settings.tracking)
        self.published: Version | None = predecessor(self.workspace, self.settings)
        self.refreshed = self.published if self.wants_refresh else None  # whose model stands in for training

    def __getstate__(self) -> dict[str, Any]:
        """A Ray worker loads for itself what it needs."""
        return vars(self) | {"_loaded": {}}

    @cached_property
    def events(self) -> Warehouse:
        tables = {name: self.cache.folder(name) for name in self.assets}
        return Warehouse(self.settings, load_models(self.settings), tables, self.workspace.scratch / "tables")

    def loaded(self, kind: str, name: str, load: Callable[[], Value]) -> Value:
        """What `load` makes of an asset. The latest of each kind is kept, since the next asset often reads it too."""
        version = self.cache.record(name).version
        if kind not in self._loaded or self._loaded[kind][0] != version:
            self._loaded.pop(kind, None)
            self._loaded[kind] = version, load()
        value: Value = self._loaded[kind][1]
        return value


def run_resource(
    workspace: Workspace, assets_for: Callable[[Config, dg.DagsterRun], Collection[str]]
) -> dg.ResourceDefinition:
    @dg.resource(required_resource_keys={"settings"}, description="The workspace, locked for the run.")
    def run(context: dg.InitResourceContext) -> Iterator[Run]:
        assert context.run and context.log
        settings, is_child = context.resources.settings, context.run.job_name == UPSTREAM
        is_unattended = bool(context.run.remote_job_origin) or "dagster/schedule_name" in context.run.tags
        with ExitStack() as held:
            with sent_to(context.log), plain_failure():
                assets = assets_for(settings, context.run)
                held.enter_context(
                    workspace.locked(UNATTENDED_WAIT_SECONDS if is_unattended else settings.compute.lock_wait_seconds)
                )
                adopt_data(workspace, settings)
                opened = Run(workspace, settings, assets, wants_refresh=context.run.job_name == REFRESH)
                if not is_child:
                    held.enter_context(_marked_as_running(workspace, context))
                if not is_child and not workspace.parent:
                    held.callback(_export, opened, context.log)
            yield opened

    return run


def fail_killed_runs(workspace: Workspace, instance: dg.DagsterInstance) -> None:
    """A killed run would show as running, and hold up the queue, for ever. Whoever holds the lock knows better."""
    if workspace.running_file.exists():
        children = instance.get_runs(dg.RunsFilter(job_name=UPSTREAM, statuses=[dg.DagsterRunStatus.STARTED]))
        for run in (instance.get_run_by_id(workspace.running_file.read_text()), *children):
            if run and not run.is_finished:
                instance.report_run_failed(run, "Its process was killed.")
        workspace.running_file.unlink()


@contextmanager
def _marked_as_running(workspace: Workspace, context: dg.InitResourceContext) -> Iterator[None]:
    assert context.instance and context.run
    fail_killed_runs(workspace, context.instance)
    workspace.running_file.write_text(context.run.run_id)
    try:
        yield
    finally:
        workspace.running_file.unlink()


def _export(run: Run, run_log: dg.DagsterLogManager) -> None:
    with sent_to(run_log):
        try:
            with explained():
                export_warehouse(run.workspace, run.settings)
        except UbpError as error:
            log.warning(f"{run.workspace.database.name} is not up to date. {error}")
