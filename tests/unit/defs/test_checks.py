"""A check reads an output and the settings, and so needs no run."""

from pathlib import Path

import pytest

from ubp_platform.config import Config
from ubp_platform.defs import data_checks, monitoring
from ubp_platform.store.cache import AssetOutput

QUALITY = {
    "rows_read": 100,
    "events": {"purchase": 98},
    "rejected": {"bad_number": 2},
    "malformed_examples": ["row 7"],
    "currencies": {"EUR": 90, "USD": 8},
}


def judged(checks, name, metadata, **given):
    [check] = [each for each in checks if each.name == name]
    return check.judge(AssetOutput(Path(), metadata), **given)


def test_rows_must_reconcile_and_be_in_one_currency():
    assert judged(data_checks.CHECKS, "rows_reconcile", QUALITY).passed
    assert not judged(data_checks.CHECKS, "rows_reconcile", QUALITY | {"rows_read": 101}).passed
    assert "USD (8 rows)" in judged(data_checks.CHECKS, "one_currency", QUALITY).message


@pytest.mark.parametrize(("limit", "passed"), [(0.02, True), (0.019, False)])
def test_malformed_rows_are_quoted_only_when_they_stop_the_run(limit, passed):
    verdict = judged(
        data_checks.CHECKS, "few_malformed", QUALITY, settings=Config(source={"max_malformed_share": limit})
    )
    assert verdict.passed == passed != ("row 7" in verdict.message)


@pytest.mark.parametrize("accepted", [False, True])
def test_a_change_stops_the_run_unless_it_is_accepted(accepted):
    settings, found = Config(checks={"accept_changes": accepted}), {"same_history": ["Prices are gone."]}
    verdict = judged(monitoring.data_changes.checks, "same_history", found, settings=settings)
    assert verdict.passed == accepted != ("launchpad" in verdict.message) and "Prices are gone." in verdict.message
