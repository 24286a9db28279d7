"""What campaigns and saved audiences have in common: each is a sealed folder, with one file that lists customers."""

from pathlib import Path

from ubp_platform.errors import UbpError
from ubp_platform.store.checksums import damaged_files, listed, seal
from ubp_platform.workspace import Workspace

ADVICE = "Restore it from a backup, or delete its folder."


def require_sound(file: Path) -> None:
    if damaged := damaged_files(file.parent, [file.name]):
        if Workspace(file.parents[2]).forgetting_file.exists():
            raise UbpError("A `ubp forget` is under way, or was cut short. Wait for it, or repeat it.")
        raise UbpError(f"{damaged[0]} is damaged. {ADVICE}")


def reseal(file: Path) -> None:
    """After it was changed on purpose. Any damage to the files beside it stays in sight."""
    seal(file.parent, {name: each for name, each in listed(file.parent).items() if name != file.name})
