"""An asset is a function that fills a folder, with its lineage and checks."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter
from importlib.metadata import version
from typing import Any, NamedTuple

from ubp_platform.defs.run import Run
from ubp_platform.errors import UbpError
from ubp_platform.files import digest
from ubp_platform.progress import Progress, log
from ubp_platform.schema import FINAL
from ubp_platform.store.cache import Metadata

RELEASE = version("ubp-platform")


class Verdict(NamedTuple):
    passed: bool
    message: str


class Check(NamedTuple):
    name: str
    description: str
    judge: Callable[[Run], Verdict]
    blocking: bool = True


@dataclass(frozen=True)
class Asset:
    """`write(run, out, **inputs)` fills the folder `out`. It is skipped while all that it depends on is unchanged."""

    name: str
    group: str
    description: str
    write: Callable[..., Metadata | None]
    inputs: dict[str, str]  # from a parameter of `write`, which gets a folder, to the asset whose folder that is
    reads: tuple[str, ...] = ()  # further inputs, which it finds through the run
    after: tuple[str, ...] = ()  # assets whose checks must pass first, but whose content does not matter
    settings: tuple[str, ...] = ()  # the sections that it depends on
    outside: Callable[[Run], Any] = lambda run: None  # what else it depends on, such as the source files
    code_version: str = "1"  # raise it when the same inputs would give another output
    checks: tuple[Check, ...] = ()
    kind: str = "python"
    stands_for_inputs: bool = False  # its readers read its inputs too, so its data version covers theirs
    is_training: bool = False  # a refresh does without it

    @property
    def sources(self) -> list[str]:
        return list(dict.fromkeys([*self.inputs.values(), *self.reads]))

    @property
    def upstream(self) -> list[str]:
        return list(dict.fromkeys([*self.sources, *self.after]))

    def input_versions(self, run: Run) -> dict[str, str]:
        return {name: run.cache.record(name).version for name in self.sources}

    def key(self, run: Run) -> str:
        """A digest of all that the output depends on."""
        settings = run.settings.model_dump(mode="json", include=set(self.settings))
        return digest(RELEASE, self.code_version, self.input_versions(run), settings, self.outside(run))

    def materialize(self, run: Run) -> Metadata:
        key = self.key(run)
        is_reused = run.cache.holds(self.name, key)
        if not is_reused:
            self._require_sound_inputs(run)
            log.debug(f"{self.name}: starting", extra={"progress": Progress(self.name, 0, None)})
            folders = {parameter: run.cache.folder(name) for parameter, name in self.inputs.items()}
            inputs = self.input_versions(run)
            run.cache.fill(self.name, key, inputs, lambda out: self.write(run, out, **folders), self.stands_for_inputs)
        metadata = run.cache.record(self.name).metadata
        outcome = "still valid" if is_reused else f"built in {metadata['seconds']} s"
        log.info(f"{self.name}: {outcome}", extra={"seconds": 0 if is_reused else metadata["seconds"]})
        return metadata | {"reused": is_reused}

    def _require_sound_inputs(self, run: Run) -> None:
        """They were not checked if this run left them out."""
        for name in self.sources:
            if damaged := run.cache.damaged_files(name):
                raise UbpError(f"{damaged[0]} is damaged. Materialize {FINAL} alone, which builds it again.")


Assets = dict[str, Asset]


def asset(group: str, **options: Any) -> Callable[[Callable[..., Metadata | None]], Asset]:
    """The function's name and docstring are the asset's, and its parameters after `run` and `out` are its inputs."""

    def decorate(write: Callable[..., Metadata | None]) -> Asset:
        inputs = {name: name for name in list(inspect.signature(write).parameters)[2:]}
        described: dict[str, Any] = {"name": write.__name__, "description": " ".join((write.__doc__ or "").split())}
        return Asset(group=group, write=write, inputs=inputs, **described | options)

    return decorate


def renamed(assets: Iterable[Asset], prefix: str) -> list[Asset]:
    """The same assets under new names, reading each other as before."""
    names = {each.name: prefix + each.name for each in assets}
    return [
        replace(
            each,
            name=names[each.name],
            inputs={parameter: names.get(name, name) for parameter, name in each.inputs.items()},
            reads=tuple(names.get(name, name) for name in each.reads),
        )
        for each in assets
    ]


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
