"""A run as the terminal shows it: a bar for the step at work, a line for each long one that is done, and warnings."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from ubp_platform.errors import printable
from ubp_platform.progress import log

if TYPE_CHECKING:
    from rich.progress import Progress

LONG_STEP_SECONDS = 2


class _Bars(logging.Handler):
    def __init__(self, bars: "Progress") -> None:
        super().__init__()
        self.bars, self.bar = bars, bars.add_task("starting", total=None)

    def emit(self, record: logging.LogRecord) -> None:
        if progress := getattr(record, "progress", None):
            if progress.total is None:  # the next step
                self.bars.remove_task(self.bar)
                self.bar = self.bars.add_task(progress.name, total=None)
            self.bars.update(self.bar, completed=progress.done, total=progress.total)
        elif record.levelno >= logging.WARNING:
            self.bars.console.print(printable(f"Warning: {record.getMessage()}"), soft_wrap=True)
        elif getattr(record, "seconds", 0) >= LONG_STEP_SECONDS or hasattr(record, "is_news"):
            self.bars.console.print(printable(record.getMessage()), style="dim")


@contextmanager
def progress_bars(unless: bool = False) -> Iterator[None]:
    """Where the output is a file, as under cron, there are only the lines."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

    console = Console(stderr=True, markup=False, emoji=False, highlight=False)
    columns = TextColumn("{task.description}"), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    with Progress(
        *columns, console=console, transient=True, disable=unless or not console.is_terminal, redirect_stdout=False
    ) as bars:
        handler = logging.NullHandler() if unless else _Bars(bars)
        log.addHandler(handler)
        try:
            yield
        finally:
            log.removeHandler(handler)
