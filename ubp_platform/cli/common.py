"""What the commands share. Heavy libraries are imported inside the commands, so that `--help` is quick."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ubp_platform.errors import printable

if TYPE_CHECKING:
    from ubp_platform.config import Config
    from ubp_platform.workspace import Workspace

ConfigFile = Annotated[
    Path | None, typer.Option("--config", envvar="UBP_CONFIG", help="The settings.", show_default="ubp.toml")
]
WorkspaceFolder = Annotated[
    Path, typer.Option("--workspace", envvar="UBP_WORKSPACE", help="Where all results are kept.")
]
Data = Annotated[
    Path | None, typer.Option(help="A folder in the challenge's layout, in place of the source in the settings.")
]
AsOf = Annotated[datetime | None, typer.Option(formats=["%Y-%m-%d"], help="Use only the events before this day.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
WORKSPACE = Path("workspace")


def settings(
    file: Path | None, data: Path | None = None, as_of: datetime | None = None, accept_changes: bool = False
) -> "Config":
    from ubp_platform.config.loader import load_config

    overrides: dict[str, Any] = {"source": {"challenge": data.resolve()}} if data else {}
    overrides |= {"checks": {"accept_changes": True}} if accept_changes else {}
    return load_config(file, overrides | ({"time": {"as_of": as_of.date()}} if as_of else {}))


def opened(folder: Path) -> "Workspace":
    from ubp_platform.workspace import Workspace

    return Workspace(folder.resolve())


def say(text: str, err: bool = False) -> None:
    typer.echo(printable(text), err=err)


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    def cell(value: Any) -> str:
        return "" if value is None else f"{value:.4f}" if isinstance(value, float) else printable(value)

    table = Table(*map(printable, header), box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for row in rows:
        table.add_row(*map(cell, row))
    console = Console(markup=False, emoji=False, highlight=False)
    console.width = max(console.width, 200)  # a table that is cut to fit loses digits
    console.print(table)
