"""Whether one model's results have jumped since they were last published. It catches what no check of the data did."""

import polars as pl

from ubp_platform.schema import FINAL, PREDICTION_TABLES
from ubp_platform.store.version import Version
from ubp_platform.warehouse.engine import Warehouse

SAMPLED_CLIENTS, MIN_CLIENTS = 5_000, 30
# A large log's tables are compared by their first rows. Both nights have those in much the same order.
MAX_VECTORS, MAX_PREDICTIONS = 100_000, 10_000_000
MAX_MOVEMENT = 0.75  # where 1 is as far as from one customer's vector to another's
MAX_LEVEL_FACTOR = 3
_WRITTEN_ID = pl.col("client_id").cast(pl.String)  # one new id can turn them all from numbers into text


def vector_shifts(old: Version, today: Warehouse) -> list[str]:
    before = pl.scan_parquet(old.tables[FINAL], glob=False).filter("has_history").head(SAMPLED_CLIENTS)
    after = today.scan("stacked_embedding").head(MAX_VECTORS).with_columns(_WRITTEN_ID)
    both = before.with_columns(_WRITTEN_ID).join(after, "client_id").collect(engine="streaming")
    if len(both) < MIN_CLIENTS:
        return []
    published, new = both["embedding"].to_numpy(), both["embedding_right"].to_numpy()
    movement = float((((new - published) ** 2).mean(0).sum() / (2 * published.var(0).sum())) ** 0.5)
    if movement <= MAX_MOVEMENT:
        return []
    return [
        f"The vectors have jumped: a customer has moved {movement:.0%} of the usual distance between two customers."
    ]


def prediction_shifts(old: Version, today: Warehouse) -> list[str]:
    """Among the customers that both have."""
    found = []
    for table, task in PREDICTION_TABLES.items():
        chance = (1 - pl.col("probability") if task == "churn" else pl.col("probability")).cast(pl.Float64)
        tables = pl.scan_parquet(old.tables[table], glob=False), today.scan(table)
        published, new = (
            rows.head(MAX_PREDICTIONS).group_by("client_id").agg(chance=chance.sum()).with_columns(_WRITTEN_ID)
            for rows in tables
        )
        before, after = published.join(new, "client_id").drop("client_id").sum().collect(engine="streaming").row(0)
        # A count of a few says nothing, so each side gets some more.
        if not 1 / MAX_LEVEL_FACTOR < (after + MIN_CLIENTS) / (before + MIN_CLIENTS) < MAX_LEVEL_FACTOR:
            counted = "buyers" if task == "churn" else "purchases"
            found.append(
                f"The predictions have jumped: {task} expects {after:,.0f} {counted}, and expected {before:,.0f}."
            )
    return found
