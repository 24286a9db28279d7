"""The shop's own time: the days when it was closed, and the weeks that were unusual.

A *day* here is a number on the shop's clock, which stands still while the shop is closed. So a closure makes nobody
look lapsed, and no label window is short of trading days.
"""

from dataclasses import dataclass
from datetime import date

import numpy as np

from ubp_platform.history.timeline import DAY, EPOCH, MIN_HISTORY_DAYS

MIN_CLOSED_DAYS, CLOSED_SHARE, MIN_MISSING_BUYERS = 4, 0.1, 20
USUAL_WEEKS, JUDGED_WEEKS = 6, 8
UNUSUAL_RATIO, UNUSUAL_DEVIATIONS = 1.3, 4


@dataclass(frozen=True)
class Calendar:
    open_dates: np.ndarray  # for each day, its date in days since 1970; the last is the as-of date
    buyers: np.ndarray  # on each day before that

    @classmethod
    def of(cls, purchase_dates: np.ndarray, first: int, as_of: date) -> "Calendar":
        """`purchase_dates` has one for each customer and date with a purchase. They and `first` count from 1970."""
        dates = np.arange(first, (as_of - EPOCH).days + 1)
        buyers = np.bincount(purchase_dates - first, minlength=len(dates) - 1)
        is_open = ~closed_days(buyers)
        return cls(dates[np.r_[is_open, True]], buyers[is_open])

    @property
    def today(self) -> int:
        return len(self.buyers)

    def days(self, dates: np.ndarray) -> np.ndarray:
        """An event on a closed date counts on the last open day before it."""
        return np.searchsorted(self.open_dates, dates, "right") - 1

    def day(self, cutoff: date) -> int:
        return int(np.searchsorted(self.open_dates, (cutoff - EPOCH).days))

    def date(self, day: int) -> date:
        return EPOCH + int(self.open_dates[day]) * DAY

    def before(self, day: int) -> "Calendar":
        return Calendar(self.open_dates[: day + 1], self.buyers[:day])

    def cutoffs(self, horizon_days: int, count: int, step_days: int = 7) -> list[int]:
        """Days whose label windows have finished, the latest first."""
        latest = self.today - horizon_days
        return list(range(latest, min(latest, MIN_HISTORY_DAYS) - 1, -step_days))[:count] if latest > 0 else []

    def level_cutoff(self, horizon_days: int, cutoffs: list[int] | None = None) -> int:
        """Where the shop's current rate is read: the latest of the cut-offs whose window holds no unusual week."""
        cutoffs, unusual = cutoffs or self.cutoffs(horizon_days, JUDGED_WEEKS) or [0], self._unusual_weeks()
        usual = (day for day in cutoffs if not any(day - 7 < week < day + horizon_days for week in unusual))
        return next(usual, cutoffs[0])

    def notes(self, horizon_days: int) -> list[str]:
        notes = [
            f"The shop sold almost nothing from {self.date(day) + DAY} to {self.date(day + 1) - DAY}. Predictions "
            "leave those days out of every label window, and of every customer's time since their last order."
            for day in np.flatnonzero(np.diff(self.open_dates) > 1).tolist()
        ]
        start = self.level_cutoff(horizon_days)
        return notes + [
            f"The week from {self.date(week)} had {ratio:.1f} times the usual number of buyers, so predictions take "
            f"their level from the {horizon_days} days from {self.date(start)}."
            for week, ratio in self._unusual_weeks().items()
            if week >= start + horizon_days
        ]

    def _unusual_weeks(self) -> dict[int, float]:
        """Recent weeks far from those before them. A change that has lasted, or that comes monthly, is not unusual."""
        weeks = self.buyers[self.today % 7 :].reshape(-1, 7)
        found = {}
        for week in range(max(2, len(weeks) - JUDGED_WEEKS), len(weeks)):
            earlier = weeks[max(0, week - USUAL_WEEKS) : week]
            totals, usual = weeks.sum(1) + 1, np.median(earlier.sum(1)) + 1
            if abs(change := np.log(totals[week] / usual)) < np.log(UNUSUAL_RATIO):
                continue
            latest = slice(4 if week == len(weeks) - 1 else 0, 7)
            now = (weeks[-1, latest].sum() + 1) / (np.median(earlier[:, latest].sum(1)) + 1)
            month_before = totals[max(0, week - 5) : max(0, week - 3)] / usual
            is_alone = (np.log([now, *month_before]) / change < 0.5).all()
            if is_alone and abs(totals[week] - usual) > UNUSUAL_DEVIATIONS * np.sqrt(usual):
                found[self.today - 7 * (len(weeks) - week)] = float(totals[week] / usual)
        return found


def closed_days(buyers: np.ndarray) -> np.ndarray:
    """Runs of nearly empty days in a shop that sells on most days, and that has opened again."""
    closed, day = np.zeros(len(buyers), bool), 7
    while day < len(buyers):
        usual = np.median(buyers[:day][~closed[:day]][-7 * USUAL_WEEKS :])
        length = int(np.argmax(buyers[day:] > CLOSED_SHARE * usual))
        closed[day : day + length] = length >= MIN_CLOSED_DAYS and length * usual >= MIN_MISSING_BUYERS
        day += length + 1
    return closed
