"""The module that Dagster loads. `UBP_CONFIG` and `UBP_WORKSPACE` say where the settings and the workspace are."""

import os
from functools import partial
from pathlib import Path

from ubp_platform.config import Config
from ubp_platform.config.loader import load_config
from ubp_platform.defs import last_schedule
from ubp_platform.defs.project import make_definitions
from ubp_platform.defs.withdrawn import withdrawn_assets
from ubp_platform.errors import UbpError
from ubp_platform.workspace import Workspace

_file = os.environ.get("UBP_CONFIG")
_read = partial(load_config, Path(_file) if _file else None)
_workspace = Workspace(Path(os.environ.get("UBP_WORKSPACE", "workspace")).resolve())
try:
    _settings = _read()
    defs = make_definitions(_workspace, _settings, _read, withdrawn=withdrawn_assets(_settings.answers))
    last_schedule.remember(_workspace, _settings.schedule)
except UbpError as _mistake:
    # Failing to load would show a traceback. With the default graph, each run fails with the one message instead.
    _schedule = last_schedule.salvage(_workspace, Path(_file or "ubp.toml"))
    defs = make_definitions(_workspace, Config(schedule=_schedule), _read, str(_mistake), withdrawn_assets([]))
