"""What runs unattended: the two schedules, and the sensors."""

from collections.abc import Callable
from typing import Any

import dagster as dg

from ubp_platform.config.operations import Schedule
from ubp_platform.defs import alerts
from ubp_platform.defs.killed_runs import fail_killed_runs
from ubp_platform.defs.messages import failure_message
from ubp_platform.errors import UbpError
from ubp_platform.workspace import Workspace


def schedule(name: str, cron: str, job: Any, settings: Schedule) -> dg.ScheduleDefinition:
    require_cron(cron)
    running = dg.DefaultScheduleStatus.RUNNING
    return dg.ScheduleDefinition(
        name, job=job, cron_schedule=cron, execution_timezone=settings.timezone, default_status=running
    )


def require_cron(cron: str) -> None:
    try:
        dg.ScheduleDefinition("tried", job_name="any", cron_schedule=cron)
    except dg.DagsterInvalidDefinitionError as error:
        raise UbpError(f"'{cron}' under [schedule] is not a cron expression such as '0 2 * * *'.") from error


def sensors(workspace: Workspace, settings: Schedule, mistake: Callable[[], str]) -> list[dg.SensorDefinition]:
    """`mistake` tells what is wrong with the settings now, which is then why a run failed."""
    running = dg.DefaultSensorStatus.RUNNING

    @dg.sensor(
        default_status=running, description="Marks a run whose process was killed as failed, which frees the queue."
    )
    def killed_runs(context: dg.SensorEvaluationContext) -> None:
        origin = context.code_location_origin
        fail_killed_runs(workspace, context.instance, origin.location_name if origin else None)

    @dg.run_failure_sensor(
        default_status=running, minimum_interval_seconds=10, description="Posts failed scheduled runs to the webhook."
    )
    def failure_webhook(context: dg.RunFailureSensorContext) -> None:
        run = context.dagster_run
        if "dagster/schedule_name" in run.tags:
            events = [entry.dagster_event for entry in context.instance.all_logs(run.run_id) if entry.dagster_event]
            cause = mistake() or failure_message(events, shorten=alerts.without_data)
            text = f"ubp {run.job_name} failed: {cause}"
            alerts.post(settings, {"text": text, "job": run.job_name, "run_id": run.run_id})

    return [failure_webhook, killed_runs] if settings.failure_webhook else [killed_runs]
