"""What makes `dagster asset materialize --select final_embedding` work as it stands, in a folder with a `ubp.toml`.

The command finds code only through flags and the environment, so `ubp_platform_dagster.pth` calls `supply` as Python
starts. And it builds only what is selected, so the selected asset has the others built by a child run.
"""

import os
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING
from uuid import uuid4

from ubp_platform.files import plain_path
from ubp_platform.schema import DAGSTER_COPY_MARK

if TYPE_CHECKING:
    import dagster as dg

MODULE = "ubp_platform.definitions"
PARENT_TAG, REFRESH_TAG = "ubp/parent_run", "ubp/refresh"
_LOCATION_FLAGS = re.compile(r"-[mfw]|--(module-name|python-file|package-name|workspace|grpc|autoload)")
_LOCATION_VARIABLES = ("DAGSTER_MODULE_NAME", "DAGSTER_PYTHON_FILE", "DAGSTER_PACKAGE_NAME")


def supply() -> None:
    """Fill in only what the user has not set."""
    has_flag = any(map(_LOCATION_FLAGS.match, sys.argv[1:]))
    if not has_flag and not any(name in os.environ for name in _LOCATION_VARIABLES):
        os.environ["DAGSTER_MODULE_NAME"] = MODULE
    if "DAGSTER_HOME" not in os.environ:
        os.environ["DAGSTER_HOME"] = str(prepare_home(Path(os.environ.get("UBP_WORKSPACE", "workspace"))))


def prepare_home(workspace: Path) -> Path:
    """The folder of a workspace's run history. It gets `./dagster.yaml` or else ours, unless the user has edited it."""
    home = workspace.resolve() / "dagster"
    home.mkdir(parents=True, exist_ok=True)
    own, used = Path("dagster.yaml"), home / "dagster.yaml"
    wanted = DAGSTER_COPY_MARK + (own if own.exists() else Path(__file__).with_name("dagster.yaml")).read_text("utf-8")
    found = used.read_text("utf-8") if used.exists() else ""
    if found != wanted and (not found or found.startswith(DAGSTER_COPY_MARK)):
        used.write_text(wanted, "utf-8")
    return plain_path(home)


def run_as_child(context: "dg.OpExecutionContext", asset: str, job: "dg.JobDefinition", selection: list[str]) -> None:
    """Build what `asset` needs, in this process and with the parent's settings. The parent links to the child."""
    import dagster as dg

    from ubp_platform.defs.messages import QUIET, failure_message, sent_to

    run_id = str(uuid4())
    context.log.info(f"The work is done by run {run_id}. Its progress follows here.")
    context.log_event(dg.AssetObservation(asset, metadata={"work_is_done_by": dg.MetadataValue.dagster_run(run_id)}))
    given = context.run.run_config.get("resources", {})
    with sent_to(context.log):
        result = job.execute_in_process(
            QUIET | {"resources": given},
            context.instance,
            raise_on_error=False,
            asset_selection=[dg.AssetKey(name) for name in selection],
            run_id=run_id,
            tags={PARENT_TAG: context.run_id, REFRESH_TAG: str(bool(context.resources.run.refreshed))},
        )
    if not result.success:
        raise dg.Failure(failure_message(result.all_events), {"run": dg.MetadataValue.dagster_run(run_id)}, False)
