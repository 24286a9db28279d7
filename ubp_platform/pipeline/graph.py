"""All the steps of a run, for given settings."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

from ubp_platform.config import Config
from ubp_platform.encoders.registry import all_blocks, stacked_names
from ubp_platform.errors import UbpError
from ubp_platform.pipeline.block_steps import block_steps
from ubp_platform.pipeline.data_steps import data_steps, sql_step
from ubp_platform.pipeline.evaluation_steps import evaluation_steps
from ubp_platform.pipeline.prediction_steps import prediction_steps
from ubp_platform.pipeline.publishing import final_step
from ubp_platform.pipeline.stack_steps import stack_steps
from ubp_platform.pipeline.step import Build, Step
from ubp_platform.pipeline.succession import alignment_step
from ubp_platform.pipeline.training_steps import training_steps
from ubp_platform.profiles.versions import require_current
from ubp_platform.schema import FINAL
from ubp_platform.warehouse.models import load_models
from ubp_platform.workspace import Workspace


def open_build(workspace: Workspace, config: Config, model: Path | None = None) -> Build:
    return Build(workspace, config, all_steps(config), model)


@contextmanager
def open_published(workspace: Workspace, config: Config, report: Callable[[str], None]) -> Iterator[Build]:
    """The build of a workspace that has a published version, locked."""
    require_current(workspace)
    with workspace.locked(config.compute.lock_wait_seconds):
        yield Build(workspace, config, all_steps(config), report=report)


def all_steps(config: Config) -> dict[str, Step]:
    models = load_models(config)
    blocks = all_blocks(config, models)
    stacked_names(config, blocks)  # a wrong name should not wait until the encoders are trained
    listed = [
        *data_steps(config, models),
        *training_steps(),
        *block_steps(blocks, models),
        *stack_steps(blocks),
        *evaluation_steps(blocks),
        alignment_step(blocks),
        *prediction_steps(),
    ]
    steps = {step.name: step for step in listed}
    taken = [
        step.name for step in listed if steps[step.name] is not step or (step.name in models and step.kind != "duckdb")
    ]
    if taken or FINAL in models:
        raise UbpError(f"{(taken or [FINAL])[0]} is the name of a built-in asset. Give your model or table another.")
    steps = {name: sql_step(model) for name, model in models.items()} | steps
    _check_lineage(steps)
    return steps | {FINAL: final_step(steps)}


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
