"""The vectors of a version, in both of their formats."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import polars as pl

from ubp_platform.schema import EMBEDDING_WIDTH
from ubp_platform.warehouse.tables import write_parts

VECTOR_TABLE = "embeddings.parquet"
ENTRY_FILES = (VECTOR_TABLE, "client_ids.npy", "embeddings.npy")


def as_published(vectors: pl.Expr) -> pl.Expr:
    """Float32 that holds the values of float16."""
    return vectors.cast(pl.Array(pl.Float16, EMBEDDING_WIDTH)).cast(pl.Array(pl.Float32, EMBEDDING_WIDTH))


def write_entry(folder: Path, parts: Iterable[pl.DataFrame]) -> None:
    """`parts` have `client_id`, `embedding` and `has_history`."""
    ids: list[pl.Series] = []
    with (folder / "embeddings.npy").open("wb") as file:

        def write_header() -> None:
            header = {"descr": "<f2", "fortran_order": False, "shape": (sum(map(len, ids)), EMBEDDING_WIDTH)}
            file.seek(0)
            np.lib.format.write_array_header_1_0(file, header)

        def copied(part: pl.DataFrame) -> pl.DataFrame:
            halves = part.with_columns(pl.col("embedding").cast(pl.Array(pl.Float16, EMBEDDING_WIDTH)))
            file.write(np.ascontiguousarray(halves["embedding"].to_numpy(), "<f2").data)
            ids.append(part["client_id"])
            return halves.with_columns(as_published(pl.col("embedding")))

        write_header()
        write_parts(folder / VECTOR_TABLE, map(copied, parts))
        write_header()  # NumPy pads it, so that the number of rows can grow
    np.save(folder / "client_ids.npy", id_array(pl.concat(ids)))


def id_array(ids: pl.Series) -> np.ndarray:
    """Integers only if every id comes back from one exactly: `007` does not."""
    numbers, text = ids.cast(pl.Int64, strict=False), ids.cast(pl.String)
    return numbers.to_numpy() if numbers.cast(pl.String).eq_missing(text).all() else np.array(text.to_list(), np.str_)
