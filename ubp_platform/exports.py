"""Writing a result for the user: Parquet exactly, and CSV so that a spreadsheet runs none of it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from ubp_platform.errors import UbpError
from ubp_platform.files import replacing
from ubp_platform.workspace import require_outside_workspaces

TABLE_SUFFIXES, PAGE_SUFFIXES = (".csv", ".parquet"), (".html", ".htm")


def require_writable(file: Path, suffixes: tuple[str, ...] = TABLE_SUFFIXES) -> None:
    """A result may take the place of a file of its own kind, and of nothing else."""
    if file.exists() and not file.is_file():
        raise UbpError(
            f"{file} is not a file, and was left alone. Name a file, such as {file / 'result'}{suffixes[0]}."
        )
    if file.suffix.lower() not in suffixes:
        raise UbpError(f"{file} must end in {' or '.join(suffixes)}.")
    require_outside_workspaces(file)


@contextmanager
def writing(file: Path, suffixes: tuple[str, ...] = TABLE_SUFFIXES) -> Iterator[Path]:
    """As `replacing`, for a path that the user gave. A link stays a link, and a private file stays private."""
    require_writable(file, suffixes)
    with replacing(file.resolve()) as draft:
        if file.exists():
            draft.touch(0o600)
        yield draft


def export(rows: pl.DataFrame, file: str | Path) -> None:
    with writing(Path(file)) as draft:
        if Path(file).suffix.lower() == ".parquet":
            rows.write_parquet(draft)
        else:
            for_spreadsheets(rows).write_csv(draft)


def for_spreadsheets(rows: pl.DataFrame) -> pl.DataFrame:
    texts = rows.with_columns(_escaped(pl.selectors.string(include_categorical=True).cast(pl.String)))
    texts.columns = pl.select(_escaped(pl.lit(pl.Series(rows.columns, dtype=pl.String)))).to_series().to_list()
    return texts


def unescaped(ids: pl.Series, known: Callable[[], pl.Series]) -> pl.Series:
    """Ids as they were before `export`. One that is `known` with its apostrophe is meant so."""
    written, bare = pl.first(), pl.first().str.strip_prefix("'")
    was_escaped = (_escaped(bare) == written) & (bare != written)
    if ids.dtype != pl.String or not ids.to_frame().select(was_escaped.any()).item():
        return ids
    is_bare = was_escaped & ~written.is_in(known().cast(pl.String).implode())
    return ids.to_frame().select(pl.when(is_bare).then(bare).otherwise(written)).to_series()


def _escaped(text: pl.Expr) -> pl.Expr:
    is_formula = text.str.contains(r"^\s*[=+\-@]|^[\t\r]") & ~text.str.contains(r"^-\d+(\.\d+)?(e-?\d+)?$")
    return pl.when(~is_formula).then(text).otherwise("'" + text)
