"""All time arithmetic.

Times are the shop's wall-clock times, and every boundary is a midnight. History is strictly before a cut-off;
its labels run from it for one horizon.

    | training cut-offs, and their labels || probe window | scored window |
                                       holdout_start    scored_start    holdout_end <= as_of
"""

from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from itertools import pairwise
from math import ceil
from statistics import median
from typing import Any
from zoneinfo import ZoneInfo

from ubp_platform.config.models import Time
from ubp_platform.errors import UbpError

DAY = timedelta(days=1)
EPOCH = date(1970, 1, 1)
SECONDS_PER_DAY = 86_400
MIN_HISTORY_DAYS = 7
PAST_LOG_DAYS = 90


@dataclass(frozen=True)
class Timeline:
    first_day: date
    last_day: date
    as_of: date
    holdout_start: date
    scored_start: date
    holdout_end: date

    @classmethod
    def of(
        cls,
        rows_by_day: dict[date, int],
        purchase_days: list[date],
        time: Time,
        may_shorten: bool = True,
        whole_until: date | None = None,
    ) -> "Timeline":
        """With `may_shorten`, a log that can be trained on but has no room for the hold-out gets shorter windows."""
        first_day, last_day = span_without_strays(rows_by_day)
        as_of = time.as_of or whole_until or last_day + DAY
        if not first_day < as_of <= last_day + DAY:
            raise UbpError(
                f"The as-of date {as_of} is outside the data: choose one from {first_day + DAY} to {last_day + DAY}."
            )
        end = max((day + DAY for day in purchase_days if first_day <= day < as_of), default=as_of)
        room, window = (end - first_day).days - MIN_HISTORY_DAYS, time.horizon_days
        if may_shorten and room >= 2 * window:
            window = max(1, min(window, room // 4))
        return cls(first_day, last_day, as_of, end - 2 * window * DAY, end - window * DAY, end)

    @property
    def backtest_horizon_days(self) -> int:
        return (self.holdout_end - self.scored_start).days

    def training_cutoffs(self, until: date, time: Time) -> tuple[list[date], list[date]]:
        """The encoders' cut-offs and, later, the stack's. No label window of the one overlaps one of the other."""
        horizon, step = time.horizon_days * DAY, time.cutoff_every_days * DAY
        earliest, latest = self.first_day + MIN_HISTORY_DAYS * DAY, until - horizon
        if latest - horizon < earliest:
            raise UbpError(
                f"Too little history: purchases end {(self.holdout_end - self.first_day).days} days after the first "
                f"event, and training needs {MIN_HISTORY_DAYS + 2 * time.horizon_days}. Export more, or lower "
                f"time.horizon_days (now {time.horizon_days}; a run needs two horizons and {MIN_HISTORY_DAYS} days)."
            )
        # The networks' item SVD is fitted on the events before the first cut-off, so a long log leaves it more of them.
        earliest = max(earliest, min(self.first_day + (until - self.first_day).days // 4 * DAY, latest - horizon))
        room = (latest - horizon - earliest) // step + 2
        stack = [latest - index * step for index in range(min(time.stack_cutoffs, room // 2))]
        encoders = [stack[-1] - horizon - index * step for index in range(time.encoder_cutoffs)]
        return sorted(cutoff for cutoff in encoders if cutoff >= earliest), sorted(stack)


def window_end(cutoff: date, horizon_days: int) -> date:
    return cutoff + horizon_days * DAY


def days_between(start: date, end: date) -> list[date]:
    return [start + offset * DAY for offset in range((end - start).days)]


def utc_text(moment: date, zone: str) -> str:
    """A wall-clock time of the shop's, or the start of one of its days, in ISO 8601 and UTC."""
    local = moment if isinstance(moment, datetime) else datetime(moment.year, moment.month, moment.day)
    return local.replace(tzinfo=ZoneInfo(zone)).astimezone(UTC).isoformat().replace("+00:00", "Z")


def local_time(utc: str, zone: str) -> datetime:
    return datetime.fromisoformat(utc).astimezone(ZoneInfo(zone)).replace(tzinfo=None)


def same_span_in_earlier_weeks(start: date, end: date, weeks: int) -> list[tuple[date, date]]:
    """The span moved back by whole weeks, so that it ends before it first began."""
    shifts = [timedelta(weeks=ceil((end - start).days / 7) + week) for week in range(weeks)]
    return [(start - shift, end - shift) for shift in shifts]


def now() -> datetime:
    """The one clock that can affect a result."""
    return datetime.now(UTC)


def today(zone: str) -> date:
    return now().astimezone(ZoneInfo(zone)).date()


def present_day(manifest: dict[str, Any]) -> date:
    """What "today" is for a published version. A log that was old when it was published stays in its own time."""
    as_of, zone = date.fromisoformat(manifest["as_of"]), manifest["settings"].get("source", {}).get("timezone", "UTC")
    is_past = (local_time(manifest["published_at"], zone).date() - as_of).days > PAST_LOG_DAYS
    return as_of if is_past else max(as_of, today(zone))


def span_without_strays(rows_by_day: dict[date, int]) -> tuple[date, date]:
    """The first and last real day. A few rows beyond a long silence are typing or clock errors."""
    days, total, usual = sorted(rows_by_day), sum(rows_by_day.values()), median(rows_by_day.values())

    # In a small shop a single row is a tenth of a day, so there the silence must be far longer than any other.
    longest_gap = max(((later - day).days for day, later in pairwise(days[:-1])), default=0)
    is_lone_row = len(days) > 28 and rows_by_day[days[-1]] == 1
    if is_lone_row and (days[-1] - days[-2]).days > max(14, 2 * longest_gap):
        days = days[:-1]

    def edge(inwards: list[date], silence_days: int) -> date:
        found, outside = inwards[0], 0
        for day, inner in pairwise(inwards):
            outside += rows_by_day[day]
            gap_days = abs((inner - day).days)
            few, rare = outside <= usual / 10, outside <= max(0.02 * total, 1) and outside < total / 2
            if (gap_days > silence_days and few) or (gap_days > 90 and rare):
                found = inner
        return found

    # The last day sets the as-of date, so there any silence counts that is longer than the shop's recent ones.
    busy_days = [day for day in days if rows_by_day[day] > usual / 10][-28:]
    recent_gap = max(((later - day).days for day, later in pairwise(busy_days)), default=7)
    return edge(days, 7), edge(days[::-1], min(recent_gap, 7))
