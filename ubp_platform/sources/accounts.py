"""An account of the money: the revenue, what was taken off it or left out, and the proof of the orders' own totals."""

from typing import Any

import polars as pl

from ubp_platform.schema import MALFORMED_REASONS
from ubp_platform.warehouse.engine import Warehouse

EXAMPLES = 3


def account_of_money(warehouse: Warehouse) -> dict[str, Any]:
    rows, reason = warehouse.read("money_counts"), pl.col("reject_reason")
    kept, left_out = rows.filter(reason.is_null()), rows.filter(~reason.is_in(MALFORMED_REASONS))
    has_money = kept["worth"].count() > 0

    def total(column: str, *conditions: pl.Expr) -> float | None:
        return round(float(kept.filter(True, *conditions)[column].sum()), 2) + 0.0 if has_money else None

    kind = pl.col("event_type")
    currencies = kept.drop_nulls("currency").group_by("currency").agg(pl.sum("rows"))
    return {
        "revenue": total("worth"),
        "returned": (returned := total("worth", kind == "return")) and -returned,
        "adjusted": total("worth", kind == "adjustment"),
        "discounted": total("discounted", kind == "purchase"),
        "refunded": total("refunded"),
        "is_at_list_prices": has_money and not kept["priced"].sum(),
        "rejected_value": dict(sorted(left_out.group_by(reason).agg(pl.sum("worth").round(2)).rows())),
        "currencies": dict(currencies.sort("rows", "currency", descending=True).rows()),
        "gaps": _gaps(kept.filter(kind == "purchase")) if has_money else {},
        "reconciled": _reconciled(warehouse.scan("netted_orders")) if "netted_orders" in warehouse.models else None,
        "unknown_statuses": _unknown_statuses(warehouse.scan("rejects")),
    }


def _gaps(purchases: pl.DataFrame) -> dict[str, dict[str, Any]]:
    """For a price and a quantity that some purchases lack: how many, where, and the share of the revenue in doubt."""
    usual_quantity = purchases["units"].sum() / max(int(purchases["with_quantity"].sum()), 1) or 1
    found = {}
    for name, loss in {"price": 1, "quantity": abs(float(usual_quantity) - 1)}.items():
        lacking = purchases.filter(pl.col(f"without_{name}") > 0).sort(f"without_{name}", descending=True)
        if len(lacking) and loss:
            lines = int(lacking[f"without_{name}"].sum())
            where = f"{lacking['source_file'][0]}, row {lacking[f'first_without_{name}'][0]}"
            found[name] = {"lines": lines, "example": where, "share": loss * lines / int(purchases["rows"].sum())}
    return found


def _reconciled(orders: pl.LazyFrame) -> dict[str, Any] | None:
    """None if no order states a total."""
    stated, difference = orders.drop_nulls("agrees"), (pl.col("stated") - pl.col("expected")).abs()
    in_doubt = difference.filter(~pl.col("agrees")).sum() / pl.max_horizontal("stated", "expected").sum()
    found = (
        stated.select(orders=pl.len(), agree=pl.sum("agrees"), share=in_doubt.fill_nan(0)).collect().row(0, named=True)
    )
    worst = stated.filter(~pl.col("agrees")).sort(difference, "source_row", descending=[True, False]).head(EXAMPLES)
    examples = [
        f"  {file}, row {row}: the order's total is {total:,.2f}, and its lines come to {lines:,.2f}"
        for file, row, total, lines in worst.select("source_file", "source_row", "stated", "expected").collect().rows()
    ]
    return found | {"examples": examples} if found["orders"] else None


def _unknown_statuses(rejects: pl.LazyFrame) -> dict[str, int]:
    return dict(sorted(rejects.filter(reason="unknown_status").group_by("value").len().collect().rows()))
