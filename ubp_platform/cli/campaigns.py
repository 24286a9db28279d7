"""`ubp campaign`: offers with a control group, their profit, and whom to send which."""

import json
from datetime import date, datetime
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from ubp_platform.cli.common import AsJson, Project, in_project, print_table, say
from ubp_platform.cli.results import Out, deliver, exportable, listed_ids, open_for, print_rows
from ubp_platform.errors import UbpError

commands = typer.Typer(
    help="Test offers against a random control group, and learn whom to send which.", no_args_is_help=True
)
app = typer.Typer()
app.add_typer(commands, name="campaign")
Name = Annotated[str, typer.Argument(help="The campaign's name.")]
OfferList = Annotated[
    list[str] | None,
    typer.Option("--offer", help="NAME=COST for each customer mailed, as in letter=0.8, rebate=10% or both=0.8+10%."),
]
Margin = Annotated[float | None, typer.Option(help="The share of the revenue that you keep, such as 0.4.")]
Horizon = Annotated[
    int | None, typer.Option(min=1, help="For how many days purchases count.", show_default="the model's horizon")
]
Exclude = Annotated[list[Path] | None, typer.Option(help="A file of customers to leave out. It can be repeated.")]
_MEASURES = {"profit": "profit for each customer", "spend": "spend for each customer", "purchase_rate": "purchase rate"}
_VERDICTS = {
    "higher": "The offer raised it, beyond noise.",
    "lower": "The offer lowered it, beyond noise.",
    "no effect": "The offer moved it by less than a tenth, if at all.",
    "too small to tell": "The groups were too small to tell whether the offer moved it.",
    "too early to tell": "It is too early to tell: the cost is paid, and may yet be earned back.",
    "not comparable": "",
}


