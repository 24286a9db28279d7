"""A saved audience's record: its filters and any seeds. Its members are worked out anew for each version."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl

from ubp_platform.config.tasks import table_name
from ubp_platform.errors import UbpError
from ubp_platform.files import read_json, replacing, write_json
from ubp_platform.history.timeline import now
from ubp_platform.store.checksums import seal
from ubp_platform.store.records import require_sound
from ubp_platform.workspace import Workspace

FACTS_FILE, SEEDS_FILE = "audience.json", "seeds.parquet"
MAX_NAME_LENGTH = 40  # with a prefix and its suffix, its table's name fits in any database


@dataclass(frozen=True)
class SavedAudience:
    folder: Path  # it has the name of the audience's table

    @classmethod
    def named(cls, workspace: Workspace, name: str) -> "SavedAudience":
        if not (name.strip() and name.isprintable() and len(name) <= MAX_NAME_LENGTH):
            raise UbpError(f"An audience needs a name, of up to {MAX_NAME_LENGTH} characters.")
        return cls(workspace.audiences / table_name(name.strip(), "audience"))

    @classmethod
    def existing(cls, workspace: Workspace, name: str) -> "SavedAudience":
        if not (saved := cls.named(workspace, name)).folder.exists():
            known = ", ".join(each.facts["name"] for each in saved_audiences(workspace)) or "none yet"
            raise UbpError(f"There is no audience {name!r}. The audiences are: {known}.")
        return saved

    @cached_property
    def facts(self) -> dict[str, Any]:
        """`name`, `table`, `filters`, `has_seeds` and `saved_at`."""
        require_sound(self.folder / FACTS_FILE)
        return dict(read_json(self.folder / FACTS_FILE), table=self.folder.name)

    @cached_property
    def seeds(self) -> pl.Series | None:
        require_sound(self.folder / SEEDS_FILE)
        return (
            pl.read_parquet((self.folder / SEEDS_FILE).read_bytes())["client_id"] if self.facts["has_seeds"] else None
        )

    def write(self, name: str, filters: dict[str, Any], seeds: pl.Series | None) -> None:
        facts = {"name": name.strip(), "filters": filters, "has_seeds": seeds is not None}
        with replacing(self.folder) as draft:
            draft.mkdir()
            write_json(draft / FACTS_FILE, facts | {"saved_at": now().isoformat(timespec="seconds")})
            pl.DataFrame({"client_id": [] if seeds is None else seeds}, {"client_id": pl.String}).write_parquet(
                draft / SEEDS_FILE
            )
            seal(draft)

    def verify(self) -> None:
        """Reading checks both files."""
        _ = self.facts, self.seeds


def saved_audiences(workspace: Workspace) -> list[SavedAudience]:
    return list(map(SavedAudience, sorted(workspace.audiences.glob("[!.]*/"))))
