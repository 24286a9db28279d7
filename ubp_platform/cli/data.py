"""The commands that get data in: init, validate and simulate."""

import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ubp_platform.cli.common import AsJson, Data, Project, in_project, print_table, say
from ubp_platform.errors import UbpError
from ubp_platform.temporary import temporary_folder
from ubp_platform.workspace import Workspace

if TYPE_CHECKING:
    from ubp_platform.config.source import Table
    from ubp_platform.defs.validation import ValidationReport
    from ubp_platform.sources.init.proposal import Proposal

app = typer.Typer()


@app.command()
@in_project
def init(
    project: Project,
    files: Annotated[
        list[str],
        typer.Argument(
            help="Your orders or events: files, a folder, a quoted glob, or an address such as postgresql://... or "
            "s3://... Order lines, products and customers may come too."
        ),
    ],
    table: Annotated[
        list[str] | None, typer.Option(help="A sheet of a workbook, or a table of a database. It can be repeated.")
    ] = None,
    encoding: Annotated[str, typer.Option(help="Of text files, such as cp1252 or utf-16.")] = "utf-8",
    force: Annotated[bool, typer.Option("--force", help="Overwrite the settings that are there.")] = False,
) -> None:
    """Look at your export, write the settings for it, and show what they make of it."""
    from ubp_platform.sources.init.proposal import propose

    target = project.config or Path("ubp.toml")
    if target.exists() and target.suffix.lower() != ".toml":
        raise UbpError(f"{target} is not a .toml file, and was left alone. Name another with --config.")
    if target.exists() and not force:
        raise UbpError(f"{target} exists. Overwrite it with --force, or name another file with --config.")
    proposal = propose(_tables(files, table or [], encoding), target.resolve().parent)
    target.write_text(proposal.text(), "utf-8")
    try:
        report = None if proposal.questions else _try_out(proposal, target)
        if not report or proposal.questions:
            asking = f'{target} is written, but needs your answer where it says "?" or "Choose one":'
            raise UbpError("\n".join([asking, *proposal.questions, "Then check the figures with `ubp validate`."]))
    finally:
        say("\n".join([target.read_text("utf-8"), *proposal.remarks, ""]))
    _print_report(report)
    if not report.found["buyers"] or report.failures:
        reasons = report.failures or [str(report.shortage)]
        raise UbpError("\n".join([f"{target} is written, but a run would stop.", *reasons]))
    step = "`ubp run` needs only more data" if report.shortage else "go on with `ubp run`"
    say(f"Wrote {target}. If these figures are your shop's, {step}.")


@app.command()
@in_project
def validate(project: Project, as_json: AsJson = False, data: Data = None) -> None:
    """Read and clean the source, and account for every row. Nothing is trained."""
    from ubp_platform.defs.validation import report_on
    from ubp_platform.opening import open_to_write
    from ubp_platform.store.warehouse_export import export_warehouse

    place, chosen = project.place, project.settings(data)
    with open_to_write(place, chosen):
        events = None if chosen.source.has_only_conversations else report_on("data_quality", place, chosen)
        chats = report_on("conversation_quality", place, chosen) if chosen.source.conversations else None
        export_warehouse(place, chosen)
    reports = [report for report in (events, chats) if report]
    if failures := [failure for report in reports for failure in report.failures]:
        raise UbpError("\n".join(failures))
    if as_json:
        found = (
            {key: value for key, value in events.found.items() if key not in ("doubts", "seconds")} if events else {}
        )
        found |= chats.found["tables"] if chats else {}
        warnings = [warning for report in reports for warning in report.warnings]
        say(json.dumps(found | {"warnings": warnings}, indent=1, ensure_ascii=False))
    else:
        if events:
            _print_report(events)
        if chats:
            _print_conversations(chats)
        if any(report.found["rejected"] for report in reports):
            say(f"The table rejects, in {place.database}, has each rejected row.")
    if events and events.shortage:
        raise UbpError(f"Every row is accounted for, but `ubp run` would stop. {events.shortage}")


@app.command()
@in_project
def simulate(
    project: Project,
    folder: Annotated[Path, typer.Argument(help="Where to write the log.")],
    clients: Annotated[int, typer.Option(min=1)] = 5_000,
    days: Annotated[int, typer.Option(min=1)] = 140,
    products: Annotated[int, typer.Option(min=4)] = 1_000,
    relevant_share: Annotated[float, typer.Option(min=0, max=1, help="The share of the customers to embed.")] = 0.5,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    chats: Annotated[bool, typer.Option("--chats", help="Add conversations, and the settings that read them.")] = False,
) -> None:
    """Write a simulated log of all five event types, in the challenge's layout."""
    from ubp_platform.sources.simulator import simulate as write

    rows = write(folder, clients, days, products, relevant_share, seed, chats)
    print_table(["table", "simulated rows"], [(name, f"{count:,}") for name, count in rows.items()])
    say(f"Next: ubp run --config {folder / 'ubp.toml'}" if chats else f"Next: ubp run --data {folder}")


