from datetime import date

import polars as pl
import pytest

from ubp_platform.evaluation.decay import decay
from ubp_platform.evaluation.findings import Findings


@pytest.mark.parametrize(
    ("latest", "warning"),
    [
        ({}, None),
        ({"auroc": 0.76, "high": 0.82, "baseline_auroc": 0.76}, None),
        ({"auroc": 0.7, "high": 0.72, "baseline_auroc": 0.7}, None),
        ({"auroc": 0.7, "high": 0.72, "baseline_auroc": 0.725, "lead_high": -0.01}, "0.700, where 0.800 is usual"),
        ({"auroc": 0.7, "high": 0.72, "baseline_auroc": None}, "0.700, where 0.800 is usual"),
        ({"auroc": None, "rmse": 5.0, "clients": 100, "actual": 1200}, "a total of 800, and it came to 1,200"),
        ({"auroc": None, "rmse": 50.0, "clients": 100, "actual": 1200}, None),
        ({"baseline_auroc": 0.86, "lead_high": -0.03}, "the baseline trees 0.860"),
        ({"expected": 628.0, "actual": 806}, "expected 628 buyers, and there were 806"),
    ],
)
def test_decay_is_reported_when_it_is_large_and_beyond_noise(latest, warning):
    usual = {"task": "churn", "auroc": 0.8, "high": 0.82, "baseline_auroc": 0.8, "lead_high": 0.01}
    usual |= {"expected": 800.0, "actual": 780, "as_of": date(2024, 1, 1)}
    found = decay(pl.DataFrame([usual, usual | latest | {"as_of": date(2024, 1, 2)}]), Findings({}, {}), 0.03)
    assert [warning in sentence for sentence in found] == ([True] if warning else [])
