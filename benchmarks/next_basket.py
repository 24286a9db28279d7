"""`ubp recommend` on Ta-Feng as "A Next Basket Recommendation Reality Check" (Li et al., TOIS 2023) prepares it."""

from datetime import date
from typing import Any

import polars as pl

from benchmarks.logs import Log

K, DAYS_APART, TODAY = 10, 14, date(2020, 1, 1)
SETTINGS = f"""
[[source.events]]
path = "baskets.parquet"
client_id = "user_id"
timestamp = "day"
product_id = "product_id"

[time]
as_of = {TODAY}

[checks]
metric_floors = false  # everyone buys in every window, so churn cannot be scored
"""


def next_basket(log: Log) -> dict[str, Any]:
    """The baskets have no dates. Each customer's last known one is put on the same day, and the others before it."""
    lines = pl.read_parquet(log.folder / "nbr_tafeng.parquet")
    past, future = (lines.filter(split=name) for name in ("history", "future"))
    baskets_since = pl.col("order_number").max().over("user_id") - pl.col("order_number")
    dated = past.with_columns(day=TODAY - pl.duration(days=1 + DAYS_APART * baskets_since))
    dated.select("user_id", "day", "product_id").write_parquet(log.folder / "baskets.parquet")
    (log.folder / "ubp.toml").write_text(SETTINGS)
    log.run("ubp", "run")
    log.run("ubp", "recommend", "-k", K, "--out", "lists.parquet")
    ours = pl.read_parquet(log.folder / "lists.parquet").select(pl.col("client_id").alias("user_id"), "product_id")

    everyone = past["product_id"].value_counts(name="sales").sort("sales", "product_id", descending=True)
    popular = past.select("user_id").unique().join(everyone.head(K), how="cross")
    own = past.group_by("user_id", "product_id").len().join(everyone, "product_id")
    own_first = pl.concat([own, popular], how="diagonal").sort(
        "len", "sales", "product_id", descending=True, nulls_last=True
    )
    own_first = (
        own_first.unique(["user_id", "product_id"], keep="first", maintain_order=True).group_by("user_id").head(K)
    )
    lists = {"ubp recommend": ours.cast(pl.Int64), "own most bought, then popular": own_first, "popular": popular}
    return {"customers": future["user_id"].n_unique()} | {name: _recall(each, future) for name, each in lists.items()}


def _recall(lists: pl.DataFrame, future: pl.DataFrame) -> float:
    listed = lists.select("user_id", "product_id", is_listed=True)
    found = future.join(listed, ["user_id", "product_id"], "left").fill_null(False)
    return float(found.group_by("user_id").agg(pl.col("is_listed").mean()).select(pl.col("is_listed").mean()).item())
