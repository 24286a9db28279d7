"""The Dagster definitions: jobs, schedules, and the resource that holds the workspace for a run."""

import json
import logging
import urllib.request
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import dagster as dg

from ubp_platform.config import Config
from ubp_platform.errors import UbpError, explained
from ubp_platform.orchestration.assets import failure_message, final_asset, plain_failure, step_asset
from ubp_platform.pipeline.graph import all_steps, open_build
from ubp_platform.pipeline.presenting import present
from ubp_platform.pipeline.step import Build
from ubp_platform.profiles.versions import predecessor
from ubp_platform.schema import FINAL
from ubp_platform.workspace import Workspace

REFRESH, RETRAIN, UPSTREAM = "refresh", "retrain", "build_upstream_assets"
PLAIN_LOGS: dict[str, Any] = {"loggers": {"plain": {}}}
SCHEDULED_LOCK_WAIT_SECONDS = 6 * 3600


def make_definitions(
    workspace: Workspace, read_config: Callable[[], Config], goals: Collection[str] = ()
) -> dg.Definitions:
    """With `goals`, they may hold no more than is needed for those assets."""
    config = read_config()
    steps = all_steps(config, goals)

    @dg.resource(description="The workspace, locked for the run, and the settings.")
    def build(context: dg.InitResourceContext) -> Iterator[Build]:
        assert context.run
        settings, is_scheduled = read_config(), "dagster/schedule_name" in context.run.tags
        with ExitStack() as held:
            with plain_failure():
                wait = SCHEDULED_LOCK_WAIT_SECONDS if is_scheduled else settings.compute.lock_wait_seconds
                held.enter_context(workspace.locked(wait))
                published = predecessor(workspace, settings) if context.run.job_name == REFRESH else None
                if published:
                    opened = open_build(workspace, published.with_its_blocks(settings), published.model)
                else:
                    opened = open_build(workspace, settings, goals=goals)
                if context.run.job_name != UPSTREAM:
                    held.enter_context(_marked_as_running(workspace, context))
            if context.run.job_name == REFRESH and not published:  # a first refresh trains the model
                build_upstream(context.instance)
            try:
                yield opened
            finally:
                if context.run.job_name != UPSTREAM and not workspace.parent:
                    _present(opened, context)

    def build_upstream(instance: dg.DagsterInstance | None) -> None:
        upstream = definitions.resolve_job_def(UPSTREAM)
        result = upstream.execute_in_process(PLAIN_LOGS, instance, raise_on_error=False)
        if not result.success:
            raise dg.Failure(failure_message(result.all_events), allow_retries=False)

    def job(name: str, description: str, assets: list[str]) -> Any:
        return dg.define_asset_job(name, dg.AssetSelection.assets(*assets), description=description)

    assets = [step_asset(step) for step in steps.values() if step.name != FINAL]
    shared: dict[str, Any] = {
        "resources": {"build": build, "io_manager": dg.mem_io_manager},
        "executor": dg.in_process_executor,
        "loggers": {"console": dg.colored_console_logger, "plain": plain_logger},
    }
    if FINAL not in steps:
        return dg.Definitions(assets=assets, jobs=[job(RETRAIN, "Some of the warehouse.", list(steps))], **shared)

    training, applying = Build(workspace, config, steps), Build(workspace, config, steps, model=Path())
    jobs = [
        job(RETRAIN, "Train, check and publish.", training.upstream([FINAL])),
        job(REFRESH, "Embed today's data with the published weights.", applying.upstream([FINAL])),
        job(UPSTREAM, f"All that {FINAL} needs.", training.upstream(steps[FINAL].deps)),
    ]
    definitions = dg.Definitions(
        assets=[*assets, final_asset(steps[FINAL], build_upstream)],
        jobs=jobs,
        schedules=_schedules(config, retrain=jobs[0], refresh=jobs[1]),
        sensors=[_failure_sensor(config.schedule.failure_webhook)] if config.schedule.failure_webhook else [],
        **shared,
    )
    return definitions


@contextmanager
def _marked_as_running(workspace: Workspace, context: dg.InitResourceContext) -> Iterator[None]:
    """A killed run would show as running for ever. The next holder of the lock knows that it is not."""
    assert context.instance and context.run
    mark = workspace.root / ".running"
    if mark.exists():
        children = context.instance.get_runs(dg.RunsFilter(job_name=UPSTREAM, statuses=[dg.DagsterRunStatus.STARTED]))
        for run in (context.instance.get_run_by_id(mark.read_text()), *children):
            if run and not run.is_finished:
                context.instance.report_run_failed(run, "Its process was killed.")
    mark.write_text(context.run.run_id)
    try:
        yield
    finally:
        mark.unlink()


def _present(build: Build, context: dg.InitResourceContext) -> None:
    try:
        with explained():
            present(build)
    except UbpError as error:
        assert context.log
        context.log.warning(f"Warning: {build.workspace.database.name} is not up to date. {error}")


@dg.logger(None, description="The steps' own messages, without Dagster's event stream, which the UI has.")
def plain_logger(context: dg.InitLoggerContext) -> logging.Logger:
    handler = logging.StreamHandler()
    handler.addFilter(lambda record: record.levelno <= logging.WARNING and not getattr(record, "dagster_event", None))
    handler.setFormatter(_Plain())
    logger = logging.Logger("ubp", logging.INFO)
    logger.addHandler(handler)
    return logger


class _Plain(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return f"{self.formatTime(record, '%H:%M:%S')} {vars(record)['dagster_meta']['orig_message']}"


def _schedules(config: Config, retrain: Any, refresh: Any) -> list[dg.ScheduleDefinition]:
    def schedule(name: str, cron: str, job: Any) -> dg.ScheduleDefinition:
        running, zone = dg.DefaultScheduleStatus.RUNNING, config.schedule.timezone
        try:
            return dg.ScheduleDefinition(
                name, job=job, cron_schedule=cron, execution_timezone=zone, default_status=running
            )
        except dg.DagsterInvalidDefinitionError as error:
            raise UbpError(f"'{cron}' under [schedule] is not a cron expression such as '0 2 * * *'.") from error

    return [
        schedule("nightly_refresh", config.schedule.refresh, refresh),
        schedule("weekly_retrain", config.schedule.retrain, retrain),
    ]


def _failure_sensor(url: str) -> dg.SensorDefinition:
    @dg.run_failure_sensor(
        default_status=dg.DefaultSensorStatus.RUNNING, description="Posts failed scheduled runs to the webhook."
    )
    def failure_webhook(context: dg.RunFailureSensorContext) -> None:
        run = context.dagster_run
        if "dagster/schedule_name" in run.tags:
            events = [entry.dagster_event for entry in context.instance.all_logs(run.run_id) if entry.dagster_event]
            body = {
                "text": f"ubp {run.job_name} failed: {failure_message(events)}",
                "job": run.job_name,
                "run_id": run.run_id,
            }
            request = urllib.request.Request(url, json.dumps(body).encode(), {"Content-Type": "application/json"})
            urllib.request.urlopen(request, timeout=15).close()

    return failure_webhook