def _tables(places: list[str], names: list[str], encoding: str) -> list["Table"]:
    from pydantic import ValidationError

    from ubp_platform.config.source import Table
    from ubp_platform.remote.addresses import kind_of
    from ubp_platform.sources.readers import file_format

    # The shell has replaced "$DATABASE_URL" by its value, which may hold a password.
    variables = {value: f"${{{name}}}" for name, value in os.environ.items() if "://" in value and "@" in value}
    try:
        given = [{"path": variables.get(place, place), "encoding": encoding} for place in places]
        tables = [Table.model_validate(each, context={"folder": Path.cwd()}) for each in given]
    except ValidationError as error:
        raise UbpError(error.errors()[0]["msg"].removeprefix("Value error, ")) from None
    found = []
    for table in tables:
        path = table.path.resolve() if isinstance(table.path, Path) else table.path
        is_flat = len(tables) > 1 and kind_of(path) != "database" and file_format(path) not in ("xlsx", "duckdb", "db")
        chosen: list[str | None] = [None] if is_flat or not names else [*names]
        found += [table.model_copy(update={"path": path, "table": name}) for name in chosen]
    return found


def _try_out(proposal: "Proposal", target: Path) -> "ValidationReport":
    """Read every row, and adopt the settings that the whole log calls for. The user's workspace is left alone."""
    from ubp_platform.defs.validation import report_on

    with temporary_folder() as scratch:
        while True:
            try:
                report = report_on("data_quality", Workspace(scratch), Project(target).settings())
            except UbpError as error:
                raise UbpError(f"{target} is written, but a run would stop. {error}") from error
            adopted = {setting: value for setting, (value, _) in proposal.adopted.items()}
            doubts = [
                each
                for each in report.found["doubts"]
                if each["setting"] and adopted.get(each["setting"]) != each["value"]
            ]
            proposal.ask_about_statuses(report.found["unknown_statuses"])
            for doubt in doubts:
                proposal.adopt(doubt["setting"], doubt["value"], doubt["why"])
            target.write_text(proposal.text(), "utf-8")
            if not doubts or proposal.questions:
                return report


def _print_report(report: "ValidationReport") -> None:
    from ubp_platform.sources.quality import reconciled_notice, waiting_notice

    found = report.found

    def money(amount: float | None) -> str:
        return f"{amount:,.2f}" if amount else ""

    rows = [("read", found["rows_read"], "")]
    rows += [(f"kept: {name}", count, "") for name, count in found["events"].items()]
    rows += [
        (f"rejected: {why}", count, money(found["rejected_value"].get(why))) for why, count in found["rejected"].items()
    ]
    print_table(["rows", "count", "worth"], [(name, f"{count:,}", worth) for name, count, worth in rows])
    if found["duplicates_kept"]:
        say(f'{found["duplicates_kept"]:,} kept rows repeat another exactly; source.duplicates = "drop" rejects them.')
    if found["waiting"]:
        say(waiting_notice(found["waiting"]) + " The totals below include them.")
    for line in [*found["malformed_examples"], *(f"Warning: {warning}" for warning in report.warnings)]:
        say(line)

    revenue = [
        money(found["revenue"]) or ("0.00" if found["revenue"] == 0 else "not known: no price or amount is set"),
        *list(found["currencies"])[:1],
    ]
    revenue += ["at the catalogue's prices"] if found["is_at_list_prices"] else []
    taken_off = {"discounts": "discounted", "refunds": "refunded", "returns": "returned", "adjustments": "adjusted"}
    if parts := [f"{name} of {money(found[key])}" for name, key in taken_off.items() if found[key]]:
        revenue.append(f"after {', '.join(parts)}")
    figures = {
        "orders": f"{found['orders']:,}",
        "lines": f"{found['events'].get('purchase', 0):,}",
        "buyers": f"{found['buyers']:,}"
        + (f" of {found['clients']:,} customers" * (found["clients"] > found["buyers"])),
        "products": f"{found['products']:,}"
        + (f", under {found['merged_product_ids']:,} earlier or further ids too" * bool(found["merged_product_ids"])),
        "revenue": " ".join(revenue) if len(found["currencies"]) < 2 else "in several currencies",
        "dates": f"{found['first_day']} to {found['last_day']}",
    }
    figures["totals"] = reconciled_notice(found["reconciled"]) if found["reconciled"] else "none to check the lines by"
    say("\n".join(["", *(f"{name:<9}{figure}" for name, figure in figures.items()), ""]))


def _print_conversations(report: "ValidationReport") -> None:
    rows = []
    for table, counts in report.found["tables"].items():
        rows += [(table, fate, f"{counts[fate]:,}") for fate in ("read", "kept")]
        rows += [(table, f"rejected: {why}", f"{count:,}") for why, count in counts["rejected"].items()]
    print_table(["table", "rows", "count"], rows)
    for line in [*report.found["malformed_examples"], *(f"Warning: {warning}" for warning in report.warnings)]:
        say(line)
