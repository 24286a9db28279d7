"""Handing a command's rows to the user: in a file, or on the screen."""

from pathlib import Path
from typing import TYPE_CHECKING

import typer

import ubp_platform
from ubp_platform.cli.common import print_table
from ubp_platform.errors import UbpError

if TYPE_CHECKING:
    import polars as pl

    from ubp_platform.api import Profiles

SHOWN_ROWS = 20


def exportable(file: Path | None) -> Path | None:
    from ubp_platform.exports import check_format

    return check_format(file)


def open_for(workspace: Path, config: Path | None, out: Path | None, *inputs: Path | None) -> "Profiles":
    """The current version, having made sure that `out` is no file that this command or the next run reads."""
    from ubp_platform.config import Config

    profiles = ubp_platform.open(workspace, config)
    if out:
        read = [*Config.model_validate(profiles.manifest["settings"]).paths(), *filter(None, inputs)]
        for path in map(Path.resolve, read):
            if out.resolve().is_relative_to(path) or out.resolve().match(str(path)):
                raise UbpError(f"{out} is among the files that are read, as {path}. Give --out another place.")
    return profiles


def deliver(rows: "pl.DataFrame", out: Path | None) -> None:
    from ubp_platform.exports import export

    if out:
        export(rows, out)
        typer.echo(f"Wrote {len(rows):,} rows to {out}.")
        return
    print_rows(rows.head(SHOWN_ROWS))
    if len(rows) > SHOWN_ROWS:
        typer.echo(f"... and {len(rows) - SHOWN_ROWS:,} more rows; --out FILE writes them all.")


def print_rows(rows: "pl.DataFrame") -> None:
    print_table(rows.columns, rows.rows())
