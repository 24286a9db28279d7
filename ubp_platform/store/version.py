"""A published version: a folder whose files never change, and are checked before they are used."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Any

from ubp_platform.errors import UbpError
from ubp_platform.files import read_json
from ubp_platform.schema import FINAL, FORMAT_VERSION
from ubp_platform.store.checksums import CHECKSUM_FILE, damaged_files, listed

ACCEPTED = "Accepted: "
MANIFEST = "manifest.json"
FITS = "fits"
MODEL_PARTS = (MANIFEST, "model")  # all that a refresh cannot do without


class Damage(UbpError):
    """A version's files are not as they were published."""

    def __init__(self, version: "Version", files: list[Path]) -> None:
        state = "has changed" if files[0].exists() else "is missing"
        more = f", and {len(files) - 1:,} more" * bool(files[1:])
        self.finding = f"Version {version.name} is damaged: {files[0]} {state}{more}."
        super().__init__(f"{self.finding} {advice_for(version, files)}")


def advice_for(version: "Version", damaged: list[Path]) -> str:
    has_model = version.folder.exists() and not any(
        file.is_relative_to(version.folder / part) for file in damaged for part in (*MODEL_PARTS, CHECKSUM_FILE)
    )
    return (
        "Restore it from a backup, go to a sound version with `ubp rollback`, or publish a new one with "
        f"`ubp {'refresh' if has_model else 'run'}`."
    )


@dataclass(frozen=True)
class Version:
    """Its folder is `000003`. A `forget` or an upgrade puts a new *revision* in its place: `000003.1`, and so on."""

    folder: Path

    @property
    def name(self) -> str:
        return str(re.findall(r"\d+", self.folder.name)[0])

    @property
    def revision(self) -> int:
        return int([*re.findall(r"\d+", self.folder.name), 0][1])

    @cached_property
    def manifest(self) -> dict[str, Any]:
        manifest = self.unverified_manifest()
        self.verify(MANIFEST)
        return manifest

    def unverified_manifest(self) -> dict[str, Any]:
        try:
            manifest: dict[str, Any] = read_json(self.folder / MANIFEST)
            is_newer = manifest["format_version"] > FORMAT_VERSION
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            raise Damage(self, [self.folder / MANIFEST]) from None
        if is_newer:
            raise UbpError(
                f"{self.folder} has format version {manifest['format_version']}, and this release reads up to "
                f"{FORMAT_VERSION}. Upgrade ubp-platform."
            )
        return manifest

    @property
    def as_of(self) -> date:
        return date.fromisoformat(self.manifest["as_of"])

    @property
    def accepted_changes(self) -> list[str]:
        """What a check would have stopped, but for `--accept-changes`."""
        return [said for said in self.manifest.get("checks", {}).values() if said.startswith(ACCEPTED)]

    @property
    def model(self) -> Path:
        return self.folder / "model"

    @property
    def fits(self) -> list[Path]:
        """A folder for each nightly answer, with the trees that gave it."""
        return sorted(self.folder.glob(f"{FITS}/*"))

    @property
    def data(self) -> Path:
        """The tables that it was made from."""
        return self.folder.parent.with_name("data") / self.folder.name

    def fitted_table(self, name: str) -> Path | None:
        """The model's copy of a fitted SQL table."""
        file = self.model / "vocabulary/tables" / f"{name}.parquet"
        return file if file.exists() else None

    @property
    def tables(self) -> dict[str, Path]:
        """Its tables, by the names that they have in the warehouse."""
        return {FINAL if file.stem == "embeddings" else file.stem: file for file in self.folder.glob("*.parquet")}

    def was_published_with(self, name: str) -> bool:
        return name in listed(self.folder)

    def file(self, name: str) -> Path:
        """One of its files or folders, once that has been found to be sound."""
        self.verify(name)
        return self.folder / name

    def verify(self, *parts: str) -> None:
        if damaged := self.damaged_files(*parts):
            raise Damage(self, damaged)

    def damaged_files(self, *parts: str) -> list[Path]:
        """Among the named files and folders; by default, among all of them and its data."""
        found = damaged_files(self.folder, parts)
        if found:
            with suppress(Damage):  # a newer format can look like damage, and is refused as what it is
                self.unverified_manifest()
        return found if parts else found + damaged_files(self.data)
