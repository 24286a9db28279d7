import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics.pairwise import cosine_similarity

from ubp_platform.marketing.audiences.look_alikes import LookAlikes


@given(seed=st.integers(0, 99), rank=st.sampled_from([3, 60, 128]), seeds=st.integers(1, 20), count=st.integers(1, 500))
def test_the_pruned_search_finds_what_a_full_one_does(seed, rank, seeds, count):
    rng = np.random.default_rng(seed)
    vectors = (rng.normal(size=(600, rank)) @ rng.normal(size=(rank, 128)) + rng.normal(size=(600, 128)) + 5).astype(
        "f2"
    )
    chosen, allowed = rng.choice(600, seeds, replace=False), rng.random(600) < 0.7
    centred = vectors - vectors.mean(0, dtype=float)
    best = cosine_similarity(centred, centred[chosen]).max(1)
    rows, cosines = LookAlikes(vectors).nearest(chosen, allowed, count)
    assert allowed[rows].all() and np.allclose(best[rows], cosines, atol=1e-4)
    assert np.allclose(cosines, np.sort(best[allowed])[::-1][:count], atol=1e-4)
