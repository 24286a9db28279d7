"""What the sections of the settings are made of."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any, Self
from zoneinfo import available_timezones

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationInfo, field_validator


def _beside_config(path: Path, info: ValidationInfo) -> Path:
    return (info.context or {}).get("folder", Path.cwd()) / path.expanduser()


def _path_or_address(place: str | Path, info: ValidationInfo) -> str | Path:
    """An address stays text, and keeps its `${NAME}`s: only a connection ever sees their values."""
    if isinstance(place, Path):
        return _beside_config(place, info)
    if place.startswith("sqlite:///"):
        return _beside_config(Path(place.removeprefix("sqlite:///")), info)
    if info.context and _may_hold_password(place):  # only what the user gives is judged: stored settings always open
        raise ValueError(
            "the address holds a password, or is malformed. Put a password in an environment variable, and write "
            "${NAME} for it, as in postgresql://user:${DB_PASSWORD}@host/shop"
        )
    return place if re.match(r"\$\{\w+\}|[a-z][\w+]+://", place) else _beside_config(Path(place), info)


def _may_hold_password(place: str) -> bool:
    variable = "65535"  # what stands for a `${NAME}` must pass as a port too
    address = re.sub(r"\$\{\w+\}", variable, place)
    if re.search(rf"(?i)(password|passwd|pwd|secret|token)\s*=(?!{variable}\b)", address):
        return True
    if "://" not in address:
        return False
    import sqlalchemy as sa

    try:
        return sa.make_url(address).password not in (None, "", variable)
    except (sa.exc.ArgumentError, ValueError):
        return True


def _known_zone(name: str) -> str:
    if name != "UTC" and name not in available_timezones():
        raise ValueError(f"'{name}' is not a time zone; use a name such as Europe/London")
    return name


UserPath = Annotated[Path, AfterValidator(_beside_config)]
Place = Annotated[str | Path, AfterValidator(_path_or_address)]
Zone = Annotated[str, AfterValidator(_known_zone)]
Share = Annotated[float, Field(ge=0, le=1)]
TableName = Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]*$")]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, validate_default=True, hide_input_in_errors=True)

    @field_validator("*", mode="before")
    @classmethod
    def _no_truth_for_a_number(cls, value: Any, info: ValidationInfo) -> Any:
        if isinstance(value, bool) and cls.model_fields[str(info.field_name)].annotation in (int, float):
            raise ValueError("it takes a number, not true or false")
        return value

    def only(self, names: Collection[str]) -> Self:
        """A copy that lacks all but the named settings. A name may be dotted, as `source.timezone` is."""
        copy = self.model_copy()
        for name in type(self).model_fields.keys() - set(names):
            if inner := [each.partition(".")[2] for each in names if each.startswith(f"{name}.")]:
                vars(copy)[name] = getattr(self, name).only(inner)
            else:
                del vars(copy)[name]
        return copy
