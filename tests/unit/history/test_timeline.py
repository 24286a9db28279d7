from datetime import date, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ubp_platform.config.models import Time
from ubp_platform.errors import UbpError
from ubp_platform.history.timeline import Timeline, days_between, utc_text

START = date(2024, 1, 1)


def timeline(days, time=None, extra=None):
    rows = dict.fromkeys(days_between(START, START + timedelta(days)), 100) | (extra or {})
    return Timeline.of(rows, list(rows), time or Time())


@given(spare=st.integers(0, 400), horizon=st.integers(1, 40), step=st.integers(1, 20))
def test_no_label_window_reaches_a_later_role(spare, horizon, step):
    time = Time(horizon_days=horizon, cutoff_every_days=step)
    found = timeline(7 + 4 * horizon + spare, time)
    encoders, stack = found.training_cutoffs(found.holdout_start, time)
    assert encoders[0] > START
    assert encoders[-1] + timedelta(horizon) <= stack[0]
    assert stack[-1] + timedelta(horizon) == found.holdout_start == found.as_of - timedelta(2 * horizon)


def test_too_little_history_says_how_much_is_needed():
    found = timeline(34)
    with pytest.raises(UbpError, match=r"34 days after the first event.*needs 35"):
        found.training_cutoffs(found.holdout_end, Time())


def test_35_days_are_enough_with_a_shorter_backtest():
    found = timeline(35)
    assert found.backtest_horizon_days == 7
    assert found.training_cutoffs(found.holdout_start, Time(horizon_days=7)) == (
        [date(2024, 1, 8)],
        [date(2024, 1, 15)],
    )
    assert found.training_cutoffs(found.holdout_end, Time()) == ([date(2024, 1, 8)], [date(2024, 1, 22)])


def test_the_first_quarter_of_a_log_is_left_to_the_item_svd():
    found = timeline(200)
    assert 50 <= (found.training_cutoffs(found.holdout_end, Time())[0][0] - START).days < 57


@pytest.mark.parametrize(
    "stray", [{date(2099, 12, 31): 150}, {date(2024, 5, 20): 1}, {date(2024, 4, 12): 1}, {date(1970, 1, 1): 3}]
)
def test_stray_dates_move_nothing(stray):
    assert timeline(100, extra=stray) == timeline(100)


def test_a_shop_that_reopens_after_a_holiday_is_not_stray():
    assert timeline(100, extra={date(2024, 4, 22): 80}).as_of == date(2024, 4, 23)


def test_the_first_order_after_a_usual_weekend_is_not_stray():
    rows = {day: 100 for day in days_between(START, date(2024, 4, 6)) if day.weekday() < 5} | {date(2024, 4, 8): 1}
    assert Timeline.of(rows, list(rows), Time()).last_day == date(2024, 4, 8)


def test_an_as_of_date_outside_the_data_is_refused():
    with pytest.raises(UbpError, match="2024-01-02 to 2024-04-10"):
        timeline(100, Time(as_of=date(2030, 1, 1)))


def test_local_midnight_in_utc():
    assert utc_text(date(2024, 7, 1), "Europe/Berlin") == "2024-06-30T22:00:00Z"
