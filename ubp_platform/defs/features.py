"""The warehouse's assets as the models need them: with checks on the features, and with the history's arrays."""

from dataclasses import replace
from pathlib import Path

from ubp_platform.config import Config
from ubp_platform.defs import warehouse
from ubp_platform.defs.asset import Asset, asset
from ubp_platform.defs.run import Run
from ubp_platform.defs.vector_checks import checked
from ubp_platform.embedding.names import methods
from ubp_platform.history.events import History
from ubp_platform.schema import AGGREGATED_WIDTH
from ubp_platform.warehouse.models import HISTORY_REFS, SqlModel

# What the models read besides the arrays, at dates of their own. `events` is left out because its rows are in
# no fixed order, and the sequences hold the same.
_READ_BY_MODELS = (
    "client_days",
    "items",
    "snapshots",
    "top_values",
    "query_vectors",
    "candidates",
    "catalogue",
    "timeline",
)


def assets(settings: Config, sql: dict[str, SqlModel]) -> list[Asset]:
    tables = {each.name: each for each in warehouse.assets(settings, sql)}
    for name in tables.keys() & {"aggregated_features", *settings.stack.extra_blocks}:
        width = AGGREGATED_WIDTH if name == "aggregated_features" else None
        tables[name] = checked(replace(tables[name], group="features"), width=width, may_skip=not width)
    staged = ["stg_candidates", "stg_clients", *(f"stg_{name}" for name in settings.source.features)]
    if "ecr" in methods(settings):
        staged += ["product_facts", *(f"stg_{name}" for name in settings.source.conversation_tables)]
    return [*tables.values(), replace(history, reads=(*history.reads, *staged))]


@asset(
    "features",
    reads=(*HISTORY_REFS, *_READ_BY_MODELS),
    after=("data_changes",),
    stands_for_inputs=True,
    code_version="2",
)
def history(run: Run, out: Path) -> None:
    """Every client's events as memory-mapped arrays, which the models slice at any cut-off."""
    History.write(run.events, out)
