"""The group `sources`: the user's files, read and typed."""

from pathlib import Path
from typing import Any

from ubp_platform.config import Config
from ubp_platform.defs.asset import Asset
from ubp_platform.defs.run import Run
from ubp_platform.files import digest, remove
from ubp_platform.sources import staging
from ubp_platform.store.cache import Metadata
from ubp_platform.warehouse.models import SqlModel


def assets(settings: Config, sql: dict[str, SqlModel]) -> list[Asset]:
    return [_staged(name, stage, sql.get(name)) for name, stage in staging.stages(settings.source).items()]


def _staged(name: str, stage: staging.Stage, model: SqlModel | None) -> Asset:
    def write(run: Run, out: Path) -> Metadata | None:
        for part in run.cache.damaged_files(name):  # or an unchanged source file's part would be taken over
            remove(part)
        return staging.stages(run.settings.source)[name].write(run.events, run.workspace.forgotten(), out)

    def files(run: Run) -> Any:
        return staging.source_stamps(name, run.settings.source, run.id), run.workspace.forgotten()

    code_version = digest(staging.READERS_VERSION, model and model.sql)[:8]
    return Asset(
        name,
        "sources",
        stage.description,
        write,
        {},
        stage.reads,
        settings=("source",),
        outside=files,
        code_version=code_version,
        kind="duckdb",
    )
