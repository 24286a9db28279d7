"""A table is a folder of Parquet files. In a sharded one, each file holds the rows of one shard's customers."""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Literal

import polars as pl
import pyarrow.parquet as pq
from polars.io.plugins import register_io_source

TABLE_FILE = "table.parquet"
NUMBERS_PER_ROW_GROUP = 3_000_000


def shard_file(shard: int, part: int = 0) -> str:
    return f"shard-{shard:05}.{part}.parquet"


def files_of(table: Path, shard: int | None = None) -> list[Path]:
    """With `shard`, the files that may hold its customers: all of them, if the table is not sharded."""
    if table.is_file():
        return [table]
    own = [] if shard is None else list(table.glob(f"shard-{shard:05}.*.parquet"))
    return sorted(own or table.glob("*.parquet"))


def write_parts(file: Path, parts: Iterable[pl.DataFrame], compression: Literal["zstd", "snappy"] = "zstd") -> None:
    """Write one file, holding only a few of its parts in memory. Each is made while the one before is being encoded."""
    first = next(rest := iter(parts))
    rows = register_io_source(lambda *_: chain([first], rest), schema=first.schema)
    numbers = sum(kind.size if isinstance(kind, pl.Array) else 1 for kind in first.dtypes)
    rows.sink_parquet(
        file, compression=compression, compression_level=1, row_group_size=NUMBERS_PER_ROW_GROUP // numbers
    )


def read_parts(file: Path, rows: int = 50_000) -> Iterator[pl.DataFrame]:
    with pq.ParquetFile(file) as opened:
        yield from map(pl.DataFrame, opened.iter_batches(rows))
