"""Our scoring of trees, held to LightGBM's own."""

import lightgbm
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from ubp_platform.boosting import fit_trees
from ubp_platform.forest import Forest


def random_trees(rng, leaves, classes=1):
    """The first two features have missing values, and whether the first is missing matters."""
    features = rng.normal(size=(1_500, 5)).round(1).astype(np.float32)
    signal = np.sin(features @ rng.normal(size=5)) + (missing := rng.random((1_500, 2)) < 0.2)[:, 0]
    features[:, :2][missing] = np.nan
    options = {"objective": "multiclass", "num_class": classes} if classes > 1 else {"objective": "regression"}
    targets = np.digitize(signal, [0, 1]) if classes > 1 else signal
    return fit_trees(features, targets, 0, rounds=7, num_leaves=leaves, min_data_in_leaf=5, **options)


@given(st.integers(0, 999), st.sampled_from([2, 5, 16, 31, 200]), st.sampled_from([1, 3]), st.integers(1, 70))
def test_it_scores_as_lightgbm_does_on_thresholds_and_missing_values_too(seed, leaves, classes, rows):
    rng = np.random.default_rng(seed)
    trees = random_trees(rng, leaves, classes)
    thresholds = trees.trees_to_dataframe()["threshold"].dropna().clip(upper=1e30).to_numpy(np.float32)
    thresholds = thresholds[abs(thresholds) > 1e-30]  # LightGBM reads anything smaller as 0
    awkward = np.r_[thresholds, np.nextafter(thresholds, np.float32(9)), [np.nan, 0, np.inf, -np.inf] * 9]
    features = rng.choice(awkward, (rows, 5)).astype(np.float32)
    expected = trees.predict(features, raw_score=True)
    np.testing.assert_allclose(Forest(trees).scores(list(features.T)), expected, atol=1e-5)


@given(st.integers(1, 9), st.integers(1, 20))
def test_a_grid_scores_as_its_pairs_do(labels, clients):
    rng = np.random.default_rng(0)
    trees, shapes = random_trees(rng, 16), [(1, clients), (labels, 1), (labels, clients), (clients,), (labels, 1)]
    features = [rng.normal(size=shape).astype(np.float32) for shape in shapes]
    pairs = np.stack(np.broadcast_arrays(*features), -1).reshape(-1, 5)
    np.testing.assert_allclose(Forest(trees).scores(features).ravel(), trees.predict(pairs), atol=1e-5)


def test_trees_that_never_split_and_no_rows():
    trees = lightgbm.train({"verbosity": -1}, lightgbm.Dataset(np.zeros((50, 1)), np.full(50, 3.0)), 3)
    assert Forest(trees).scores([np.ones(2)]).tolist() == [3, 3]
    assert Forest(random_trees(np.random.default_rng(0), 16)).scores([np.ones(0)] * 5).shape == (0,)


@given(st.integers(0, 999), st.integers(2, 40))
def test_it_follows_splits_on_categories(seed, kinds):
    rng = np.random.default_rng(seed)
    features = np.column_stack([rng.integers(kinds, size=3_000), rng.normal(size=3_000)]).astype(np.float32)
    targets = rng.normal(size=kinds)[features[:, 0].astype(int)] + features[:, 1]
    features[rng.random(3_000) < 0.1, 0] = np.nan
    trees = fit_trees(features, targets, 0, "regression", 7, coded=[0], min_data_per_group=5)
    assert (trees.trees_to_dataframe()["decision_type"] == "==").any()
    features[:9, 0] = kinds + 3  # which it has never met
    np.testing.assert_allclose(Forest(trees).scores(list(features.T)), trees.predict(features), atol=1e-5)
