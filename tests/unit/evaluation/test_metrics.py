import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.metrics import roc_auc_score

from ubp_platform.evaluation import metrics
from ubp_platform.evaluation.holdout import ProbeTask, ProbeVectors
from ubp_platform.evaluation.intervals import SAMPLES, Trial, draws, estimate
from ubp_platform.evaluation.probes import quick_logits, shared_logits
from ubp_platform.evaluation.scoring import aurocs_over_probes


# The values that the organisers' own code gives (Synerise/recsys2025, e91c1a6).
@pytest.mark.parametrize(
    ("seed", "shift", "empty", "expected"),
    [
        (1, -7, 0, (0.76067, 0.79427, 0.85592, 0.77355)),
        (2, -5, 0, (0.75897, 0.20700, 0.86516, 0.71439)),
        (3, -8, 5, (0.64296, 0.92296, 0.85872, 0.69253)),
    ],
)
def test_the_challenge_metrics_match_the_organisers(seed, shift, empty, expected):
    rng = np.random.default_rng(seed)
    labels = rng.random((400, 30)) < 0.08
    labels[:, :empty] = False
    scores = metrics.challenge_scores(rng.normal(size=(400, 30)) + labels + shift, labels, np.arange(30.0, 0, -1))
    assert tuple(scores.values()) == pytest.approx(expected, abs=1e-4)


@given(st.integers(0, 10**6))
def test_auroc_and_its_bootstrap_match_scikit_learn_under_ties(seed):
    rng = np.random.default_rng(seed)
    labels, scores = rng.random((80, 2)) < 0.4, rng.integers(0, 5, (80, 2)).astype(float)
    counts = rng.poisson(1, (80, 3)).astype(float)
    assert metrics.auroc(scores, labels) == pytest.approx(roc_auc_score(labels, scores))
    expected = [roc_auc_score(labels, scores, sample_weight=weights) for weights in counts.T]
    assert metrics.resampled_aurocs(scores, labels, counts) == pytest.approx(expected)


def test_our_auroc_leaves_out_a_label_that_nobody_has():
    assert metrics.auroc(np.array([[0.0, 5], [1, 2]]), np.array([[False, False], [True, False]])) == 1


def test_ranking_scores():
    targets = sparse.csr_array(np.array([[0, 1, 1, 1], [0, 0, 0, 0]]))
    found = metrics.list_scores(np.array([[0, 2], [1, 2]]), targets)
    assert all(np.isnan(scores[1]) for scores in found.values())
    found = {name: scores[0] for name, scores in found.items()}
    second = 1 / np.log2(3)
    assert found == pytest.approx({"ndcg": second / (1 + second), "recall": 1 / 3, "hit_rate": 1, "mrr": 1 / 2})


def test_calibration_and_value_scores():
    assert metrics.expected_calibration_error(np.repeat([0.1, 0.8], 50), np.repeat([0, 1], 50)) == pytest.approx(0.15)
    found = Trial({"ours": np.arange(10.0)}, np.arange(10.0) + 2, metrics.VALUE_METRICS).scores("ours")
    assert found == pytest.approx({"mae": 2, "rmse": 2, "top_decile_capture": 11 / 65})


def test_a_95_percent_interval_covers_95_percent():
    found = [estimate("truth", values) for values in np.random.default_rng(0).normal(size=(4_000, 1 + SAMPLES))]
    covered = [each["low"] < each["truth"] < each["high"] for each in found]
    assert np.mean(covered) == pytest.approx(0.95, abs=0.008)


def test_a_shared_probe_learns_each_task_from_its_own_rows():
    vectors = np.random.default_rng(0).normal(size=(2_000, 8)).astype(np.float32)
    some, rare = np.flatnonzero(vectors[:, 1] > 0), vectors[:, 2:6] > 1.8
    tasks = [ProbeTask("rare", np.arange(2_000), rare, rare), ProbeTask("some", some, *[vectors[some, :1] > 0] * 2)]
    found = shared_logits(ProbeVectors(vectors, vectors), tasks, np.ones(2_000, bool), torch.device("cpu"))
    assert all(metrics.auroc(logits, task.test_labels) > 0.97 for task, logits in zip(tasks, found, strict=True))


def test_the_interval_of_a_rare_task_includes_the_spread_between_its_probes():
    rng = np.random.default_rng(0)
    labels, vectors = rng.random((400, 4)) < 0.03, rng.normal(size=(400, 8)).astype(np.float32)
    for known, probes in ((labels, 2), (rng.random((400, 4)) < 0.5, 1)):
        found = quick_logits(
            ProbeVectors(vectors, vectors), ProbeTask("t", np.arange(400), known, known), torch.device("cpu")
        )
        assert len({logits.tobytes() for logits in found}) == probes

    perfect, useless = labels.astype(np.float32), np.zeros(labels.shape, np.float32)
    found = estimate("auroc", aurocs_over_probes([perfect, useless], labels, draws(400, 0)))
    assert found == pytest.approx({"auroc": 0.75, "low": 0.5, "high": 1})


@given(st.integers(0, 999), st.sampled_from(["mae", "rmse"]))
def test_a_draw_scores_as_its_cases_would_if_they_were_repeated(seed, name):
    (predicted, actual), counts = np.random.default_rng(seed).gamma(1, 1, (2, 50)), draws(50, seed)[:, 1]
    rows = np.arange(50).repeat(counts.astype(int))
    repeated = Trial({"ours": predicted[rows]}, actual[rows], metrics.VALUE_METRICS).scores("ours")
    assert metrics.VALUE_METRICS[name](predicted, actual, counts[:, None]) == pytest.approx([repeated[name]])


def test_the_seed_moves_an_interval_and_not_its_figure():
    trial = Trial({"ours": np.arange(50.0)}, np.zeros(50), metrics.VALUE_METRICS)
    first, again, other = (estimate("mae", trial.resampled(seed)["ours"]) for seed in (0, 0, 1))
    assert first == again and first["mae"] == other["mae"] == 24.5 and first["low"] != other["low"]
