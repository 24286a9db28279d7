"""The layout of a workspace. Nothing in it holds its own path, so it can be moved or copied."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

from filelock import BaseFileLock, FileLock, Timeout

from ubp_platform.errors import UbpError, if_damaged
from ubp_platform.files import creating, read_json
from ubp_platform.progress import log

ID_FILE = ".ubp-workspace"
# What runs replace or delete in it. Any other name there is the user's.
_REPLACED = ("build", "scratch", "heads", "derived", "published", "campaigns", "segments", "warehouse.duckdb")
_OWN_NAMES = (*_REPLACED, "saved_audiences", "mlflow.db", "mlflow-artifacts")


@dataclass(frozen=True)
class Workspace:
    root: Path
    parent: "Workspace | None" = None  # of a side run, which shares its MLflow and its forgotten customers
    mirror: Path | None = None  # stands in for the root's versions, where a reader had to upgrade a copy of them

    @property
    def home(self) -> Path:
        return self.parent.root if self.parent else self.root

    @property
    def build(self) -> Path:
        """The latest output of each asset, in a folder of its name."""
        return self.root / "build"

    @property
    def scratch(self) -> Path:
        """Checkpoints, spills and side runs: safe to delete between runs."""
        return self.root / "scratch"

    @property
    def heads(self) -> Path:
        return self.root / "heads"

    @property
    def derived(self) -> Path:
        """Tables that readers of the latest versions would otherwise derive from their data: safe to delete."""
        return (self.mirror or self.root) / "derived"

    @property
    def published(self) -> Path:
        return (self.mirror or self.root) / "published"

    @property
    def versions(self) -> Path:
        return self.published / "versions"

    @property
    def current(self) -> Path:
        return self.published / "current"

    @property
    def data(self) -> Path:
        """The tables that each version was made from, in a folder of its name."""
        return self.published / "data"

    @property
    def ledger(self) -> Path:
        return self.published / "ledger"

    @property
    def campaigns(self) -> Path:
        return self.root / "campaigns"

    @property
    def audiences(self) -> Path:
        return self.root / "saved_audiences"

    @property
    def segments(self) -> Path:
        return self.root / "segments"

    @property
    def database(self) -> Path:
        return self.root / "warehouse.duckdb"

    @property
    def forgotten_file(self) -> Path:
        return self.home / "forgotten.json"

    @property
    def forgetting_file(self) -> Path:
        """It holds the id of a customer who is not yet removed from everything."""
        return self.root / "forgetting.json"

    @property
    def schedule_file(self) -> Path:
        return self.root / "last_schedule.json"

    @property
    def last_run_file(self) -> Path:
        return self.root / "last_run.json"

    @property
    def running(self) -> Path:
        """A file for each Dagster run that is under way."""
        return self.home / ".runs"

    @property
    def id(self) -> str:
        """It tells this workspace's runs from another's, on a server that they share."""
        self.claim()
        return (self.home / ID_FILE).read_text()

    def claim(self) -> None:
        """Make the folder a workspace, unless it has the user's own files under our names."""
        if (self.home / ID_FILE).exists():
            return
        if not _is_workspace(self.home) and (taken := [name for name in _REPLACED if _has_files(self.home / name)]):
            raise UbpError(
                f"{self.home} is not a workspace, and a run would replace its {' and '.join(taken)}. "
                "Give --workspace a folder of its own."
            )
        self.renew_id()

    def renew_id(self) -> None:
        with creating(self.home / ID_FILE) as draft:
            draft.write_text(uuid4().hex)

    def forgotten(self) -> list[str]:
        with if_damaged(self.forgotten_file, "It lists the customers to leave out, so restore it from a backup."):
            return read_json(self.forgotten_file) if self.forgotten_file.exists() else []

    @contextmanager
    def locked(self, wait_seconds: float = 0) -> Iterator[None]:
        """One writer at a time. The operating system frees the lock of a process that is killed."""
        self.claim()
        self.root.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.root / ".lock", is_singleton=True)
        try:
            _acquire(lock, wait_seconds)
        except Timeout:
            raise UbpError(
                f"Another run is using {self.root}. Try again when it ends, or set compute.lock_wait_seconds."
            ) from None
        try:
            yield
        finally:
            lock.release()


def require_outside_workspaces(path: Path) -> None:
    """For a file of the user's, which must neither damage what a workspace stores nor be deleted with it."""
    for place in (resolved := path.resolve(), *resolved.parents):
        if place.name in _OWN_NAMES and _is_workspace(place.parent):
            raise UbpError(f"{path} is in a workspace's own {place.name}, which runs replace. Choose another place.")


def _is_workspace(folder: Path) -> bool:
    """Also one that has no id yet."""
    return any(any(folder.glob(sign)) for sign in (ID_FILE, "published/versions", "build/*stg_*"))


def _has_files(path: Path) -> bool:
    return path.is_file() or any(map(Path.is_file, path.rglob("*")))


def _acquire(lock: BaseFileLock, wait_seconds: float) -> None:
    try:
        lock.acquire(blocking=False)
    except Timeout:
        if wait_seconds:
            log.info("Another run is using the workspace. This one waits for it to end.")
        lock.acquire(timeout=wait_seconds)
