"""A table is a folder of Parquet files. In a sharded one, each file holds the rows of one shard's clients."""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow.parquet as pq

TABLE_FILE = "table.parquet"


def shard_file(shard: int, part: int = 0) -> str:
    return f"shard-{shard:05}.{part}.parquet"


def files_of(table: Path, shard: int | None = None) -> list[Path]:
    """With `shard`, the files that may hold its clients: all of them, if the table is not sharded."""
    if table.is_file():
        return [table]
    own = [] if shard is None else list(table.glob(f"shard-{shard:05}.*.parquet"))
    return sorted(own or table.glob("*.parquet"))


def write_parts(file: Path, parts: Iterable[pl.DataFrame], **options: Any) -> None:
    """Write one file, holding only one of its parts in memory."""
    tables = (part.to_arrow() for part in parts)
    first = next(tables)
    with pq.ParquetWriter(file, first.schema, **options) as writer:
        for table in chain([first], tables):
            writer.write_table(table)


def read_parts(file: Path, rows: int = 50_000) -> Iterator[pl.DataFrame]:
    with pq.ParquetFile(file) as opened:
        yield from map(pl.DataFrame, opened.iter_batches(rows))
