"""Telling that a refresh would change nothing, without the seconds that Dagster takes to find so step by step."""

from collections.abc import Collection

import duckdb

from ubp_platform.defs.asset import RELEASE, Asset
from ubp_platform.defs.run import Run
from ubp_platform.files import digest, replacing
from ubp_platform.progress import log
from ubp_platform.sources.pieces import file_stamp
from ubp_platform.store.checksums import damaged_files
from ubp_platform.store.versions import require_current

_NOTE = "settled.txt"


def note_as_settled(run: Run, assets: Collection[Asset]) -> None:
    """After a publish that left nothing undone."""
    with replacing(run.cache.root / _NOTE) as draft:
        draft.write_text(_state(run, assets))


def is_settled(run: Run, assets: Collection[Asset]) -> bool:
    """Whether all is as the last publish left it, and sound. If so, the checks' warnings are given again."""
    note, applied = run.cache.root / _NOTE, _applied(assets)
    if not run.refreshed or not note.exists() or not {each.name for each in applied} <= set(run.cache.names()):
        return False
    is_same = (
        note.read_bytes() == _state(run, assets).encode()
        and not any(run.cache.damaged_files(each.name) for each in applied)
        and all(run.cache.holds(each.name, each.key(run)) for each in applied if _looks_outside(each))
        and not damaged_files(run.workspace.derived / run.refreshed.folder.name)
    )
    if not is_same:
        return False
    # The export grows stale with the clock alone.
    failed = [(check, found) for each in applied for check in each.checks if not (found := check.judge(run)).passed]
    if any(check.blocking for check, _ in failed):
        return False
    for _, verdict in failed:
        log.warning(verdict.message)
    return True


def _state(run: Run, assets: Collection[Asset]) -> str:
    records = {each.name: (each.code_version, run.cache.record(each.name).key) for each in _applied(assets)}
    mirrors = [*run.workspace.home.glob("mlflow.db"), *sorted(run.workspace.ledger.glob("*"))]
    return digest(
        RELEASE,
        duckdb.__version__,
        run.settings.model_dump(mode="json"),
        records,
        require_current(run.workspace).folder.name,
        list(map(file_stamp, mirrors)),
    )


def _looks_outside(asset: Asset) -> bool:
    return asset.group == "sources" or asset.name == "timeline"  # which reads the clock


def _applied(assets: Collection[Asset]) -> list[Asset]:
    return [each for each in assets if not each.is_training]
