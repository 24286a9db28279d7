"""The ledger: what was predicted on each as-of date, and the scores that each version carries forward."""

from datetime import date
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from ubp_platform.config import Config
from ubp_platform.config.source import Source
from ubp_platform.evaluation.findings import Findings
from ubp_platform.evaluation.track_record import TrackRecord
from ubp_platform.files import replacing
from ubp_platform.history.timeline import DAY
from ubp_platform.progress import log
from ubp_platform.schema import SCORED_TASKS
from ubp_platform.store.version import MANIFEST, Version
from ubp_platform.store.versions import sound_predecessor
from ubp_platform.warehouse.tables import write_parts
from ubp_platform.workspace import Workspace

SCORES, CHALLENGERS = "ledger_scores", "challenger_scores"  # assets, and tables that each version carries forward
_ENTERED = {
    "task": pl.String,
    "as_of": pl.Date,
    "horizon_days": pl.Int64,
    "version": pl.String,
    "model_version": pl.String,
}
_COUNTS = {"clients": pl.Int64, "purchases": pl.Int64}
COLUMNS = {
    SCORES: pl.Schema(
        _ENTERED
        | _COUNTS
        | dict.fromkeys(["actual", "expected", "calibration_error", "auroc", "low", "high"], pl.Float64)
        | dict.fromkeys(["baseline_auroc", "lead_low", "lead_high", "rmse", "baseline_rmse", "mae"], pl.Float64)
    ),
    CHALLENGERS: pl.Schema(
        {"challenger": pl.String}
        | _ENTERED
        | _COUNTS
        | dict.fromkeys(["their_rows", "metric"], pl.String)
        | dict.fromkeys(["ours", "theirs", "lead_low", "lead_high", "blend", "blend_low", "blend_high"], pl.Float64)
    ),
}
ENTRY_FILE = "ledger/entry.parquet"  # in the output of an own task's asset
_OF_THE_VERSION = ("version", "model_version", "source_kind")


class Ledger(NamedTuple):
    entries: dict[str, Path]  # by their date; and after that, for an own task, by its table
    scores: pl.DataFrame  # those that are known so far


def entries(workspace: Workspace) -> dict[str, Path]:
    """One that cannot be read is deleted, or it would stop every run until it expired."""
    found = {}
    for file in sorted(workspace.ledger.glob("[0-9]*.parquet")):
        try:
            facts_of(file)
            found[file.stem] = file
        except pl.exceptions.PolarsError:
            log.warning(f"The ledger's entry {file.name} is damaged, so that day's predictions will not be scored.")
            file.unlink()
    return found


def facts_of(file: Path) -> dict[str, Any]:
    """What all its rows share, with the first one's `task`. Only `as_of` is left if all have been forgotten."""
    first = pl.scan_parquet(file, glob=False).select(*_OF_THE_VERSION, "horizon_days", "task", "^asked$").head(1)
    return next(iter(first.collect().to_dicts()), {}) | {"as_of": date.fromisoformat(file.name[:10])}


def scores_of(version: Version | None, table: str = SCORES) -> pl.DataFrame:
    """An earlier release had fewer columns, and no challengers."""
    none, file = COLUMNS[table].to_frame(), f"{table}.parquet"
    if not version or (table == CHALLENGERS and not version.was_published_with(file)):
        return none
    return pl.concat([none, pl.read_parquet(version.file(file).read_bytes())], how="diagonal_relaxed")


def latest_scores(workspace: Workspace, source: Source, table: str) -> pl.DataFrame:
    """They outlive the damage of a version's other files, since the entries that they came from may be gone."""
    return scores_of(sound_predecessor(workspace, source, MANIFEST, f"{table}.parquet"), table)


def verdict_on(version: Version) -> list[str]:
    """That of its model's backtest, and then the ledger's."""
    record = TrackRecord(scores_of(version), scores_of(version, CHALLENGERS))
    settings = Config.model_validate(version.manifest["settings"])
    return Findings.read(version.model).verdict() + record.of_those_in(settings).verdict()


def record(workspace: Workspace, version: Version, keep_days: int) -> None:
    """Enter the version's predictions, unless its model has seen their outcome. Drop entries that are too old."""
    manifest, as_of, kept = version.manifest, version.as_of, entries(workspace)
    shared = {key: pl.lit(manifest[key]) for key in _OF_THE_VERSION}
    own = {name: file for name in manifest.get("answers", ()) if (file := workspace.build / name / ENTRY_FILE).exists()}
    for table in (None, *own) if manifest["fitted_until"] <= manifest["as_of"] else ():
        name = f"{as_of}.{table}" if table else str(as_of)
        if name not in kept or facts_of(kept[name]).get("version") != version.name:
            parts = (
                [pl.read_parquet(own[table].read_bytes())]
                if table
                else (_built_in(version, task) for task in SCORED_TASKS)
            )
            with replacing(workspace.ledger / f"{name}.parquet") as draft:
                write_parts(draft, (part.with_columns(**shared) for part in parts))
    for file in kept.values():
        facts = facts_of(file)
        if facts["as_of"] + max(keep_days, facts.get("horizon_days", 0)) * DAY <= as_of:
            file.unlink()


def _built_in(version: Version, task: str) -> pl.DataFrame:
    """Churn is kept for everyone, and the other tasks for a sample. Rounded probabilities take half the room."""
    from ubp_platform.evaluation.predictions import sampled

    rows = pl.scan_parquet(version.tables[f"{task}_predictions"], glob=False)
    if task != "churn":
        clients = sampled(rows.select("client_id").unique().collect(), task)
        rows = rows.filter(pl.col("client_id").is_in(clients["client_id"].implode()))
    probability = pl.col("probability").round_sig_figs(4 if task == "churn" else 3).cast(pl.Float32)
    return rows.with_columns(probability, task=pl.lit(task), horizon_days=version.manifest["horizon_days"]).collect()
