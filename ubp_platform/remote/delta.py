"""Delta tables. Only the log tells which of the files in the folder are still part of the table."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ubp_platform.remote import s3
from ubp_platform.remote.addresses import reaching, resolved
from ubp_platform.remote.piece import Piece


def pieces(place: str | Path) -> list[Piece]:
    """A piece for each data file, since one never changes."""

    def fetch(read: Callable[[], Any], folder: Path) -> Path:
        with reaching(place, "read"):
            rows = pa.RecordBatchReader.from_stream(read())
            with pq.ParquetWriter(folder / "rows.parquet", rows.schema) as writer:
                for batch in rows:
                    writer.write_batch(batch)
        return folder / "rows.parquet"

    with reaching(place, "read"):
        from deltalake import DeltaTable, QueryBuilder

        table = DeltaTable(place) if isinstance(place, Path) else DeltaTable(resolved(place), storage_options=_access())
        stamp, protocol = table.metadata().id, table.protocol()
        if protocol.min_reader_version > 1 and protocol.reader_features != ["timestampNtz"]:
            # With deletion vectors or renamed columns, a file alone does not give its rows.
            read = partial(QueryBuilder().register("rows", table).execute, "select * from rows")
            return [Piece(str(place), (stamp, table.version()), partial(fetch, read))]
        rows = table.to_pyarrow_dataset()
        return [
            Piece(
                f"{place}/{file.path}",
                (stamp, str(rows.schema), file.path),
                partial(fetch, file.scanner(rows.schema).to_reader),
                is_slice=True,
            )
            for file in sorted(rows.get_fragments(), key=lambda file: file.path)
        ]


def _access() -> dict[str, str]:
    given = s3.access()
    region, endpoint = given.pop("region_name"), given.pop("endpoint_url")
    return given | {"aws_region": region, "aws_endpoint_url": endpoint, "aws_allow_http": "true"}
