"""`ubp campaign`: a mailing with a control group, and its lift."""

import json
from datetime import date, datetime
from pathlib import Path
from typing import Annotated, Any

import typer

from ubp_platform.cli.common import AsJson, Project, in_project, print_table, say
from ubp_platform.cli.results import deliver, exportable, open_for
from ubp_platform.errors import UbpError

commands = typer.Typer(help="Mail a list with a random control group, and measure the lift.", no_args_is_help=True)
app = typer.Typer()
app.add_typer(commands, name="campaign")
Name = Annotated[str, typer.Argument(help="The campaign's name.")]


@commands.command()
@in_project
def create(
    project: Project,
    name: Name,
    customers: Annotated[Path, typer.Argument(help="A file of customers, such as an audience or a ranked list.")],
    control_share: Annotated[float, typer.Option(help="The share that is not mailed.")] = 0.2,
    top: Annotated[int | None, typer.Option(min=1, help="Take only this many of the best-ranked customers.")] = None,
    start: Annotated[
        datetime | None,
        typer.Option(formats=["%Y-%m-%d"], help="The day of the mailing.", show_default="today"),
    ] = None,
    horizon_days: Annotated[
        int | None, typer.Option(min=1, help="For how many days purchases count.", show_default="the model's horizon")
    ] = None,
    seed: Annotated[int, typer.Option(help="With the name, it decides the draw.")] = 0,
    out: Annotated[
        Path | None, typer.Option(callback=exportable, help="The mailing list.", show_default="NAME_mailing.csv")
    ] = None,
) -> None:
    """Hold out a random control group, record both groups, and write the mailing list."""
    from ubp_platform.config.source import Table
    from ubp_platform.sources.lists import read_list

    is_named, out = out is not None, out or Path(f"{name}_mailing.csv")
    profiles, rows = open_for(project, out, customers), read_list(Table(path=customers), "client_id")
    if not is_named and out.exists() and all(facts["name"] != name for facts in profiles.campaigns()):
        raise UbpError(f"{out} exists, and is not this campaign's. Move it away, or name the mailing list with --out.")
    exportable(out)
    campaign = profiles.create_campaign(
        name, rows, control_share, top, start.date() if start else None, horizon_days, seed
    )
    facts = campaign.facts
    rate, lift = facts["expected_rate"], facts["detectable_lift"]
    say(
        f"{_heading(facts)}\n"
        f"About {rate:.1%} of them are expected to buy anyway. Groups of this size can detect a lift of "
        f"{100 * lift:.1f} points, to {rate + lift:.1%}, four times in five. A smaller lift will often be missed."
    )
    deliver(campaign.mailing, out)
    if start and facts["start"] < profiles.manifest["as_of"]:
        say(
            f"Warning: the data already runs past {facts['start']}. Purchases from before the mailing will count too, "
            "and hide its lift. --start should be the day on which you send it."
        )
    if not start and (date.fromisoformat(facts["created_at"][:10]) - date.fromisoformat(facts["start"])).days > 1:
        say("Warning: the data ended long ago, so the campaign starts there. For a real mailing, give --start.")
    say(f"Next: mail those customers alone. After a later refresh, run `ubp campaign report {name}`.")


@commands.command()
@in_project
def report(project: Project, name: Name, as_json: AsJson = False) -> None:
    """Compare the mailed group's purchase rate and spend with the control group's."""
    found = project.profiles().campaign_report(name)
    if as_json:
        say(json.dumps(found, indent=1, ensure_ascii=False))
        return
    say(_heading(found))
    say(_in_words("Purchase rate", found["purchase_rate"], "{:.1%}", scale=100, unit=" points"))
    if found["spend"]:
        say(_in_words("Spend for each customer", found["spend"], "{:,.2f}"))
    if missing := found["missing_days"]:
        say(f"Warning: the data has no event on {', '.join(missing)}. Unless the shop was shut, fix the export.")
    if found["days_seen"] < found["horizon_days"]:
        say(
            f"Warning: the data covers only {found['days_seen']} of the {found['horizon_days']} days. Wait for the "
            "rest before you decide: to stop at the first good result is to find lifts that are not there."
        )


@commands.command("list")
@in_project
def list_campaigns(project: Project) -> None:
    """List the campaigns."""
    columns = ["name", "start", "horizon_days", "mailed", "control", "created_at"]
    print_table(columns, [[facts[key] for key in columns] for facts in project.profiles().campaigns()])


def _heading(facts: dict[str, Any]) -> str:
    return (
        f"Campaign {facts['name']}, for {facts['horizon_days']} days from {facts['start']}: "
        f"{facts['mailed']:,} customers are mailed, and {facts['control']:,} are held out."
    )


def _in_words(measure: str, found: dict[str, Any], level: str, scale: float = 1, unit: str = "") -> str:
    lift, low, high = (f"{scale * found[key]:+,.2f}" for key in ("lift", "low", "high"))
    verdict = {
        "higher": "The mailing raised it, beyond noise.",
        "lower": "The mailing lowered it, beyond noise.",
        "no effect": "The mailing moved it by less than a tenth, if at all.",
        "too small to tell": "The groups were too small to tell whether the mailing moved it.",
    }[found["verdict"]]
    return (
        f"{measure}: {level.format(found['mailed'])} if mailed, and {level.format(found['control'])} if not. "
        f"The lift is {lift}{unit} (95% interval: {low} to {high}). {verdict}"
    )
