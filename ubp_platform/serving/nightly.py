"""The answers that a version publishes beside its vectors, each with what the ledger needs to score it later."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from typing import Any, NamedTuple

import polars as pl

from ubp_platform.config import Config
from ubp_platform.config.tasks import Answer
from ubp_platform.errors import UbpError
from ubp_platform.evaluation.outcome import NET_SPEND, Outcome
from ubp_platform.evaluation.predictions import sampled
from ubp_platform.features.attributes import attributes_today
from ubp_platform.methods.top_products import Wish
from ubp_platform.schema import FORECAST
from ubp_platform.serving.answers import Answers
from ubp_platform.serving.revenue import Revenue
from ubp_platform.tasks.declared import DeclaredTask


class Answered(NamedTuple):
    rows: pl.DataFrame
    entry: pl.DataFrame | None = None  # for the ledger
    backtest: dict[str, Any] | None = None


def answered(answers: Answers, answer: Answer, settings: Config, segments: Callable[[], pl.DataFrame]) -> Answered:
    ids, nightly, (question, task) = answers.version.events.read("snapshots")["client_id"], settings.nightly, answer
    days = nightly.value_horizon_days if task == "net_spend" else answers.version.manifest["horizon_days"]
    if question == "predictions":
        assert task
        return _own_task(answers, task, settings, ids) if task in settings.own_tasks else _value(answers, task, days)
    if question == "reasons":
        return Answered(
            answers.reasons(ids, nightly.reasons, task or "churn", settings.own_tasks.get(task or ""), days)
        )
    if question == FORECAST:
        revenue, days = Revenue(answers.version), nightly.forecast_horizon_days
        whole = revenue.totals(days).summary()
        entry = {"task": FORECAST, "horizon_days": days, "asked": json.dumps({"kind": "total", "forecast": whole})}
        return Answered(revenue.forecast(days, nightly.forecast_by, segments), pl.DataFrame([entry]))
    if question == "next_order":
        return Answered(fitted_table(answers, question, settings))
    if question == "recommendations":
        return Answered(answers.recommend(ids, Wish(nightly.recommendations, True, answers.offered(None, [])), None))
    return Answered(attributes_today(answers.version.events))


def fitted_table(answers: Answers, name: str, settings: Config) -> pl.DataFrame:
    """`next_order`, or else the customers' value, for a version that does not publish it."""
    if name == "next_order":
        return answers.next_order(answers.version.events.read("snapshots")["client_id"], None, by_product=False)
    return Revenue(answers.version).value(settings.nightly.value_horizon_days)


def _own_task(answers: Answers, name: str, settings: Config, ids: pl.Series) -> Answered:
    definition, backtest = settings.own_tasks[name], None
    task, rows = answers.custom(definition), answers.own_task(name, definition, ids)
    with suppress(UbpError):  # a test needs more history than a fit does
        backtest = answers.own_backtest(name, definition, compare_vectors=False)
    scored = sampled(rows.select("client_id").unique(), name)["client_id"]
    baseline = _as_entered(answers.own_task(name, definition, scored, is_baseline=True)).rename(
        {"probability": "baseline"}
    )
    entered = _as_entered(rows).join(baseline, ["client_id", "label"], "left", nulls_equal=True, maintain_order="left")
    if task.kind == "multiclass":  # everybody's classes would take too much room
        entered = entered.drop_nulls("baseline")
    outcome = task.outcome if isinstance(task, DeclaredTask) else None
    return Answered(rows, _entry(entered, name, task.horizon_days, task.kind, outcome), backtest)


def _value(answers: Answers, name: str, days: int) -> Answered:
    rows, backtest = Revenue(answers.version).value(days), None
    with suppress(UbpError):
        backtest = answers.backtest(name, days)
    entered = _as_entered(rows).with_columns(baseline=rows["guess"])
    return Answered(rows.drop("guess"), _entry(entered, name, days, "numeric", Outcome(*NET_SPEND)), backtest)


def _as_entered(rows: pl.DataFrame) -> pl.DataFrame:
    """The ledger has one column for probabilities and values alike."""
    if "value" not in rows.columns:
        return rows
    return rows.select("client_id", label=pl.lit(None, pl.String), probability="value")


def _entry(rows: pl.DataFrame, task: str, horizon_days: int, kind: str, outcome: Outcome | None) -> pl.DataFrame:
    """It carries its own SQL, so it is scored by what it predicted, whatever becomes of the settings."""
    asked = json.dumps({"kind": kind, "outcome": outcome and asdict(outcome)})
    return rows.with_columns(
        pl.col("probability", "baseline").cast(pl.Float32),
        task=pl.lit(task),
        horizon_days=pl.lit(horizon_days),
        asked=pl.lit(asked),
    )
