import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import pdist
from scipy.stats import ortho_group

from ubp_platform.embedding.alignment import Alignment
from ubp_platform.evaluation.comparison import expected_auroc


def test_what_two_models_share_is_matched_and_what_is_new_is_kept_whole():
    rng = np.random.default_rng(0)
    shared = rng.normal(size=(20_000, 3))
    published, new = (np.c_[shared, 0.1 * rng.normal(size=len(shared))] for _ in range(2))
    turned = 5 + 3 * new @ ortho_group.rvs(4, random_state=0)
    aligned = Alignment.fit(turned, published + 1)(turned) - 1
    np.testing.assert_allclose(aligned[:, :3], shared, atol=0.03)
    np.testing.assert_allclose(np.abs(aligned[:, 3]), np.abs(new[:, 3]), atol=0.02)


@given(st.integers(0, 1_000))
def test_a_year_of_alignments_keeps_every_distance_in_proportion(seed):
    rng = np.random.default_rng(seed)
    published = rng.normal(size=(30, 6)) * [9, 3, 1, 0, 0, 0]
    for _ in range(52):
        new = rng.normal(size=(30, 6))
        published = Alignment.fit(new, published)(new)
    ratios = pdist(published) / pdist(new)
    assert ratios.std() < 1e-4 * ratios.mean()


def test_the_expected_auroc_of_sure_outcomes_is_the_auroc():
    assert expected_auroc(np.arange(4.0), np.array([0.0, 1, 0, 1])) == pytest.approx(0.75)
    assert expected_auroc(np.arange(4.0), np.full(4, 0.3)) == pytest.approx(0.5)
