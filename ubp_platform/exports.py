"""Writing a result for the user: Parquet exactly, and CSV so that a spreadsheet runs none of it."""

from pathlib import Path

import polars as pl

from ubp_platform.errors import UbpError
from ubp_platform.files import replacing

FORMATS = (".csv", ".parquet")


def check_format(file: Path | None) -> Path | None:
    if file and file.suffix.lower() not in FORMATS:
        raise UbpError(f"{file} must end in {' or '.join(FORMATS)}.")
    return file


def export(rows: pl.DataFrame, file: str | Path) -> None:
    file = Path(file)
    check_format(file)
    with replacing(file) as draft:
        if file.suffix.lower() == ".parquet":
            rows.write_parquet(draft)
        else:
            rows.with_columns(
                _as_text(pl.col(name)) for name, kind in rows.schema.items() if kind == pl.String
            ).write_csv(draft)


def _as_text(text: pl.Expr) -> pl.Expr:
    is_formula = text.str.contains(r"^\s*[=+\-@]|^[\t\r]") & ~text.str.contains(r"^-\d+(\.\d+)?(e-?\d+)?$")
    return pl.when(is_formula).then("'" + text).otherwise(text).name.keep()
