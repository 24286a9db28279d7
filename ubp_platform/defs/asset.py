"""An asset is a function that fills a folder. It gets what it declares and nothing else, so its key misses no input."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar, cast

from ubp_platform.cluster import Cluster
from ubp_platform.config import Config
from ubp_platform.config.source import Table
from ubp_platform.errors import UbpError
from ubp_platform.files import digest
from ubp_platform.schema import FINAL
from ubp_platform.store.cache import AssetOutput, Metadata
from ubp_platform.tracking import Tracker
from ubp_platform.warehouse.engine import Warehouse

# What a function may ask for by name, other than assets. `run.py` says what each is.
OUTSIDE = (
    "source_files",
    "forgotten",
    "days_ended",
    "previous",
    "published",
    "refreshed",
    "baseline",
    "ledger",
    "segment_centres",
    "campaign_records",
    "audience_records",
)
Value = TypeVar("Value")


class Verdict(NamedTuple):
    passed: bool
    message: str


class Check(NamedTuple):
    """`judge` gets its asset's output. By name it may ask for any of the asset's inputs, and for all the `settings`."""

    name: str
    description: str
    judge: Callable[..., Verdict]
    blocking: bool = True


@dataclass(frozen=True)
class Step:
    """What an asset's function has besides its named inputs."""

    name: str
    key: str
    out: Path  # the folder to fill
    settings: Config  # it lacks those that the asset does not declare
    inputs: dict[str, AssetOutput]
    warehouse: Warehouse  # its tables are the inputs
    cluster: Cluster
    tracker: Tracker
    memory: dict[str, Any]

    def __getstate__(self) -> dict[str, Any]:
        """A Ray worker loads for itself what it needs."""
        return vars(self) | {"memory": {}}

    def cached(self, load: Callable[[], Value], *inputs: str) -> Value:
        """What `load` makes of some inputs. The latest is kept, since the next step often makes the same."""
        key = digest(load.__qualname__, {name: self.inputs[name].version for name in inputs})
        if key not in self.memory:
            self.memory.clear()
            self.memory[key] = load()
        return cast(Value, self.memory[key])


@dataclass(frozen=True)
class Asset:
    name: str
    group: str
    description: str
    write: Callable[..., Metadata | None]
    takes: tuple[str, ...]  # the parameters of `write` after the step: assets, and what is `OUTSIDE`
    reads: tuple[str, ...] = ()  # further assets, which it finds in the step
    after: tuple[str, ...] = ()  # assets whose checks must pass first, but which it cannot read
    settings: tuple[str, ...] = ()  # sections or dotted keys. All get `compute` and the time zone
    files: tuple[Table, ...] = ()  # the user's tables that it reads beside the source
    code_version: str = "1"  # raise it when the same inputs would give another output
    checks: tuple[Check, ...] = ()
    kind: str = "python"
    passes_on: bool = False  # whether its readers get its inputs and settings too. Its data version then covers them
    is_training: bool = False  # a refresh does without it
    fit: Literal["backtest", "final"] | None = None  # that it is a step of
    needs_all_cores: bool = False  # it goes after the other steps that are ready, which gives the final fit time to end
    is_optional: bool = False  # a version is published without it if it fails, and any run that publishes builds it

    @property
    def inputs(self) -> list[str]:
        return list(dict.fromkeys([*(name for name in self.takes if name not in OUTSIDE), *self.reads]))

    @property
    def upstream(self) -> list[str]:
        return list(dict.fromkeys([*self.inputs, *self.after]))


Assets = dict[str, Asset]


def asset(group: str, **options: Any) -> Callable[[Callable[..., Metadata | None]], Asset]:
    """By default, the function's name and docstring are the asset's."""

    def decorate(write: Callable[..., Metadata | None]) -> Asset:
        function = write.func if isinstance(write, partial) else write
        described: dict[str, Any] = {
            "name": function.__name__,
            "description": " ".join((function.__doc__ or "").split()),
        }
        return Asset(group=group, write=write, takes=parameters(write), **described | options)

    return decorate


def parameters(function: Callable[..., object]) -> tuple[str, ...]:
    """Those after the first that have no default."""
    later = list(inspect.signature(function).parameters.values())[1:]
    return tuple(each.name for each in later if each.default is each.empty)


def with_upstream(names: Iterable[str], assets: Assets) -> list[str]:
    found = set(names)
    while more := {each for name in found for each in assets[name].upstream if each in assets} - found:
        found |= more
    return [name for name in assets if name in found]


def with_sound_lineage(listed: list[Asset]) -> Assets:
    """By name, each after those that it reads. A user's SQL can break that."""
    assets = {each.name: each for each in listed}
    for each in listed:
        if assets[each.name] is not each or each.name == FINAL:
            raise UbpError(f"{each.name} is the name of a built-in asset. Give your model or table another.")
        if unknown := [name for name in each.upstream if name not in assets]:
            raise UbpError(
                f"The model {each.name} has ref('{unknown[0]}'), but no such table is built before publishing."
            )
    try:
        order = TopologicalSorter({name: each.upstream for name, each in assets.items()}).static_order()
        return {name: assets[name] for name in order}
    except CycleError as error:
        raise UbpError(f"The SQL models refer to each other in a circle: {' -> '.join(error.args[1])}.") from error
