"""Scoring the ledger's entries once their horizon has passed: beside the baselines, and beside any challenger."""

import json
from collections.abc import Iterator
from math import isclose
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from ubp_platform.config.tasks import Challenger
from ubp_platform.errors import UbpError
from ubp_platform.exports import unescaped
from ubp_platform.history.timeline import window_end
from ubp_platform.progress import log
from ubp_platform.schema import FORECAST, SCORED_TASKS
from ubp_platform.sources.aliases import under_todays_ids
from ubp_platform.sources.lists import label_values, read_labels, read_scores
from ubp_platform.store.ledger import CHALLENGERS, COLUMNS, SCORES, Ledger, facts_of
from ubp_platform.store.versions import source_kind
from ubp_platform.warehouse.engine import Warehouse

if TYPE_CHECKING:
    from ubp_platform.evaluation.predictions import Outcomes

MAX_CHANGE = 0.02  # in a window's purchases. Beyond it, the export has been fixed and the window is scored again
Facts = dict[str, Any]


def score(ledger: Ledger, events: Warehouse) -> pl.DataFrame:
    """The known scores, and those of each entry that is new or has changed. A label file may change at any time."""
    found = []
    for file, facts in _finished(ledger, events):
        known = ledger.scores.filter(as_of=facts["as_of"], task=facts["task"])
        if _is_scored(known, facts) and json.loads(facts.get("asked", "{}")).get("outcome", True):
            continue
        if facts["task"] == FORECAST:
            found.append(facts | _of_the_forecast(events, facts))
            continue
        for task in [facts["task"]] if "asked" in facts else SCORED_TASKS:
            if (outcomes := _outcomes(events, file, facts, task)) and (scores := outcomes.scores()):
                lead = {f"lead_{end}": value for end, value in (scores["lead"] or {}).items()}
                found.append(facts | scores | lead | {"task": task})
    return _with_new(ledger.scores, found, SCORES, "task", "as_of")


def referee(ledger: Ledger, events: Warehouse) -> tuple[pl.DataFrame, list[str]]:
    """The same for the challengers; and why any could not be compared."""
    found, problems = list[Facts](), []
    for name, challenger in events.config.challengers.items():
        try:
            found += ({"challenger": name, **row} for row in _contests(name, challenger, ledger, events))
        except UbpError as error:
            problems.append(f"The challenger {name} was not scored. {error}")
    return _with_new(ledger.scores, found, CHALLENGERS, "challenger", "task", "as_of"), problems


def _contests(name: str, challenger: Challenger, ledger: Ledger, events: Warehouse) -> Iterator[Facts]:
    """Only scores of the very date count: later ones have seen part of the outcome, and earlier ones are stale."""
    from ubp_platform.evaluation.challengers import compared

    task, scores = challenger.task, read_scores(challenger, events.config.source)
    earlier, unmatched = ledger.scores.filter(challenger=name, task=task), []
    has_any = len(earlier) > 0
    for file, facts in _finished(ledger, events):
        if task not in ([facts["task"]] if "asked" in facts else SCORED_TASKS):
            continue
        theirs = scores.filter(as_of=facts["as_of"]).drop("as_of")
        stamp, known = f"{theirs.hash_rows().sum():x}", earlier.filter(as_of=facts["as_of"])
        if _is_scored(known.filter(their_rows=stamp), facts):
            continue
        outcomes = _outcomes(events, file, facts, task) if len(theirs) else None
        if outcomes and outcomes.predicted["label"].count() and not challenger.label_column:
            raise UbpError(f"{task} has a score for each of several labels, so name their column as label_column.")
        if outcomes and (result := compared(outcomes, _as_ours(events, theirs, outcomes.predicted, task))):
            has_any = True
            yield facts | result | {"task": task, "their_rows": stamp}
        else:
            unmatched.append(facts["as_of"])
    if unmatched and not has_any:
        raise UbpError(
            f"{challenger.label} has too few of our customers on any date that can be scored, such as "
            f"{unmatched[-1]}. Its dates run from {scores['as_of'].min()!s} to {scores['as_of'].max()!s}."
        )