@commands.command()
@in_project
def create(
    project: Project,
    name: Name,
    customers: Annotated[Path, typer.Argument(help="A file of customers, such as an audience or a ranked list.")],
    offer: OfferList = None,
    margin: Margin = None,
    exclude: Exclude = None,
    among: Annotated[str | None, typer.Option(help="Only those who meet this SQL condition, as a task's.")] = None,
    control_share: Annotated[float, typer.Option(help="The share that is not mailed.")] = 0.2,
    top: Annotated[int | None, typer.Option(min=1, help="Take only this many of the best-ranked customers.")] = None,
    start: Annotated[
        datetime | None,
        typer.Option(formats=["%Y-%m-%d"], help="The day of the mailing.", show_default="today"),
    ] = None,
    horizon_days: Horizon = None,
    seed: Annotated[int, typer.Option(help="With the name, it decides the draw.")] = 0,
    out: Annotated[
        Path | None, typer.Option(callback=exportable, help="The mailing list.", show_default="NAME_mailing.csv")
    ] = None,
) -> None:
    """Draw a control group and each offer's customers at random, record them, and write the mailing list."""
    from ubp_platform.api.campaigns import in_words
    from ubp_platform.config.source import Table
    from ubp_platform.sources.lists import read_list

    is_named, out, offers = out is not None, out or Path(f"{name}_mailing.csv"), _offers(offer)
    profiles, rows = open_for(project, out, customers, *exclude or ()), read_list(Table(path=customers), "client_id")
    if not is_named and out.exists() and all(facts["name"] != name for facts in profiles.campaigns()):
        raise UbpError(f"{out} exists, and is not this campaign's. Move it away, or name the mailing list with --out.")
    exportable(out)
    campaign = profiles.create_campaign(
        name, rows, control_share, top, start and start.date(), horizon_days, seed, offers, margin, _ids(exclude), among
    )
    facts = campaign.facts
    rate, lift = facts["expected_rate"], facts["detectable_lift"]
    say(f"{_heading(facts)} {in_words(facts.get('left_out', {}))}".strip())
    say(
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


@commands.command("import")
@in_project
def import_test(
    project: Project,
    name: Name,
    table: Annotated[Path, typer.Argument(help="A file with the columns client_id, arm and date.")],
    control: Annotated[str | None, typer.Option(help="The arm that got nothing, if its name does not say so.")] = None,
    offer: OfferList = None,
    margin: Margin = None,
    horizon_days: Horizon = None,
    date_order: Annotated[Literal["day_first", "month_first"] | None, typer.Option(help="For 03/05/2024.")] = None,
) -> None:
    """Record a randomised test that was run before, and check that its arms were alike."""
    facts = project.profiles().import_campaign(name, table, control, _offers(offer), margin, horizon_days, date_order)
    say(_heading(facts))
    if not facts["differences"]:
        say(f"The arms were alike before the start. Next: `ubp campaign report {name}`.")


@commands.command()
@in_project
def report(project: Project, name: Name, as_json: AsJson = False) -> None:
    """Compare each offer's profit with the control group's, and with each other offer's."""
    from ubp_platform.api.campaigns import not_comparable

    found = project.profiles().campaign_report(name)
    if as_json:
        say(json.dumps(found, indent=1, ensure_ascii=False))
        return
    say(_heading(found))
    if found["differences"]:
        say(not_comparable(found))
    if found["days_seen"] < found["horizon_days"]:
        say(
            f"It has not ended: the data covers only {found['days_seen']} of the {found['horizon_days']} days. The "
            "intervals are wider until then, so that they hold however often you look."
        )
    for each in found["comparisons"]:
        say(f"\n{each['offer']} against {each['against']}")
        for measure in _MEASURES:
            if each[measure] and (found["margin"] or measure != "profit"):
                say(f"  {_in_words(measure, each[measure])}")
    if found["comparisons"][1:]:
        say(f"\nThe intervals allow for there being {len(found['comparisons'])} comparisons.")
    if missing := found["missing_days"]:
        say(f"Warning: the data has no event on {', '.join(missing)}. Unless the shop was shut, fix the export.")
    for warning in found["warnings"]:
        say(f"Warning: {warning}")


@commands.command()
@in_project
def target(
    project: Project,
    name: Name,
    budget: Annotated[float | None, typer.Option(help="The most that the offers may cost together.")] = None,
    exclude: Exclude = None,
    out: Out = None,
) -> None:
    """Learn from a finished campaign which offer to send each of today's customers, if any."""
    from ubp_platform.api.campaigns import in_words

    plan = open_for(project, out, *exclude or ()).campaign_plan(name, budget, _ids(exclude))
    say("Profit for each of the campaign's customers over sending nothing, and the lead over the best single offer:")
    print_rows(plan.policies)
    say(f"{plan.verdict}\n")
    deliver(plan.targets, out)
    counts, (low, high) = plan.targets["offer"].drop_nulls().value_counts(sort=True).rows(), plan.profit_range
    say(
        f"Send {' and '.join(f'{offer} to {count:,}' for offer, count in counts) or 'nothing to any'} of the "
        f"{len(plan.targets):,} customers. That should cost {plan.cost:,.0f}, and earn "
        f"{plan.targets['expected_profit'].sum():,.0f} beyond it (95% interval: {low:z,.0f} to {high:z,.0f}). "
        f"{in_words(plan.left_out)}".strip()
    )


@commands.command("list")
@in_project
def list_campaigns(project: Project) -> None:
    """List the campaigns."""
    columns = ["name", "start", "horizon_days", "mailed", "control", "created_at"]
    rows = [[*map(facts.get, columns), ", ".join(facts["offers"])] for facts in project.profiles().campaigns()]
    print_table([*columns, "offers"], rows)


@commands.command()
@in_project
def delete(project: Project, name: Name) -> None:
    """Take back a campaign that was made by mistake, and of which nothing has been sent."""
    project.profiles().delete_campaign(name)
    say(f"The campaign {name} is deleted.")


def _offers(written: list[str] | None) -> dict[str, str]:
    pairs = [(name, cost) for name, _, cost in (each.rpartition("=") for each in written or ())]
    if unnamed := [cost for name, cost in pairs if not name]:
        raise UbpError(f"An offer is a name and a cost, such as letter=0.8, and {unnamed[0]!r} is not.")
    if len(offers := dict(pairs)) < len(pairs):
        raise UbpError("Each offer needs a name of its own.")
    return offers


def _ids(files: list[Path] | None) -> list[str]:
    return [each for file in files or () for each in listed_ids(file, "client_id")]


def _heading(facts: dict[str, Any]) -> str:
    offers = f" ({', '.join(facts['offers'])})" * (len(facts["offers"]) > 1)
    return (
        f"Campaign {facts['name']}, for {facts['horizon_days']} days from {facts['start']}: "
        f"{facts['mailed']:,} customers are mailed{offers}, and {facts['control']:,} are held out."
    )


def _in_words(measure: str, found: dict[str, Any]) -> str:
    level, scale, unit = ("{:.1%}", 100, " points") if measure == "purchase_rate" else ("{:,.2f}", 1, "")
    lift, low, high = (f"{scale * found[key]:+,.2f}" for key in ("lift", "low", "high"))
    total = f", or {found['total']:+,.0f} in all" if "total" in found else ""
    word = "difference" if found["verdict"] == "not comparable" else "lift"
    return (
        f"{_MEASURES[measure].capitalize()}: {level.format(found['mailed'])} against {level.format(found['control'])}. "
        f"The adjusted {word} is {lift}{unit} (95% interval: {low} to {high}){total}. {_VERDICTS[found['verdict']]}"
    ).strip()
