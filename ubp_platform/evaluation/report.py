"""A version's report: the verdict, the backtest behind it, and what the ledger has seen since."""

from contextlib import suppress
from datetime import date
from pathlib import Path
from typing import Any

import jinja2
import polars as pl

from ubp_platform.errors import UbpError
from ubp_platform.evaluation import plots
from ubp_platform.evaluation.decay import decay
from ubp_platform.evaluation.feature_names import in_words
from ubp_platform.evaluation.findings import BASELINES, TASK_NAMES, Findings
from ubp_platform.evaluation.intervals import standing
from ubp_platform.evaluation.scoring import NEW_DAYS
from ubp_platform.evaluation.track_record import TrackRecord
from ubp_platform.files import read_json
from ubp_platform.forecasting.outlook import Outlook
from ubp_platform.forecasting.totals import Totals, rolling_backtest
from ubp_platform.history.timeline import DAY, Timeline
from ubp_platform.schema import FINAL
from ubp_platform.sources.layouts import describe_source
from ubp_platform.warehouse.engine import Warehouse
from ubp_platform.warehouse.tables import TABLE_FILE

TEMPLATE = Path(__file__).with_suffix(".html")
TOP_FEATURES = 6
QUESTIONS = {
    "spend_per_line": "Spends most on a line",
    "niche_products": "Buys the least common products",
    "new_to_them": "Tries the most new products",
    "weekends": "Shops most at weekends",
}
TITLES = {
    FINAL: "Final embedding",
    "aggregated_features": "166 aggregated features",
    "behaviour_features": "Behaviour features",
    "contrastive_embedding": "Contrastive transformer",
    "multitask_embedding": "Multi-task model",
    "propensity_embedding": "Propensity model",
    "pisa_embedding": "PISA: repeat purchases",
    "buhs_embedding": "BUHS: the long tail",
    "jepa4rec_embedding": "JEPA4Rec: product text",
    "velf_embedding": "VELF: cold start",
    "ecr_embedding": "ECR: conversations",
    **QUESTIONS,
    "new": f"First bought in the last {NEW_DAYS} days",
    "one_time": "Bought on one day only",
    "heavy": "The tenth who buy most often",
} | {name: words[0].upper() + words[1:] for name, words in (BASELINES | TASK_NAMES).items()}


def title(name: str) -> str:
    return TITLES.get(name, name)


def render_report(model: Path, model_version: str, events: Warehouse, data: dict[str, Any], record: TrackRecord) -> str:
    """`model` is the model's folder, `data` the account of today's rows, and `record` past predictions' scores."""
    findings = Findings.read(model)
    vectors, churn = findings.vectors, findings.predictions.get("churn")
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters |= {"named": title, "standing": standing, "count": "{:,.0f}".format, "score": "{:,.3f}".format}
    environment.filters["signed"] = "{:+z.3f}".format
    return environment.from_string(TEMPLATE.read_text("utf-8")).render(
        vectors,
        verdict=findings.verdict() + record.verdict(),
        strongest=findings.strongest_baseline,
        predictions=findings.predictions,
        model_version=model_version,
        fitted_until=date.fromisoformat(read_json(model / "model.json")["fitted_until"]),
        today=events.timeline,
        timeline=Timeline(**{name: date.fromisoformat(day) for name, day in vectors["timeline"].items()}),
        day=DAY,
        source=describe_source(events.config.source),
        data=data,
        notes=read_json(model / "predictor/predictor.json")["notes"],
        decay=decay(record.scores, findings, events.config.checks.max_auroc_decay),
        final=FINAL,
        baselines=list(BASELINES),
        blocks=[name for name in vectors["scores"] if name not in (FINAL, *BASELINES)],
        importance=_importance(model, events.read("top_values"), vectors["tasks"]),
        record=record,
        forecast=_forecast(events),
        ledger_plots=_ledger_plots(record),
        churn_plots=churn and {"Calibration": plots.calibration(churn["bins"]), "Lift": plots.lift(churn["bins"])},
        growth=findings.growth,
        questions=QUESTIONS,
        curves=_curves(model / "backtest_model"),
        map_plot=plots.customer_map(vectors["map"]),
    )


def _forecast(events: Warehouse) -> dict[str, Any] | None:
    outlook = Outlook(events, events.timeline.as_of) if events.config.source.has_amounts else None
    if not outlook or outlook.revenue.past.sum() <= 0:
        return None
    totals, tested = Totals(outlook, events.config.nightly.forecast_horizon_days), None
    with suppress(UbpError):
        tested = rolling_backtest(outlook, totals.days)
    weeks = [totals.between(start, start + 7) for start in range(0, totals.days - 6, 7)]
    plot = plots.forecast(outlook.as_of, outlook.revenue.past + outlook.anonymous.past, weeks)
    return totals.summary() | {"plot": plot, "tested": tested, "caveats": outlook.caveats(totals.days)}


def _importance(model: Path, top_values: pl.DataFrame, tasks: list[str]) -> dict[str, list[tuple[str, float]]]:
    rows = pl.read_parquet((model / "feature_importance" / TABLE_FILE).read_bytes()).filter(pl.col("share") > 0)
    top = {task: rows.filter(task=task).head(TOP_FEATURES).select("feature", "share").rows() for task in tasks}
    return {
        task: [(in_words(name, top_values), share) for name, share in found] for task, found in top.items() if found
    }


def _ledger_plots(record: TrackRecord) -> dict[str, str]:
    """For each task that has several dates. One date is told better by the table."""
    rows = record.against_baselines.with_columns(challenger=pl.lit("the baseline"))
    both = pl.concat([rows, record.against_challengers], how="diagonal").drop_nulls("lead_low").sort("as_of")
    return {
        f"{title(task)}, against {other}": plots.lead_over_time(dates)
        for (task, other), dates in both.group_by("task", "challenger", maintain_order=True)
        if len(dates) > 1
    }


def _curves(model: Path) -> dict[str, str]:
    found = {}
    for file in sorted(model.glob("*/curve.json")):
        block, curve = file.parent.name.replace("_model", "_embedding"), read_json(file)
        name = "The stack" if block == "stack_embedding" else title(block)
        found[f"{name}, {curve[-1]['step']:,.0f} steps"] = plots.loss_curve(curve)
    return found
