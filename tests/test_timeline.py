from datetime import date, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ubp_platform.config.models import Time
from ubp_platform.errors import UbpError
from ubp_platform.timeline import Timeline, days_between, utc_text

START = date(2024, 1, 1)


def timeline(days, time=None, extra=None, refit=False):
    rows = dict.fromkeys(days_between(START, START + timedelta(days)), 100) | (extra or {})
    return Timeline.of(rows, list(rows), time or Time(), refit)


@given(spare=st.integers(0, 400), horizon=st.integers(1, 40), step=st.integers(1, 20))
def test_no_label_window_reaches_a_later_role(spare, horizon, step):
    time = Time(horizon_days=horizon, cutoff_every_days=step)
    found = timeline(7 + 4 * horizon + spare, time)
    encoders, stack = found.training_cutoffs(time)
    assert encoders[0] > START
    assert encoders[-1] + timedelta(horizon) <= stack[0]
    assert stack[-1] + timedelta(horizon) == found.holdout_start == found.as_of - timedelta(2 * horizon)


def test_too_little_history_says_how_much_is_needed():
    with pytest.raises(UbpError, match=r"62 days after the first event.*needs 63"):
        timeline(62).training_cutoffs(Time())


@pytest.mark.parametrize("stray", [{date(2099, 12, 31): 150}, {date(2024, 5, 20): 1}, {date(1970, 1, 1): 3}])
def test_stray_dates_move_nothing(stray):
    assert timeline(100, extra=stray) == timeline(100)


def test_a_shop_that_reopens_after_a_holiday_is_not_stray():
    assert timeline(100, extra={date(2024, 4, 22): 80}).as_of == date(2024, 4, 23)


def test_refit_fits_up_to_the_end():
    assert timeline(100, refit=True).fit_end == date(2024, 4, 10)


def test_an_as_of_date_outside_the_data_is_refused():
    with pytest.raises(UbpError, match="2024-01-02 to 2024-04-10"):
        timeline(100, Time(as_of=date(2030, 1, 1)))


def test_local_midnight_in_utc():
    assert utc_text(date(2024, 7, 1), "Europe/Berlin") == "2024-06-30T22:00:00Z"
