import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from ubp_platform.features.linear import picked_product

DENSITIES = st.sampled_from([0, 0.02, 0.3, 1])


@given(st.integers(1, 9), DENSITIES, DENSITIES, st.integers(0, 99))
def test_a_grid_of_a_sparse_product_is_the_product(customers, one, other, seed):
    left = sparse.random_array((customers, 30), density=one, format="csr", dtype=np.float32, rng=seed)
    right = sparse.random_array((30, 5), density=other, format="csr", dtype=np.float32, rng=seed + 1)
    rows, columns = np.arange(customers)[None], np.array([[3], [0], [3]])
    assert np.allclose(picked_product(left, right, rows, columns), (left @ right).toarray()[rows, columns], atol=1e-6)
