"""Reads the settings: a preset, under `ubp.toml`, under the environment (`UBP_SECTION__KEY`)."""

import tomllib
from functools import reduce
from pathlib import Path
from typing import Any, ClassVar

from pydantic import ValidationError
from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsConfigDict, SettingsError

from ubp_platform.config import Config, merge
from ubp_platform.errors import UbpError

_PAPER_TRAINING = {"epochs": 10, "max_steps": 1_000_000, "batch_size": 1024, "learning_rate": 1e-3}
_PAPER_SEQUENCE = {"heads": 8, "max_tokens": 64, "pool_baskets": False, "max_learned_ids": 200_000}
_PAPER = {
    "features": {"max_vocabulary": 200_000, "max_examples": 2_000_000},
    "contrastive": _PAPER_TRAINING
    | _PAPER_SEQUENCE
    | {"width": 512, "feed_forward": 2048, "temperature": 0.02, "time_bins": 256},
    "multitask": _PAPER_TRAINING
    | _PAPER_SEQUENCE
    | {"width": 256, "feed_forward": 1024, "experts": 4, "expert_width": 128},
    "stack": _PAPER_TRAINING | {"head_width": 2048, "head_layers": 3, "merged_only": True},
}


class _Environment(Config, BaseSettings):
    """Gives pydantic-settings the shape in which to read the environment."""

    model_config: ClassVar[SettingsConfigDict] = SettingsConfigDict(env_prefix="UBP_", env_nested_delimiter="__")


def load_config(file: Path | None = None, overrides: dict[str, Any] | None = None) -> Config:
    """Read `file`, or else `./ubp.toml` if there is one. `overrides` come from flags, and win."""
    path = file or Path("ubp.toml")
    try:
        written = tomllib.loads(path.read_text("utf-8-sig")) if file or path.exists() else {}
        environment = environment_settings()
    except (OSError, ValueError, SettingsError) as error:
        raise UbpError(f"Cannot read the settings in {path} and the environment: {error}") from error
    layers = [written, environment, overrides or {}]
    for index, layer in enumerate(layers[1:], 1):
        if {"demo", "challenge"} & set(layer.get("source", {})):
            # Naming another log replaces the one below, with its tables.
            layers[:index] = [{k: v for k, v in below.items() if k != "source"} for below in layers[:index]]
    settings = reduce(merge, layers)
    if settings.get("preset") == "paper":
        settings = merge(_PAPER, settings)
    try:
        return Config.model_validate(settings, context={"folder": path.resolve().parent})
    except ValidationError as error:
        problems = "\n".join(
            f"  {'.'.join(map(str, e['loc'])) or 'settings'}: {_plain(e['msg'])}" for e in error.errors()
        )
        raise UbpError(f"Wrong settings in {path} or the environment:\n{problems}") from error


def environment_settings() -> dict[str, Any]:
    return EnvSettingsSource(_Environment)()


def _plain(message: str) -> str:
    return message.replace("Extra inputs are not permitted", "no such setting").removeprefix("Value error, ")
