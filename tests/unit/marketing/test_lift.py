import numpy as np
import polars as pl
import pytest

from ubp_platform.errors import UbpError
from ubp_platform.marketing import lift
from ubp_platform.marketing.campaigns import best_of, split


def trial(seed, clients=500, rate=0.2, extra_rate=0.0):
    """Spend with a heavy tail, and a control group of a fifth."""
    rng = np.random.default_rng(seed)
    is_mailed = (split(pl.int_range(clients, eager=True), 0.2, seed)["group"] == "mailed").to_numpy()
    bought = rng.random(clients) < rate + extra_rate * is_mailed
    return bought, bought * rng.lognormal(3, 1.5, clients), is_mailed


def test_with_no_effect_the_intervals_cover_zero_95_times_in_100(monkeypatch):
    monkeypatch.setattr(lift, "PERMUTATIONS", 400)
    covered = []
    for seed in range(400):
        bought, spend, is_mailed = trial(seed)
        found = lift.rate_lift(bought, is_mailed), lift.spend_lift(spend, is_mailed)
        covered.append([each["low"] <= 0 <= each["high"] for each in found])
    assert np.mean(covered, 0) == pytest.approx([0.95, 0.95], abs=0.025)


def test_the_lift_that_was_promised_is_found_four_times_in_five():
    promised = lift.detectable_lift(0.2, mailed=400, control=100)
    found = [lift.rate_lift(*trial(seed, extra_rate=promised)[::2]) for seed in range(300)]
    assert np.mean([each["verdict"] == "higher" for each in found]) == pytest.approx(0.8, abs=0.06)
    assert np.mean([each["low"] <= promised <= each["high"] for each in found]) == pytest.approx(0.95, abs=0.03)


def test_a_planted_lift_in_spend_is_inside_its_interval():
    _, spend, is_mailed = trial(0, clients=5_000)
    found = lift.spend_lift(spend + 10 * is_mailed, is_mailed)
    assert found["verdict"] == "higher" and found["low"] < 10 < found["high"]


def test_only_large_groups_can_show_that_there_is_no_effect():
    for clients, verdict in {100: "too small to tell", 100_000: "no effect"}.items():
        rows = np.arange(clients)
        assert lift.rate_lift(rows % 4 == 0, rows % 5 > 0)["verdict"] == verdict
    assert lift.rate_lift(np.zeros(100, bool), np.arange(100) > 19)["verdict"] == "too small to tell"


def test_the_draw_depends_on_the_seed_and_not_on_order_or_repeats():
    ids = pl.Series([f"c{number}" for number in range(100)])
    groups = split(ids, 0.3, "a")
    assert groups.equals(split(pl.concat([ids.reverse(), ids]), 0.3, "a")) and not groups.equals(split(ids, 0.3, "b"))
    assert len(groups.filter(group="control")) == 30
    for share, message in {0.05: "Each group needs at least 10", 20: "between 0 and 1"}.items():
        with pytest.raises(UbpError, match=message):
            split(ids, share, "a")


def test_the_top_of_a_list_is_by_its_score_or_else_its_order():
    rows = pl.DataFrame({"client_id": ["a", "b", "c", "b"], "probability": ["0.1", "9e-1", "0,5", "0.2"]})
    assert best_of(rows, 2)["client_id"].to_list() == ["b", "c", "b"]
    assert best_of(rows.drop("probability"), 2)["client_id"].to_list() == ["a", "b", "b"]
