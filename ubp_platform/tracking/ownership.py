"""Whose a registered model is, on an MLflow server that several workspaces share."""

import socket
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from ubp_platform.config.operations import Tracking
from ubp_platform.progress import log
from ubp_platform.tracking.connection import every
from ubp_platform.workspace import ID_FILE, Workspace

if TYPE_CHECKING:
    from mlflow import MlflowClient

WORKSPACE_TAG, _PLACE_TAG = "ubp_workspace", "ubp_workspace_place"


def own_model_name(client: "MlflowClient", workspace: Workspace, settings: Tracking) -> str:
    """The name belongs to the first workspace that publishes under it, also once that is moved, or made anew."""
    wanted, place = settings.experiment, f"{socket.gethostname()}:{workspace.home.resolve()}"
    # A workspace's own store goes with it wherever it is copied.
    models = every(client.search_registered_models)
    tags: dict[str, dict[str, str]] = {each.name: each.tags if settings.uri else {} for each in models}
    for each in tags.values():
        if each.get(WORKSPACE_TAG) == workspace.id and _is_copy(workspace, of=each.get(_PLACE_TAG, "")):
            workspace.renew_id()
    owner, name = tags.get(wanted, {}), wanted
    if owner.get(WORKSPACE_TAG, workspace.id) != workspace.id and owner.get(_PLACE_TAG) != place:
        name = f"{wanted}-{workspace.id[:8]}"
        log.warning(
            f"In MLflow, the model {wanted} is that of the workspace at {owner.get(_PLACE_TAG)}, so this one's is "
            f"{name}. Choose a name with tracking.experiment, or take that over by deleting its tag {WORKSPACE_TAG}."
        )
    if name not in tags:
        client.create_registered_model(name)
    if settings.uri:
        client.set_registered_model_tag(name, _PLACE_TAG, place)
        client.set_registered_model_tag(name, WORKSPACE_TAG, workspace.id)
    return name


def _is_copy(workspace: Workspace, of: str) -> bool:
    original = Path(of.partition(":")[2])
    with suppress(OSError):
        return original != workspace.home.resolve() and (original / ID_FILE).read_text() == workspace.id
    return False
