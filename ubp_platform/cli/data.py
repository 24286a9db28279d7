"""The commands that get data in: init, validate and simulate."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from ubp_platform.cli.common import WORKSPACE, AsJson, ConfigFile, Data, WorkspaceFolder, opened, print_table, settings
from ubp_platform.cli.terminal import progress_bars
from ubp_platform.errors import UbpError

app = typer.Typer()


@app.command()
def init(
    files: Annotated[
        list[Path],
        typer.Argument(help="Your events: files, a folder or a quoted glob. Products and clients may come too."),
    ],
    table: Annotated[str | None, typer.Option(help="The sheet of a workbook, or the table of a DuckDB file.")] = None,
    encoding: Annotated[str, typer.Option(help="Of text files, such as cp1252 or utf-16.")] = "utf-8",
    force: Annotated[bool, typer.Option("--force", help="Overwrite the settings that are there.")] = False,
    config: ConfigFile = None,
    workspace: WorkspaceFolder = WORKSPACE,
) -> None:
    """Look at your export, and write the settings for it."""
    from pydantic import ValidationError

    from ubp_platform.config.source import Table
    from ubp_platform.sources.proposal import propose

    target = config or Path("ubp.toml")
    if target.exists() and not force:
        raise UbpError(f"{target} exists. Overwrite it with --force, or name another file with --config.")
    try:
        tables = [Table(path=file.resolve(), table=table, encoding=encoding) for file in files]
    except ValidationError as error:
        raise UbpError(error.errors()[0]["msg"].removeprefix("Value error, ")) from error
    proposal = propose(tables, target.resolve().parent)
    target.write_text(proposal.text(), "utf-8")
    typer.echo(proposal.text())
    for remark in proposal.remarks:
        typer.echo(f"Warning: {remark}", err=True)
    if proposal.questions:
        raise UbpError(
            "\n".join([f"{target} is written, but needs your answer where it says 'Choose one':", *proposal.questions])
        )
    typer.echo(f"Wrote {target}. If the columns are right, go on with `ubp validate` or `ubp run`.")


@app.command()
def validate(
    as_json: AsJson = False, data: Data = None, config: ConfigFile = None, workspace: WorkspaceFolder = WORKSPACE
) -> None:
    """Read and clean the source, and account for every row. Nothing is trained."""
    from ubp_platform.defs.launch import launch
    from ubp_platform.files import read_json
    from ubp_platform.sources.quality import require_trainable
    from ubp_platform.store.opening import open_events

    place, chosen = opened(workspace), settings(config, data)
    with progress_bars(unless=True):  # the account below has the warnings
        launch(place, chosen, select=["data_quality"])
    found = read_json(place.build / "data_quality/summary.json")
    try:
        require_trainable(open_events(place, chosen))
    except UbpError as shortage:
        found["warnings"].append(str(shortage))
    if as_json:
        typer.echo(json.dumps(found, indent=1, ensure_ascii=False))
    else:
        _print_account(found, place.database)


@app.command()
def simulate(
    folder: Annotated[Path, typer.Argument(help="Where to write the log.")],
    clients: Annotated[int, typer.Option(min=1)] = 5_000,
    days: Annotated[int, typer.Option(min=1)] = 140,
    products: Annotated[int, typer.Option(min=4)] = 1_000,
    relevant_share: Annotated[float, typer.Option(min=0, max=1, help="The share of the clients to embed.")] = 0.5,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    config: ConfigFile = None,
    workspace: WorkspaceFolder = WORKSPACE,
) -> None:
    """Write a simulated log of all five event types, in the challenge's layout."""
    from ubp_platform.sources.simulator import simulate as write

    rows = write(folder, clients, days, products, relevant_share, seed)
    print_table(["table", "simulated rows"], [(name, f"{count:,}") for name, count in rows.items()])
    typer.echo(f"Next: ubp run --data {folder}")


def _print_account(found: dict[str, Any], database: Path) -> None:
    rows = [("read", found["rows_read"])]
    rows += [(f"kept: {name}", count) for name, count in found["events"].items()]
    rows += [(f"rejected: {reason}", count) for reason, count in found["rejected"].items()]
    print_table(["rows", "count"], [(name, f"{count:,}") for name, count in rows])
    typer.echo(f"{found['clients']:,} clients, from {found['first_event']} to {found['last_event']}.")
    if found["duplicates_kept"]:
        typer.echo(
            f'{found["duplicates_kept"]:,} kept rows repeat another exactly; source.duplicates = "drop" rejects them.'
        )
    if found["rejected"]:
        typer.echo(
            "\n".join([f"The table rejects, in {database}, has each rejected row.", *found["malformed_examples"]])
        )
    for warning in found["warnings"]:
        typer.echo(f"Warning: {warning}")
