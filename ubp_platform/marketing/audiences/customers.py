"""One row for each customer, with all that is known or predicted of them."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

import polars as pl

from ubp_platform.features.dataset import Dataset
from ubp_platform.tasks.population import standing

VALUE, NEXT_ORDER = "net_spend_predictions", "next_order"  # the tables that take a fit, unless they are nightly
MAX_CHOICES = 200


class Column(NamedTuple):
    title: str
    kind: Literal["chance", "money", "number", "choice"]
    group: Literal["score", "history", "attribute"]
    task: str | None = None  # the user's own, which gave it


BUILT_IN = {
    "churn": Column("Risk of going quiet", "chance", "score"),
    "value": Column("Expected spend", "money", "score"),
    "days_to_next_order": Column("Days to the next order", "number", "score"),
    "is_overdue": Column("Overdue for an order", "choice", "score"),
    "orders": Column("Orders so far", "number", "history"),
    "spend": Column("Spend so far", "money", "history"),
    "days_since_first": Column("Days since the first order", "number", "history"),
    "days_since_last": Column("Days since the last order", "number", "history"),
}
FITTED = {
    VALUE: {"value": "value", "value_low": "low", "value_high": "high"},
    NEXT_ORDER: {"days_to_next_order": "days", "is_overdue": "is_overdue"},
}
_TAKEN = {"client_id", "segment", "similarity", *BUILT_IN, *FITTED[VALUE]}


@dataclass(frozen=True)
class CustomerTable:
    rows: pl.DataFrame  # in the order of the vectors
    columns: dict[str, Column]
    client_index: pl.Series  # of each row

    @classmethod
    def of(cls, data: Dataset, snapshots: pl.DataFrame, churn: pl.DataFrame, tasks: dict[str, pl.DataFrame]) -> Self:
        """`tasks` has the predictions of the user's own."""
        history = pl.concat(standing(data, part) for part in data.history.chunks(snapshots))
        history = history if data.warehouse.config.source.has_amounts else history.drop("spend")
        rows = snapshots.select("client_id").join(
            churn.select("client_id", churn="probability"), "client_id", "left", maintain_order="left"
        )
        columns = {name: BUILT_IN[name] for name in ("churn", *history.columns)}
        rows = rows.hstack(history)
        for task, predicted in tasks.items():
            name, (scores, kind) = _free(task, "task", columns), _score(predicted)
            rows = rows.join(scores.rename({"score": name}), "client_id", "left", maintain_order="left")
            columns[name] = Column(_in_words(task), kind, "score", task)
        for values in data.attributes.at(snapshots["client_index"].to_numpy(), data.timeline.as_of):
            name, is_number = _free(values.name, "attribute", columns), values.dtype.is_numeric()
            rows = rows.with_columns(values.alias(name))
            columns[name] = Column(_in_words(values.name), "number" if is_number else "choice", "attribute")
        return cls(rows.rechunk(), columns, snapshots["client_index"])

    def of_group(self, group: str) -> dict[str, Column]:
        return {name: column for name, column in self.columns.items() if column.group == group}

    def choices(self, name: str) -> list[str]:
        """A column's commonest values, as a filter takes them."""
        counts = self.rows[name].drop_nulls().alias("value").value_counts()
        return counts.top_k(MAX_CHOICES, by="count")["value"].cast(pl.String).sort().to_list()

    def with_segments(self, clients: pl.DataFrame) -> Self:
        return self._joined(clients)

    def with_fitted(self, table: str, rows: pl.DataFrame) -> Self:
        return self._joined(rows.select("client_id", **FITTED[table]))

    def _joined(self, more: pl.DataFrame) -> Self:
        aligned = self.rows.select("client_id").join(more, "client_id", "left", maintain_order="left").drop("client_id")
        columns = {name: each for name, each in BUILT_IN.items() if name in (*self.columns, *more.columns)}
        return type(self)(self.rows.hstack(aligned.rechunk()), columns | self.columns, self.client_index)


def _score(predicted: pl.DataFrame) -> tuple[pl.DataFrame, Literal["chance", "number", "choice"]]:
    """A task with classes gives the likeliest."""
    if "value" in predicted.columns:
        return predicted.select("client_id", score="value"), "number"
    if predicted["label"].count():
        return predicted.group_by("client_id").agg(score=pl.col("label").get(pl.col("probability").arg_max())), "choice"
    return predicted.select("client_id", score="probability"), "chance"


def _free(name: str, suffix: str, columns: dict[str, Column]) -> str:
    """Polars would take a name such as `^a$` for a pattern."""
    is_taken = name in _TAKEN or name in columns or name == "*" or name.endswith("$")
    return _free(f"{name}_{suffix}", suffix, columns) if is_taken else name


def _in_words(name: str) -> str:
    return name[:1].upper() + name[1:].replace("_", " ")
