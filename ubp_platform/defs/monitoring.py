"""Today beside what is published: changes in the data and in the results, the ledger's scores, and the report."""

import shutil
from dataclasses import replace
from functools import partial
from typing import Any

from ubp_platform.config import Config
from ubp_platform.defs.asset import Asset, Check, Step, Verdict, asset
from ubp_platform.defs.data_checks import unless_accepted
from ubp_platform.evaluation.decay import decay
from ubp_platform.evaluation.findings import Findings
from ubp_platform.evaluation.track_record import TrackRecord
from ubp_platform.schema import PREDICTION_TABLES, SALES_TABLES
from ubp_platform.sources.rewrites import filled_days, renamed_products, rewrites
from ubp_platform.sources.shifts import shifts
from ubp_platform.store.cache import FAILURE, AssetOutput, Metadata
from ubp_platform.store.ledger import CHALLENGERS, SCORES, Ledger
from ubp_platform.store.ledger_scoring import referee, score
from ubp_platform.store.result_shifts import prediction_shifts, vector_shifts
from ubp_platform.store.version import Version
from ubp_platform.store.version_data import kept_tables
from ubp_platform.warehouse.engine import Warehouse
from ubp_platform.warehouse.tables import TABLE_FILE

COMPARABLE_DAYS = 28  # results that are further apart may differ in any way


def _no_change(name: str, description: str) -> Check:
    """The asset's metadata lists the changes under the check's name, if there was anything to compare with."""

    def judge(output: AssetOutput, settings: Config) -> Verdict:
        changes = output.metadata.get(name)
        if changes is None:
            return Verdict(True, "There is nothing published that today can be compared with.")
        return unless_accepted(settings, " ".join(changes)) if changes else Verdict(True, description)

    return Check(name, description, judge)


@asset(
    "warehouse",
    reads=("events", "event_counts", "products", "clients", "client_totals", "daily_counts", "timeline", "sharding"),
    after=("data_quality",),
    settings=("checks.max_changed_share",),
    checks=(
        _no_change("same_history", "The days that were published have not been lost or rewritten."),
        _no_change("usual_values", "The new purchases' prices, quantities and ids look as usual."),
    ),
)
def data_changes(step: Step, baseline: Version | None) -> Metadata:
    """How today's export differs from the one that was published."""
    if not baseline:
        return {}
    today, found, filled, renamed = step.warehouse, Metadata(), [], []
    if tables := kept_tables(baseline):
        old = replace(today, tables=tables)
        found["same_history"] = rewrites(old, today, step.settings.checks.max_changed_share)
        filled, renamed = filled_days(old, today), renamed_products(old, today)
    return found | {"usual_values": shifts(today, baseline.as_of, filled, renamed)}


@asset(
    "monitoring",
    reads=("stacked_embedding", *PREDICTION_TABLES, "timeline"),
    checks=(
        _no_change("steady_vectors", "The vectors have not jumped since the published version."),
        _no_change("steady_predictions", "Nor has the level of any prediction."),
    ),
)
def result_changes(step: Step, model: AssetOutput, baseline: Version | None) -> Metadata:
    """How today's vectors and predictions differ from those that the same model last gave."""
    if not baseline or baseline.manifest["model_version"] != model.metadata["model_version"]:
        return {}
    today = step.warehouse
    is_cyclic = Findings.read(model.folder).vectors.get("is_cyclic")  # then everything changes on the day of billing
    if is_cyclic or abs((today.timeline.as_of - baseline.as_of).days) > COMPARABLE_DAYS:
        return {}
    return {"steady_vectors": vector_shifts(baseline, today), "steady_predictions": prediction_shifts(baseline, today)}


def _no_decay(output: AssetOutput, settings: Config, warehouse: Warehouse, model: AssetOutput) -> Verdict:
    scores = warehouse.read(SCORES)
    found = decay(scores, Findings.read(model.folder), settings.checks.max_auroc_decay)
    fine = "The latest predictions that can be scored did as expected." if len(scores) else "No horizon has passed yet."
    return Verdict(not found, " ".join([*found, "`ubp monitor` has the history."]) if found else fine)


def _compared(output: AssetOutput) -> Verdict:
    problems = output.metadata.get(FAILURE)
    return Verdict(not problems, problems or f"There are {output.metadata['rows']:,} comparisons so far.")


_scoring = partial(
    asset, "monitoring", reads=("events", "products", "catalogue", "clients", "event_counts", "timeline", "sharding")
)


@_scoring(
    after=("model",),
    settings=("seed", "source", "tasks"),
    checks=(Check("no_decay", "Published predictions did as well as expected.", _no_decay, blocking=False),),
    kind="lightgbm",
)
def ledger_scores(step: Step, ledger: Ledger, source_files: list[Any]) -> None:
    """The predictions of each past publish, scored on what then happened, beside the baseline trees."""
    score(ledger, step.warehouse).write_parquet(step.out / TABLE_FILE)


@_scoring(
    after=("data_quality",),
    settings=("seed", "source", "tasks", "challengers"),
    checks=(Check("compared", "Each challenger's scores could be read and matched.", _compared, blocking=False),),
)
def challenger_scores(step: Step, ledger: Ledger, source_files: list[Any]) -> Metadata:
    """The scores under [challengers], beside ours of the same dates and customers."""
    scores, problems = referee(ledger, step.warehouse)
    scores.write_parquet(step.out / TABLE_FILE)
    return {FAILURE: " ".join(problems)} if problems else {}


@asset(
    "monitoring",
    reads=("top_values", "timeline", SCORES, CHALLENGERS),
    settings=("source", "checks.max_auroc_decay", "tasks", "challengers", "nightly"),
)
def report(step: Step, model: AssetOutput, data_quality: AssetOutput) -> Metadata:
    """report.html: the verdict on the vectors and the predictions, and the detail behind it."""
    from ubp_platform.evaluation.report import render_report

    version, events, own = model.metadata["model_version"], step.warehouse, model.folder / "report/report.html"
    record = TrackRecord(events.read(SCORES), events.read(CHALLENGERS)).of_those_in(step.settings)
    if own.exists():  # a model whose backtest has too little for the report brings one
        shutil.copyfile(own, step.out / own.name)
    else:
        page = render_report(model.folder, version, events, data_quality.metadata, record)
        (step.out / own.name).write_text(page, "utf-8")
    return {"verdict": Findings.read(model.folder).verdict() + record.verdict()}


def assets(settings: Config) -> list[Asset]:
    aliases = ("client_aliases",) * settings.source.links_customers
    labels = tuple(task.labels for task in settings.tasks.values() if task.labels)
    sales = () if settings.source.has_only_conversations else SALES_TABLES
    scoring = (
        replace(ledger_scores, files=labels, reads=(*ledger_scores.reads, *sales)),
        replace(challenger_scores, files=(*labels, *settings.challengers.values())),
    )
    return [
        *(replace(each, reads=(*each.reads, *aliases)) for each in (data_changes, *scoring)),
        result_changes,
        replace(report, reads=(*report.reads, *sales)),
    ]
