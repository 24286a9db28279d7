"""The one rule by which the models grow with the log, and the time limit that holds them back."""

import json
from bisect import bisect
from dataclasses import asdict, dataclass, replace
from math import ceil
from pathlib import Path
from typing import TypeVar

from ubp_platform.config.base import Section
from ubp_platform.config.models import Contrastive, Features, Multitask, PropensitySettings, StackSettings

FILE = "growth.json"
CUSTOMERS, EVENTS = 5_000, 50_000  # of a log of size 1
WORK_PER_MINUTE = 2_000_000  # in steps times (tokens + 16) times width: what two slow cores do
GPU_STEPS_PER_MINUTE = 1_000  # whatever their size, since a GPU mostly waits to be given its work
PER_SIZE = 10  # sizes go in tenths
WIDTH_STEP, MAX_TOKENS = 32, 64

# Each setting's value at size 1, and the power of the size by which it grows.
_SEQUENCE = {"width": (64, 1 / 5), "max_tokens": (4, 1 / 4)}
RULE: dict[type[Section], dict[str, tuple[int, float]]] = {
    Features: {"max_examples": (120_000, 1 / 2)},
    Contrastive: {"max_steps": (320, 1), "max_learned_ids": (12_000, 1 / 2), **_SEQUENCE},
    Multitask: {"max_steps": (100, 1), "max_learned_ids": (4_000, 1 / 2), **_SEQUENCE},
    PropensitySettings: {"max_steps": (240, 1 / 2)},
    StackSettings: {"max_steps": (80, 1 / 2)},
}
BROWSING_TOKENS = 3 / 4  # the power of `max_tokens` in a log with views or carts, where their order matters

Settings = TypeVar("Settings", bound=Section)


@dataclass(frozen=True)
class Growth:
    size: float = 1  # that the models are made for. Under 1, only the steps shrink
    has_browsing: bool = False
    log_size: float = 1  # larger than `size`, if `training.minutes` set that

    @classmethod
    def of(cls, customers: int, events: int, has_browsing: bool, minutes: float, has_gpu: bool) -> "Growth":
        """It reads no clock, so the same log and settings always give the same model."""
        wanted = round(PER_SIZE * max(1, min(customers / CUSTOMERS, events / EVENTS)))

        def taken(parts: int) -> float:
            growth = cls(parts / PER_SIZE, has_browsing)
            return growth.gpu_minutes if has_gpu else growth.minutes

        allowed = bisect(range(1, wanted + 1), minutes, key=taken)
        return cls(max(allowed, 1) / PER_SIZE, has_browsing, wanted / PER_SIZE)

    @classmethod
    def load(cls, folder: Path) -> "Growth":
        """A model of format 1 or 2 has no file, and is of size 1."""
        return cls(**json.loads((folder / FILE).read_text())) if (folder / FILE).exists() else cls()

    def save(self, folder: Path) -> None:
        (folder / FILE).write_text(json.dumps(asdict(self)))

    @property
    def is_held_back(self) -> bool:
        return self.size < self.log_size

    @property
    def notice(self) -> str:
        if not self.is_held_back:
            return f"The models grow with the log, and are of size {self.size:g}."
        free = replace(self, size=self.log_size)
        return (
            f"training.minutes held the models to size {self.size:g}, and this log could fill {self.log_size:g}. "
            f"That takes a setting of {ceil(free.minutes):,}, or {ceil(free.gpu_minutes):,} with a GPU."
        )

    @property
    def minutes(self) -> float:
        """Of the networks of a retrain, which fits them twice."""
        return 2 * sum(each.max_steps * (each.max_tokens + 16) * each.width for each in self._timed) / WORK_PER_MINUTE

    @property
    def gpu_minutes(self) -> float:
        return 2 * sum(each.max_steps for each in self._timed) / GPU_STEPS_PER_MINUTE

    @property
    def _timed(self) -> tuple[Contrastive, Multitask]:
        return self.applied(Contrastive()), self.applied(Multitask())

    def grown(self, value: int, power: float) -> int:
        return round(value * max(self.size, 1) ** power)

    def applied(self, settings: Settings) -> Settings:
        """With a value for each setting that the user has left to the rule."""
        rule = RULE.get(type(settings), {})
        values = {name: self._value(name, *rule[name]) for name in rule if not getattr(settings, name)}
        if isinstance(settings, Contrastive | Multitask) and not settings.feed_forward:
            values["feed_forward"] = 2 * values.get("width", settings.width)
        return settings.model_copy(update=values)

    def _value(self, name: str, value: int, power: float) -> int:
        if name == "max_steps":
            return max(1, round(self.grown(value, power) * min(self.size, 1)))
        if name == "max_tokens":
            return min(self.grown(value, BROWSING_TOKENS if self.has_browsing else power), MAX_TOKENS)
        if name == "width":
            return self.grown(value, power) // WIDTH_STEP * WIDTH_STEP
        return self.grown(value, power)
