from datetime import date

import numpy as np
import polars as pl
import pytest

from ubp_platform.config.growth import Growth
from ubp_platform.evaluation.findings import Findings
from ubp_platform.evaluation.holdout import Holdout
from ubp_platform.features.labels import Labels
from ubp_platform.schema import FINAL


def lead(auroc, spread):
    return {"auroc": auroc, "low": auroc - spread, "high": auroc + spread}


@pytest.mark.parametrize(
    ("difference", "spread", "words", "noise"),
    [(0.01, 0.005, "beat", "beyond"), (0.01, 0.02, "are level with", "within"), (-0.01, 0.005, "lose to", "beyond")],
)
def test_a_verdict_claims_only_what_is_beyond_noise(difference, spread, words, noise):
    means = {FINAL: {"auroc": 0.8 + difference}, "counts_and_svd": {"auroc": 0.8}, "recency_only": {"auroc": 0.7}}
    leads = {"counts_and_svd": lead(difference, spread), "recency_only": lead(0.1, 0.01)}
    vectors, predictions = Findings(
        {"means": means, "leads": leads}, {"churn": {"lead": lead(difference, spread)}}
    ).verdict()
    assert vectors.startswith(f"The vectors {words} the strongest baseline, decayed counts + SVD")
    assert f"predictions {words} gradient-boosted trees" in predictions
    assert all(f"{difference:+.3f}" in each and f"{noise} noise" in each for each in (vectors, predictions))


def test_a_verdict_says_what_setting_would_free_a_model_that_was_held_back():
    def verdict(minutes):
        return Findings({"buyers": 0}, {}, Growth.of(400_000, 10**7, True, minutes, False)).verdict()

    assert "size 15.6, and this log could fill 80. That takes a setting of 345, or 68 with a GPU." in verdict(30)[-1]
    assert (len(verdict(344)), len(verdict(345))) == (2, 1)


def test_where_few_visitors_buy_two_windows_with_no_buyer_in_common_are_no_cycle():
    cutoffs = [date(2024, 1, 1), date(2024, 1, 15)]
    clients = pl.DataFrame({"client_id": range(1_000)}).with_columns(
        has_bought=True, has_history=pl.col("client_id") > 2
    )
    snapshots = pl.concat(clients.with_columns(cutoff=cutoff) for cutoff in cutoffs)
    candidates = pl.DataFrame(schema={"task": pl.String, "label": pl.String, "position": int, "popularity": int})
    for buyers, is_cyclic in {10: False, 400: True}.items():
        rows = pl.DataFrame({"client_id": range(2 * buyers), "cutoff": np.repeat(cutoffs, buyers).tolist()})
        labels = Labels(rows.with_columns(event_type=pl.lit("purchase"), task=pl.lit("any"), position=0), candidates)
        holdout = Holdout.of(snapshots, labels)
        assert (holdout.buyers, holdout.later_snapshots is not None) == (buyers - 3, is_cyclic)
