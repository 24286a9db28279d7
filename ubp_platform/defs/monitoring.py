"""Today beside what is published: changes in the data and in the results, the ledger's scores, and the report."""

import shutil
from pathlib import Path
from typing import Any

import polars as pl

from ubp_platform.defs.asset import Asset, Check, Verdict, asset
from ubp_platform.defs.data_checks import unless_accepted
from ubp_platform.defs.run import Run
from ubp_platform.evaluation.decay import decay
from ubp_platform.evaluation.findings import Findings
from ubp_platform.schema import PREDICTION_TABLES
from ubp_platform.sources.rewrites import filled_days, rewrites
from ubp_platform.sources.shifts import shifts
from ubp_platform.store import ledger
from ubp_platform.store.cache import Metadata
from ubp_platform.store.result_shifts import prediction_shifts, vector_shifts
from ubp_platform.store.version_data import open_kept
from ubp_platform.warehouse.tables import TABLE_FILE

COMPARABLE_DAYS = 28  # results that are further apart may differ in any way


def assets() -> list[Asset]:
    return [data_changes, result_changes, ledger_scores, report]


def _baseline(run: Run) -> Any:
    return run.baseline and (run.baseline.folder.name, run.baseline.manifest["content"])


def _no_change(asset: str, name: str, description: str) -> Check:
    """The asset's metadata lists the changes under the check's name, if there was anything to compare with."""

    def judge(run: Run) -> Verdict:
        changes = run.cache.record(asset).metadata.get(name)
        if changes is None:
            return Verdict(True, "There is nothing published that today can be compared with.")
        return unless_accepted(run, " ".join(changes)) if changes else Verdict(True, description)

    return Check(name, description, judge)


@asset(
    "warehouse",
    reads=("events", "event_counts", "products", "client_totals", "timeline"),
    code_version="2",
    outside=lambda run: (_baseline(run), run.settings.checks.max_changed_share),
    checks=(
        _no_change("data_changes", "same_history", "The days that were published have not been lost or rewritten."),
        _no_change("data_changes", "usual_values", "The new purchases' prices, quantities and ids look as usual."),
    ),
)
def data_changes(run: Run, out: Path, data_quality: Path) -> Metadata:
    """How today's export differs from the one that was published."""
    found, settings = Metadata(), run.settings
    if not run.baseline:
        return found
    start, filled = run.baseline.as_of, []
    if old := open_kept(run.baseline, settings, run.events.scratch):
        found["same_history"] = rewrites(old, run.events, settings.checks.max_changed_share)
        filled = filled_days(old, run.events)
    return found | {"usual_values": shifts(run.events, start, filled)}


@asset(
    "monitoring",
    reads=tuple(PREDICTION_TABLES),
    outside=_baseline,
    checks=(
        _no_change("result_changes", "steady_vectors", "The vectors have not jumped since the published version."),
        _no_change("result_changes", "steady_predictions", "Nor has the level of any prediction."),
    ),
)
def result_changes(run: Run, out: Path, model: Path, stacked_embedding: Path) -> Metadata:
    """How today's vectors and predictions differ from those that the same model last gave."""
    old = run.baseline
    if not old or old.manifest["model_version"] != run.cache.record("model").metadata["model_version"]:
        return {}
    # In a subscription, everything changes on the day of the billing.
    if abs((run.events.timeline.as_of - old.as_of).days) > COMPARABLE_DAYS or Findings.read(model).vectors.get(
        "is_cyclic"
    ):
        return {}
    return {"steady_vectors": vector_shifts(old, run.events), "steady_predictions": prediction_shifts(old, run.events)}


def _ledger(run: Run) -> pl.DataFrame:
    return run.events.read(ledger.SCORES)


def _no_decay(run: Run) -> Verdict:
    scores = _ledger(run)
    found = decay(scores, Findings.read(run.cache.folder("model")), run.settings.checks.max_auroc_decay)
    fine = "The latest predictions that can be scored did as expected." if len(scores) else "No horizon has passed yet."
    return Verdict(not found, " ".join([*found, "`ubp monitor` has the history."]) if found else fine)


@asset(
    "monitoring",
    reads=("catalogue", "clients", "event_counts", "timeline"),
    outside=lambda run: (_baseline(run), list(ledger.entries(run.workspace))),
    checks=(Check("no_decay", "Published predictions did as well as expected.", _no_decay, blocking=False),),
    kind="lightgbm",
)
def ledger_scores(run: Run, out: Path, events: Path, model: Path) -> None:
    """The predictions of each past publish, scored on what then happened, beside the baseline trees."""
    ledger.score(run.workspace, run.events, ledger.latest_scores(run.workspace, run.settings.source)).write_parquet(
        out / TABLE_FILE
    )


@asset(
    "monitoring",
    reads=("top_values", "timeline"),
    settings=("source",),
    outside=lambda run: run.settings.checks.max_auroc_decay,
)
def report(run: Run, out: Path, model: Path, data_quality: Path, ledger_scores: Path) -> None:
    """report.html: the verdict on the vectors and the predictions, and the detail behind it."""
    facts, data = (run.cache.record(name).metadata for name in ("model", "data_quality"))
    if facts["format_version"] == 1:  # its backtest has too little for today's report, so it keeps its own
        shutil.copyfile(model / "report/report.html", out / "report.html")
        return
    from ubp_platform.evaluation.report import render_report

    (out / "report.html").write_text(
        render_report(model, facts["model_version"], run.events, data, _ledger(run)), "utf-8"
    )
