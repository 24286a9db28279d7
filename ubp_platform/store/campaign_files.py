"""Reading a campaign's two files."""

from pathlib import Path
from typing import Any

import polars as pl

from ubp_platform.errors import if_damaged
from ubp_platform.files import read_json

FACTS_FILE, MEMBERS_FILE = "campaign.json", "members.parquet"
_ADVICE = "Restore it from a backup, or delete that campaign's folder."


def read_facts(file: Path) -> dict[str, Any]:
    with if_damaged(file, _ADVICE):
        return dict(read_json(file))


def read_members(file: Path) -> pl.DataFrame:
    with if_damaged(file, _ADVICE):
        return pl.read_parquet(file.read_bytes())