def _finished(ledger: Ledger, events: Warehouse) -> Iterator[tuple[Path, Facts]]:
    """The entries whose horizon the events cover, each with its window's `purchases`."""
    timeline, by_day = events.timeline, events.read("event_counts").filter(event_type="purchase")
    for file in ledger.entries.values():
        facts = facts_of(file)
        is_of_this_shop = (
            facts.get("source_kind") == source_kind(events.config.source) and facts["as_of"] > timeline.first_day
        )
        if is_of_this_shop and (end := window_end(facts["as_of"], facts["horizon_days"])) <= timeline.as_of:
            yield (
                file,
                facts
                | {"purchases": by_day.filter(pl.col("day").is_between(facts["as_of"], end, "left"))["events"].sum()},
            )


def _of_the_forecast(events: Warehouse, facts: Facts) -> Facts:
    """It is one figure, so its error is simply how far off it was. Its baseline is the first rule that it had."""
    from ubp_platform.forecasting.totals import RULES, actual

    said, came = json.loads(facts["asked"])["forecast"], actual(events, facts["as_of"], facts["horizon_days"])["actual"]
    rule = next((abs(said[name] - came) for name in RULES if said[name] is not None), None)
    scores = {"expected": said["value"], "actual": came, "rmse": abs(said["value"] - came), "baseline_rmse": rule}
    return scores | {"low": said["low"], "high": said["high"]}


def _is_scored(known: pl.DataFrame, facts: Facts) -> bool:
    return len(known) > 0 and isclose(known["purchases"][0], facts["purchases"], rel_tol=MAX_CHANGE)


def _outcomes(events: Warehouse, file: Path, facts: Facts, task: str) -> "Outcomes | None":
    """None while a task's label file has nothing for the date."""
    from ubp_platform.evaluation.outcome import Outcome  # most runs of a day have nothing to score
    from ubp_platform.evaluation.own_predictions import OwnOutcomes
    from ubp_platform.evaluation.predictions import Outcomes

    entered = pl.read_parquet(file.read_bytes()).filter(task=task)
    rows, window = _under_todays_ids(events, entered, task), (task, facts["as_of"], facts["horizon_days"])
    if "asked" not in facts:
        return Outcomes(events, rows, *window)
    asked, declared = json.loads(facts["asked"]), events.config.tasks.get(task)
    try:
        if asked["outcome"]:
            outcomes = OwnOutcomes(events, rows, *window, asked["kind"], Outcome(**asked["outcome"]))
            return outcomes if outcomes.can_be_scored else None
        if not (declared and declared.labels):
            return None
        labels = read_labels(declared.labels, events.config.source).filter(cutoff=facts["as_of"])
        labels = labels.select("client_id", target=label_values(labels, asked["kind"]), label=pl.lit(None, pl.String))
    except UbpError as error:
        log.warning(f"The predictions for {task} of {facts['as_of']} cannot be scored. {error}")
        return None
    truth = _as_ours(events, labels, rows, task).drop("label")
    return (
        OwnOutcomes(events, rows.join(truth, "client_id", "semi"), *window, asked["kind"], truth)
        if len(truth)
        else None
    )


def _under_todays_ids(events: Warehouse, rows: pl.DataFrame, task: str) -> pl.DataFrame:
    rows = under_todays_ids(events, rows, "label" if task == "propensity_sku" else None)
    return rows.unique(["client_id", "label"], keep="first", maintain_order=True)


def _as_ours(events: Warehouse, rows: pl.DataFrame, ours: pl.DataFrame, task: str) -> pl.DataFrame:
    """A file's ids are text, and may be those of a result that we wrote."""
    rows = rows.with_columns(unescaped(rows["client_id"], lambda: ours["client_id"].cast(pl.String)))
    return _under_todays_ids(events, rows, task).cast({"client_id": ours["client_id"].dtype}, strict=False)


def _with_new(known: pl.DataFrame, found: list[Facts], table: str, *keys: str) -> pl.DataFrame:
    new = pl.DataFrame([[row.get(name) for name in COLUMNS[table]] for row in found], COLUMNS[table], orient="row")
    return pl.concat([known.join(new, keys, "anti"), new]).sort(keys)
