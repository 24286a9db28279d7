from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ubp_platform.errors import UbpError
from ubp_platform.marketing.campaigns import lift
from ubp_platform.marketing.campaigns.draw import best_of, draw, group_sizes
from ubp_platform.marketing.campaigns.lift import Comparison, risk_on
from ubp_platform.marketing.campaigns.offers import Terms, stated
from ubp_platform.marketing.campaigns.past_tests import differences, members_of
from ubp_platform.marketing.campaigns.targeting import Judgement, allocate
from ubp_platform.tasks.uplift import Uplift, cross_predict

TERMS = Terms.of(stated({"letter": 1, "voucher": "0.5+5%"}, 0.4))


@pytest.fixture(autouse=True)
def fewer_permutations(monkeypatch):
    monkeypatch.setattr(lift, "PERMUTATIONS", 400)


def trial(seed, clients=300, extra_rate=0.0, days=1):
    """Spend with a heavy tail, up to each day; and a control group of a fifth."""
    rng = np.random.default_rng(seed)
    size = rng.lognormal(3, 1.2, clients)
    is_mailed = draw(size, group_sizes(clients, 0.2, 1), seed) > 0
    bought = rng.random((days, clients)) < 0.2 + extra_rate * is_mailed
    return (bought * size * rng.lognormal(0, 0.5, bought.shape)).cumsum(0), is_mailed, size


def test_with_no_effect_the_intervals_cover_zero_95_times_in_100():
    covered = []
    for seed in range(400):
        [spend], is_mailed, size = trial(seed)
        comparison = Comparison(is_mailed, [size], risk_on(1, 1))
        covered.append(
            [each.low <= 0 <= each.high for each in (comparison.of_rate(spend > 0), comparison.of_spend(spend))]
        )
    assert np.mean(covered, 0) == pytest.approx([0.955, 0.955], abs=0.025)


def test_looking_every_day_finds_no_more_lifts_than_looking_once():
    found = {"ours": 0, "plain": 0}
    for seed in range(60):
        so_far, is_mailed, size = trial(seed, clients=100, days=10)
        for name, risks in {"ours": [risk_on(day, 10) for day in range(1, 11)], "plain": [0.05] * 10}.items():
            looks = (
                Comparison(is_mailed, [size], risk).of_spend(each) for risk, each in zip(risks, so_far, strict=True)
            )
            found[name] += any(not each.low <= 0 <= each.high for each in looks)
    assert found["ours"] <= 6 < found["plain"]
    assert sum(risk_on(day, 30, comparisons=3) for day in range(1, 31)) * 3 == pytest.approx(0.05)


def test_the_lift_that_was_promised_is_found_four_times_in_five():
    promised, found = lift.detectable_lift(0.2, mailed=400, control=100), []
    for seed in range(300):
        [spend], is_mailed, size = trial(seed, 500, promised)
        found.append(Comparison(is_mailed, [size], risk_on(1, 1)).of_rate(spend > 0))
    assert np.mean([each.verdict(0.2) == "higher" for each in found]) == pytest.approx(0.8, abs=0.06)
    assert np.mean([each.low <= promised <= each.high for each in found]) == pytest.approx(0.95, abs=0.03)


def test_a_prediction_narrows_the_interval_around_a_planted_lift():
    so_far, is_mailed, size = trial(0, clients=5_000, days=20)
    plain, ours = (Comparison(is_mailed, each, 0.05).of_spend(so_far[-1] + 20 * is_mailed) for each in ([], [size]))
    assert 0 < ours.low < 20 < ours.high and ours.high - ours.low < 0.6 * (plain.high - plain.low)


def test_only_large_groups_can_show_that_there_is_no_effect():
    for clients, verdict in {100: "too small to tell", 100_000: "no effect"}.items():
        rows = np.arange(clients)
        assert Comparison(rows % 5 > 0, [], 0.05).of_rate(rows % 4 == 0).verdict(0.25) == verdict
    assert Comparison(np.arange(100) > 19, [], 0.05).of_rate(np.zeros(100, bool)).high > 0.03


@given(st.integers(200, 900), st.floats(0.1, 0.6), st.integers(1, 4), st.integers(0, 99))
def test_each_group_gets_its_share_of_the_small_customers_and_of_the_large(customers, share, offers, seed):
    expected, sizes = np.random.default_rng(seed).lognormal(size=customers), group_sizes(customers, share, offers)
    groups = draw(expected, sizes, seed)
    assert np.bincount(groups).tolist() == sizes and sum(sizes) == customers and np.ptp(sizes[1:]) <= 1
    assert np.bincount(groups[expected > np.median(expected)]) == pytest.approx(np.array(sizes) / 2, abs=4)
    assert (groups == draw(expected, sizes, seed)).all() and (groups != draw(expected, sizes, seed + 1)).any()


def test_the_largest_customer_is_a_control_as_often_as_anyone():
    groups = np.array([draw(np.arange(53), group_sizes(53, 0.2, 2), seed) for seed in range(2_000)])
    assert (groups == 0).mean(0) == pytest.approx(11 / 53, abs=0.035)


def test_the_top_of_a_list_is_by_its_score_or_else_its_order():
    rows = pl.DataFrame({"client_id": ["a", "b", "c", "b"], "probability": ["0.1", "9e-1", "0,5", "0.2"]})
    assert best_of(rows, 2)["client_id"].to_list() == ["b", "c", "b"]
    assert best_of(rows.drop("probability"), 2)["client_id"].to_list() == ["a", "b", "b"]


