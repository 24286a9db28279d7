"""The commands that look after a workspace: versions, verify, rollback, deliver and forget."""

from functools import cache
from typing import TYPE_CHECKING, Annotated

import typer

from ubp_platform.cli.common import Project, in_project, print_table, say
from ubp_platform.cli.terminal import progress_bars
from ubp_platform.errors import UbpError
from ubp_platform.temporary import lasting_folder
from ubp_platform.workspace import Workspace

if TYPE_CHECKING:
    from ubp_platform.config import Config

app = typer.Typer()


@app.command()
@in_project
def versions(project: Project) -> None:
    """List the published versions that are kept."""
    from ubp_platform.store.version import Damage
    from ubp_platform.store.versions import all_versions, lineage, require_current

    place, rows = _readable(project), []
    current, standing = require_current(place), lineage(place)
    for name, version in all_versions(place).items():
        try:
            facts = [version.manifest[key] for key in ("as_of", "model_version", "published_at")]
            facts.append("refresh" if version.manifest["is_refresh"] else "training")
            note = "rolled back" if version not in standing else "changes accepted" if version.accepted_changes else ""
        except Damage:
            facts, note = [None] * 4, "damaged"
        rows.append(("*" if version == current else "", name, *facts, note))
    print_table(["current", "version", "as of", "model", "published", "by", "note"], rows)


@app.command()
@in_project
def verify(project: Project) -> None:
    """Check every file of the kept versions, campaigns and audiences by its checksum. It fails if any is damaged."""
    from ubp_platform.store.audience_files import saved_audiences
    from ubp_platform.store.campaign_files import records
    from ubp_platform.store.version import advice_for
    from ubp_platform.store.versions import all_versions, require_current

    place = _readable(project)
    current, damaged = require_current(place), []
    for name, version in all_versions(place).items():
        files = version.damaged_files()
        say(f"Version {name}{' (current)' * (version == current)} is {'damaged' if files else 'sound'}.")
        damaged += files
    for record in records(place):
        record.verify()
        say(f"The campaign {record.folder.name} is sound.")
    for audience in saved_audiences(place):
        audience.verify()
        say(f"The audience {audience.facts['name']} is sound.")
    if damaged:
        own = current.damaged_files()
        advice = (
            advice_for(current, own)
            if own
            else "The current version is sound. Restore the others from a backup, or delete their folders."
        )
        raise UbpError("\n".join(["These files are missing or have changed:", *map(str, damaged), advice]))


@app.command()
@in_project
def rollback(
    project: Project,
    version: Annotated[str | None, typer.Argument(help="By default, the one that the current one replaced.")] = None,
) -> None:
    """Make an earlier version current. Refreshes then use its model."""
    from ubp_platform.defs.launch import report_rollback
    from ubp_platform.opening import open_to_write
    from ubp_platform.store.versions import all_versions, require_current, roll_back
    from ubp_platform.store.warehouse_export import export_warehouse
    from ubp_platform.tracking import Tracker

    place, chosen = project.place, project.settings()
    if not all_versions(place):
        require_current(place)
    with progress_bars(), open_to_write(place, chosen):
        current = roll_back(place, version)
        export_warehouse(place, chosen)
        report_rollback(place, chosen, current, Tracker(place, chosen.tracking).set_champion(current))
    say(f"Version {current.name}, as of {current.manifest['as_of']}, is current.")
    _deliver(place, chosen)


@app.command()
@in_project
def deliver(project: Project) -> None:
    """Deliver the current version to the outputs again. Every publish does this itself."""
    from ubp_platform.store.versions import require_current

    place, chosen = project.place, project.settings()
    if not chosen.outputs:
        raise UbpError('There is nowhere to deliver to. Add a section such as [outputs.shop], with path = "ADDRESS".')
    require_current(place)
    _deliver(place, chosen)


@app.command()
@in_project
def forget(project: Project, client_id: str) -> None:
    """Remove a customer from the warehouse, versions, ledger, campaigns and audiences, and from later runs."""
    from ubp_platform.defs.launch import forget_in_history
    from ubp_platform.opening import open_to_write
    from ubp_platform.store import forgetting
    from ubp_platform.store.warehouse_export import export_warehouse
    from ubp_platform.tracking import Tracker

    place, chosen = project.place, project.settings()
    if not (place.build.exists() or place.versions.exists()):
        raise UbpError(f"{place.root} is not a workspace. Name one with --workspace.")
    with progress_bars(), open_to_write(place, chosen):
        (client, tables, versions), namesakes = forgetting.forget(place, client_id, chosen)
        if chosen.tracking.uri and client.own_texts.texts:
            Tracker(place, chosen.tracking).revise_models(client.own_texts.remove_from)
        runs = forget_in_history(place, chosen, client.spellings)
        export_warehouse(place, chosen)
    say(
        (
            f"Removed {client_id} from {tables} tables and {versions} published versions.\n"
            if tables or versions
            else f"No table or version holds {client_id} any more.\n"
        )
        + f"That covers their other ids: {', '.join(client.spellings[1:])}.\n" * (len(client.spellings) > 1)
        + f"Deleted {runs} runs from Dagster's history, whose messages quoted the id.\n" * bool(runs)
        + f"Later runs reject their rows, for which the id itself stays in {place.forgotten_file}.\n"
        "This cannot remove them from your source files, from mailing lists, exports and other copies, or from what\n"
        "trained models (here and in MLflow) learned of them, such as words. `ubp run` trains new ones without them."
    )
    for other in namesakes:
        say(f"Warning: the id {other!r} is nearly the same, and was kept. If it is the same person's, forget it too.")
    _deliver(place, chosen)


def _readable(project: Project) -> Workspace:
    from ubp_platform.opening import open_to_read

    with progress_bars():
        return open_to_read(project.place, project.config, cache(lambda: lasting_folder(app)))


def _deliver(workspace: Workspace, chosen: "Config") -> None:
    if chosen.outputs and workspace.current.exists():
        from ubp_platform.defs.launch import launch
        from ubp_platform.defs.resources import DELIVER

        with progress_bars():
            launch(workspace, chosen, DELIVER)
        say(f"Delivered to {', '.join(chosen.outputs)}.")
