"""Universal Behavioral Profiles: one reusable vector for each customer of a shop.

profiles = ubp_platform.open("workspace")
profiles.predict("churn")
"""

from pathlib import Path
from typing import TYPE_CHECKING

from ubp_platform.errors import UbpError

if TYPE_CHECKING:
    from ubp_platform.api import Profiles
    from ubp_platform.api.conversations import Assistant

__all__ = ["UbpError", "open", "open_assistant"]


def open(workspace: str | Path = "workspace", config: str | Path | None = None) -> "Profiles":
    """The workspace's current version. `config` is where own tasks are declared: by default, `./ubp.toml`."""
    from ubp_platform.api import Profiles

    return Profiles(Path(workspace), Path(config) if config else None)


def open_assistant(
    workspace: str | Path = "workspace", config: str | Path | None = None, reply_model: str | None = None
) -> "Assistant":
    """The workspace's `ecr_model`, which needs no published version. `reply_model` names a Hugging Face model."""
    from ubp_platform.api.conversations import Assistant

    return Assistant(Path(workspace), Path(config) if config else None, reply_model)
