"""The customers' attributes over time, and which of them must be kept from the tasks."""

from ubp_platform.config import Config
from ubp_platform.defs.asset import Asset, Check, Step, Verdict, asset
from ubp_platform.files import write_json
from ubp_platform.schema import ATTRIBUTE_HISTORY
from ubp_platform.store.cache import AssetOutput, Metadata
from ubp_platform.warehouse.tables import TABLE_FILE


def assets(settings: Config) -> list[Asset]:
    told = ("order_attributes",) if settings.source.order_attributes else ()
    define = asset(
        "warehouse",
        name=ATTRIBUTE_HISTORY,
        reads=(*told, "stg_clients", "client_totals", "clients", "events", "timeline"),
        settings=("source", "seed"),
        checks=(Check("no_leak", "No attribute gives the future away.", _no_leak, blocking=False),),
    )
    return [define(_history)] if settings.source.attributes else []


def _history(step: Step) -> Metadata:
    """One row for each day on which a customer's attributes changed."""
    from ubp_platform.evaluation.leaks import leaking
    from ubp_platform.features.attributes import DOUBTS_FILE, Attributes
    from ubp_platform.sources.attributes import attribute_history

    source, (history, undated) = step.settings.source, attribute_history(step.warehouse)
    vouched = {name for table in (*source.events, source.clients) if table for name in table.vouched}
    attributes = Attributes.of(history, step.warehouse.read("clients"))
    kept_out = sorted(set(leaking(step.warehouse, attributes, undated, vouched)))
    history.write_parquet(step.out / TABLE_FILE)
    doubted = [name for name in undated if name not in (*vouched, *kept_out, *source.order_attributes)]
    write_json(step.out / DOUBTS_FILE, {"kept_out": kept_out, "doubted": doubted})
    return {"kept_out": kept_out, "undated": undated}


def _no_leak(output: AssetOutput) -> Verdict:
    if not (names := output.metadata["kept_out"]):
        return Verdict(True, "No attribute gives the future away.")
    return Verdict(
        False,
        f"No task reads {', '.join(names)}. With no dates of its own, such a column tells what customers did later: by "
        "its values, as a lifetime total does, or by being blank for those who left. If its values were known all "
        "along, fill any gaps and list it as vouched, beside the attributes.",
    )
