"""What the ledger says: how the published predictions stand against their baselines and any challengers."""

from dataclasses import dataclass
from typing import Any

import polars as pl

from ubp_platform.config import Config
from ubp_platform.evaluation.findings import TASK_NAMES
from ubp_platform.evaluation.intervals import standing
from ubp_platform.schema import FORECAST, VALUE_TASKS

SUMMED_DAYS = 90
_VERBS = {"ahead": "beat", "behind": "lost to", "within noise": "were level with"}


@dataclass(frozen=True)
class TrackRecord:
    scores: pl.DataFrame
    challengers: pl.DataFrame

    def of_those_in(self, settings: Config) -> "TrackRecord":
        """Without the tasks and challengers that have been taken out of the settings."""
        is_declared = pl.col("task").is_in([*TASK_NAMES, *VALUE_TASKS, FORECAST, *settings.own_tasks])
        is_named = pl.col("challenger").is_in(list(settings.challengers))
        return TrackRecord(self.scores.filter(is_declared), self.challengers.filter(is_declared, is_named))

    @property
    def against_baselines(self) -> pl.DataFrame:
        """The scores in the challengers' columns, whichever metric each task has."""
        metric = pl.when(pl.col("rmse").is_null()).then(pl.lit("auroc")).otherwise(pl.lit("rmse"))
        ours, theirs = pl.coalesce("auroc", "rmse"), pl.coalesce("baseline_auroc", "baseline_rmse")
        return _with_leads(self.scores.with_columns(metric=metric, ours=ours, theirs=theirs))

    @property
    def against_challengers(self) -> pl.DataFrame:
        return _with_leads(self.challengers)

    @property
    def tasks(self) -> list[dict[str, Any]]:
        return _summed(self.against_baselines.filter(pl.col("task") != FORECAST), "task")

    @property
    def contests(self) -> list[dict[str, Any]]:
        return _summed(self.against_challengers, "challenger", "task")

    def verdict(self) -> list[str]:
        clauses: list[str] = []
        for wanted, verb in _VERBS.items():
            if tasks := [f"{_named(row)} ({_lead(row)})" for row in self.tasks if row["standing"] == wanted]:
                clauses.append(f"{verb} {'them' if clauses else 'their baselines'} on {', '.join(tasks)}")
        found = (
            [f"In what has since come true, the published predictions {'; they '.join(clauses)}."] if clauses else []
        )
        return found + self._on_the_forecasts() + list(map(_on_a_challenger, self.contests))

    def _on_the_forecasts(self) -> list[str]:
        rows = self.scores.filter(pl.col("actual") > 0, task=FORECAST).sort("as_of").tail(SUMMED_DAYS)
        if rows.is_empty():
            return []
        errors = (pl.col("rmse", "baseline_rmse") / pl.col("actual")).mean()
        ours, rule, held = rows.select(errors, pl.col("actual").is_between("low", "high").sum()).row(0)
        beside = "" if rule is None else f", and the plain rule by {rule:.1%}"
        dates = f"{len(rows)} date{'s' * (len(rows) > 1)}"
        return [
            f"Over {dates}, the revenue forecast was off by {ours:.1%} on average{beside}. "
            f"Its 80% interval held on {held}."
        ]


def _on_a_challenger(row: dict[str, Any]) -> str:
    dates = f"{row['dates']} date{'s' * (row['dates'] > 1)}"
    said = (
        f"On {_named(row)}, over {dates}, ours {_VERBS[row['standing']]} {row['challenger']}: an "
        f"{row['metric'].upper()} of {row['ours']:,.3f} against {row['theirs']:,.3f}."
    )
    if row["metric"] == "auroc" and row["theirs"] < 0.45:
        return f"{said} Its scores seem to run the other way: see lower_is_likelier."
    return said + f" A blend of the two would have beaten both, at {row['blend']:,.3f}." * (row["blend_low"] > 0)


def _named(row: dict[str, Any]) -> str:
    return str(TASK_NAMES.get(row["task"], row["task"]))


def _lead(row: dict[str, Any]) -> str:
    return (
        f"{row['lead']:+z.3f}"
        if row["metric"] == "auroc"
        else f"an error of {row['ours']:,.2f} against {row['theirs']:,.2f}"
    )


def _with_leads(rows: pl.DataFrame) -> pl.DataFrame:
    lead = (pl.col("ours") - pl.col("theirs")) * pl.when(pl.col("metric") == "rmse").then(-1).otherwise(1)
    ends = rows.select(low="lead_low", high="lead_high").to_dicts()
    standings = pl.Series([None if each["low"] is None else standing(each) for each in ends], dtype=pl.String)
    return rows.with_columns(lead=lead, standing=standings)


def _summed(rows: pl.DataFrame, *keys: str) -> list[dict[str, Any]]:
    """The means over the latest dates. Their windows overlap, so an interval is the mean of theirs, and no narrower."""
    latest, metric = pl.max("as_of").over(keys), pl.col("metric")
    rows = rows.sort("as_of").filter(
        pl.col("as_of") > latest - pl.duration(days=SUMMED_DAYS), metric == metric.last().over(keys)
    )
    rows = rows.filter(pl.col("theirs").is_not_null() | pl.col("theirs").is_null().all().over(keys))
    means = rows.group_by(keys).agg(pl.col(pl.Float64).mean(), metric.last(), pl.max("as_of"), dates=pl.len())
    return _with_leads(means.sort(keys)).to_dicts()
