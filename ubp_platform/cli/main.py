"""The `ubp` command."""

import atexit
import gc
import sys
import warnings

import typer

from ubp_platform.cli import campaigns, conversations, data, forecast, operations, questions, runs, tasks, ui, uses
from ubp_platform.cli.common import say
from ubp_platform.errors import UbpError, UbpWarning, explained

app = typer.Typer(
    help="One reusable, checked vector for each customer of a shop.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for commands in (data, runs, tasks, forecast, uses, questions, conversations, campaigns, ui, operations):
    app.add_typer(commands.app)


def main(arguments: list[str] | None = None) -> None:
    # Importing the libraries makes many objects and no garbage. Looking for some costs a tenth of a short command.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    try:
        with explained(), warnings.catch_warnings(action="always", category=UbpWarning):
            warnings.showwarning = lambda message, *_, **__: say(f"Warning: {message}", err=True)
            app(arguments, prog_name="ubp")
    except UbpError as error:
        say(f"Error: {error}", err=True)
        sys.exit(1)
