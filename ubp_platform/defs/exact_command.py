"""What lets a bare `dagster` command work in a folder that has a `ubp.toml`.

`dagster asset materialize` finds code only through flags and the environment, so `ubp_platform_dagster.pth` calls
`supply` as Python starts. It only fills in what the user has not set.
"""

import os
import sys
from pathlib import Path

MODULE = "ubp_platform.definitions"
_LOCATION_FLAGS = (
    "-m",
    "-f",
    "-w",
    "--module-name",
    "--python-file",
    "--package-name",
    "--workspace",
    "--grpc",
    "--autoload",
)
_LOCATION_VARIABLES = ("DAGSTER_MODULE_NAME", "DAGSTER_PYTHON_FILE", "DAGSTER_PACKAGE_NAME")
_INSTANCE = """\
telemetry:
  enabled: false
nux:
  enabled: false
python_logs:
  python_log_level: INFO
"""


def supply() -> None:
    has_flag = any(argument.startswith(_LOCATION_FLAGS) for argument in sys.argv[1:])
    if not has_flag and not any(name in os.environ for name in _LOCATION_VARIABLES):
        os.environ["DAGSTER_MODULE_NAME"] = MODULE
    if "DAGSTER_HOME" not in os.environ:
        os.environ["DAGSTER_HOME"] = str(prepare_home(Path(os.environ.get("UBP_WORKSPACE", "workspace"))))


def prepare_home(workspace: Path) -> Path:
    """The folder in which Dagster keeps a workspace's run history."""
    home = workspace.resolve() / "dagster"
    home.mkdir(parents=True, exist_ok=True)
    settings = home / "dagster.yaml"
    if not settings.exists() or not settings.stat().st_size:
        settings.write_text(_INSTANCE)
    return home
