"""The staged conversations, and an account of their rows."""

from typing import Any

import polars as pl

from ubp_platform.sources.quality import examples_of
from ubp_platform.warehouse.engine import Warehouse

# These are only counted. Too many rows that are rejected for any other reason stop the run.
_HARMLESS = ("forgotten", "ignored_speaker", "after_as_of", "empty_turn", "duplicate", "unknown_conversation")
_STAGING_COLUMNS = ("source_file", "source_row", "reject_reason", "reject_value")


def kept(warehouse: Warehouse, table: str) -> pl.LazyFrame:
    return warehouse.scan(f"stg_{table}").filter(pl.col("reject_reason").is_null()).drop(_STAGING_COLUMNS)


def read_feedback(warehouse: Warehouse) -> pl.DataFrame:
    """Of several rows on one product in one conversation, the last counts."""
    keys = ["conversation_id", "product_id"]
    if not warehouse.config.source.feedback:
        return pl.DataFrame(schema=dict.fromkeys([*keys, "feedback"], pl.String))
    return kept(warehouse, "feedback").unique(keys, keep="last").select(*keys, "feedback").collect()


def summarise_conversations(warehouse: Warehouse) -> dict[str, Any]:
    tables, examples = {}, []
    for name in warehouse.config.source.conversation_tables:
        rows = warehouse.scan(f"stg_{name}").rename({"reject_reason": "reason", "reject_value": "value"})
        fates = dict(rows.group_by("reason").len().sort("reason").collect().rows())
        tables[name] = {
            "read": sum(fates.values()),
            "kept": fates.pop(None, 0),
            "rejected": fates,
            "malformed": sum(count for reason, count in fates.items() if reason not in _HARMLESS),
        }
        examples += examples_of(rows.filter(~pl.col("reason").is_in(_HARMLESS)))
    return {
        "tables": tables,
        "rejected": sum(counts["read"] - counts["kept"] for counts in tables.values()),
        "malformed_examples": examples,
        "warnings": _warnings(warehouse, tables),
    }


def _warnings(warehouse: Warehouse, tables: dict[str, Any]) -> list[str]:
    if not tables["conversations"]["kept"]:
        return ["The conversations have no usable turn."]
    warnings, turns, products = [], kept(warehouse, "conversations"), warehouse.read("products")
    listed = turns.select(pl.col("products").explode().drop_nulls()).collect().to_series()
    catalogue, table = products["product_id"].cast(pl.String), warehouse.config.source.conversations
    if not (len(listed) or products["name"].count()):
        warnings.append(
            "No product has a name, and no turn lists any. Set source.products.name, or source.conversations.products."
        )
    is_tied = pl.struct("conversation_id", "occurred_at").is_duplicated()
    if table and not table.turn and (tied := turns.select(is_tied.mean()).collect().item()) > 0.5:
        warnings.append(
            f"Tied times: {tied:.0%} of the turns have the time of another in their conversation, and are taken in the "
            "order of the file. If that is not their order, set source.conversations.turn."
        )
    if len(catalogue) and len(unknown := listed.filter(~listed.is_in(catalogue.implode()))):
        warnings.append(
            f"Unknown products: {len(unknown):,} of the {len(listed):,} mentions are of no product in the catalogue, "
            f"such as {unknown[0][:40]!r}. They are passed over."
        )
    if (feedback := tables.get("feedback")) and feedback["kept"] < feedback["read"] / 2:
        warnings.append("Most of the feedback is of no conversation that was read. Do the tables spell its id alike?")
    if "knowledge" in tables and len(catalogue):
        facts = warehouse.read("product_facts").filter(~pl.col("relation").is_in(["category", "brand"]))
        if facts.is_empty():
            warnings.append(
                "The knowledge graph has none of the products. Name their column as source.products.entity."
            )
    return warnings
