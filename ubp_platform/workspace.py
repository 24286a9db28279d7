"""The layout of a workspace. Nothing in it holds its own path, so it can be moved or copied."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from ubp_platform.errors import UbpError, if_damaged
from ubp_platform.files import read_json
from ubp_platform.progress import log


@dataclass(frozen=True)
class Workspace:
    root: Path
    parent: "Workspace | None" = None  # of a side run, which shares its MLflow and its forgotten clients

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
        return self.root / "derived"

    @property
    def versions(self) -> Path:
        return self.root / "published" / "versions"

    @property
    def current(self) -> Path:
        return self.root / "published" / "current"

    @property
    def data(self) -> Path:
        """The tables that each version was made from, in a folder of its name."""
        return self.root / "published" / "data"

    @property
    def ledger(self) -> Path:
        return self.root / "published" / "ledger"

    @property
    def campaigns(self) -> Path:
        return self.root / "campaigns"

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
        """It holds the id of a client who is not yet removed from everything."""
        return self.root / "forgetting.json"

    @property
    def schedule_file(self) -> Path:
        return self.root / "last_schedule.json"

    @property
    def running_file(self) -> Path:
        """It holds the id of the Dagster run that has the lock."""
        return self.root / ".running"

    def forgotten(self) -> list[str]:
        with if_damaged(self.forgotten_file, "It lists the customers to leave out, so restore it from a backup."):
            return read_json(self.forgotten_file) if self.forgotten_file.exists() else []

    @contextmanager
    def locked(self, wait_seconds: float = 0) -> Iterator[None]:
        """One writer at a time. The operating system frees the lock of a process that is killed."""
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


def _acquire(lock: BaseFileLock, wait_seconds: float) -> None:
    try:
        lock.acquire(blocking=False)
    except Timeout:
        if wait_seconds:
            log.info("Another run is using the workspace. This one waits for it to end.")
        lock.acquire(timeout=wait_seconds)
