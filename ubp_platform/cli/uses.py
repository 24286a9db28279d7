"""The commands that put published vectors to work."""

from pathlib import Path
from typing import Annotated

import typer

from ubp_platform.cli.common import Project, in_project, say
from ubp_platform.cli.results import Out, deliver, exportable, listed_ids, open_for, print_rows
from ubp_platform.errors import UbpError

app = typer.Typer()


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
    lists = [column.list.join("; ") for column in found.summary if column.name.startswith("typical_")]
    print_rows(found.summary.with_columns(lists))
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
    found = (profiles := project.profiles()).explain(client_id)
    say(f"Customer {client_id}, as of {profiles.manifest['as_of']}")
    for reason, effect in found.reasons.select("reason", "effect").rows():
        say(f"{reason}. This {'raises' if effect > 0 else 'lowers'} their churn.")
    for title, rows in {"Likeliest in the next horizon": found.scores, "Latest events": found.recent_events}.items():
        say(f"\n{title}")
        print_rows(rows)
