"""Writing files so that a reader, or a run after a crash, never finds half of one."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any
from uuid import uuid4


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yield a free path beside `target`. What is written there becomes `target` if the block succeeds."""
    draft = target.with_name(f".draft.{target.name}")
    target.parent.mkdir(parents=True, exist_ok=True)
    remove(draft)
    try:
        yield draft
        _settle(draft)
        if target.is_file() and draft.is_file() and not draft.is_symlink():
            shutil.copymode(target, draft)
        # A folder gives way only to a folder or a link to one. A file's rename fails on it.
        if target.is_dir() and not target.is_symlink() and (draft.is_dir() or draft.is_symlink()):
            discard(target)
        draft.replace(target)
    finally:
        remove(draft)


@contextmanager
def replacing_together(files: Sequence[Path]) -> Iterator[list[Path]]:
    """As `replacing`, for files that belong together. If one cannot be replaced, the others are put back."""
    kept = {file: file.with_name(f".previous.{file.name}") for file in files}
    had = [file for file in files if file.exists()]
    with ExitStack() as cleanup, ExitStack() as if_failed:
        with ExitStack() as replacements:
            yield [replacements.enter_context(replacing(file)) for file in files]
            for file in had:
                cleanup.callback(remove, kept[file])
                shutil.copy2(file, kept[file])
            for file in files:
                if_failed.callback(kept[file].replace, file) if file in had else if_failed.callback(remove, file)
        if_failed.pop_all()


@contextmanager
def creating(target: Path) -> Iterator[Path]:
    """As `replacing`, for those who hold no lock. If several make the same folder at once, the first one's stays."""
    draft = target.with_name(f".draft.{uuid4().hex}.{target.name}")
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield draft
        _settle(draft)
        try:
            draft.rename(target)
        except OSError:
            if not target.exists():
                raise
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


def matches(path: str, pattern: str) -> bool:
    """As a shell's glob does: `*` stays within a folder, and `**/` stands for any number of folders."""
    from wcmatch import glob

    return glob.globmatch(path, pattern, flags=glob.GLOBSTAR)


def plain_path(folder: Path) -> Path:
    """The folder, or a link to it: Dagster and MLflow take `?`, `%` or `#` in a path for part of a URL."""
    if not set("?%#") & set(str(folder)):
        return folder
    link = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "ubp", digest(str(folder)))
    link.parent.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError):
        link.symlink_to(folder, target_is_directory=True)
    return link


def _settle(draft: Path) -> None:
    """Reach the disk before the rename does, or a power cut could leave the new name on empty files."""
    if draft.is_symlink():
        return
    for file in filter(Path.is_file, [draft, *draft.rglob("*")]):
        if file != draft and file.stat().st_mode & 0o777 == 0o600:  # safetensors ignores the umask
            file.chmod(draft.stat().st_mode & 0o666)
        with file.open("rb") as opened:
            os.fsync(opened.fileno())
