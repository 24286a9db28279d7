"""The `ubp` command."""

import atexit
import gc
import sys
import warnings

import typer

from ubp_platform.cli import campaigns, conversations, data, forecast, operations, questions, runs, tasks, ui, uses
from ubp_platform.cli.common import say
from ubp_platform.errors import UbpError, UbpWarning, explained
from ubp_platform.memory import collect_garbage_rarely

app = typer.Typer(
    help="One reusable, checked vector for each customer of a shop.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for commands in (data, runs, tasks, forecast, uses, questions, conversations, campaigns, ui, operations):
    app.add_typer(commands.app)


def main(arguments: list[str] | None = None) -> None:
    collect_garbage_rarely()
    atexit.register(gc.freeze)
    try:
        with explained(), warnings.catch_warnings(action="always", category=UbpWarning):
            warnings.showwarning = lambda message, *_, **__: say(f"Warning: {message}", err=True)
            app(arguments, prog_name="ubp")
    except UbpError as error:
        say(f"Error: {error}", err=True)
        sys.exit(1)
