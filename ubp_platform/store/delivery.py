"""Delivering a published version to the user's database, object store or folder."""

import io
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from itertools import chain
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from ubp_platform.config.operations import Output
from ubp_platform.errors import UbpError, explained
from ubp_platform.exports import require_writable
from ubp_platform.files import replacing_together
from ubp_platform.progress import log
from ubp_platform.remote import s3
from ubp_platform.remote.addresses import kind_of
from ubp_platform.schema import AUDIENCES, DELIVERED_TABLES, MARKETING_TABLES
from ubp_platform.store.version import Version
from ubp_platform.temporary import temporary_folder
from ubp_platform.warehouse.tables import read_parts, write_parts

PART_ROWS = 10_000
MAX_FOOTER_BYTES = 8 << 20  # a Parquet file's columns are listed at its end


def deliver(version: Version, outputs: dict[str, Output], opted_out: Callable[[], list[str]]) -> None:
    """One output that is down does not keep the version from the others."""
    answers = version.manifest.get("answers", {})
    audiences = answers.get(AUDIENCES, {}).get("tables", {})
    usual = [table for table in (*DELIVERED_TABLES, *answers) if table not in MARKETING_TABLES]
    there, barred = {*DELIVERED_TABLES, *answers, *audiences}, cache(opted_out)
    lacking = {table for output in outputs.values() for table in output.tables or ()} - there
    # Nobody is to be mailed from a version that was rolled back, or whose opt-outs are stale.
    emptied = {table for table in lacking if table.endswith("_audience") and AUDIENCES in answers}
    audiences = audiences | dict.fromkeys(emptied, "")

    def parts(table: str) -> Iterator[pl.DataFrame]:
        if table != AUDIENCES and table not in audiences:
            return _parts(version, table)
        # After a rollback, or when it is delivered again, more may have opted out.
        is_wanted = ~pl.col("client_id").cast(pl.String).is_in(pl.Series(barred(), dtype=pl.String).implode())
        is_wanted &= pl.lit(True) if table == AUDIENCES else pl.col("audience") == audiences[table]
        return (part.filter(is_wanted) for part in _parts(version, AUDIENCES))

    failures = []
    for name, output in outputs.items():
        tables = [table for table in output.tables or usual if table in there | emptied]
        version.verify(*(f"{AUDIENCES if table in audiences else table}.parquet" for table in tables))
        if tables and (why := _failure(version, name, output, tables, parts)):
            failures.append(f"{name}: {why}")
    if failures:
        headline = f"Version {version.name} is published, but its delivery failed. `ubp deliver` tries again."
        raise UbpError("\n".join([headline, *failures]))
    if lacking:
        outcome = "it is delivered empty" if lacking == emptied else "an output may still have another version's"
        raise UbpError(
            f"Version {version.name} has no table {', '.join(sorted(lacking))}, so {outcome}. The others are "
            "delivered. `ubp refresh` makes it, or says why it cannot."
        )


def _failure(
    version: Version, name: str, output: Output, tables: list[str], parts: Callable[[str], Iterator[pl.DataFrame]]
) -> str | None:
    for attempt in range(output.attempts):
        try:
            with explained():
                _write(output, {output.prefix + table: parts(table) for table in tables})
        except UbpError as error:
            if attempt + 1 == output.attempts:
                return str(error)
            log.warning(f"Delivery to {name} failed, and will be tried again. {error}")
            time.sleep(output.retry_seconds * 2**attempt)
        else:
            break
    log.info(f"Delivered version {version.name} to {name}.")
    return None


def _write(output: Output, tables: dict[str, Iterator[pl.DataFrame]]) -> None:
    """The tables change together, so that a failure leaves none of them a version ahead."""
    if kind_of(output.path) == "database":
        from ubp_platform.remote.database_output import replace_tables

        replace_tables(output.path, tables)
    elif isinstance(output.path, Path):
        _to_folder(output.path, tables)
    else:
        _to_store(output.path, tables)


def _to_folder(folder: Path, tables: dict[str, Iterator[pl.DataFrame]]) -> None:
    files = [folder / f"{name}.parquet" for name in tables]
    for file in files:
        require_writable(file)
        if file.exists():
            _require_ours(file, str(file))
    with replacing_together([file.resolve() for file in files]) as drafts:
        for draft, parts in zip(drafts, tables.values(), strict=True):
            write_parts(draft, parts, "snappy")


def _to_store(address: str, tables: dict[str, Iterator[pl.DataFrame]]) -> None:
    with temporary_folder() as scratch:
        files = [scratch / f"{name}.parquet" for name in tables]
        for file, parts in zip(files, tables.values(), strict=True):
            if end := s3.end_of(file.name, address, MAX_FOOTER_BYTES):
                _require_ours(io.BytesIO(end), f"{address.rstrip('/')}/{file.name}")
            write_parts(file, parts, "snappy")
        s3.upload(files, address)


def _require_ours(file: Path | io.BytesIO, name: str) -> None:
    with suppress(pa.ArrowInvalid):
        if {"as_of", "version"} <= set(pq.read_schema(file).names):
            return
    raise UbpError(
        f"{name} is there already and is no delivered table, so it was left alone. "
        "Remove it, or give the output another prefix."
    )


def _parts(version: Version, name: str) -> Iterator[pl.DataFrame]:
    """The first has no rows, so that an empty table has its columns too."""
    file = version.folder / f"{name}.parquet"
    for part in chain([pl.scan_parquet(file, glob=False).head(0).collect()], read_parts(file, PART_ROWS)):
        yield part.with_columns(as_of=pl.lit(version.as_of), version=pl.lit(version.name))
