"""The content cache: each asset's latest output, in a folder of its name, with a record of what it was made from.

Dagster orders the work, but does not skip an unchanged asset within a run. This does.
"""

import os
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import polars as pl

from ubp_platform.errors import UbpError
from ubp_platform.files import digest, read_json, remove, replacing, write_json
from ubp_platform.store.checksums import checksums

RECORD_FILE = "record.json"
NOTES = "notes_for_next_time"  # in the metadata: what lets the next build take over parts of this output
CONTENT = "content_digest"  # in the metadata: it stands for the files, where their order means nothing
FAILURE = "failure"  # in the metadata of an optional asset: why it has no output, or only part of it
Metadata = dict[str, Any]


@dataclass(frozen=True)
class AssetOutput:
    folder: Path
    metadata: Metadata
    key: str = ""  # a digest of all that the output depends on
    inputs: dict[str, str] = field(default_factory=dict)  # the data version of each
    content: str = ""  # a digest of the output
    version: str = ""  # its data version: of the content and, where it passes its inputs on, of those too
    checksums: dict[str, str] = field(default_factory=dict)

    def save(self, file: Path) -> None:
        write_json(file, {name: value for name, value in vars(self).items() if name != "folder"})


@dataclass(frozen=True)
class Cache:
    root: Path

    def folder(self, name: str) -> Path:
        return self.root / name

    def names(self) -> list[str]:
        return sorted(folder.name for folder in self.root.glob("[!.]*/") if self._find(folder.name))

    def output(self, name: str) -> AssetOutput:
        if not (record := self._find(name)):
            raise UbpError(f"The workspace lacks {name}. Materialize final_embedding alone, which builds all it needs.")
        return record

    def holds(self, name: str, key: str) -> bool:
        record = self._find(name)
        return bool(record and record.key == key and not self.damaged_files(name))

    def salvage(self, name: str) -> AssetOutput:
        """What is sound of an output that is about to be replaced. Its notes are trusted only if it is as it was."""
        record, damaged = self._find(name), self.damaged_files(name)
        for file in damaged:
            remove(file)
        return record if record and record.key and not damaged else AssetOutput(self.folder(name), {})

    def damaged_files(self, name: str) -> list[Path]:
        """Those that are not as they were written. With no record, none can be trusted."""
        record, found = self._find(name), self._checksums(name)
        differing = found.items() ^ (record.checksums if record else {}).items()
        return sorted({self.folder(name) / file for file, _ in differing})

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
            found = checksums(draft)
            content = digest(metadata.pop(CONTENT, found))
            version = digest(content, key) if covers_inputs else content
            AssetOutput(draft, metadata, key, inputs, content, version, found).save(draft / RECORD_FILE)

    def invalidate(self, name: str) -> None:
        """Its files have been changed on purpose: they can be read, but the next run makes them again."""
        content = digest(found := self._checksums(name))
        record = replace(self.output(name), key="", content=content, version=content, checksums=found)
        with replacing(self.folder(name) / RECORD_FILE) as draft:
            record.save(draft)

    def _find(self, name: str) -> AssetOutput | None:
        try:
            return AssetOutput(self.folder(name), **read_json(self.folder(name) / RECORD_FILE))
        except (FileNotFoundError, ValueError, TypeError):  # a damaged record is as good as none
            return None

    def _checksums(self, name: str) -> dict[str, str]:
        return {file: found for file, found in checksums(self.folder(name)).items() if file != RECORD_FILE}


def copy_output(source: Path, target: Path, link: bool = False) -> None:
    """Copy an asset's files without its record. A link shares them, and so shares any damage too."""
    without_record = shutil.ignore_patterns(RECORD_FILE)
    copy = os.link if link else shutil.copyfile
    shutil.copytree(source, target, ignore=without_record, copy_function=copy, dirs_exist_ok=True)
