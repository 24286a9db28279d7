"""The settings that say what to ask of the data each night, and whom to compare the answers with."""

import re
import zlib
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import ConfigDict, Field, PositiveInt, model_validator

from ubp_platform.config.base import Section
from ubp_platform.config.source import Table, TableOrPath
from ubp_platform.schema import FORECAST_DAYS, MAX_FORECAST_DAYS, VALUE_HORIZON_DAYS

Expression = Annotated[str, Field(min_length=1, max_length=100_000)]


class OwnTask(Section):
    """Either a file of labels, or what to work out from the events."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    horizon_days: PositiveInt | None = None
    target: Expression | None = None
    where: Expression | None = None
    among: Expression | None = None
    labels: TableOrPath | None = None
    kind: Literal["binary", "multiclass", "numeric"] | None = None
    # The rest is shorthand.
    who: Literal["buyers", "all"] = "buyers"
    active_within_days: PositiveInt | None = None
    event: str = "purchase"
    products: list[str] = []
    categories: list[str] = []
    measure: Literal["any", "count", "amount"] = "any"

    @model_validator(mode="after")
    def _one_definition(self) -> Self:
        declared = set(self.model_dump(exclude={"horizon_days", "among", "labels", "kind"}, exclude_defaults=True))
        if self.labels and declared:
            raise ValueError(f"a task with a labels file takes no {', '.join(sorted(declared))}")
        if {"target", "measure"} <= declared:
            raise ValueError("give only one of target and measure")
        return self


CHURN = OwnTask(target="count(*) = 0")  # for any horizon. For the usual one, it has a model of its own


class Nightly(Section):
    """Further answers that each version publishes, beside those that an output names."""

    tables: list[str] = []
    value_horizon_days: PositiveInt = VALUE_HORIZON_DAYS
    forecast_horizon_days: Annotated[int, Field(gt=0, le=MAX_FORECAST_DAYS)] = FORECAST_DAYS
    forecast_by: list[str] = ["week"]
    segments: PositiveInt = 6
    recommendations: PositiveInt = 10
    reasons: PositiveInt = 3

    @property
    def forecasts_segments(self) -> bool:
        return "segment" in map(str.lower, self.forecast_by)


class Answer(NamedTuple):
    """What a nightly table holds."""

    question: str  # `predictions` or `reasons` of a task, or the table's own name
    task: str | None = None


def table_name(task: str, question: str = "predictions") -> str:
    """A task may be called anything, and an asset or a table may not."""
    plain = re.sub(r"[^a-z0-9_]+", "_", task.lower())
    if not (task.isascii() and plain[:1].isalpha()):
        plain = f"task_{zlib.crc32(task.encode()):08x}"
    return f"{plain}_{question}"


class Challenger(Table):
    """Somebody else's dated scores for a task."""

    task: str
    client_id: str = "client_id"
    timestamp: str = "as_of"
    score: str = "score"
    label_column: str | None = None  # the product, category or class, where the task has several
    lower_is_likelier: bool = False
