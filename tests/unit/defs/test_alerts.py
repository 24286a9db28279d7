import pytest
from servers import webhook

from ubp_platform.config.operations import Schedule
from ubp_platform.defs import alerts
from ubp_platform.errors import UbpError


@pytest.mark.parametrize(
    ("message", "sent"),
    [
        (
            "a.csv, line 3: its cells do not match the header: '1,Zelda'",
            "a.csv, line 3: its cells do not match the header: ...",
        ),
        ("A customer's id is \"O'Zelda\".", "A customer's id is ..."),
        (
            "The SQL model x failed: Conversion Error: Zelda is no number",
            "The SQL model x failed: Conversion Error ...",
        ),
        ("KeyError: Zelda\n\nStack Trace:", "KeyError ..."),
        ("The source has no usable event.\n  a.csv, row 2: Zelda", "The source has no usable event."),
    ],
)
def test_an_alert_stops_where_data_may_begin(message, sent):
    assert alerts.without_data(message) == sent


@pytest.mark.parametrize("status", [302, 403])
def test_a_webhook_that_refuses_is_asked_once_and_its_address_stays_secret(status):
    with webhook(status) as (url, posts), pytest.raises(UbpError, match=str(status)) as raised:
        alerts.post(Schedule(failure_webhook=f"{url}/s3cret"), {"text": "x"})
    assert len(posts) == 1 and "s3cret" not in str(raised.value)
