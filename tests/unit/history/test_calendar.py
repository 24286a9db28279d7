from datetime import timedelta

import numpy as np
import pytest

from ubp_platform.history.calendar import Calendar
from ubp_platform.history.timeline import EPOCH

DAYS, HORIZON = 140, 14


@pytest.mark.parametrize("open_days", [[0, 1, 2, 3], [5, 6], [0]])
def test_days_that_are_closed_every_week_are_no_closure(open_days):
    dates = np.flatnonzero(np.isin(np.arange(DAYS) % 7, open_days)).repeat(50)
    assert not Calendar.of(dates, 0, EPOCH + timedelta(DAYS)).notes(HORIZON)


def test_a_monthly_billing_day_is_not_unusual():
    dates = np.r_[np.arange(DAYS).repeat(5), np.arange(DAYS - 10, 0, -30).repeat(300)]
    assert Calendar.of(dates, 0, EPOCH + timedelta(DAYS)).level_cutoff(HORIZON) == DAYS - HORIZON
