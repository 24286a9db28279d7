"""Building `data_quality` without Dagster, which takes longer to start than a small log takes to read."""

from typing import Any, NamedTuple

from ubp_platform.config import Config
from ubp_platform.defs import conversations, sources, warehouse
from ubp_platform.defs.asset import Asset, with_sound_lineage, with_upstream
from ubp_platform.defs.run import Run
from ubp_platform.errors import UbpError
from ubp_platform.sources.quality import require_trainable
from ubp_platform.store.forgetting import recover
from ubp_platform.store.warehouse_export import export_warehouse
from ubp_platform.warehouse.models import load_models
from ubp_platform.workspace import Workspace


class ValidationReport(NamedTuple):
    found: dict[str, Any]  # the summary of `data_quality`, or of `conversation_quality`
    failures: list[str]  # of its blocking checks
    shortage: str | None  # what more data a training would need

    @property
    def warnings(self) -> list[str]:
        doubts = [doubt["message"] for doubt in self.found.get("doubts", ())]
        return [*self.found["warnings"], *doubts, *filter(None, [self.shortage])]


def validate_in(workspace: Workspace, settings: Config) -> tuple[ValidationReport | None, ValidationReport | None]:
    """The accounts of the events and of the conversations, where there are any.

    What is built stays in the workspace: in its cache for the next run, and in its database for the user.
    """
    source = settings.source
    with workspace.locked(settings.compute.lock_wait_seconds):
        recover(workspace, settings)
        of_events = None if source.has_only_conversations else account_for_rows(workspace, settings)
        of_chats = (
            _checked(workspace, settings, conversations.conversation_quality)[1] if source.conversations else None
        )
        export_warehouse(workspace, settings)
    return of_events, of_chats


def account_for_rows(workspace: Workspace, settings: Config) -> ValidationReport:
    run, account = _checked(workspace, settings, warehouse.data_quality)
    try:
        require_trainable(run.events)
    except UbpError as shortage:
        return account._replace(shortage=str(shortage))
    return account


def _checked(workspace: Workspace, settings: Config, goal: Asset) -> tuple[Run, ValidationReport]:
    sql = load_models(settings)
    every = *sources.assets(settings, sql), *warehouse.assets(settings, sql), *conversations.assets(settings)
    listed = {each.name: each for each in every}
    assets = with_sound_lineage([listed[name] for name in with_upstream([goal.name], listed)])
    run = Run(workspace, settings.changed(compute={"engine": "local"}), assets)
    run.events.database = run.events.connect()
    for each in assets.values():
        each.materialize(run)
    verdicts = {check.name: check.judge(run) for check in goal.checks if check.blocking}
    failures = [f"The check {name} failed. {said}" for name, (passed, said) in verdicts.items() if not passed]
    return run, ValidationReport(run.cache.record(goal.name).metadata, failures, None)
