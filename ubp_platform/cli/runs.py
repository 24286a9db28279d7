"""The commands that launch the pipeline: run, refresh, evaluate and ablate."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from ubp_platform.cli.common import (
    AsJson,
    AsOf,
    Data,
    Project,
    in_project,
    print_table,
    say,
)
from ubp_platform.cli.terminal import progress_bars
from ubp_platform.errors import UbpError
from ubp_platform.schema import FINAL
from ubp_platform.workspace import Workspace

if TYPE_CHECKING:
    from ubp_platform.config import Config

app = typer.Typer()
Verbose = Annotated[bool, typer.Option("--verbose", help="Show Dagster's event log in place of the progress bars.")]
AcceptChanges = Annotated[
    bool, typer.Option("--accept-changes", help="Publish although the data has changed in a way that a check stops.")
]


@app.command()
@in_project
def run(
    project: Project,
    data: Data = None,
    select: Annotated[str, typer.Option(help="Stop at this asset.")] = FINAL,
    as_of: AsOf = None,
    accept_changes: AcceptChanges = False,
    verbose: Verbose = False,
) -> None:
    """Train, check and publish the vectors. What is still valid is not built again."""
    chosen = project.settings(data, as_of, accept_changes)
    select = "ecr_model" if select == FINAL and chosen.source.has_only_conversations else select
    _run_job(project.place, chosen, "retrain", select, verbose)


@app.command()
@in_project
def refresh(
    project: Project,
    data: Data = None,
    as_of: AsOf = None,
    accept_changes: AcceptChanges = False,
    verbose: Verbose = False,
) -> None:
    """Embed today's data with the published weights. If there are none, train them first."""
    _run_job(project.place, project.settings(data, as_of, accept_changes), "refresh", FINAL, verbose)


@app.command()
@in_project
def evaluate(
    project: Project,
    embeddings: Annotated[Path, typer.Argument(help="A folder with client_ids.npy and embeddings.npy.")],
    data: Data = None,
    protocol: Annotated[
        Literal["challenge", "quick"], typer.Option(help="The challenge's network, or the small probe.")
    ] = "quick",
    as_json: AsJson = False,
) -> None:
    """Score any vectors on the last two horizons of a log. They must have been made from the events before those."""
    from ubp_platform.defs.launch import launch
    from ubp_platform.embedding.loading import choose_device
    from ubp_platform.evaluation.contest import read_entry, score_entry
    from ubp_platform.evaluation.holdout import Holdout
    from ubp_platform.files import read_json
    from ubp_platform.sources.layouts import active_clients
    from ubp_platform.store.version_data import open_events

    ids, vectors = read_entry(embeddings)
    chosen = project.settings(data).changed(source={"read_targets": True}, checks={"max_scored_clients": 10**9})
    side = Workspace(project.place.scratch / "evaluate", parent=project.place)
    with side.locked(chosen.compute.lock_wait_seconds), progress_bars():
        launch(side, chosen, select=["holdout_labels"])
        events = open_events(side, chosen)
        holdout = Holdout.read(events, active_clients(chosen.source) if protocol == "challenge" else None)
        start = events.timeline.holdout_start
    if (embeddings / "manifest.json").exists() and read_json(embeddings / "manifest.json").get("as_of", "") > str(
        start
    ):
        say(
            f"Warning: these vectors hold events from {start} on, which they are scored on. The scores are too high.",
            err=True,
        )
    scores = {}
    for task, found in score_entry(ids, vectors, holdout, protocol, choose_device(chosen.compute.device)):
        say(f"{task.name} is scored", err=True)
        scores[task.name] = found
    for name, reason in holdout.skipped.items():
        say(f"{name} is skipped, since {reason}", err=True)
    if as_json:
        say(json.dumps(scores, indent=1))
        return
    columns = ["auroc", "novelty", "diversity", "score"] if protocol == "challenge" else ["auroc"]
    print_table(["task", *columns], [(task, *map(found.get, columns)) for task, found in scores.items()])
    _label_if_simulated(chosen.source.challenge)


@app.command()
@in_project
def ablate(
    project: Project,
    only: Annotated[
        list[str] | None, typer.Option(help="Run just this variant, beside the full run. May be repeated.")
    ] = None,
    as_json: AsJson = False,
    data: Data = None,
) -> None:
    """Take one part of the method away at a time, and tabulate the mean AUROC. Nothing is published."""
    from ubp_platform.defs import ablations

    chosen = project.settings(data)
    variants = ablations.variants(chosen)
    if unknown := set(only or ()) - set(variants):
        raise UbpError(f"There is no variant {', '.join(unknown)}. The variants are: {', '.join(variants)}.")
    wanted = {name: variant for name, variant in variants.items() if not only or name in (ablations.FULL, *only)}
    with progress_bars():
        means = {name: found["means"] for name, found in ablations.ablate(project.place, wanted)}
    if as_json:
        say(json.dumps(means, indent=1))
        return
    full = means[ablations.FULL][FINAL]["auroc"]
    rows = [
        (
            name,
            *(found[block]["auroc"] for block in ("contrastive_embedding", "multitask_embedding", FINAL)),
            f"{found[FINAL]['auroc'] - full:+.4f}",
        )
        for name, found in means.items()
    ]
    print_table(["variant", "contrastive", "multi-task", "final", "change"], rows)
    say("Each is one seed. Run the full variant with another UBP_SEED to see how much of a change is chance.")
    _label_if_simulated(chosen.source.challenge)


def _label_if_simulated(folder: Path | None) -> None:
    from ubp_platform.sources.layouts import is_simulated

    if is_simulated(folder):
        say("These figures are from a simulated log.")


def _run_job(workspace: Workspace, chosen: "Config", job: str, select: str, verbose: bool) -> None:
    from ubp_platform.defs.launch import launch
    from ubp_platform.sources.quality import waiting_notice
    from ubp_platform.store.cache import Cache
    from ubp_platform.store.ledger import verdict_on
    from ubp_platform.store.versions import current_version, require_current

    before = current_version(workspace)
    with progress_bars(unless=verbose):
        launch(workspace, chosen, job, [select], verbose)
    if select != FINAL:
        say(f"Built {select}. The tables are in {workspace.database}.")
        if select == "ecr_model":
            say(Cache(workspace.build).output(select).metadata["verdict"])
            say('Next: try `ubp converse "I am looking for ..."`.')
        return
    version = require_current(workspace)
    manifest = version.manifest
    outcome = "Nothing new to publish. The current one is" if version == before else "Published"
    say(f"{outcome} version {version.name}, as of {manifest['as_of']}, in {workspace.current}.")
    if waiting := manifest.get("waiting"):
        say(waiting_notice(waiting))
    if accepted := version.accepted_changes:
        say("\n".join(accepted))
        if manifest["is_refresh"]:
            say("The model was trained before that change. If units or ids have changed, retrain with `ubp run`.")
    if manifest["is_refresh"] or (job == "refresh" and version == before):
        say(f"Its model was fitted on the events before {manifest['fitted_until']}. Its backtest then found:")
    say("\n".join(verdict_on(version)))
    if manifest["is_simulated"]:
        say("These figures are from a simulated log.")
    say(f"Next: open {workspace.current / 'report.html'}, or try `ubp predict churn` or `ubp ui`.")
    if manifest["fitted_until"] > manifest["as_of"]:
        say(f"Warning: its weights were fitted on events up to {manifest['fitted_until']}, after that day.", err=True)
