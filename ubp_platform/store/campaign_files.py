"""A campaign's record: a folder with its facts, its members and their checksums. Only `ubp forget` changes it."""

import re
from dataclasses import dataclass
from datetime import UTC, date, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl

from ubp_platform.errors import UbpError, if_damaged
from ubp_platform.files import creating, read_json, write_json
from ubp_platform.history.timeline import window_end
from ubp_platform.store.checksums import CHECKSUM_FILE, seal
from ubp_platform.store.records import ADVICE, require_sound
from ubp_platform.workspace import Workspace

FACTS_FILE, MEMBERS_FILE = "campaign.json", "members.parquet"
CONTROL, ONLY_OFFER = "control", "mailing"
# A campaign that was made with no offers, as all those of format 2 were.
PLAIN: dict[str, Any] = {"offers": {ONLY_OFFER: {"cost": 0.0, "share": 0.0}}, "margin": None, "differences": []}


@dataclass(frozen=True)
class Record:
    folder: Path

    @classmethod
    def named(cls, workspace: Workspace, name: str) -> "Record":
        if not re.fullmatch(r"\w[\w-]{0,59}", name):
            raise UbpError(f"A campaign's name is up to 60 letters, digits, '-' and '_', and {name!r} is not.")
        return cls(workspace.campaigns / name)

    @classmethod
    def existing(cls, workspace: Workspace, name: str) -> "Record":
        if not (record := cls.named(workspace, name)).folder.exists():
            known = ", ".join(each.facts["name"] for each in by_start(records(workspace))) or "none yet"
            raise UbpError(f"There is no campaign {name}. The campaigns are: {known}.")
        record.verify()
        return record

    @cached_property
    def facts(self) -> dict[str, Any]:
        with if_damaged(file := self.folder / FACTS_FILE, ADVICE):
            facts = read_json(file)
            filled = PLAIN | {"last_start": facts["start"]} | facts
        if "offers" in facts or (self.folder / CHECKSUM_FILE).exists():
            require_sound(self.folder / FACTS_FILE)
        return dict(filled)

    @cached_property
    def members(self) -> pl.DataFrame:
        """`client_id`, `group`, `offer` and `start`; and what was known of each at the start."""
        if (self.folder / CHECKSUM_FILE).exists():
            require_sound(self.folder / MEMBERS_FILE)
        usual = {"offer": pl.when(group="mailed").then(pl.lit(ONLY_OFFER)), "start": pl.lit(self.start)}
        with if_damaged(file := self.folder / MEMBERS_FILE, ADVICE):
            rows = pl.read_parquet(file.read_bytes())
        return rows.with_columns(**{name: each for name, each in usual.items() if name not in rows.columns})

    @property
    def start(self) -> date:
        return date.fromisoformat(self.facts["start"])

    @property
    def end(self) -> date:
        """The day after its last."""
        return window_end(date.fromisoformat(self.facts["last_start"]), self.facts["horizon_days"])

    def overlaps(self, start: date, end: date) -> bool:
        return self.start < end and start < self.end

    def write(self, facts: dict[str, Any], members: pl.DataFrame) -> None:
        """If another process has just made it, that one stands."""
        with creating(self.folder) as draft:
            draft.mkdir()
            write_json(draft / FACTS_FILE, facts | {"created_at": datetime.now(UTC).isoformat(timespec="seconds")})
            members.write_parquet(draft / MEMBERS_FILE)
            seal(draft)

    def verify(self) -> None:
        """Reading checks both files."""
        _ = self.facts, self.members


def records(workspace: Workspace) -> list[Record]:
    return [Record(folder) for folder in sorted(workspace.campaigns.glob("[!.]*/")) if any(folder.iterdir())]


def by_start(found: list[Record]) -> list[Record]:
    return sorted(found, key=lambda each: each.start)
