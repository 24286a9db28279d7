"""The vectors of a version, in both of their formats."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import polars as pl

from ubp_platform.schema import EMBEDDING_WIDTH
from ubp_platform.warehouse.tables import read_parts, write_parts


def as_published(vectors: pl.Expr) -> pl.Expr:
    """Float32 that holds the values of float16."""
    return vectors.cast(pl.Array(pl.Float16, EMBEDDING_WIDTH)).cast(pl.Array(pl.Float32, EMBEDDING_WIDTH))


def write_entry(folder: Path, parts: Iterable[pl.DataFrame]) -> None:
    """`parts` have `client_id`, `embedding` and `has_history`."""
    table = folder / "embeddings.parquet"
    write_parts(table, (part.with_columns(as_published(pl.col("embedding"))) for part in parts))
    ids = pl.scan_parquet(table, glob=False).select("client_id").collect().to_series()
    np.save(folder / "client_ids.npy", _id_array(ids))
    with (folder / "embeddings.npy").open("wb") as file:
        header = {"descr": "<f2", "fortran_order": False, "shape": (len(ids), EMBEDDING_WIDTH)}
        np.lib.format.write_array_header_1_0(file, header)
        for part in read_parts(table):
            file.write(part["embedding"].to_numpy().astype("<f2", order="C").data)


def _id_array(ids: pl.Series) -> np.ndarray:
    """Integers only if every id comes back from one exactly: `007` does not."""
    numbers, text = ids.cast(pl.Int64, strict=False), ids.cast(pl.String)
    return numbers.to_numpy() if numbers.cast(pl.String).eq_missing(text).all() else np.array(text.to_list(), np.str_)
