import numpy as np
from scipy.stats import ortho_group

from ubp_platform.models.alignment import fit_alignment


def test_what_two_models_share_is_matched_and_the_rest_fades_but_stays():
    rng = np.random.default_rng(0)
    shared = rng.normal(size=(20_000, 3))
    published, new = (np.c_[shared, 0.1 * rng.normal(size=len(shared))] for _ in range(2))
    turned = new * [2, 1, 1, 1] @ ortho_group.rvs(4, random_state=0)
    aligned = turned @ fit_alignment(turned, published)
    np.testing.assert_allclose(aligned[:, :3], shared, atol=0.03)
    # The last column's variance equals the pull, so it is halved.
    np.testing.assert_allclose(np.abs(aligned[:, 3]), np.abs(new[:, 3]) / 2, atol=0.02)
