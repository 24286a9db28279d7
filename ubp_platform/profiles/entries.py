"""The vectors of a version, in both of their formats."""

from pathlib import Path

import numpy as np
import polars as pl


def write_entry(folder: Path, client_ids: pl.Series, vectors: np.ndarray, has_history: pl.Series) -> None:
    """Both formats hold the same values: those of float16, the challenge's type."""
    rounded = vectors.astype(np.float16)
    np.save(folder / "client_ids.npy", _id_array(client_ids))
    np.save(folder / "embeddings.npy", rounded)
    table = {"client_id": client_ids, "embedding": rounded.astype(np.float32), "has_history": has_history}
    pl.DataFrame(table).write_parquet(folder / "embeddings.parquet")


def _id_array(ids: pl.Series) -> np.ndarray:
    """Integers only if every id comes back from one exactly: `007` does not."""
    numbers, text = ids.cast(pl.Int64, strict=False), ids.cast(pl.String)
    return numbers.to_numpy() if numbers.cast(pl.String).eq_missing(text).all() else np.array(text.to_list(), np.str_)
