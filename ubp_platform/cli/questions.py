"""The commands that answer a shop's own questions."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ubp_platform.cli.common import AsOf, ClientIds, Count, Project, in_project
from ubp_platform.cli.results import Out, deliver, listed_ids, open_for
from ubp_platform.errors import UbpError

if TYPE_CHECKING:
    from ubp_platform.api import Profiles
    from ubp_platform.config.source import Source

app = typer.Typer()
Top = Annotated[int | None, typer.Option("--k", "-k", min=1, help="How many customers.", show_default="all")]


@app.command()
@in_project
def next_order(
    project: Project,
    client_ids: ClientIds = None,
    product: Annotated[str | None, typer.Option(help="When its buyers will buy this product again.")] = None,
    by_product: Annotated[bool, typer.Option("--by-product", help="A row for each product of theirs.")] = False,
    overdue: Annotated[bool, typer.Option("--overdue", help="Only those who are well past their usual gap.")] = False,
    out: Out = None,
) -> None:
    """Say when each customer will order next, and who is overdue."""
    rows = open_for(project, out).next_order(client_ids or None, product, by_product)
    deliver(rows.filter("is_overdue") if overdue else rows, out)


@app.command()
@in_project
def buyers(
    project: Project,
    product: Annotated[list[str] | None, typer.Option(help="A product's id. It can be repeated.")] = None,
    category: Annotated[list[str] | None, typer.Option(help="A category. It can be repeated.")] = None,
    k: Top = None,
    out: Out = None,
) -> None:
    """Rank the customers by their probability of buying any of some products or categories."""
    deliver(open_for(project, out).likely_buyers(product or (), category or ())[:k], out)


@app.command()
@in_project
def launch(
    project: Project,
    name: Annotated[str | None, typer.Argument(help="The new product's name.")] = None,
    category: Annotated[str | None, typer.Option(help="One of the shop's categories.")] = None,
    price: Annotated[float | None, typer.Option(min=0)] = None,
    k: Top = None,
    out: Out = None,
) -> None:
    """Rank the customers for a product that has never sold."""
    deliver(open_for(project, out).launch_audience(name, category, price)[:k], out)


@app.command()
@in_project
def similar_products(project: Project, product_id: str, k: Count = 10, out: Out = None) -> None:
    """Find the products that are most like one."""
    deliver(open_for(project, out).similar_products(product_id, k), out)


@app.command()
@in_project
def bought_together(project: Project, product_ids: list[str], k: Count = 10, out: Out = None) -> None:
    """Find what goes into the same order as some products."""
    deliver(open_for(project, out).bought_together(product_ids, k), out)


@app.command()
@in_project
def vectors(
    project: Project,
    rows: Annotated[Path | None, typer.Argument(help="A file of client_id and as_of; or of ids, with --as-of.")] = None,
    as_of: AsOf = None,
    out: Out = None,
) -> None:
    """Give the vectors as they were on past dates. Nothing that is published changes."""
    import polars as pl

    from ubp_platform.config.source import Table
    from ubp_platform.exports import unescaped
    from ubp_platform.sources.lists import read_dated_ids

    profiles = open_for(project, out, rows)
    if as_of:
        ids = pl.Series(listed_ids(rows, "client_id"), dtype=pl.String) if rows else profiles.embeddings()["client_id"]
        wanted = ids.to_frame("client_id").with_columns(as_of=as_of.date())
    elif rows:
        wanted = read_dated_ids(Table(path=rows), _source_of(profiles))
    else:
        raise UbpError("Give --as-of, or a file of client_id and as_of. Today's vectors are in published/current.")
    wanted = wanted.with_columns(unescaped(wanted["client_id"], lambda: profiles.embeddings()["client_id"]))
    deliver(wanted.with_columns(embedding=profiles.vectors(wanted)), out)


@app.command()
@in_project
def embed(
    project: Project,
    events: Annotated[Path, typer.Argument(help="Whole histories, in the export's own columns.")],
    as_of: AsOf = None,
    out: Out = None,
) -> None:
    """Give the vectors of the customers in a file, such as one who has just ordered."""
    from ubp_platform.sources.lists import read_like_the_source

    profiles = open_for(project, out, events)
    rows = read_like_the_source(events, _source_of(profiles))
    deliver(profiles.embed(rows, as_of), out)


def _source_of(profiles: "Profiles") -> "Source":
    from ubp_platform.config.source import Source

    return Source.model_validate(profiles.manifest["settings"]["source"])
