"""Writing files so that a reader, or a run after a crash, never finds half of one."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yield a free path beside `target`. What is written there becomes `target` if the block succeeds."""
    draft = target.with_name(f".draft.{target.name}")
    target.parent.mkdir(parents=True, exist_ok=True)
    remove(draft)
    try:
        yield draft
        _flush(draft)
        if target.is_dir() and not target.is_symlink():
            discard(target)
        draft.replace(target)
    finally:
        remove(draft)


def discard(folder: Path) -> None:
    """Delete a folder, first taking its name away so that it is never seen in part."""
    discarded = folder.with_name(f".discarded.{folder.name}")
    remove(discarded)
    folder.rename(discarded)
    remove(discarded)


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def read_json(path: Path) -> Any:
    return json.loads(path.read_text("utf-8"))


def write_json(path: Path, value: Any) -> None:
    path.write_text(json.dumps(value, indent=1, default=str, ensure_ascii=False) + "\n", "utf-8")


def digest(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()[:20]


def content_digest(folder: Path, pattern: str = "*") -> str:
    contents = {}
    for path in filter(Path.is_file, folder.rglob(pattern)):
        with path.open("rb") as file:
            contents[path.relative_to(folder).as_posix()] = hashlib.file_digest(file, "sha1").hexdigest()
    return digest(contents)


def _flush(path: Path) -> None:
    """Reach the disk before the rename does, or a power cut could leave the new name on empty files."""
    if not path.is_symlink():
        for file in filter(Path.is_file, [path, *path.rglob("*")]):
            with file.open("rb") as opened:
                os.fsync(opened.fileno())
