"""Small pieces of linear algebra."""

import numpy as np
from scipy import sparse
from sklearn.utils.extmath import randomized_svd


def principal_axes(matrix: np.ndarray | sparse.csr_array, width: int, seed: int) -> np.ndarray:
    """Columns by `width`: the top right singular vectors, padded with zeros where the matrix has fewer."""
    axes = np.zeros((matrix.shape[1], width), np.float32)
    if rank := min(width, *matrix.shape):
        _, strengths, found = randomized_svd(matrix, rank, n_iter=3, random_state=seed)
        axes[:, :rank] = found.T * (strengths > 1e-5 * strengths[0])
    return axes


def indicator(columns: np.ndarray, width: int) -> sparse.csr_array:
    """A row for each value, with a 1 in that column; empty where it is negative."""
    rows = np.flatnonzero(columns >= 0)
    return sparse.csr_array((np.ones(len(rows), np.float32), (rows, columns[rows])), (len(columns), width))


def signed_log(values: np.ndarray) -> np.ndarray:
    return np.sign(values) * np.log1p(np.abs(values))
