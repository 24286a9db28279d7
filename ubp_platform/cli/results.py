"""Handing a command's rows to the user: in a file, or on the screen."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ubp_platform.cli.common import Project, print_table, say
from ubp_platform.errors import UbpError

if TYPE_CHECKING:
    import polars as pl

    from ubp_platform.api import Profiles

SHOWN_ROWS, SHOWN_DIMENSIONS = 20, 6


def exportable(file: Path | None) -> Path | None:
    """Refused before the work, and not after it."""
    from ubp_platform.exports import require_writable

    if file:
        require_writable(file)
    return file


Out = Annotated[
    Path | None,
    typer.Option(callback=exportable, help="A .csv or .parquet file. Without it, the first rows are printed."),
]


def listed_ids(file: Path | None, role: str) -> list[str]:
    if file is None:
        return []
    from ubp_platform.config.source import Table
    from ubp_platform.sources.lists import read_ids

    return read_ids(Table(path=file), role)


def open_for(project: Project, out: Path | None, *inputs: Path | None) -> "Profiles":
    """The current version, having made sure that `out` is no file that this command or the next run reads."""
    from ubp_platform.config import Config
    from ubp_platform.sources.pieces import require_unread

    profiles = project.profiles()
    if out:
        read = [*Config.model_validate(profiles.manifest["settings"]).paths(), *filter(None, inputs)]
        with suppress(UbpError):  # today's settings may name other files, and a mistake in them is a run's to report
            read += project.settings().paths()
        require_unread(out, read)
    return profiles


def deliver(rows: "pl.DataFrame", out: Path | None) -> None:
    from ubp_platform.exports import export

    if "embedding" in rows.columns and not (out and out.suffix.lower() == ".parquet"):
        rows = _with_a_column_for_each_dimension(rows, None if out else SHOWN_DIMENSIONS)
    if out:
        export(rows, out)
        say(f"Wrote {len(rows):,} rows to {out}.")
        return
    print_rows(rows.head(SHOWN_ROWS))
    if len(rows) > SHOWN_ROWS:
        say(f"... and {len(rows) - SHOWN_ROWS:,} more rows; --out FILE writes them all.")


def print_rows(rows: "pl.DataFrame") -> None:
    print_table(rows.columns, rows.rows())


def _with_a_column_for_each_dimension(rows: "pl.DataFrame", count: int | None) -> "pl.DataFrame":
    vectors = rows["embedding"].to_numpy()[:, :count]
    return rows.drop("embedding").with_columns(**{f"ubp_{place}": column for place, column in enumerate(vectors.T)})
