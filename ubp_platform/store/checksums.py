"""Checksums, by which a file that has changed since it was written is noticed."""

import hashlib
import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ubp_platform.files import digest

CHECKSUM_FILE = "SHA256SUMS"  # as `sha256sum --check` reads it
_LARGE_BYTES = 1_000_000  # a smaller file can be written twice within one tick of the clock, so its time says nothing
_known: dict[tuple[int, ...], str] = {}


def checksum(file: Path) -> str | None:
    """None if there is no such file. A large one is read again only if its size or its time has changed."""
    if not file.is_file():
        return None
    facts = file.stat()
    stamp = facts.st_dev, facts.st_ino, facts.st_size, facts.st_mtime_ns
    if stamp in _known:
        return _known[stamp]
    with file.open("rb") as opened:
        found = hashlib.file_digest(opened, "sha256").hexdigest()
    if facts.st_size >= _LARGE_BYTES:
        _known[stamp] = found
    return found


def checksums(folder: Path) -> dict[str, str]:
    files = list(folder.rglob("*"))
    return {
        file.relative_to(folder).as_posix(): found for file, found in zip(files, _of_each(files), strict=True) if found
    }


def content_digest(folder: Path) -> str:
    return digest(checksums(folder))


def seal(folder: Path) -> None:
    """List the checksum of every file in the folder."""
    lines = [f"{found}  {name}\n" for name, found in sorted(checksums(folder).items())]
    (folder / CHECKSUM_FILE).write_text("".join(lines), "utf-8")


def is_sealed(folder: Path) -> bool:
    return (folder / CHECKSUM_FILE).exists()


def damaged_files(folder: Path, parts: Iterable[str] = ()) -> list[Path]:
    """The files that are missing or have changed since `seal`: of the whole folder, or of some files and subfolders."""
    listing = folder / CHECKSUM_FILE
    text = listing.read_text("utf-8", "replace") if listing.exists() else ""
    if not re.fullmatch(r"([0-9a-f]{64}  .+\n)+", text):
        return [listing]
    listed, wanted = {line[66:]: line[:64] for line in text.splitlines()}, set(parts)
    names = [name for name in listed if not wanted or name.partition("/")[0] in wanted]
    unlisted = wanted - {name.partition("/")[0] for name in names}
    names += unlisted
    found = _of_each([folder / name for name in names])
    return [folder / name for name, each in zip(names, found, strict=True) if each != listed.get(name, "")]


def _of_each(files: list[Path]) -> list[str | None]:
    if not any(file.is_file() and file.stat().st_size >= _LARGE_BYTES for file in files):
        return list(map(checksum, files))  # sooner than threads could start
    with ThreadPoolExecutor() as pool:
        return list(pool.map(checksum, files))
