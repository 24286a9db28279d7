"""The commands about tasks: ask, predict, backtest, reasons and monitor."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ubp_platform.cli.common import AsJson, ClientIds, Count, Project, in_project, print_table, say
from ubp_platform.cli.forecast import print_origins
from ubp_platform.cli.results import Out, deliver, listed_ids, open_for
from ubp_platform.errors import UbpError
from ubp_platform.schema import PREDICTED_TASKS, QUESTIONS

if TYPE_CHECKING:
    import polars as pl

    from ubp_platform.api import Profiles

app = typer.Typer()
Task = Annotated[str, typer.Argument(help=f"{', '.join(PREDICTED_TASKS)}, spend, net_spend, or a task of your own.")]
Tested = Annotated[
    str, typer.Argument(help=f"A task of `ubp predict`, or one of forecast, {', '.join(QUESTIONS[1:])}.")
]
LabelsFile = Annotated[
    Path | None, typer.Option("--labels", help="A file of client_id, as_of and label that defines the task.")
]
Horizon = Annotated[int | None, typer.Option(min=1, help="How many days ahead. The propensities have only their own.")]
Among = Annotated[
    str | None,
    typer.Option(help="Whom it is about: SQL on the attributes, orders, spend, days_since_first and days_since_last."),
]
WithAttributes = Annotated[bool, typer.Option("--attributes", help="Add each customer's attributes to the rows.")]


@app.command()
@in_project
def ask(
    project: Project,
    target: Annotated[
        str, typer.Argument(help='SQL that sums up a customer\'s events in the horizon: "max(order_amount) > 500".')
    ],
    horizon_days: Horizon = None,
    where: Annotated[str | None, typer.Option(help="Which events count. By default, all purchases.")] = None,
    among: Among = None,
    attributes: WithAttributes = False,
    out: Out = None,
) -> None:
    """Answer a question of your own, once.

    The target and --where see event, product_id, name, category, price, quantity, amount, order_id, order_amount
    and days.
    """
    profiles = open_for(project, out)
    found = profiles.ask(target, horizon_days, where, among)
    if found.backtest:
        _print_backtest(found.backtest)
    rows = found.predictions
    likeliest_first = rows if out else rows.sort(rows.columns[1 if "value" in rows.columns else 2], descending=True)
    deliver(_with_attributes(profiles, likeliest_first, attributes), out)
    say(f"\nTo have this scored every night, add these lines to ubp.toml:\n\n{found.settings}")


@app.command()
@in_project
def predict(
    project: Project,
    task: Task,
    out: Out = None,
    labels: LabelsFile = None,
    horizon_days: Horizon = None,
    among: Among = None,
    attributes: WithAttributes = False,
) -> None:
    """Predict the next horizon for each customer. An own task is fitted and backtested first."""
    profiles = open_for(project, out, labels)
    rows = profiles.predict(task, labels, horizon_days, among)
    if task not in PREDICTED_TASKS or among or horizon_days not in (None, profiles.manifest["horizon_days"]):
        try:
            _print_backtest(profiles.backtest(task, labels, horizon_days, compare_vectors=False, among=among))
        except UbpError as error:  # a test needs more history than a fit does
            say(f"Warning: there is no backtest. {error}", err=True)
    deliver(_with_attributes(profiles, rows, attributes), out)


@app.command()
@in_project
def backtest(
    project: Project,
    task: Tested,
    labels: LabelsFile = None,
    horizon_days: Horizon = None,
    among: Among = None,
    as_json: AsJson = False,
) -> None:
    """Test a task out of time: with and without the vectors, and against a baseline."""
    facts = project.profiles().backtest(task, labels, horizon_days, among=among)
    if as_json:
        say(json.dumps(facts, indent=1, ensure_ascii=False))
    else:
        _print_backtest(facts)


@app.command()
@in_project
def reasons(
    project: Project,
    client_ids: ClientIds = None,
    clients: Annotated[Path | None, typer.Option(help="A file of customers.")] = None,
    task: Annotated[str, typer.Option(help="churn, spend, or a task of your own.")] = "churn",
    labels: LabelsFile = None,
    horizon_days: Horizon = None,
    k: Count = 3,
    out: Out = None,
) -> None:
    """Say in sentences what moves each customer's score. A positive effect raises it."""
    wanted = [*(client_ids or []), *listed_ids(clients, "client_id")] if client_ids or clients else None
    deliver(open_for(project, out, clients, labels).reasons(wanted, k, task, labels, horizon_days), out)


