"""The module that Dagster loads. `UBP_CONFIG` and `UBP_WORKSPACE` say where the settings and the workspace are."""

import os
from pathlib import Path

from ubp_platform.config.loader import load_config
from ubp_platform.orchestration.jobs import make_definitions
from ubp_platform.workspace import Workspace

_file = os.environ.get("UBP_CONFIG")
_workspace = Workspace(Path(os.environ.get("UBP_WORKSPACE", "workspace")).resolve())
defs = make_definitions(_workspace, lambda: load_config(Path(_file) if _file else None))
