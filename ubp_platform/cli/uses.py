"""The commands that put published vectors to work."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from ubp_platform.cli.common import AsJson, Project, in_project, print_table, say
from ubp_platform.cli.results import Out, deliver, exportable, listed_ids, open_for, print_rows
from ubp_platform.errors import UbpError
from ubp_platform.schema import PREDICTED_TASKS, QUESTIONS

app = typer.Typer()


Task = Annotated[str, typer.Argument(help=f"{', '.join(PREDICTED_TASKS)}, spend, net_spend, or a task of your own.")]
Tested = Annotated[str, typer.Argument(help=f"A task of `ubp predict`, or one of {', '.join(QUESTIONS[1:])}.")]
LabelsFile = Annotated[
    Path | None, typer.Option("--labels", help="A file of client_id, as_of and label that defines the task.")
]
Horizon = Annotated[
    int | None, typer.Option(min=1, help="How many days a label covers, for spend, net_spend and own tasks.")
]


@app.command()
@in_project
def predict(
    project: Project, task: Task, out: Out = None, labels: LabelsFile = None, horizon_days: Horizon = None
) -> None:
    """Predict the next horizon for each customer. An own task is fitted and backtested first."""
    profiles = open_for(project, out, labels)
    rows = profiles.predict(task, labels, horizon_days)
    if task not in PREDICTED_TASKS:
        try:
            _print_backtest(profiles.backtest(task, labels, horizon_days, compare_vectors=False))
        except UbpError as error:  # net_spend can be predicted from less history than its test needs
            say(f"Warning: there is no backtest. {error}", err=True)
    deliver(rows, out)


@app.command()
@in_project
def backtest(
    project: Project, task: Tested, labels: LabelsFile = None, horizon_days: Horizon = None, as_json: AsJson = False
) -> None:
    """Test a task out of time: with and without the vectors, and against a baseline."""
    facts = project.profiles().backtest(task, labels, horizon_days)
    if as_json:
        say(json.dumps(facts, indent=1, ensure_ascii=False))
    else:
        _print_backtest(facts)


@app.command()
@in_project
def similar(
    project: Project,
    client_id: Annotated[str | None, typer.Argument(help="The customer whose neighbours you want.")] = None,
    seeds: Annotated[Path | None, typer.Option(help="A file of customers, to find an audience like them.")] = None,
    k: Annotated[
        int | None, typer.Option("--k", "-k", min=1, help="How many.", show_default="10, or 1000 with --seeds")
    ] = None,
    exclude: Annotated[Path | None, typer.Option(help="A file of customers to leave out.")] = None,
    out: Out = None,
) -> None:
    """Find a customer's nearest neighbours, or a look-alike audience."""
    profiles, excluded = open_for(project, out, seeds, exclude), listed_ids(exclude, "client_id")
    if client_id is not None and not seeds:
        deliver(profiles.similar(client_id, k or 10, excluded), out)
    elif seeds and client_id is None:
        audience = profiles.audience(listed_ids(seeds, "client_id"), k or 1_000, excluded)
        missing = audience.seeds_not_found
        say(f"Seeds not found: {len(missing):,}" + (f", such as {', '.join(missing[:5])}." if missing else "."))
        deliver(audience.clients, out)
    else:
        raise UbpError("Give either a customer's id or --seeds FILE.")


@app.command()
@in_project
def segments(
    project: Project,
    count: Annotated[int, typer.Option("--k", "-k", min=1, help="How many.")] = 6,
    out: Out = None,
    moves: Annotated[Path | None, typer.Option(callback=exportable, help="A file for who has changed segment.")] = None,
    page: Annotated[Path | None, typer.Option(help="An HTML file for a page with plots.")] = None,
) -> None:
    """Cluster the customers, and say who is in each segment. Segments keep their numbers from night to night."""
    from ubp_platform.exports import PAGE_SUFFIXES, require_writable

    if page:
        require_writable(page, PAGE_SUFFIXES)
    if out and moves and out.resolve() == moves.resolve():
        raise UbpError("--out and --moves name the same file.")
    open_for(project, moves)
    found = open_for(project, out).segments(count)
    print_rows(found.summary.with_columns(found.summary["typical_products"].list.join("; ")))
    if len(found.moves):
        say(f"{len(found.moves):,} customers have moved or are new since the version before.")
    if out:
        deliver(found.clients, out)
    if moves:
        deliver(found.moves, moves)
    if page:
        found.write_page(page)
        say(f"Wrote {page}.")


@app.command()
@in_project
def recommend(
    project: Project,
    k: Annotated[int, typer.Option("--k", "-k", min=1, help="Products for each customer.")] = 10,
    repeats: Annotated[bool, typer.Option(help="Allow products that the customer has bought before.")] = True,
    in_stock: Annotated[Path | None, typer.Option(help="A file of the only products to offer.")] = None,
    exclude: Annotated[Path | None, typer.Option(help="A file of products never to offer.")] = None,
    model: Annotated[str | None, typer.Option(help="Rank by an extra block: pisa, buhs, jepa4rec or velf.")] = None,
    evaluate: Annotated[
        bool, typer.Option("--evaluate", help="Score the recommender on the hold-out instead.")
    ] = False,
    out: Out = None,
) -> None:
    """Give the top products for each customer, from the whole catalogue."""
    from ubp_platform.config.source import Table
    from ubp_platform.sources.lists import read_in_stock

    profiles = open_for(project, out, in_stock, exclude)
    if not evaluate:
        stocked = read_in_stock(Table(path=in_stock)) if in_stock else None
        deliver(profiles.recommend(k, repeats, stocked, listed_ids(exclude, "product_id"), model=model), out)
        return
    scores = profiles.recommendation_scores()
    deliver(scores, out)
    if "als" not in scores["method"]:
        say("ALS is left out: `pip install implicit` adds it.")


@app.command()
@in_project
def explain(project: Project, client_id: str) -> None:
    """Show a customer's scores, the reasons for their churn, and their latest events."""
    found = project.profiles().explain(client_id)
    for reason, effect in found.reasons.select("reason", "effect").rows():
        say(f"{reason}. This {'raises' if effect > 0 else 'lowers'} their churn.")
    for title, rows in {"Likeliest in the next horizon": found.scores, "Latest events": found.recent_events}.items():
        say(f"\n{title}")
        print_rows(rows)


def _print_backtest(facts: dict[str, Any]) -> None:
    say(
        f"Backtest of a {facts['kind']} task over {facts['horizon_days']} days, "
        f"on {facts['tested_examples']:,} examples from {facts['tested_from']}, with model {facts['model_version']}:"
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
