"""The vectors of a version, in both of their formats."""

from collections.abc import Callable, Collection, Iterable
from pathlib import Path

import numpy as np
import polars as pl
from safetensors import SafetensorError, safe_open

from ubp_platform.files import read_json
from ubp_platform.schema import EMBEDDING_WIDTH
from ubp_platform.warehouse.tables import read_parts, write_parts

VECTOR_TABLE = "embeddings.parquet"
ENTRY_FILES = (VECTOR_TABLE, "client_ids.npy", "embeddings.npy")
_OPENERS: dict[str, Callable[[Path], object]] = {
    ".json": read_json,
    ".parquet": lambda file: pl.scan_parquet(file, glob=False).collect_schema(),
    ".safetensors": lambda file: safe_open(file, "np"),
}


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
    np.save(folder / "client_ids.npy", _id_array(pl.concat(ids)))


def inconsistent_files(folder: Path, parts: Collection[str] = ()) -> list[Path]:
    """Release 0.1 kept no checksums. But its files must open, and the two formats must hold the same vectors."""

    def is_sound(file: Path) -> bool:
        try:
            if file.suffix == ".npy":
                return _agrees(np.load(file, mmap_mode="r"), folder / VECTOR_TABLE)
            _OPENERS.get(file.suffix, Path.stat)(file)
        except (FileNotFoundError, ValueError, EOFError, pl.exceptions.PolarsError, SafetensorError):
            return False
        return True

    places = [folder / part for part in parts or {*ENTRY_FILES, "manifest.json", "model", *_names(folder)}]
    return sorted(file for place in places for file in (place, *place.rglob("*")) if not is_sound(file))


def _names(folder: Path) -> list[str]:
    return [file.name for file in folder.glob("*")]


def _agrees(array: np.ndarray, table: Path) -> bool:
    if array.ndim == 1:
        return np.array_equal(array, _id_array(pl.read_parquet(table, columns=["client_id"], glob=False).to_series()))
    done = 0
    for part in read_parts(table):
        if not np.array_equal(part["embedding"].to_numpy(), array[done : (done := done + len(part))]):
            return False
    return done == len(array)


def _id_array(ids: pl.Series) -> np.ndarray:
    """Integers only if every id comes back from one exactly: `007` does not."""
    numbers, text = ids.cast(pl.Int64, strict=False), ids.cast(pl.String)
    return numbers.to_numpy() if numbers.cast(pl.String).eq_missing(text).all() else np.array(text.to_list(), np.str_)
