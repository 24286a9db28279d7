"""The command that forecasts the revenue."""

from typing import Annotated, Any

import typer

from ubp_platform.cli.common import Project, in_project, print_table, say
from ubp_platform.cli.results import Out, deliver, open_for
from ubp_platform.errors import UbpError
from ubp_platform.schema import FORECAST_DAYS

app = typer.Typer()
_RULES = {"same_weeks_last_year": "the same weeks last year", "last_period": "the last period"}


@app.command()
@in_project
def forecast(
    project: Project,
    horizon_days: Annotated[int, typer.Option(min=1, help="How many days ahead, up to a year.")] = FORECAST_DAYS,
    by: Annotated[
        list[str] | None,
        typer.Option(help="week, month, cohort, category, segment or an attribute. It can be repeated."),
    ] = None,
    out: Out = None,
) -> None:
    """Forecast the shop's net revenue, from existing, new and anonymous customers."""
    profiles = open_for(project, out)
    rows, total = profiles.forecast(horizon_days, by or ()), profiles.forecast_total(horizon_days)
    try:
        print_origins(profiles.backtest("forecast", horizon_days=horizon_days))
    except UbpError as error:
        say(f"Warning: there is no backtest. {error}", err=True)
    say("")
    deliver(rows if out else rows.with_columns(rows[name].round().cast(int) for name in ("value", "low", "high")), out)
    say(
        f"\nTotal for the {horizon_days} days from {total['as_of']}: {total['value']:,.0f}, "
        f"with an 80% interval of {total['low']:,.0f} to {total['high']:,.0f}."
    )
    if rules := [f"{words} had {total[rule]:,.0f}" for rule, words in _RULES.items() if total[rule] is not None]:
        say(f"To compare: {'; '.join(rules)}.")


def print_origins(facts: dict[str, Any]) -> None:
    """A total, as it would have been forecast on several past dates."""

    def cell(row: dict[str, Any], name: str) -> str | None:
        error = f" ({row[name] / row['actual'] - 1:+z.0%})" if row[name] is not None and row["actual"] > 0 else ""
        return None if row[name] is None else f"{row[name]:,.0f}{error}"

    names = [name for name in ("value", *_RULES) if name in facts["origins"][0]]
    say(f"The total of {facts['horizon_days']} days, as it would have been forecast:")
    print_table(
        ["from", "actual", "forecast", *(_RULES[name] for name in names[1:]), ""],
        [
            (
                row["as_of"],
                f"{row['actual']:,.0f}",
                *(cell(row, name) for name in names),
                "knew no season" * (not row["knows_season"]),
            )
            for row in facts["origins"]
        ],
    )
    if facts["kind"] == "forecast":
        errors = (f"{_RULES.get(name, 'ours')} {each['mean_error']:.1%}" for name, each in facts["scores"].items())
        say(f"Mean error from {facts['scored_origins'][0]} on: {', '.join(errors)}.")
        for warning in facts["warnings"]:
            say(f"Warning: {warning}", err=True)
