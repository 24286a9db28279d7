"""One small shop, and the means to export it in any shape."""

import json
import re
import tomllib
from pathlib import Path

import polars as pl
from support import figures_of, order_lines, ubp

LINES = order_lines()
TRUTH = figures_of(LINES)
ORDER = ["order_id", "customer_id", "ordered_at"]
ORDERS, ITEMS = LINES.select(ORDER).unique(maintain_order=True), LINES.drop("customer_id", "ordered_at")
IS_FIRST, ROW = pl.col("order_id").is_first_distinct(), pl.int_range(pl.len())
TOTAL = pl.col("price") * pl.col("quantity")
ORDER_TOTAL = TOTAL.sum().over("order_id")


def every(nth):
    """The lines of every nth order."""
    return pl.col("order_id") % nth == 0


def stacked(*parts):
    """Each order's rows stay together."""
    return pl.concat(parts, how="diagonal_relaxed").sort("order_id", maintain_order=True)


def nested(shape, lines=LINES):
    orders = lines.group_by(ORDER, maintain_order=True).agg(items=pl.struct("sku", "quantity", "price"))
    return [shape(order) for order in orders.to_dicts()]


def export(files):
    for name, rows in files.items():
        if name.endswith("jsonl"):
            Path(name).write_text("\n".join(json.dumps(row, default=str) for row in rows))
        elif isinstance(rows, list):
            Path(name).write_text(json.dumps({"orders": rows}, default=str))
        else:
            rows.write_parquet(name) if name.endswith("parquet") else rows.write_csv(name)
    return list(files)


def initialised(files):
    """The figures that `ubp init` ends with, and all that it said."""
    said = ubp("init", "--force", *export(files)).out
    found = re.findall(r"^(orders|lines|buyers|products|revenue) +([\d,.]*\d)", said, re.MULTILINE)
    return {name: float(figure.replace(",", "")) for name, figure in found}, said


def source():
    return tomllib.loads(Path("ubp.toml").read_text("utf-8"))["source"]


def rewrite(old, new):
    text = Path("ubp.toml").read_text("utf-8")
    assert old in text, text
    Path("ubp.toml").write_text(text.replace(old, new), "utf-8")


def configure(line):
    rewrite("[source]\n", f"[source]\n{line}\n")
