"""The resource `settings`: `ubp.toml` and the environment, under whatever a run is given in the launchpad."""

from collections.abc import Callable
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import dagster as dg
from pydantic import BaseModel

from ubp_platform.config import Config
from ubp_platform.defs.messages import plain_failure

ReadSettings = Callable[[dict[str, Any]], Config]  # from a run's own settings to all of them


def settings_resource(read: ReadSettings) -> dg.ResourceDefinition:
    @dg.resource(_schema(Config), description="Any setting of ubp.toml, for this run alone.")
    def settings(context: dg.InitResourceContext) -> Config:
        with plain_failure():
            return read(context.resource_config)

    return settings


def _schema(kind: Any, name: str = "Settings") -> Any:
    """A setting's type as Dagster's. No field has a default, so that a run overrides only what it names."""
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is Annotated:
        return _schema(arguments[0], name)
    if origin in (Union, UnionType):
        kinds = [each for each in arguments if each is not NoneType]
        return dg.Noneable(_schema(kinds[0], name)) if len(kinds) == 1 else dg.Any
    if origin is Literal and isinstance(arguments[0], str):
        return dg.Enum(name, list(map(dg.EnumValue, arguments)))
    if origin is Literal:
        return int
    if origin in (list, tuple):
        return [_schema(arguments[0], name)]
    if origin is dict:
        return dg.Map(str, _schema(arguments[1], name))
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        fields = kind.model_fields.items()
        return dg.Shape(
            {
                key: dg.Field(_schema(field.annotation, f"{kind.__name__}_{key}"), is_required=False)
                for key, field in fields
            }
        )
    return kind if kind in (bool, int, float) else str  # dates and paths are written as text
