"""What the commands share. Heavy libraries are imported inside the commands, so that `--help` is quick."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import ubp_platform
from ubp_platform.errors import printable
from ubp_platform.memory import keep_freed_memory
from ubp_platform.workspace import Workspace

if TYPE_CHECKING:
    from ubp_platform.api import Profiles
    from ubp_platform.config import Config

Data = Annotated[
    Path | None, typer.Option(help="A folder in the challenge's layout, in place of the source in the settings.")
]
AsOf = Annotated[datetime | None, typer.Option(formats=["%Y-%m-%d"], help="Use only the events before this day.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Count = Annotated[int, typer.Option("--k", "-k", min=1, help="How many.")]
ClientIds = Annotated[list[str] | None, typer.Argument(help="Some customers.", show_default="all")]
ConfigFile = Annotated[Path | None, typer.Option(envvar="UBP_CONFIG", help="The settings.", show_default="ubp.toml")]
WorkspaceFolder = Annotated[Path, typer.Option(envvar="UBP_WORKSPACE", help="Where all results are kept.")]


@dataclass(frozen=True)
class Project:
    """Where the settings and the results are. Its fields are the options that every command has."""

    config: ConfigFile = None
    workspace: WorkspaceFolder = Path("workspace")

    @property
    def place(self) -> Workspace:
        return Workspace(self.workspace.resolve())

    def profiles(self) -> "Profiles":
        keep_freed_memory()
        return ubp_platform.open(self.workspace, self.config)

    def settings(
        self, data: Path | None = None, as_of: datetime | None = None, accept_changes: bool = False
    ) -> "Config":
        from ubp_platform.config.loader import load_config

        overrides: dict[str, Any] = {"source": {"challenge": data.resolve()}} if data else {}
        overrides |= {"checks": {"accept_changes": True}} if accept_changes else {}
        return load_config(self.config, overrides | ({"time": {"as_of": as_of.date()}} if as_of else {}))


def in_project(command: Callable[..., None]) -> Callable[..., None]:
    """Typer shows the options of a `Project` in place of the command's first parameter."""

    @wraps(command)
    def run(config: Path | None, workspace: Path, **options: Any) -> None:
        command(Project(config, workspace), **options)

    own, shared = (list(inspect.signature(each).parameters.values()) for each in (command, Project))
    vars(run)["__signature__"] = inspect.Signature([*own[1:], *shared])
    return run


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
