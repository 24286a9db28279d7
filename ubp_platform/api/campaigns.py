"""Campaigns: making one or recording a past one, and its result."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import polars as pl

from ubp_platform.api.published import Id, as_date, as_frame, positive, texts, with_client_ids
from ubp_platform.api.tasks import Tasks, horizon
from ubp_platform.config.source import Table
from ubp_platform.errors import UbpError, UbpWarning
from ubp_platform.files import discard
from ubp_platform.history.timeline import present_day, window_end
from ubp_platform.sources.id_lists import matched
from ubp_platform.store.campaign_files import Record, by_start, records
from ubp_platform.temporary import temporary_folder

if TYPE_CHECKING:
    from ubp_platform.marketing.campaigns.offers import Offers

MIN_RATE = 0.01  # assumed where next to nobody is expected to buy
_WRITTEN = pl.col("client_id").cast(pl.String)


@dataclass(frozen=True)
class Campaign:
    facts: dict[str, Any]
    members: pl.DataFrame
    """`client_id`, `group` ("mailed" or "control") and `offer`."""
    mailing: pl.DataFrame
    """The list's own rows, for the mailed group alone."""


class Campaigns(Tasks):
    def create_campaign(
        self,
        name: str,
        customers: pl.DataFrame | Iterable[Id],
        control_share: float = 0.2,
        top: int | None = None,
        start: date | None = None,
        horizon_days: int | None = None,
        seed: int = 0,
        offers: "Offers | None" = None,
        margin: float | None = None,
        exclude: Iterable[Id] = (),
        among: str | None = None,
    ) -> Campaign:
        """Draw ids, or a frame with `client_id`, at random into a control group and the offers, and record that.

        An offer's cost is a number for each customer mailed, or a text such as "10%" or "0.8+10%".
        """
        from ubp_platform.marketing.campaigns.offers import stated

        record, rows = Record.named(self._workspace, name), self._listed(customers)
        ids = rows.select(_WRITTEN).to_series().unique()
        asked: dict[str, Any] = {
            "listed": len(ids),
            "control_share": control_share,
            "top": top,
            "seed": seed,
            "among": among,
        }
        usual_margin = record.facts["margin"] if record.folder.exists() else self._marketing().margin
        asked |= stated(offers, usual_margin if margin is None else margin)
        asked |= {"start": str(as_date(start, "start"))} if start else {}
        asked |= {"horizon_days": horizon(horizon_days, 0)} if horizon_days is not None else {}
        if is_targets := _is_targets(rows):
            asked["listed_offers"] = asked.pop("offers")
            if unpriced := set(rows["offer"]) - set(asked["listed_offers"]):
                raise UbpError(f"The list of targets has the offer {min(unpriced)!r}. Give its cost with --offer.")
        barred = self._barred(exclude, ids)
        if not record.folder.exists():
            self.require_writable()
            usual = {
                "name": name,
                "start": str(present_day(self.manifest)),
                "horizon_days": self.manifest["horizon_days"],
            }
            record.write(*self._drawn(usual | asked, rows, barred))
        _require_same(record, asked, ids)
        mailed, _ = without(record.members.filter(group="mailed"), barred, {})
        mailing = rows.filter(_WRITTEN.is_in(mailed["client_id"].implode()))
        if offers and not is_targets:
            mailing = mailing.rename({"offer": "listed_offer"}, strict=False).with_columns(
                offer=_WRITTEN.replace_strict(mailed["client_id"], mailed["offer"], return_dtype=pl.String)
            )
        return Campaign(record.facts, record.members["client_id", "group", "offer"], mailing)

    def import_campaign(
        self,
        name: str,
        table: Any,
        control: str | None = None,
        offers: "Offers | None" = None,
        margin: float | None = None,
        horizon_days: int | None = None,
        date_order: Literal["day_first", "month_first"] | None = None,
    ) -> dict[str, Any]:
        """Record a past randomised test, from a file or a frame of customer, arm and date. Returns its facts."""
        from ubp_platform.marketing.campaigns.offers import Terms, stated
        from ubp_platform.marketing.campaigns.past_tests import differences, members_of
        from ubp_platform.serving.campaigns import AtStart
        from ubp_platform.sources.lists import read_arms
        from ubp_platform.sources.notation import AmbiguousError

        if (record := Record.named(self._workspace, name)).folder.exists():
            raise UbpError(f"There is already a campaign {name}. Choose another name.")
        with temporary_folder() as scratch:
            if not isinstance(table, str | Path):
                as_frame(table).write_parquet(table := scratch / "table.parquet")
            try:
                rows = read_arms(Table(path=Path(table), date_order=date_order), self._settings().source)
            except AmbiguousError as error:
                raise UbpError(f"{error.finding} Give --date-order day_first or month_first.") from None
        rows = self._listed(rows).filter(~_WRITTEN.is_in(self._spelt(self._workspace.forgotten())))
        members, offers = members_of(rows, control, offers)
        matched(members["client_id"], self._ids, "listed customers")
        start, last_start = min(members["start"]), max(members["start"])
        days = horizon(horizon_days, self.manifest["horizon_days"])
        facts = {"name": name, "start": str(start), "last_start": str(last_start), "horizon_days": days}
        facts |= stated(offers, self._marketing().margin if margin is None else margin)
        with self._serving() as version:
            before = AtStart(version, start, days)
            facts["differences"] = differences(Terms.of(facts).arms(members), before.standing(members))
            record.write(*self._completed(facts, before.described(members), before.shop.as_of))
        if facts["differences"]:
            warnings.warn(not_comparable(facts), UbpWarning, stacklevel=2)
        return record.facts

    def campaign_report(self, name: str) -> dict[str, Any]:
        """Its facts, and its `comparisons`: each offer's lift in profit, spend and purchase rate."""
        from ubp_platform.marketing.campaigns.report import report

        with self._reading() as events:
            return report(Record.existing(self._workspace, name), events, records(self._workspace))

    def campaign_mailing(self, name: str) -> pl.DataFrame:
        """`client_id` and `offer` of those to be mailed, less anyone who has opted out since."""
        record = Record.existing(self._workspace, name)
        mailed = record.members.filter(group="mailed")
        offer = "listed_offer" if "listed_offer" in mailed.columns else "offer"
        todays = pl.Series(self._spelt(mailed["client_id"]), dtype=pl.String)  # ids may have been merged since
        return mailed.filter(~todays.is_in(self._opted_out(todays))).select("client_id", offer=offer)

    def campaigns(self) -> list[dict[str, Any]]:
        return [each.facts for each in by_start(records(self._workspace))]

    def delete_campaign(self, name: str) -> None:
        """Only one that has no result yet."""
        self.require_writable()
        if (record := Record.existing(self._workspace, name)).start < self._version.as_of:
            raise UbpError(f"The campaign {name} began on {record.start} and has a result, so it is kept.")
        discard(record.folder)

    def _listed(self, customers: Any) -> pl.DataFrame:
        is_frame = hasattr(customers, "columns")
        rows = (
            with_client_ids(customers) if is_frame else pl.Series("client_id", texts(customers), pl.String).to_frame()
        )
        if _is_targets(rows):  # which has those who get nothing too
            rows = rows.filter(pl.col("offer").cast(pl.String) != "")
        spelt = pl.Series(self._customers_in(rows), dtype=pl.String)
        return rows if spelt.equals(rows["client_id"].cast(pl.String)) else rows.with_columns(client_id=spelt)

    def _controls(self, start: date, end: date) -> dict[str, list[str]]:
        """Those whom nobody may mail on these days."""
        return {
            f"are controls of {each.facts['name']}": self._spelt(each.members.filter(group="control")["client_id"])
            for each in records(self._workspace)
            if each.overlaps(start, end)
        }

    def _drawn(
        self, facts: dict[str, Any], rows: pl.DataFrame, barred: dict[str, list[str]]
    ) -> tuple[dict[str, Any], pl.DataFrame]:
        from ubp_platform.marketing.campaigns.draw import best_of, draw, group_sizes
        from ubp_platform.marketing.campaigns.offers import as_one
        from ubp_platform.serving.campaigns import AtStart

        start, days = as_date(facts["start"]), facts["horizon_days"]
        rows = rows.filter(~_WRITTEN.is_in(self._spelt(self._workspace.forgotten())))
        matched(rows.select(_WRITTEN).to_series(), self._ids, "listed customers")
        with self._serving() as version:
            before = AtStart(version, start, days)
            if among := facts["among"]:
                barred = barred | {"do not meet the condition": before.not_among(rows.select(_WRITTEN).unique(), among)}
            rows, left_out = without(rows, barred | self._controls(start, window_end(start, days)), {})
            rows = rows if facts["top"] is None else best_of(rows, positive(facts["top"]))
            rows = rows.with_columns(_WRITTEN).unique("client_id").sort("client_id")
            try:
                sizes = group_sizes(len(rows), facts["control_share"], len(facts.get("offers", ())) or 1)
            except UbpError as error:
                raise UbpError(f"{error} {in_words(left_out)}".strip()) from None
            members = before.described(rows.select("client_id"))
        predicted = members["before_predicted"].to_numpy()
        if _is_targets(rows):
            facts["offers"] = as_one(facts["listed_offers"], rows["offer"], predicted)
            members = members.with_columns(listed_offer=rows["offer"])
        arms = draw(predicted, sizes, (facts["name"], facts["seed"]))
        members = members.with_columns(offer=pl.Series([None, *facts["offers"]]).gather(arms), start=start)
        return self._completed(facts | {"left_out": left_out}, members, before.shop.as_of)

    def _completed(
        self, facts: dict[str, Any], members: pl.DataFrame, known_on: date
    ) -> tuple[dict[str, Any], pl.DataFrame]:
        """With the groups' sizes, and the lift that they can detect."""
        from ubp_platform.marketing.campaigns.lift import detectable_lift

        churn = members.join(self.predict("churn").with_columns(_WRITTEN), "client_id", "left")["probability"]
        stays_away = churn.fill_null(1).to_numpy() ** (facts["horizon_days"] / self.manifest["horizon_days"])
        rate, offers = float(np.clip(1 - stays_away.mean(), MIN_RATE, 1 - MIN_RATE)), len(facts["offers"])
        mailed, control = members["offer"].count(), members["offer"].null_count()
        lift = detectable_lift(rate, mailed // offers, control, comparisons=offers * (offers + 1) // 2)
        facts |= {"mailed": mailed, "control": control, "expected_rate": rate, "detectable_lift": lift}
        group = pl.when(pl.col("offer").is_null()).then(pl.lit("control")).otherwise(pl.lit("mailed"))
        rows = members.select("client_id", group.alias("group"), pl.exclude("client_id"))
        return facts | {"version": self._version.name, "known_on": str(known_on)}, rows


def not_comparable(facts: dict[str, Any]) -> str:
    return (
        f"The arms of {facts['name']} differed before it began, in {' and in '.join(facts['differences'])}. "
        "So they were not drawn at random, and what they did later cannot be put down to the offers."
    )


def in_words(left_out: dict[str, int]) -> str:
    return f"Left out: {', '.join(f'{count:,} who {why}' for why, count in left_out.items())}." * bool(left_out)


def without(
    rows: pl.DataFrame, barred: dict[str, list[str]], left_out: dict[str, int]
) -> tuple[pl.DataFrame, dict[str, int]]:
    for why, ids in barred.items():
        is_barred = _WRITTEN.is_in(pl.Series(ids, dtype=pl.String).implode())
        left_out, rows = left_out | {why: rows.filter(is_barred)["client_id"].n_unique()}, rows.filter(~is_barred)
    return rows, {why: count for why, count in left_out.items() if count}


def _is_targets(rows: pl.DataFrame) -> bool:
    return {"offer", "expected_profit"} <= set(rows.columns)


def _require_same(record: Record, asked: dict[str, Any], listed: pl.Series) -> None:
    """A campaign is never changed. To ask for it again gives the first, whatever has been predicted since."""
    changed = [key for key, value in asked.items() if record.facts.get(key, value) != value]
    others = [f"another {key}" for key in changed if key not in ("listed", "offers", "listed_offers")]
    others += ["other offers"] * any(key.endswith("offers") for key in changed)
    if "listed" in changed or not record.members["client_id"].is_in(listed.implode()).all():
        others.append("other customers")
    if others:
        name = record.facts["name"]
        raise UbpError(f"There is already a campaign {name}, with {' and '.join(others)}. Choose another name.")
