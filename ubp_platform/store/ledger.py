"""The ledger: what was predicted on each as-of date, and how it scored once its horizon had passed."""

from collections.abc import Iterator
from datetime import date
from math import isclose
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from ubp_platform.config.source import Source
from ubp_platform.files import replacing
from ubp_platform.history.timeline import DAY, window_end
from ubp_platform.progress import log
from ubp_platform.sources.aliases import under_todays_ids
from ubp_platform.store.version import MANIFEST, Version
from ubp_platform.store.versions import sound_predecessor, source_kind
from ubp_platform.warehouse.engine import Warehouse
from ubp_platform.warehouse.tables import write_parts
from ubp_platform.workspace import Workspace

SCORES = "ledger_scores"  # the asset, and the table that each version carries forward
SCORE_COLUMNS = pl.Schema(
    {"task": pl.String, "as_of": pl.Date, "horizon_days": pl.Int64, "version": pl.String, "model_version": pl.String}
    | {"clients": pl.Int64, "purchases": pl.Int64, "actual": pl.Int64}
    | dict.fromkeys(["expected", "calibration_error", "auroc", "low", "high"], pl.Float64)
    | dict.fromkeys(["baseline_auroc", "lead_low", "lead_high"], pl.Float64)
)
MAX_CHANGE = 0.02  # in a window's purchases. Beyond it, the export has been fixed and the window is scored again
_FACTS = ("version", "model_version", "horizon_days", "source_kind")


class Ledger(NamedTuple):
    entries: dict[date, Path]
    scores: pl.DataFrame  # those that are known so far


def entries(workspace: Workspace) -> dict[date, Path]:
    """One that cannot be read is deleted, or it would stop every run until it expired."""
    found = {}
    for file in sorted(workspace.ledger.glob("[0-9]*.parquet")):
        try:
            _facts(file)
            found[date.fromisoformat(file.stem)] = file
        except pl.exceptions.PolarsError:
            log.warning(f"The ledger's entry {file.name} is damaged, so that day's predictions will not be scored.")
            file.unlink()
    return found


def scores_of(version: Version | None) -> pl.DataFrame:
    if not version:
        return SCORE_COLUMNS.to_frame()
    return pl.read_parquet(version.file(f"{SCORES}.parquet").read_bytes())


def latest_scores(workspace: Workspace, source: Source) -> pl.DataFrame:
    """They outlive the damage of a version's other files, since the entries that they came from may be gone."""
    return scores_of(sound_predecessor(workspace, source, MANIFEST, f"{SCORES}.parquet"))


def record(workspace: Workspace, version: Version, keep_days: int) -> None:
    """Enter the version's predictions, unless its model has seen their outcome. Drop entries that are too old."""
    manifest, as_of, kept = version.manifest, version.as_of, entries(workspace)
    is_entered = as_of in kept and _facts(kept[as_of]).get("version") == version.name
    if not is_entered and manifest["fitted_until"] <= manifest["as_of"]:
        _write(version, workspace.ledger / f"{as_of}.parquet")
    for day, file in kept.items():
        if day + max(keep_days, _facts(file).get("horizon_days", 0)) * DAY <= as_of:
            file.unlink()


def score(ledger: Ledger, events: Warehouse) -> pl.DataFrame:
    """The known scores, and those of each entry whose horizon the events cover and that is new or has changed."""
    found: list[dict[str, Any]] = []
    timeline, by_day = events.timeline, events.read("event_counts")
    scored_on = dict(ledger.scores.select("as_of", "purchases").rows())
    for as_of, file in ledger.entries.items():
        facts = _facts(file)
        is_of_this_shop = facts.get("source_kind") == source_kind(events.config.source) and as_of > timeline.first_day
        if not is_of_this_shop or (end := window_end(as_of, facts["horizon_days"])) > timeline.as_of:
            continue
        purchases = by_day.filter(pl.col("day").is_between(as_of, end, "left"), event_type="purchase")["events"].sum()
        if as_of not in scored_on or not isclose(purchases, scored_on[as_of], rel_tol=MAX_CHANGE):
            found += _scored(events, file, facts | {"as_of": as_of, "purchases": purchases})
    new = pl.DataFrame([[row.get(name) for name in SCORE_COLUMNS] for row in found], SCORE_COLUMNS, orient="row")
    return pl.concat([ledger.scores.join(new, "as_of", "anti"), new]).sort("task", "as_of")


def _scored(events: Warehouse, file: Path, facts: dict[str, Any]) -> Iterator[dict[str, Any]]:
    from ubp_platform.evaluation.predictions import Outcomes  # most runs of a day have nothing to score

    for (task,), entered in pl.read_parquet(file.read_bytes()).group_by("task"):
        rows = under_todays_ids(events, entered, "label" if task == "propensity_sku" else None)
        rows = rows.unique(["client_id", "label"], keep="first", maintain_order=True)
        if scores := Outcomes(events, rows, task, facts["as_of"], facts["horizon_days"]).scores():
            lead = {f"lead_{end}": value for end, value in (scores["lead"] or {}).items()}
            yield facts | scores | lead | {"task": task}


def _facts(file: Path) -> dict[str, Any]:
    """Empty if every customer of the entry has been forgotten."""
    return next(iter(pl.scan_parquet(file, glob=False).select(_FACTS).head(1).collect().to_dicts()), {})


def _write(version: Version, file: Path) -> None:
    """Churn is kept for everyone, and the other tasks for a sample. Rounded probabilities take half the room."""
    from ubp_platform.evaluation.predictions import SCORED_TASKS, sampled

    def rows_of(task: str) -> pl.DataFrame:
        rows = pl.scan_parquet(version.tables[f"{task}_predictions"], glob=False)
        if task != "churn":
            clients = sampled(rows.select("client_id").unique().collect(), task)
            rows = rows.filter(pl.col("client_id").is_in(clients["client_id"].implode()))
        probability = pl.col("probability").round_sig_figs(4 if task == "churn" else 3).cast(pl.Float32)
        facts = {key: pl.lit(version.manifest[key]) for key in _FACTS}
        return rows.with_columns(probability, task=pl.lit(task), **facts).collect()

    with replacing(file) as draft:
        write_parts(draft, map(rows_of, SCORED_TASKS))
