"""Campaigns: a list is split at random into a mailed group and a control group, which are later compared."""

import re
from dataclasses import dataclass
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from ubp_platform.errors import UbpError
from ubp_platform.files import digest, replacing, write_json
from ubp_platform.history.timeline import DAY, window_end
from ubp_platform.schema import ORDER_EVENTS
from ubp_platform.sources.aliases import published_customers
from ubp_platform.sources.quality import missing_days
from ubp_platform.store.campaign_files import FACTS_FILE, MEMBERS_FILE, read_facts, read_members
from ubp_platform.warehouse.engine import Warehouse
from ubp_platform.workspace import Workspace

MIN_GROUP = 10
MIN_RATE = 0.01  # assumed where next to nobody is expected to buy
RANKING_COLUMNS = ("probability", "value", "similarity", "score")


@dataclass(frozen=True)
class Campaign:
    facts: dict[str, Any]
    members: pl.DataFrame
    """`client_id`, and `group`: "mailed" or "control"."""
    mailing: pl.DataFrame
    """The list's own rows, for the mailed group alone."""


def best_of(rows: pl.DataFrame, top: int) -> pl.DataFrame:
    """The rows of the first customers, by the list's score if it has one, and else in its own order."""
    ranked = rows
    if column := next((name for name in RANKING_COLUMNS if name in rows.columns), None):
        scores = rows[column].cast(pl.String).str.replace(",", ".").cast(pl.Float64, strict=False)
        if scores.has_nulls():
            raise UbpError(f"The list is ranked by its column {column}, in which every cell must be a number.")
        ranked = rows.sort(scores, descending=True, maintain_order=True)
    return ranked.filter(pl.col("client_id").is_in(ranked["client_id"].unique(maintain_order=True).head(top).implode()))


def split(client_ids: pl.Series, control_share: float, seed: object) -> pl.DataFrame:
    """The same customers and seed give the same groups, in whatever order they are listed."""
    ids = client_ids.cast(pl.String).unique().sort()
    if not 0 < control_share < 1:
        raise UbpError(f"The control share must be between 0 and 1, such as 0.2, and not {control_share}.")
    if min(size := round(len(ids) * control_share), len(ids) - size) < MIN_GROUP:
        raise UbpError(
            f"Of {len(ids):,} customers, {size:,} would be in the control group and {len(ids) - size:,} be mailed. "
            f"Each group needs at least {MIN_GROUP}."
        )
    is_control = np.random.default_rng(int(digest(seed), 16)).permutation(len(ids)) < size
    return pl.DataFrame({"client_id": ids, "group": np.where(is_control, "control", "mailed")})


def plan(members: pl.DataFrame, churn: pl.DataFrame, horizons: float) -> dict[str, float]:
    """The groups' sizes, and the lift that they can detect. The campaign lasts for so many of churn's horizons."""
    from ubp_platform.marketing.lift import detectable_lift

    known = members.join(churn.cast({"client_id": pl.String}), "client_id", "left")
    rate = float(np.clip(1 - (known["probability"].fill_null(1).to_numpy() ** horizons).mean(), MIN_RATE, 1 - MIN_RATE))
    sizes = {group: len(members.filter(group=group)) for group in ("mailed", "control")}
    return sizes | {"expected_rate": rate, "detectable_lift": detectable_lift(rate, **sizes)}


def record(workspace: Workspace, facts: dict[str, Any], members: pl.DataFrame, asked: list[str]) -> dict[str, Any]:
    """A campaign is never changed. Making it again, with the same groups and `asked` facts, returns the first."""
    folder = _folder(workspace, facts["name"])
    if not folder.exists():
        with replacing(folder) as draft:
            draft.mkdir()
            write_json(draft / FACTS_FILE, facts | {"created_at": datetime.now(UTC).isoformat(timespec="seconds")})
            members.write_parquet(draft / MEMBERS_FILE)
    first, its_members = _read(workspace, facts["name"])
    differences = [f"another {key}" for key in asked if first[key] != facts[key]]
    if not its_members.equals(members):
        differences.append("other customers or groups")
    if differences:
        raise UbpError(
            f"There is already a campaign {first['name']}, with {' and '.join(differences)}. Choose another name."
        )
    return first


def all_campaigns(workspace: Workspace) -> list[dict[str, Any]]:
    found = map(read_facts, workspace.campaigns.glob(f"[!.]*/{FACTS_FILE}"))
    return sorted(found, key=lambda facts: (facts["start"], facts["name"]))


def report(workspace: Workspace, name: str, events: Warehouse, as_of: date) -> dict[str, Any]:
    """Everyone counts in the group that they were drawn for, whether or not the mail reached them."""
    from ubp_platform.marketing.lift import rate_lift, spend_lift

    facts, members = _read(workspace, name)
    start = date.fromisoformat(facts["start"])
    end = min(window_end(start, facts["horizon_days"]), as_of)
    if end <= start:
        raise UbpError(
            f"The campaign {name} starts on {start}, and the published data ends on {as_of - DAY}. "
            "Run `ubp refresh` on a later export."
        )
    if start < events.timeline.first_day:
        raise UbpError(f"The campaign {name} started on {start}, and the data begins on {events.timeline.first_day}.")
    if members["group"].n_unique() < 2:
        raise UbpError(f"Every customer in one group of the campaign {name} has been forgotten.")
    lines = events.scan("events").filter(
        pl.col("occurred_at").is_between(start, end, "left"), pl.col("event_type").is_in(ORDER_EVENTS)
    )
    totals = lines.group_by(pl.col("client_id").cast(pl.String)).agg(
        spend=pl.col("amount").cast(pl.Float64).sum(), bought=(pl.col("event_type") == "purchase").any()
    )
    members = members.with_columns(published_customers(events, members["client_id"]))
    rows = members.join(totals.collect(), "client_id", "left", maintain_order="left")
    is_mailed, spend = (rows["group"] == "mailed").to_numpy(), rows["spend"].fill_null(0).to_numpy()
    has_amounts = spend.any() and not events.config.source.challenge
    return facts | {
        "mailed": int(is_mailed.sum()),
        "control": int((~is_mailed).sum()),
        "days_seen": (end - start).days,
        "missing_days": [str(day) for day in missing_days(events, start, end)],
        "purchase_rate": rate_lift(rows["bought"].fill_null(False).to_numpy(), is_mailed),
        "spend": spend_lift(spend, is_mailed) if has_amounts else None,
    }


def _read(workspace: Workspace, name: str) -> tuple[dict[str, Any], pl.DataFrame]:
    if not (folder := _folder(workspace, name)).exists():
        known = ", ".join(facts["name"] for facts in all_campaigns(workspace)) or "none yet"
        raise UbpError(f"There is no campaign {name}. The campaigns are: {known}.")
    return read_facts(folder / FACTS_FILE), read_members(folder / MEMBERS_FILE)


def _folder(workspace: Workspace, name: str) -> Path:
    if not re.fullmatch(r"\w[\w-]{0,59}", name):
        raise UbpError(f"A campaign's name is up to 60 letters, digits, '-' and '_', and {name!r} is not.")
    return workspace.campaigns / name
