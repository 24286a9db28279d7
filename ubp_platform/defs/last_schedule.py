"""The schedule to keep to while the settings have a mistake, so that the night's run still starts, fails and alerts."""

import os
import re
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Any

from ubp_platform.config.loader import environment_settings
from ubp_platform.config.operations import Schedule
from ubp_platform.defs.schedules import require_cron
from ubp_platform.errors import UbpError
from ubp_platform.files import read_json, replacing
from ubp_platform.workspace import Workspace


def remember(workspace: Workspace, schedule: Schedule) -> None:
    """Several of Dagster's processes may do so at once, and it is enough that one succeeds."""
    if _remembered(workspace) != schedule.model_dump():
        with suppress(OSError), replacing(workspace.schedule_file) as draft:
            draft.touch(0o600)  # a webhook's address is often a secret
            draft.write_text(schedule.model_dump_json(), "utf-8")


def salvage(workspace: Workspace, file: Path) -> Schedule:
    """Each setting under `[schedule]` that is right, over those that were last loaded without a mistake."""
    found: dict[str, Any] = {}
    for layer in (_remembered(workspace), _written(file), _in_environment()):
        for key, value in layer.items():
            with suppress(ValueError, UbpError):
                tried = Schedule.model_validate(found | {key: value})
                require_cron(tried.refresh)
                require_cron(tried.retrain)
                found[key] = value
    return Schedule.model_validate(found)


def _remembered(workspace: Workspace) -> dict[str, Any]:
    with suppress(OSError, ValueError):
        return dict(read_json(workspace.schedule_file))
    return {}


def _written(file: Path) -> dict[str, Any]:
    """Line by line, since the file as a whole may not be TOML."""
    text = file.read_text("utf-8-sig", "replace") if os.access(file, os.R_OK) else ""
    found: dict[str, Any] = {}
    for section in re.findall(r"(?ms)^\s*\[schedule\].*?(?=^\s*\[|\Z)", text):
        for line in section.strip().splitlines()[1:]:
            with suppress(ValueError):
                found |= tomllib.loads(line)
    return found


def _in_environment() -> dict[str, Any]:
    with suppress(ValueError):
        return dict(environment_settings().get("schedule", {}))
    return {}
