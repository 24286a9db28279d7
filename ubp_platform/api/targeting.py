"""Whom to send which offer next, as a finished campaign teaches it."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Real

import numpy as np
import polars as pl

from ubp_platform.api.campaigns import Campaigns, not_comparable, without
from ubp_platform.api.published import Id, as_date
from ubp_platform.errors import UbpError, UbpWarning
from ubp_platform.history.timeline import DAY, present_day, window_end
from ubp_platform.store.campaign_files import Record


@dataclass(frozen=True)
class Plan:
    targets: pl.DataFrame
    """`client_id`, `offer` and `expected_profit`, the most profitable first."""
    policies: pl.DataFrame
    """How targeting and the two plain rules did out of sample."""
    is_targeted: bool
    verdict: str
    cost: float
    left_out: dict[str, int]
    profit_range: tuple[float, float]
    """The 95% interval of the whole list's profit."""


class Targeting(Campaigns):
    def campaign_targets(self, name: str, budget: float | None = None, exclude: Iterable[Id] = ()) -> pl.DataFrame:
        """For each of today's customers, `offer` and `expected_profit`. It warns if targeting is not shown to help."""
        if not (plan := self.campaign_plan(name, budget, exclude)).is_targeted:
            warnings.warn(plan.verdict, UbpWarning, stacklevel=2)
        return plan.targets

    def campaign_plan(self, name: str, budget: float | None = None, exclude: Iterable[Id] = ()) -> Plan:
        """The targets, with the evidence for them."""
        from ubp_platform.marketing.campaigns.offers import Terms
        from ubp_platform.marketing.campaigns.targeting import Judgement

        if budget is not None and not (isinstance(budget, Real) and budget >= 0):
            raise UbpError(f"A budget is an amount of 0 or more, and not {budget!r}.")
        record, day = Record.existing(self._workspace, name), present_day(self.manifest)
        barred = self._barred(exclude) | self._controls(day, window_end(day, record.facts["horizon_days"]))
        terms, (then, today) = Terms.of(record.facts), self._uplift(record)
        today, left_out = without(today, barred, {"are unlike any in the campaign": len(self._clients) - len(today)})
        arms, spend, prediction = (then[column].to_numpy() for column in ("arm", "spend", "prediction"))
        judged = Judgement(terms, arms, spend, prediction, np.inf if budget is None else budget / max(1, len(today)))
        policy, gains, costs = judged.recommend(today["prediction"].to_numpy())
        offers = pl.Series([None, *terms.names[1:]]).gather(policy)
        targets = (
            self._clients.select("client_id")
            .join(today.select("client_id", offer=offers, expected_profit=gains), "client_id", "left")
            .with_columns(pl.col("expected_profit").fill_null(0))
            .sort("expected_profit", "client_id", descending=[True, False])
        )
        verdict, ends, count = judged.verdict(), judged.targeted_range, len(today)
        if not judged.is_targeted and (count := int(np.count_nonzero(policy))):
            # The report's own interval, which allows for the best of several having been picked.
            offer, profit = (
                terms.names[judged.best],
                self.campaign_report(name)["comparisons"][judged.best - 1]["profit"],
            )
            ends = profit["low"], profit["high"]
            if profit["verdict"] != "higher":
                verdict += f" The campaign did not prove that {offer} earns more than nothing, so hold out a control."
        return Plan(
            targets,
            judged.table(then["churn"].to_numpy()),
            judged.is_targeted,
            verdict + " With no margin given, profit here is revenue." * (not record.facts["margin"]),
            float(costs.sum()),
            left_out,
            (float(count * ends[0]), float(count * ends[1])),
        )

    def _uplift(self, record: Record) -> tuple[pl.DataFrame, pl.DataFrame]:
        from ubp_platform.marketing.campaigns.offers import Terms
        from ubp_platform.marketing.campaigns.report import outcomes
        from ubp_platform.serving.campaigns import AtStart

        facts, terms, as_of = record.facts, Terms.of(record.facts), self._version.as_of
        if record.end > as_of:
            raise UbpError(
                f"The campaign {facts['name']} has not ended: its last day is {record.end - DAY}, and the published "
                f"data ends on {as_of - DAY}. Run `ubp refresh` on a later export."
            )
        if facts["differences"]:
            raise UbpError(not_comparable(facts))
        with self._serving() as version:
            members, known_on = outcomes(record, version.events), as_date(facts.get("known_on", record.start))
            return AtStart(version, record.start, facts["horizon_days"]).uplift(
                facts["name"], members.with_columns(arm=terms.arms(members)), known_on, len(terms.names)
            )
