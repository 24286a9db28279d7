"""Every setting, with its default and its bounds."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from ubp_platform.config.base import Section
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
from ubp_platform.config.source import OwnTask, Source, Sql, Table


class Config(Section):
    preset: Literal["cpu", "paper"] = "cpu"
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    refit: bool = True
    source: Source = Source()
    time: Time = Time()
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

    def paths(self) -> list[Path]:
        """Where the user's tables are: files, folders and globs."""
        source = self.source
        tables: list[Table | None] = [*source.events, source.products, source.clients, source.embed]
        tables += [*source.features.values(), *(join for table in source.events for join in table.join)]
        tables += [source.client_aliases, source.product_aliases, *source.conversation_tables.values()]
        tables += [task.labels for task in self.tasks.values()]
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
