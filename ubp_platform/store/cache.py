"""The content cache: each asset's latest output, in a folder of its name, with a record of what it was made from.

Dagster orders the work, but does not skip an unchanged asset within a run. This does.
"""

import os
import shutil
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import polars as pl

from ubp_platform.errors import UbpError
from ubp_platform.files import content_digest, digest, read_json, replacing, write_json

RECORD_FILE = "record.json"
Metadata = dict[str, Any]


@dataclass(frozen=True)
class Record:
    key: str  # a digest of all that the output depends on
    inputs: dict[str, str]  # the data version of each
    content: str  # a digest of the output
    version: str  # its data version: of the content and, where it stands for its inputs, of those too
    sizes: dict[str, int]
    metadata: Metadata


@dataclass(frozen=True)
class Cache:
    root: Path

    def folder(self, name: str) -> Path:
        return self.root / name

    def names(self) -> list[str]:
        return sorted(file.parent.name for file in self.root.glob(f"[!.]*/{RECORD_FILE}"))

    def record(self, name: str) -> Record:
        if not (self.folder(name) / RECORD_FILE).exists():
            raise UbpError(f"The workspace lacks {name}. Materialize final_embedding alone, which builds all it needs.")
        return Record(**read_json(self.folder(name) / RECORD_FILE))

    def holds(self, name: str, key: str) -> bool:
        if not (self.folder(name) / RECORD_FILE).exists():
            return False
        record = self.record(name)
        return record.key == key and record.sizes == _sizes(self.folder(name))

    def fill(
        self, name: str, key: str, inputs: dict[str, str], write: Callable[[Path], Metadata | None], covers_inputs: bool
    ) -> None:
        """`write` fills an empty folder, which then takes the place of the old one."""
        started = time.monotonic()
        with replacing(self.folder(name)) as draft:
            draft.mkdir()
            metadata = write(draft) or {}
            if tables := sorted(draft.glob("*.parquet")):
                metadata["rows"] = pl.scan_parquet(tables, glob=False).select(pl.len()).collect().item()
            metadata["seconds"] = round(time.monotonic() - started, 2)
            content = content_digest(draft)
            record = Record(
                key, inputs, content, digest(content, key) if covers_inputs else content, _sizes(draft), metadata
            )
            write_json(draft / RECORD_FILE, asdict(record))

    def invalidate(self, name: str) -> None:
        """Its files have been changed from outside: they can be read, but the next run makes them again."""
        content = content_digest(self.folder(name))
        changed = {"key": "", "content": content, "version": content}
        record = asdict(self.record(name)) | changed
        with replacing(self.folder(name) / RECORD_FILE) as draft:
            write_json(draft, record)


def copy_output(source: Path, target: Path, link: bool = False) -> None:
    """Copy an asset's files without its record. A link shares them, which is safe within the cache."""
    without_record = shutil.ignore_patterns(RECORD_FILE)
    copy = os.link if link else shutil.copyfile
    shutil.copytree(source, target, ignore=without_record, copy_function=copy, dirs_exist_ok=True)


def _sizes(folder: Path) -> dict[str, int]:
    files = (file for file in folder.rglob("*") if file.is_file() and file.name != RECORD_FILE)
    return {file.relative_to(folder).as_posix(): file.stat().st_size for file in files}
