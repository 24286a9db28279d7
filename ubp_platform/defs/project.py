"""The whole project on one page: the asset groups, resources, jobs, schedules and sensors, for given settings."""

from collections.abc import Iterable
from typing import Any

import dagster as dg

from ubp_platform.config import Config
from ubp_platform.defs import conversations, evaluation, features, models, monitoring, schedules, sources, vectors
from ubp_platform.defs.asset import Assets, with_sound_lineage, with_upstream
from ubp_platform.defs.dagster_asset import to_dagster
from ubp_platform.defs.delivery import DELIVERY, delivery
from ubp_platform.defs.exact_command import run_as_child
from ubp_platform.defs.messages import quiet_logger
from ubp_platform.defs.published import final_embedding
from ubp_platform.defs.resources import DELIVER, REFRESH, RETRAIN, UPSTREAM, run_resource
from ubp_platform.defs.run import Run
from ubp_platform.defs.settings import ReadSettings, settings_resource
from ubp_platform.errors import UbpError
from ubp_platform.schema import FINAL
from ubp_platform.store.cache import Metadata
from ubp_platform.warehouse.models import load_models
from ubp_platform.workspace import Workspace


def all_assets(settings: Config) -> Assets:
    """All but `final_embedding`, which follows them."""
    sql = load_models(settings)
    listed = [
        *sources.assets(settings, sql),
        *features.assets(settings, sql),
        *models.assets(settings, sql),
        *evaluation.assets(),
        *vectors.assets(settings, sql),
        *monitoring.assets(),
        *conversations.assets(settings),
    ]
    if settings.outputs and any(each.name == DELIVERY for each in listed):
        raise UbpError(f"{DELIVERY} is the name of the asset that fills [outputs]. Give your model another.")
    return with_sound_lineage(listed)


def needed_by(run: Run) -> Assets:
    """What a run's publish rests on."""
    assets = all_assets(run.settings)
    if not run.refreshed:
        return assets
    return {name: each for name, each in assets.items() if not each.is_training} | {"model": evaluation.published_model}


def make_definitions(workspace: Workspace, settings: Config, read: ReadSettings, mistake: str = "") -> dg.Definitions:
    """`settings` shape the graph. Each run has its own, which `read` gives, or fails with the `mistake` in them."""
    assets = all_assets(settings)
    read_by_others = {name for each in assets.values() for name in each.upstream}
    leaves = [name for name in assets if name not in read_by_others]  # a user's own SQL models among them

    def assets_for(run_settings: Config, run: dg.DagsterRun) -> Assets:
        if mistake:
            raise UbpError(mistake)
        found = all_assets(run_settings)
        if found.keys() != assets.keys() and run.asset_selection != {dg.AssetKey(FINAL)}:
            raise UbpError(
                f"These settings change which assets there are. Materialize {FINAL} alone with them, or put them in "
                "ubp.toml and reload the definitions."
            )
        return found

    def build(context: dg.OpExecutionContext, goal: str = FINAL) -> None:
        run_settings = context.resources.run.settings
        job, found = make_definitions(workspace, run_settings, read).resolve_job_def(UPSTREAM), all_assets(run_settings)
        run_as_child(context, goal, job, list(found) if goal == FINAL else with_upstream(found[goal].upstream, found))

    def deliver(context: dg.OpExecutionContext) -> None:
        run_settings = context.resources.run.settings
        if run_settings.outputs:
            job = make_definitions(workspace, run_settings, read).resolve_job_def(DELIVER)
            run_as_child(context, DELIVERY, job, [DELIVERY])

    def model(context: dg.AssetExecutionContext, run: Run) -> Metadata:
        if run.refreshed:
            return evaluation.published_model.materialize(run)
        if run.wants_refresh:  # the first refresh has no model to use
            build(context.op_execution_context, "model")
        return assets["model"].materialize(run)

    def mistake_now() -> str:
        try:
            read({})
        except UbpError as error:
            return str(error)
        return mistake

    def job(name: str, description: str, selected: Iterable[str]) -> Any:
        return dg.define_asset_job(name, dg.AssetSelection.assets(*selected), description=description)

    last = [FINAL, DELIVERY] if settings.outputs else [FINAL]
    retrain = job(RETRAIN, "Train, check and publish.", [*assets, *last])
    applied = [name for name, each in assets.items() if not each.is_training]
    refresh = job(REFRESH, "Embed today's data with the published model.", [*applied, *last])
    jobs = [retrain, refresh, job(UPSTREAM, f"All that {FINAL} needs.", assets)]
    jobs += [job(DELIVER, "Deliver the current version to the outputs.", [DELIVERY])] if settings.outputs else []
    return dg.Definitions(
        assets=[
            *(to_dagster(each, model if name == "model" else None) for name, each in assets.items()),
            final_embedding(leaves, needed_by, build, deliver),
            *([delivery] if settings.outputs else []),
        ],
        resources={
            "settings": settings_resource(read),
            "run": run_resource(workspace, assets_for),
            "io_manager": dg.mem_io_manager,
        },
        jobs=jobs,
        schedules=[
            schedules.schedule("nightly_refresh", settings.schedule.refresh, refresh, settings.schedule),
            schedules.schedule("weekly_retrain", settings.schedule.retrain, retrain, settings.schedule),
        ],
        sensors=schedules.sensors(workspace, settings.schedule, mistake_now),
        executor=dg.in_process_executor,  # a process for each step would cost minutes
        loggers={"console": dg.colored_console_logger, "quiet": quiet_logger},
    )
