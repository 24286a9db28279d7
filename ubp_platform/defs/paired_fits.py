"""Both fits at once, each on half the cores: a second core makes a small network only a tenth faster.

A second process puts the final fit in the cache while this one fits the backtest. Whatever it leaves undone, for
any reason, is done here in its turn, and any error is reported from here.
"""

import os
import pickle
import subprocess
import sys
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from queue import SimpleQueue
from typing import IO, cast

from ubp_platform.defs.asset import Asset
from ubp_platform.defs.run import Run
from ubp_platform.memory import collect_garbage_rarely, keep_freed_memory
from ubp_platform.progress import Progress, log

MAX_EVENTS = 5_000_000  # beyond this, two fits at once would take too much memory
_KILLED = (
    "The process of the final fit was killed, perhaps for want of memory, so the run does its work instead. "
    "OMP_NUM_THREADS=1 keeps a run to one process."
)


@dataclass
class PairedRun(Run):
    wants_both_fits: bool = True
    _second: "subprocess.Popen[bytes] | None" = field(default=None, init=False)
    _has_its_job: bool = field(default=False, init=False)
    _made_there: list[str] = field(default_factory=list, init=False)

    def make(self, asset: Asset) -> bool:
        if asset.fit == "final" and self._second and self._has_its_job:
            log.debug(f"{asset.name}: waiting for the final fit", extra={"progress": Progress("final fit", 0, None)})
            self._made_there = cast(IO[bytes], self._second.stdout).read().decode(errors="replace").split()
            if self._second.wait() < 0:
                log.warning(_KILLED)
            self.close()
        return super().make(asset) or asset.name in self._made_there

    def fill(self, asset: Asset, key: str) -> None:
        """A step's cores never depend on what else is under way, since their number moves its last digits."""
        if asset.name == "events" and self._expects_both_fits:
            self._start()  # it loads its libraries on the core that the tables leave idle
        if asset.fit and self._is_paired:
            self._fill_on_half_the_cores(asset, key)
            return
        if asset.fit:
            self.close()
        super().fill(asset, key)

    def _fill_on_half_the_cores(self, asset: Asset, key: str) -> None:
        if hands_over := asset.fit == "backtest" and self.wants_both_fits and not self._has_its_job:
            self._hand_over()
        import ubp_platform.model  # noqa: F401 (it loads every library whose threads are to be limited)
        from ubp_platform.threads import on_half_the_cores

        with on_half_the_cores():
            super().fill(asset, key)
        if hands_over:  # not before, since the first step may refuse the log
            log.info("A second process makes the final fit, while this one fits the backtest.", extra={"is_news": True})

    def close(self) -> None:
        if self._second:
            with self._second:  # which closes its pipes, and waits for it
                self._second.kill()
            self._second = None
            self.tracker.end_killed_runs()

    @property
    def _expects_both_fits(self) -> bool:
        """As far as can be told before PyTorch is loaded."""
        has_cores = os.environ.get("OMP_NUM_THREADS", str(os.cpu_count())) != "1"
        return has_cores and self.wants_both_fits and not self.refreshed and self._suits_two_processes

    @property
    def _suits_two_processes(self) -> bool:
        compute, rows = self.settings.compute, int(self.cache.output("stg_events").metadata["rows"])
        return self.settings.refit and compute.engine == "local" and compute.device != "cuda" and rows <= MAX_EVENTS

    @cached_property
    def _is_paired(self) -> bool:
        import torch

        from ubp_platform.embedding.loading import CPU, choose_device

        is_on_cores = choose_device(self.settings.compute.device) == CPU and torch.get_num_threads() > 1
        return is_on_cores and self._suits_two_processes

    def _hand_over(self) -> None:
        import torch

        self._has_its_job = True
        self._tell(torch.get_num_threads())
        # Once it replies, MLflow's database and experiment are there, so the two cannot both try to create them.
        cast(IO[bytes], self._start().stdout).readline()

    def _start(self) -> "subprocess.Popen[bytes]":
        """The second process, which is started if need be."""
        if not self._second:
            command, pipe = [sys.executable, "-P", "-m", __name__], subprocess.PIPE
            self._second = subprocess.Popen(command, bufsize=0, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)
            self._tell((self.workspace, self.settings, self.id))
        return self._second

    def _tell(self, message: object) -> None:
        with suppress(BrokenPipeError):
            cast(IO[bytes], self._start().stdin).write(pickle.dumps(message))


def _fit_finally() -> None:
    """Prints an empty line when MLflow is ready. Once it is told its cores, it prints each step that it makes."""
    keep_freed_memory()
    collect_garbage_rarely()
    orders, cores = os.fdopen(sys.stdin.fileno(), "rb"), SimpleQueue[int]()
    workspace, settings, run_id = pickle.load(orders)
    threading.Thread(target=_end_with_the_run, args=(orders, cores), daemon=True).start()
    run = PairedRun(workspace, settings, id=run_id)
    run.tracker.runs_page()
    print(flush=True)
    import torch._dynamo  # which the first optimizer would load

    import ubp_platform.model  # noqa: F401

    torch.set_num_threads(cores.get())
    for asset in run.assets.values():
        if asset.fit == "final" and run.make(asset):
            print(asset.name, flush=True)
    os._exit(0)  # the run is waiting, and an orderly exit takes a second


def _end_with_the_run(orders: IO[bytes], cores: SimpleQueue[int]) -> None:
    """The pipe closes if the run is killed, and its lock on the workspace is then gone."""
    with suppress(EOFError):
        cores.put(pickle.load(orders))
        orders.read()
    os._exit(1)


if __name__ == "__main__":
    _fit_finally()
