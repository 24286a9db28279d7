"""The whole project on one page: the asset groups, resources, jobs, schedules and sensors, for given settings."""

from collections.abc import Iterable, Sequence
from typing import Any

import dagster as dg

from ubp_platform.config import Config
from ubp_platform.defs import schedules
from ubp_platform.defs.asset import with_upstream
from ubp_platform.defs.dagster_asset import to_dagster
from ubp_platform.defs.delivery import delivery
from ubp_platform.defs.exact_command import run_as_child
from ubp_platform.defs.graph import DELIVERY, all_assets
from ubp_platform.defs.messages import quiet_logger
from ubp_platform.defs.published import final_embedding
from ubp_platform.defs.resources import DELIVER, REFRESH, RETRAIN, UPSTREAM, run_resource
from ubp_platform.defs.run import Run
from ubp_platform.defs.settings import ReadSettings, settings_resource
from ubp_platform.defs.withdrawn import withdrawn_asset
from ubp_platform.errors import UbpError
from ubp_platform.schema import FINAL
from ubp_platform.store.publishing import PUBLISHED_ASSETS
from ubp_platform.warehouse.models import load_models
from ubp_platform.workspace import Workspace


def make_definitions(
    workspace: Workspace, settings: Config, read: ReadSettings, mistake: str = "", withdrawn: Sequence[str] = ()
) -> dg.Definitions:
    """`settings` shape the graph. Each run has its own, which `read` gives, or fails with the `mistake` in them."""
    assets = all_assets(settings, load_models(settings))
    read_by_others = {name for each in assets.values() for name in each.upstream}
    leaves = [name for name in assets if name not in read_by_others]  # a user's own SQL models among them

    def in_child(context: dg.OpExecutionContext, goal: str, job: str, selection: Iterable[str]) -> None:
        definitions = make_definitions(workspace, context.resources.run.settings, read)
        run_as_child(context, goal, definitions.resolve_job_def(job), list(selection))

    def build(context: dg.OpExecutionContext) -> None:
        in_child(context, FINAL, UPSTREAM, context.resources.run.assets)

    def deliver(context: dg.OpExecutionContext) -> None:
        if context.resources.run.settings.outputs:
            in_child(context, DELIVERY, DELIVER, [DELIVERY])

    def train_if_first(context: dg.OpExecutionContext) -> None:
        """The first refresh has no model to use."""
        run: Run = context.resources.run
        if run.wants_refresh and not run.refreshed:
            in_child(context, "model", UPSTREAM, with_upstream(run.assets["model"].upstream, run.assets))

    def mistake_now() -> str:
        try:
            read({})
        except UbpError as error:
            return str(error)
        return mistake

    def job(name: str, description: str, selected: Iterable[str]) -> Any:
        return dg.define_asset_job(name, dg.AssetSelection.assets(*selected), description=description)

    last = [*withdrawn, FINAL, *[DELIVERY] * bool(settings.outputs)]
    retrain = job(RETRAIN, "Train, check and publish.", [*assets, *last])
    applied = [name for name, each in assets.items() if not each.is_training]
    refresh = job(REFRESH, "Embed today's data with the published model.", [*applied, *last])
    jobs = [retrain, refresh, job(UPSTREAM, f"All that {FINAL} needs.", assets)]
    jobs += [job(DELIVER, "Deliver the current version to the outputs.", [DELIVERY])] if settings.outputs else []
    return dg.Definitions(
        assets=[
            *(
                to_dagster(each, train_if_first) if name == "model" else to_dagster(each)
                for name, each in assets.items()
            ),
            final_embedding(list(dict.fromkeys([*PUBLISHED_ASSETS, *leaves])), build, deliver),
            *map(withdrawn_asset, withdrawn),
            *([delivery] if settings.outputs else []),
        ],
        resources={"settings": settings_resource(read), "run": run_resource(workspace, assets, mistake)},
        jobs=jobs,
        schedules=[
            schedules.schedule("nightly_refresh", settings.schedule.refresh, refresh, settings.schedule),
            schedules.schedule("weekly_retrain", settings.schedule.retrain, retrain, settings.schedule),
        ],
        sensors=schedules.sensors(workspace, settings.schedule, mistake_now),
        executor=dg.in_process_executor,  # a process for each step would cost minutes
        loggers={"console": dg.colored_console_logger, "quiet": quiet_logger},
    )