@app.command()
@in_project
def monitor(
    project: Project,
    challengers: Annotated[bool, typer.Option("--challengers", help="Show the challengers' rows instead.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show how published predictions scored against what then happened."""
    from ubp_platform.evaluation.track_record import TrackRecord

    profiles = project.profiles()
    record = TrackRecord(profiles.monitor(), profiles.challengers())
    if as_json:
        say(json.dumps((record.challengers if challengers else record.scores).to_dicts(), indent=1, default=str))
        return
    if challengers and len(record.challengers):
        columns = ["challenger", "task", "as_of", "clients", "metric", "ours", "theirs", "standing", "blend"]
        print_table(columns, record.against_challengers.select(columns).rows())
    elif not challengers and len(record.scores):
        columns = ["task", "as_of", "metric", "ours", "theirs", "standing", "calibration_error", "expected", "actual"]
        rows = record.against_baselines.select(*columns, "model_version").rename({"theirs": "baseline"})
        print_table(rows.columns, [(*row[:-3], round(row[-3]), round(row[-2]), row[-1]) for row in rows.rows()])
        say("The counts are of those for whom it came true, but the task churn counts the past buyers who bought.")
    else:
        say("Nothing is scored yet. A refresh scores each night's predictions once their horizon has passed.")
    for sentence in record.verdict():
        say(sentence)


def _with_attributes(profiles: "Profiles", rows: "pl.DataFrame", is_wanted: bool) -> "pl.DataFrame":
    if not is_wanted:
        return rows
    if (known := profiles.attributes()).width == 1:
        raise UbpError("This version has no attributes. List them beside their table in ubp.toml, and refresh.")
    return rows.join(known, "client_id", "left", maintain_order="left", suffix=" (attribute)")


def _print_backtest(facts: dict[str, Any]) -> None:
    if "origins" in facts:
        print_origins(facts)
    if facts["kind"] == "forecast":
        return
    say(
        f"Backtest of a {facts['kind']} task over {facts['horizon_days']} days, "
        f"on {facts['tested_examples']:,} examples from {facts['tested_from']}, with model {facts['model_version']}:"
    )
    if isinstance(rate := facts["base_rate"], dict):
        shares = sorted(rate.items(), key=lambda each: -each[1])
        say(f"Base rates: {', '.join(f'{name} {share:.1%}' for name, share in shares)}.")
    elif rate is not None:
        say(
            f"Base rate: it came true for {rate:.1%}."
            if facts["kind"] == "binary"
            else f"Base rate: the mean was {rate:,.2f}."
        )
    columns = list(facts["scores"]["profile"])
    print_table(["", *columns], [(name, *map(scores.get, columns)) for name, scores in facts["scores"].items()])
    if gain := facts["vector_gain"]:
        say(f"The vectors change the {gain['score'].upper()} by {_difference(gain['gain'], gain)}.")
    for rule, lead in facts["leads"].items():
        say(f"Against {rule}, the {lead['score']} differs by {_difference(lead['lead'], lead)}.")
    uses = "uses" if facts["uses_vectors"] else "does not use"
    say(f"What you get is the row 'profile', which {uses} the vectors.")
    for warning in facts["warnings"]:
        say(f"Warning: {warning}")


def _difference(size: float, interval: dict[str, float]) -> str:
    noise = "beyond" if interval["low"] > 0 or interval["high"] < 0 else "within"
    return f"{size:+.4f} ({interval['low']:+.4f} to {interval['high']:+.4f}), which is {noise} noise"
