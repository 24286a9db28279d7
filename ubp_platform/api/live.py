"""Whichever version of a workspace is current, for a server that outlives it."""

import gc
import os
import threading
import time
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from ubp_platform.api.background import Job, stop_fits
from ubp_platform.api.served import Served
from ubp_platform.errors import UbpError, explained
from ubp_platform.store.last_run import last_run
from ubp_platform.workspace import Workspace

WATCH_SECONDS, RETRY_SECONDS = 1, 10
SWITCH_SECONDS = 2  # for which requests wait for a new version, before the one before goes on answering


class Unavailable(UbpError):
    """No version can answer."""


class Stamp(NamedTuple):
    folder: str | None
    vectors: int | None  # when they were last changed: a workspace that is made anew has versions of the same names
    forgotten: int | None


class Load(NamedTuple):
    stamp: Stamp
    began: float
    future: Future[Served]

    @property
    def served(self) -> Served | None:
        is_loaded = self.future.done() and not self.future.cancelled() and not self.future.exception()
        return self.future.result() if is_loaded else None


class Live:
    """A request takes one `Served` and keeps to it, so no answer mixes two versions."""

    def __init__(self, workspace: Path, config: Path | None) -> None:
        self.workspace, self._config = Workspace(workspace.resolve()), config
        self.starting: dict[str, Job[Any]] = {}  # the campaigns that are being drawn, by name
        self._lock, self._loader, self._stopped = threading.Lock(), ThreadPoolExecutor(1), threading.Event()
        self._files = str(self.workspace.current / "embeddings.npy"), str(self.workspace.forgotten_file)
        self._current = str(self.workspace.current)
        self._before: Load | None = None  # the last that succeeded, while the latest has not
        self._latest = self._begin(self._stamp())
        threading.Thread(target=self._watch, daemon=True).start()

    def current(self, reads_files: bool = True) -> Served:
        """A version that was rolled back answers no more. Nor, from its files, does one that `forget` has revised."""
        while True:
            latest, stand_in = self._follow(), self._stand_in(reads_files)
            try:
                return latest.future.result(
                    max(0, latest.began + SWITCH_SECONDS - time.monotonic()) if stand_in else None
                )
            except (TimeoutError, UbpError) as error:
                if stand_in:
                    return stand_in
                if latest.stamp == self._stamp():
                    raise Unavailable(str(error)) from None
            except CancelledError:
                continue

    def ready(self) -> Served | None:
        """As `current` for what is in memory, if that takes no wait."""
        latest = self._follow()
        return latest.served or (self._stand_in(False) if time.monotonic() > latest.began + SWITCH_SECONDS else None)

    def problem(self) -> str | None:
        """Why the current version could not be opened."""
        future = self._latest.future
        return str(future.exception()) if future.done() and not future.cancelled() and future.exception() else None

    def last_run(self) -> dict[str, Any] | None:
        return last_run(self.workspace)

    def close(self) -> None:
        self._stopped.set()
        for served in (load.served for load in (self._before, self._latest) if load):
            if served:
                served.close()
        for job in self.starting.values():
            job.future.cancel()
        stop_fits()

    def _stamp(self) -> Stamp:
        vectors, forgotten = map(_modified, self._files)
        try:
            return Stamp(os.readlink(self._current), vectors, forgotten)  # noqa: PTH115, since this is on every request
        except OSError:
            return Stamp(None, vectors, forgotten)

    def _follow(self, retries: bool = False) -> Load:
        with self._lock:
            stamp, latest = self._stamp(), self._latest
            if stamp != latest.stamp or retries:
                self._before = latest if latest.served else self._before
                latest.future.cancel()
                if stamp.forgotten != latest.stamp.forgotten:
                    self._forget()
                self._latest = self._begin(stamp)
            return self._latest

    def _forget(self) -> None:
        if before := self._before and self._before.served:
            before.close()
            try:
                before.forgotten = frozenset(self.workspace.forgotten())
            except UbpError:
                self._before = None
        stop_fits()  # they hold the customer's rows, and might store them

    def _stand_in(self, reads_files: bool) -> Served | None:
        before, stamp = self._before, self._latest.stamp
        if not (before and (served := before.served) and stamp.folder):
            return None
        name, _, _ = Path(stamp.folder).name.partition(".")
        is_made_anew = stamp.folder == before.stamp.folder and stamp.vectors != before.stamp.vectors
        is_whole = stamp.forgotten == before.stamp.forgotten and served._is_kept()
        return served if name >= served.version and not is_made_anew and (is_whole or not reads_files) else None

    def _begin(self, stamp: Stamp) -> Load:
        def load() -> Served:
            try:
                with explained():
                    served = Served(self.workspace.root, self._config)
                    if (before := self._before) and before.served:
                        before.served.close()
                    if stamp == self._stamp() and not self._stopped.is_set():
                        served.prepare()
            except UbpError:
                raise
            except Exception as error:  # as when its files went while they were read
                raise UbpError(f"The version could not be opened: {type(error).__name__}.") from error
            return served

        return Load(stamp, time.monotonic(), self._loader.submit(load))

    def _watch(self) -> None:
        """So that a new version is loaded before anybody asks for it."""
        while not self._stopped.wait(WATCH_SECONDS):
            self._follow(retries=bool(self.problem()) and time.monotonic() > self._latest.began + RETRY_SECONDS)
            with self._lock:
                if is_replaced := bool(self._before and self._latest.served):
                    self._before = None
            if is_replaced:
                gc.collect()


def _modified(file: str) -> int | None:
    with suppress(OSError):
        return os.stat(file).st_mtime_ns  # noqa: PTH116
    return None
