"""Checksums, by which a file that has changed since it was written is noticed."""

import hashlib
import re
import shutil
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ubp_platform.files import creating, digest, replacing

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


def checksums(folder: Path, known: dict[str, str] | None = None) -> dict[str, str]:
    known = known or {}
    names = sorted({file.relative_to(folder).as_posix() for file in folder.rglob("*")} - {*known, CHECKSUM_FILE})
    found = _of_each([folder / name for name in names])
    return known | {name: each for name, each in zip(names, found, strict=True) if each}


def content_digest(folder: Path) -> str:
    return digest(checksums(folder))


def seal(folder: Path, known: dict[str, str] | None = None) -> None:
    """List the checksum of every file in the folder. Those that are `known` are taken on trust."""
    lines = [f"{found}  {name}\n" for name, found in sorted(checksums(folder, known).items())]
    with replacing(folder / CHECKSUM_FILE) as draft:
        draft.write_text("".join(lines), "utf-8")


def listed(folder: Path) -> dict[str, str]:
    """What `seal` listed; nothing if the list is missing or damaged."""
    listing = folder / CHECKSUM_FILE
    text = listing.read_text("utf-8", "replace") if listing.exists() else ""
    return {line[66:]: line[:64] for line in text.splitlines()} if re.fullmatch(r"([0-9a-f]{64}  .+\n)+", text) else {}


def damaged_files(folder: Path, parts: Iterable[str] = ()) -> list[Path]:
    """The files that are missing or have changed since `seal`: of the whole folder, or of some files and subfolders."""
    sealed, wanted = listed(folder), set(parts)
    if not sealed:
        return [folder / CHECKSUM_FILE]
    names = [name for name in sealed if not wanted or name.partition("/")[0] in wanted]
    names += wanted - {name.partition("/")[0] for name in names}
    found = _of_each([folder / name for name in names])
    return [folder / name for name, each in zip(names, found, strict=True) if each != sealed.get(name, "")]


def cached(folder: Path, write: Callable[[Path], object]) -> Path:
    """The one rule for what readers make on demand: `write` fills the folder, unless it is there and sound.

    Its name is `NAME.KEY`, and it takes the place of any with another key.
    """
    if damaged_files(folder):
        for other in [*folder.parent.glob(f"{folder.stem}.*"), folder]:
            if other != folder or damaged_files(folder):  # another reader may have just made it
                shutil.rmtree(other, ignore_errors=True)
        with creating(folder) as draft:
            draft.mkdir()
            write(draft)
            seal(draft)
    return folder


def _of_each(files: list[Path]) -> list[str | None]:
    if not any(file.is_file() and file.stat().st_size >= _LARGE_BYTES for file in files):
        return list(map(checksum, files))  # sooner than threads could start
    with ThreadPoolExecutor() as pool:
        return list(pool.map(checksum, files))