@pytest.mark.parametrize(
    ("offers", "margin", "message"),
    [
        ({"a": -1}, 0.4, "cannot be negative"),
        ({"a": "1+-5%"}, 0.4, "cannot be negative"),
        *(({"a": each}, 0.4, "such as 0.8, 10%") for each in ("free", "1+2", "120%", "nan", "1,5", "")),
        ({"a": 1, "A": 2}, 0.4, "a name of its own"),
        ({"Control": 0}, 0.4, "a name of its own"),
        (["a", "b"], 0.4, "names with their costs"),
        ({"a": 1}, "40%", "such as 0.4"),
        ({"a": 1}, 40, "such as 0.4"),
        ({"a": 1}, None, "--margin 0.4"),
    ],
)
def test_a_wrong_offer_is_named(offers, margin, message):
    with pytest.raises(UbpError, match=message):
        stated(offers, margin)


def test_a_past_test_is_read_however_its_arms_are_spelt():
    arms = ["No E-Mail", "Letter", " letter", "voucher"] * 12
    arms[0], arms[4] = "Holdout", None
    rows = pl.DataFrame({"client_id": map(str, range(48)), "arm": arms, "start": [None, 5, 5, 5] * 12}).cast(
        {"start": pl.Date}
    )
    members, offers = members_of(rows, None, None)
    assert (
        set(offers) == {"letter", "voucher"}
        and members["offer"].null_count() == 12
        and members["start"].n_unique() == 1
    )
    for given_rows, control, costs, message in [
        (rows, None, {"letter": 1, "coupon": 2}, "no offer 'coupon'"),
        (rows, None, {"letter": 1}, "'voucher' has no cost"),
        (rows, "B", None, "Name the control"),
        (rows.head(30), None, None, "too small to tell"),
        (rows.vstack(rows[1].with_columns(arm=pl.lit("voucher"))), None, None, "'1' is listed in two arms"),
    ]:
        with pytest.raises(UbpError, match=message):
            members_of(given_rows, control, costs)


def test_arms_that_were_not_drawn_at_random_are_told_from_those_that_were():
    rng, names = np.random.default_rng(0), ["orders", "spend", "days_since_first", "days_since_last", "start"]
    before = pl.DataFrame({name: rng.poisson(5, 600) for name in names})
    assert sum(bool(differences(rng.integers(3, size=600), before)) for _ in range(200)) <= 6
    assert differences((before["spend"] + rng.normal(0, 6, 600) > 5).to_numpy(), before) == ["their spend"]


@given(st.integers(0, 999), st.floats(0, 150))
def test_a_budget_is_kept_and_well_spent(seed, budget):
    from scipy.optimize import linprog

    rng, rows = np.random.default_rng(seed), np.arange(60)
    gains, costs = rng.normal(1, 2, (60, 3)).round() * [0, 1, 1], np.tile([0.0, 1, 4], (60, 1))
    policy = allocate(gains, costs, budget)
    most = -linprog(-gains.ravel(), np.vstack([costs.ravel(), np.eye(60).repeat(3, 1)]), [budget, *[1] * 60]).fun
    assert costs[rows, policy].sum() <= budget and gains[rows, policy].sum() >= most - gains.max()


def offered(seed, effects, clients=6_000):
    rng = np.random.default_rng(seed)
    features = {name: rng.random(clients).astype(np.float32) for name in ("age", "size", "noise")}
    features["region_code"] = rng.integers(0, 4, clients).astype(np.float32)
    chances, amount = 0.3 + np.column_stack([np.zeros(clients), *effects(features)]), 30 + 60 * features["size"]
    arms = rng.integers(0, 3, clients)
    spend = (rng.random(clients) < chances[np.arange(clients), arms]) * amount * rng.lognormal(-0.08, 0.4, clients)
    examples = features, arms, spend, seed
    return examples, Judgement(TERMS, arms, spend, cross_predict(*examples)), TERMS.profit(chances * amount[:, None])


def test_targeting_finds_whom_an_offer_helps_and_whom_it_puts_off():
    examples, judged, true = offered(0, lambda f: [0.4 * f["age"] - 0.2, 0.35 * (f["region_code"] == 2) - 0.1])
    policy, gains, _ = judged.recommend(Uplift.fit(*examples).predict(examples[0]))
    earned, single = true[np.arange(len(true)), policy].mean(), true.mean(0).max()
    assert judged.is_targeted and earned - single > 0.7 * (true.max(1).mean() - single)
    targeted = judged.table(examples[0]["noise"]).row(0, named=True)
    assert targeted["low"] < earned - true[:, 0].mean() < targeted["high"]
    assert gains.mean() == pytest.approx(earned - true[:, 0].mean(), rel=0.3)


def test_the_highest_churn_first_earns_what_its_customers_bring():
    examples, judged, true = offered(2, lambda f: [0.4 * (f["age"] > 0.8), 0 * f["age"]])
    found = replace(judged, budget=0.2).table(churn=examples[0]["age"]).row(2, named=True)
    assert found["offer"] == "letter" and found["mailed_share"] == 0.2
    assert found["low"] < ((true[:, 1] - true[:, 0]) * (examples[0]["age"] > 0.8)).mean() < found["high"]


@pytest.mark.parametrize(("effect", "best"), [(0, 0), (0.15, 1)])
def test_with_one_effect_for_all_the_best_single_offer_is_recommended(effect, best):
    _, judged, _ = offered(1, lambda f: [effect + 0 * f["age"], 0 * f["age"]])
    assert not judged.is_targeted and set(judged.recommend(judged.prediction)[0]) == {best}
    assert "could not be shown" in judged.verdict()
