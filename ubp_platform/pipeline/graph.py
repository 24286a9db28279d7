"""All the steps of a run, for given settings."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

from ubp_platform.config import Config
from ubp_platform.errors import UbpError
from ubp_platform.pipeline.data_steps import data_steps, sql_step
from ubp_platform.pipeline.step import Build, Step
from ubp_platform.profiles.versions import require_current
from ubp_platform.schema import FINAL
from ubp_platform.warehouse.models import load_models
from ubp_platform.workspace import Workspace


def open_build(workspace: Workspace, config: Config, model: Path | None = None, goals: Collection[str] = ()) -> Build:
    return Build(workspace, config, all_steps(config, goals), model)


@contextmanager
def open_published(workspace: Workspace, config: Config, report: Callable[[str], None]) -> Iterator[Build]:
    """The build of a workspace that has a published version, locked."""
    require_current(workspace)
    with workspace.locked(config.compute.lock_wait_seconds):
        yield Build(workspace, config, all_steps(config), report=report)


def all_steps(config: Config, goals: Collection[str] = ()) -> dict[str, Step]:
    """If the warehouse's steps are enough for `goals`, only those: the others take seconds to import."""
    models = load_models(config)
    listed = data_steps(config, models)
    steps = {name: sql_step(model) for name, model in models.items()} | {step.name: step for step in listed}
    if goals and (needed := _needed(goals, steps)) <= set(steps):
        steps = {name: steps[name] for name in needed}
        _check_lineage(steps)
        return steps

    from ubp_platform.pipeline.model_steps import model_steps
    from ubp_platform.pipeline.publishing import final_step

    listed += model_steps(config, models)
    steps |= {step.name: step for step in listed}
    taken = [
        step.name for step in listed if steps[step.name] is not step or (step.name in models and step.kind != "duckdb")
    ]
    if taken or FINAL in models:
        raise UbpError(f"{(taken or [FINAL])[0]} is the name of a built-in asset. Give your model or table another.")
    _check_lineage(steps)
    return steps | {FINAL: final_step(steps)}


def _needed(goals: Collection[str], steps: dict[str, Step]) -> set[str]:
    needed = set(goals)
    while more := {dep for name in needed & set(steps) for dep in steps[name].deps} - needed:
        needed |= more
    return needed


def _check_lineage(steps: dict[str, Step]) -> None:
    for step in steps.values():
        if unknown := [dep for dep in step.deps if dep not in steps]:
            raise UbpError(
                f"The model {step.name} has ref('{unknown[0]}'), but no such table is built before publishing."
            )
    try:
        TopologicalSorter({name: step.deps for name, step in steps.items()}).prepare()
    except CycleError as error:
        raise UbpError(f"The SQL models refer to each other in a circle: {' -> '.join(error.args[1])}.") from error
