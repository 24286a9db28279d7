"""Delivering a published version to the user's database, object store or folder."""

import tempfile
import time
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import polars as pl

from ubp_platform.config.operations import Output
from ubp_platform.errors import UbpError, explained
from ubp_platform.files import replacing
from ubp_platform.progress import log
from ubp_platform.remote import s3
from ubp_platform.remote.addresses import kind_of
from ubp_platform.store.version import Version
from ubp_platform.warehouse.tables import read_parts, write_parts

PART_ROWS = 10_000


def deliver(version: Version, outputs: dict[str, Output]) -> None:
    """One output that is down does not keep the version from the others."""
    version.verify(*{f"{name}.parquet" for output in outputs.values() for name in output.tables})
    if failures := [f"{name}: {why}" for name, output in outputs.items() if (why := _failure(version, name, output))]:
        headline = f"Version {version.name} is published, but its delivery failed. `ubp deliver` tries again."
        raise UbpError("\n".join([headline, *failures]))


def _failure(version: Version, name: str, output: Output) -> str | None:
    for attempt in range(output.attempts):
        try:
            with explained():
                _write(version, output)
        except UbpError as error:
            if attempt + 1 == output.attempts:
                return str(error)
            log.warning(f"Delivery to {name} failed, and will be tried again. {error}")
            time.sleep(output.retry_seconds * 2**attempt)
        else:
            break
    log.info(f"Delivered version {version.name} to {name}.")
    return None


def _write(version: Version, output: Output) -> None:
    tables = {output.prefix + name: _parts(version, name) for name in output.tables}
    if kind_of(output.path) == "database":
        from ubp_platform.remote.database_output import replace_tables

        replace_tables(output.path, tables)
    elif isinstance(output.path, Path):
        for name, parts in tables.items():
            with replacing(output.path / f"{name}.parquet") as draft:
                write_parts(draft, parts, "snappy")
    else:
        for name, parts in tables.items():
            with tempfile.TemporaryDirectory() as scratch:
                write_parts(file := Path(scratch, f"{name}.parquet"), parts, "snappy")
                s3.upload(file, output.path)


def _parts(version: Version, name: str) -> Iterator[pl.DataFrame]:
    """The first has no rows, so that an empty table has its columns too."""
    file = version.folder / f"{name}.parquet"
    for part in chain([pl.scan_parquet(file, glob=False).head(0).collect()], read_parts(file, PART_ROWS)):
        yield part.with_columns(as_of=pl.lit(version.as_of), version=pl.lit(version.name))
