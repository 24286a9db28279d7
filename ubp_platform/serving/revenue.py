"""Money ahead, from one published version: the shop's revenue, and each customer's part of it."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import polars as pl

from ubp_platform.errors import UbpError, UbpWarning
from ubp_platform.forecasting.totals import Totals, rolling_backtest
from ubp_platform.history.timeline import DAY
from ubp_platform.schema import MAX_FORECAST_DAYS, MAX_VALUE_DAYS
from ubp_platform.serving.forecast import GROUPS, PERIODS, Breakdown
from ubp_platform.serving.loaded_version import LoadedVersion
from ubp_platform.tasks.engine import FittedTask
from ubp_platform.tasks.population import is_among
from ubp_platform.tasks.value import Value, ValueQuestion, valued

SEASON_DAYS = 28  # within so many, not knowing the season is no news


@dataclass(frozen=True)
class Revenue:
    version: LoadedVersion

    def value(self, days: int, among: str | None = None) -> pl.DataFrame:
        """`client_id`, `value`, `low` and `high` of every past buyer; and `guess`, which is the classic models'."""
        version, (fitted, weights) = self.version, self._weights(days)
        for caveat in filter(
            None, [Value().caveat(fitted, days), *version.outlook.caveats(days) * (days > SEASON_DAYS)]
        ):
            warnings.warn(caveat, UbpWarning, stacklevel=3)
        rows = version.data.snapshots_at(valued(fitted, weights, version.outlook, days), version.as_of)
        return rows.filter(is_among(version.data, among, rows)).select("client_id", "value", "low", "high", "guess")

    def totals(self, days: int) -> Totals:
        self.version.require_amounts()
        return Totals(self.version.outlook, days)

    def weeks(self, days: int) -> pl.DataFrame:
        """`week` is the first of seven days. A past one has its `actual` revenue, and one ahead its forecast."""
        whole, outlook = self.totals(days), self.version.outlook
        for caveat in outlook.caveats(days):
            warnings.warn(caveat, UbpWarning, stacklevel=3)
        past = outlook.revenue.past + outlook.anonymous.past
        sold = [{"actual": each} for each in past[len(past) % 7 :].reshape(-1, 7).sum(1).tolist()]
        ahead = [whole.between(start, start + 7) for start in range(0, days - 6, 7)]
        starts = [outlook.as_of + 7 * week * DAY for week in range(-len(sold), len(ahead))]
        figures = pl.DataFrame(sold + ahead, dict.fromkeys(["actual", "value", "low", "high"], pl.Float64))
        return figures.insert_column(0, pl.Series("week", starts, pl.Date))

    def forecast(self, days: int, by: list[str], segments: Callable[[], pl.DataFrame]) -> pl.DataFrame:
        version, whole = self.version, self.totals(days)
        known = {name.lower(): name for name in (*version.data.attributes.values.columns, *GROUPS)}
        if unknown := [name for name in by if name.lower() not in known]:
            raise UbpError(
                f"A forecast cannot be grouped by {unknown[0]!r}. The groups are {', '.join(known.values())}."
            )
        by = list(dict.fromkeys(known[name.lower()] for name in by))
        if "category" in by and not version.data.items["category"].count():
            raise UbpError("A forecast cannot be grouped by category: no column is set as category.")
        if taken := set(by) & {"customers", "value", "low", "high"}:
            raise UbpError(f"A forecast cannot be grouped by {min(taken)!r}, since it has such a column of its own.")
        for caveat in version.outlook.caveats(days):
            warnings.warn(caveat, UbpWarning, stacklevel=3)
        if set(by) <= PERIODS.keys():
            return Breakdown(whole, by).rows()
        first = pl.col("first_purchase_at").dt.date()
        firsts = version.data.clients.select("client_id", first_order=first, cohort=first.dt.truncate("1mo"))
        customers = self._weights(days)[1].join(firsts, "client_id", maintain_order="left")
        attributes = version.data.attributes.at(customers["client_index"].to_numpy(), version.as_of)
        customers = customers.with_columns(attributes[name] for name in by if name not in GROUPS)
        if "segment" in by:
            customers = customers.join(segments(), "client_id", "left", maintain_order="left")
        return Breakdown(whole, by, version.shop, customers).rows()

    def _weights(self, days: int) -> tuple[FittedTask, pl.DataFrame]:
        self.version.require_amounts()
        if days > MAX_VALUE_DAYS:
            raise UbpError(f"The horizon is {days:,} days, and the limit is {MAX_VALUE_DAYS:,}.")
        fitted, everyone = (
            self.version.fitted(Value(), "value"),
            self.version.snapshots(self.version.events.read("snapshots")["client_id"]),
        )
        rows = self.version.for_customers(
            everyone, lambda version, some: Value().weights(fitted, version.shop, some, days)
        )
        if rows.is_empty():
            raise UbpError("None of these customers has bought anything.")
        return fitted, rows

    def value_backtest(self, days: int) -> dict[str, Any]:
        """Each customer's value is tested on the latest window, and their total from several origins."""
        self.version.require_amounts()
        found = self.version.backtest(ValueQuestion(days), f"value_{days}", lambda: self.version.shop)
        with suppress(UbpError):
            origins = rolling_backtest(self.version.outlook, min(found["horizon_days"], MAX_FORECAST_DAYS))["origins"]
            found["origins"] = [
                {
                    "as_of": each["as_of"],
                    "value": each["existing"],
                    "actual": each["actual_existing"],
                    "knows_season": each["knows_season"],
                }
                for each in origins
            ]
        return found
