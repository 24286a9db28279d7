"""The warehouse's assets as the models need them: with checks on the features, and with the history's arrays."""

from dataclasses import replace

from ubp_platform.config import Config
from ubp_platform.defs.asset import Asset, Assets, Step, asset
from ubp_platform.defs.vector_checks import checked
from ubp_platform.embedding.names import methods
from ubp_platform.features.dataset import write_history
from ubp_platform.files import digest
from ubp_platform.schema import AGGREGATED_WIDTH, ATTRIBUTE_HISTORY, SALES_TABLES
from ubp_platform.warehouse.models import SqlModel, downstream, feature_models

# What models read besides the tables of their feature SQL.
_ALSO_READ = ("client_totals", "event_counts", "products", "sharding", "stg_clients", *SALES_TABLES)


def assets(settings: Config, sql: dict[str, SqlModel], tables: Assets) -> list[Asset]:
    blocks = tables.keys() & {"aggregated_features", *settings.stack.extra_blocks}
    for name in blocks:
        width = AGGREGATED_WIDTH if name == "aggregated_features" else None
        tables[name] = checked(replace(tables[name], group="features"), width=width, may_skip=not width)

    # A model runs the SQL of the per-date tables itself, at dates of its own.
    models = feature_models(sql, blocks)
    per_date = downstream({"snapshots"}, models) & models.keys()
    fitted = {name for name, model in sql.items() if model.fitted}
    reads = {*_ALSO_READ, *fitted, *models, *(ref for model in models.values() for ref in model.refs)} - per_date
    reads -= set(SALES_TABLES) - tables.keys()  # with only conversations
    reads |= {f"stg_{name}" for name in settings.source.features}
    reads |= {ATTRIBUTE_HISTORY} if settings.source.attributes else set()
    has_chats = "ecr" in methods(settings)
    if has_chats:
        reads |= {"product_facts", "stg_products", *(f"stg_{name}" for name in settings.source.conversation_tables)}
    version = digest([model.sql for model in models.values()])[:8]
    return [
        *tables.values(),
        replace(history, reads=tuple(sorted(reads)), settings=("source",) * has_chats, code_version=version),
    ]


@asset("features", after=("data_changes",), passes_on=True)
def history(step: Step) -> None:
    """Every customer's events as memory-mapped arrays, which the models slice at any cut-off."""
    write_history(step.warehouse, step.out)
