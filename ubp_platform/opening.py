"""The door to a workspace. Behind it, everything is in today's format."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from ubp_platform.config import Config
from ubp_platform.config.loader import load_config
from ubp_platform.errors import UbpError
from ubp_platform.features.vocabulary import SQL_FILE
from ubp_platform.legacy.format1.layout import FORMAT_1_MARK
from ubp_platform.legacy.migration import mirror, outdated, upgrade
from ubp_platform.remote.addresses import kind_of
from ubp_platform.schema import DELIVERED_TABLES
from ubp_platform.sources.pieces import require_unread
from ubp_platform.store.forgetting import finish_forgetting
from ubp_platform.store.versions import all_versions, current_version, point_at
from ubp_platform.workspace import Workspace, require_outside_workspaces

if TYPE_CHECKING:
    from ubp_platform.model import Model


@contextmanager
def open_to_write(workspace: Workspace, settings: Config, wait_seconds: float | None = None) -> Iterator[None]:
    """Take the lock, and finish whatever an earlier writer left undone."""
    with workspace.locked(settings.compute.lock_wait_seconds if wait_seconds is None else wait_seconds):
        for path in settings.paths():
            require_outside_workspaces(path)
        for output in settings.outputs.values():
            if isinstance(output.path, Path) and kind_of(output.path) == "files":
                require_unread(
                    output.path / f"{output.prefix}{(output.tables or DELIVERED_TABLES)[0]}.parquet", settings.paths()
                )
        if not current_version(workspace) and len(versions := all_versions(workspace)) == 1:
            point_at(workspace, *versions.values())  # the first publish was killed just before it did so
        upgrade(workspace, settings)
        finish_forgetting(workspace)
        yield


def open_to_read(workspace: Workspace, config: Path | None, scratch: Callable[[], Path]) -> Workspace:
    """A reader who cannot write to an older workspace, or who would have to wait, upgrades a mirror of it."""
    if not outdated(workspace):
        return workspace
    settings = load_config(config)
    with ExitStack() as held:
        try:
            held.enter_context(workspace.locked())
        except (OSError, UbpError):
            for folder in filter(Path.exists, (workspace.published, workspace.derived)):
                mirror(folder, scratch() / folder.name)
            workspace = replace(workspace, mirror=scratch())
        upgrade(workspace, settings)
    return workspace


def open_model(folder: Path) -> "Model":
    from ubp_platform.legacy.format1.model import load_format1
    from ubp_platform.model import Model

    if not (folder / "vocabulary" / SQL_FILE).exists():
        raise UbpError("The model is of an older format, and has not been upgraded. `ubp verify` says why.")
    return load_format1(folder) if (folder / FORMAT_1_MARK).exists() else Model.load(folder)


def open_models(folder: Path) -> tuple["Model", "Model | None"]:
    """The published one, and the one that was fitted without the hold-out."""
    tested = folder / "backtest_model"
    return open_model(folder), open_model(tested) if tested.exists() else None
