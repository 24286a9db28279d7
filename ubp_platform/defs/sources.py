"""The group `sources`: the user's files, read and typed."""

from functools import partial
from typing import Any

from ubp_platform.config import Config
from ubp_platform.defs.asset import Asset, Step, asset
from ubp_platform.files import digest
from ubp_platform.sources import staging
from ubp_platform.store.cache import AssetOutput, Metadata
from ubp_platform.warehouse.models import SqlModel


def assets(settings: Config, sql: dict[str, SqlModel]) -> list[Asset]:
    return [
        asset(
            "sources",
            name=name,
            description=stage.description,
            reads=stage.reads,
            settings=("source",),
            code_version=digest(staging.READERS_VERSION, name in sql and sql[name].sql)[:8],
            kind="duckdb",
        )(partial(_stage, stage=stage))
        for name, stage in staging.stages(settings.source).items()
    ]


def _stage(
    step: Step, source_files: list[Any], forgotten: list[str], previous: AssetOutput, stage: staging.Stage
) -> Metadata | None:
    step.warehouse.tables[step.name] = previous.folder  # an unchanged source file's part is taken over from there
    return stage.write(step.warehouse, forgotten, step.out)
