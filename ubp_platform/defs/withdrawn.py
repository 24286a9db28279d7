"""A task may leave the settings while Dagster is up. Its runs still have a step for it, until it is reloaded."""

import multiprocessing
import os
from collections.abc import Iterable, Iterator

import dagster as dg

_PLANNED = "DAGSTER_PLANNED_ANSWERS"


def withdrawn_assets(declared: Iterable[str]) -> list[str]:
    """Dagster's code server plans a run, and a child of it loads the settings anew. The environment joins the two."""
    parent, (server, *planned) = multiprocessing.parent_process(), os.environ.get(_PLANNED, "-").split()
    if parent and server == str(parent.pid):
        return sorted(set(planned) - set(declared))
    os.environ[_PLANNED] = " ".join([str(os.getpid()), *declared])
    return []


def withdrawn_asset(name: str) -> dg.AssetsDefinition:
    @dg.asset(name=name, group_name="answers", output_required=False)
    def skip(context: dg.AssetExecutionContext) -> Iterator[dg.MaterializeResult[None]]:
        context.log.info(f"{name} is no longer in the settings. Reload the definitions to take it out of the graph.")
        yield from ()

    return skip
