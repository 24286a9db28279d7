"""Every setting, with its default and its bounds."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from ubp_platform.config.base import Section
from ubp_platform.config.calendar import ShopCalendar
from ubp_platform.config.marketing import Marketing
from ubp_platform.config.models import (
    Buhs,
    Contrastive,
    Ecr,
    Features,
    Jepa4Rec,
    Multitask,
    Pisa,
    PropensitySettings,
    StackSettings,
    Time,
    TimeLimit,
    Velf,
)
from ubp_platform.config.operations import Checks, Compute, Output, Publish, Schedule, Tracking
from ubp_platform.config.source import Source, Sql, Table
from ubp_platform.config.tasks import Answer, Challenger, Nightly, OwnTask, table_name
from ubp_platform.schema import (
    AUDIENCE_SUFFIX,
    DELIVERED_TABLES,
    FORECAST,
    MARKETING_TABLES,
    PREDICTED_TASKS,
    SCORED_TASKS,
    VALUE_TASKS,
)


class Config(Section):
    preset: Literal["cpu", "paper"] = "cpu"
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    refit: bool = True
    source: Source = Source()
    time: Time = Time()
    calendar: ShopCalendar = ShopCalendar()
    training: TimeLimit = TimeLimit()
    features: Features = Features()
    contrastive: Contrastive = Contrastive()
    multitask: Multitask = Multitask()
    propensity: PropensitySettings = PropensitySettings()
    pisa: Pisa = Pisa()
    buhs: Buhs = Buhs()
    jepa4rec: Jepa4Rec = Jepa4Rec()
    velf: Velf = Velf()
    ecr: Ecr = Ecr()
    stack: StackSettings = StackSettings()
    checks: Checks = Checks()
    schedule: Schedule = Schedule()
    publish: Publish = Publish()
    outputs: dict[str, Output] = {}
    tracking: Tracking = Tracking()
    compute: Compute = Compute()
    sql: Sql = Sql()
    tasks: dict[str, OwnTask] = {}
    nightly: Nightly = Nightly()
    marketing: Marketing = Marketing()
    challengers: dict[str, Challenger] = {}

    @model_validator(mode="after")
    def _known_names(self) -> Self:
        tables = [*DELIVERED_TABLES, *self._possible_answers]
        if unknown := {name for name in self._named_tables if not name.endswith(AUDIENCE_SUFFIX)} - set(tables):
            listed = ", ".join(tables)
            raise ValueError(
                f"there is no table {min(unknown)}; the tables are {listed}, and NAME_audience for a saved one"
            )
        tasks = [*SCORED_TASKS, *(each.task for each in self.answers.values() if each.question == "predictions")]
        if unknown := {each.task for each in self.challengers.values()} - set(tasks):
            listed = ", ".join(map(str, tasks))
            raise ValueError(f"a challenger is for {min(unknown)}, and the tasks that the ledger follows are {listed}")
        return self

    @property
    def own_tasks(self) -> dict[str, OwnTask]:
        return {name: each for name, each in self.tasks.items() if name not in PREDICTED_TASKS}

    @property
    def answers(self) -> dict[str, Answer]:
        """The tables that each version publishes beyond the built-in ones."""
        possible = self._possible_answers
        wanted = {*map(table_name, self.tasks), "attributes", FORECAST, *MARKETING_TABLES, *self._named_tables}
        wanted |= {"segments"} if self.nightly.forecasts_segments else set()
        explained = (possible[name] for name in wanted & possible.keys() if possible[name].question == "reasons")
        wanted |= {table_name(each.task) for each in explained if each.task}
        return {name: answer for name, answer in possible.items() if name in wanted}

    @property
    def _possible_answers(self) -> dict[str, Answer]:
        others = ["next_order", "segments", "recommendations", "reasons", *MARKETING_TABLES]
        others += ["attributes"] * bool(self.source.attributes) + [FORECAST] * self.source.has_amounts
        return {name: Answer(name) for name in others} | {
            table_name(task, question): Answer(question, task)
            for task in (*VALUE_TASKS, *self.own_tasks)
            for question in ("predictions", "reasons")
        }

    @property
    def _named_tables(self) -> list[str]:
        return [*self.nightly.tables, *(name for output in self.outputs.values() for name in output.tables or ())]

    def paths(self) -> list[Path]:
        """Where the user's tables are: files, folders and globs."""
        source = self.source
        tables: list[Table | None] = [*source.events, source.products, source.clients, source.embed]
        tables += [*source.features.values(), *(join for table in source.events for join in table.join)]
        tables += [source.client_aliases, source.product_aliases, *source.conversation_tables.values()]
        tables += [*(task.labels for task in self.tasks.values()), *self.challengers.values(), self.marketing.opt_outs]
        places = [source.challenge, *(table.path for table in tables if table)]
        return [place for place in places if isinstance(place, Path)]

    def changed(self, **sections: Any) -> "Config":
        """A copy with some settings replaced, as in `changed(time={"horizon_days": 7})`."""
        return Config.model_validate(merge(self.model_dump(exclude_unset=True), sections))


def merge(below: dict[str, Any], above: dict[str, Any]) -> dict[str, Any]:
    merged = dict(below)
    for key, value in above.items():
        nested = isinstance(value, dict) and isinstance(below.get(key), dict)
        merged[key] = merge(below[key], value) if nested else value
    return merged
