"""Small pieces of linear algebra."""

import numpy as np
from scipy import sparse


def principal_axes(matrix: np.ndarray | sparse.csr_array, width: int, seed: int) -> np.ndarray:
    """Columns by `width`: the top right singular vectors, padded with zeros where the matrix has fewer."""
    from sklearn.utils.extmath import randomized_svd  # slow to import, and the warehouse's steps have no use for it

    axes = np.zeros((matrix.shape[1], width), np.float32)
    if rank := min(width, *matrix.shape):
        _, strengths, found = randomized_svd(matrix, rank, n_iter=3, random_state=seed)
        axes[:, :rank] = found.T * (strengths > 1e-5 * strengths[0])
    return axes


def indicator(columns: np.ndarray, width: int) -> sparse.csr_array:
    """A row for each value, with a 1 in that column; empty where it is negative."""
    rows = np.flatnonzero(columns >= 0)
    return sparse.csr_array((np.ones(len(rows), np.float32), (rows, columns[rows])), (len(columns), width))


def weighted_sums(weights: sparse.csr_array, table: np.ndarray) -> np.ndarray:
    """`weights @ table` in float32. PyTorch fetches the table's rows ahead, and is several times as fast as SciPy."""
    import torch

    rows, starts = (torch.from_numpy(each) for each in (weights.indices, weights.indptr[:-1]))
    values, vectors = (torch.from_numpy(np.require(each, np.float32, ["C", "W"])) for each in (weights.data, table))
    return torch.nn.functional.embedding_bag(rows, vectors, starts, mode="sum", per_sample_weights=values).numpy()


def is_grid(rows: np.ndarray, columns: np.ndarray) -> bool:
    """Whether the indexes stand for each of the columns by every row, as from `np.ogrid`, and are no list of pairs."""
    return rows.ndim == columns.ndim == 2


def picked(matrix: np.ndarray | sparse.csr_array, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """`matrix[rows, columns]`, which for a grid is had a whole column at a time."""
    if not is_grid(rows, columns):
        return np.asarray(matrix[rows, columns])
    if isinstance(matrix, np.ndarray):
        return np.asarray(matrix.T[columns[:, 0]])
    return np.asarray(matrix.T.tocsr()[columns[:, 0]].toarray())


def picked_product(
    left: sparse.csr_array, right: sparse.csr_array, rows: np.ndarray, columns: np.ndarray
) -> np.ndarray:
    """`(left @ right)[rows, columns]`. A grid fills up, so it is had sooner from the rows of `right` as dense ones."""
    if not is_grid(rows, columns):
        return picked(left @ right, rows, columns)
    is_filled = right.indptr[left.indices + 1] > right.indptr[left.indices]
    met, places = np.unique(left.indices[is_filled], return_inverse=True)
    starts = np.r_[0, is_filled.cumsum()][left.indptr]
    weights = sparse.csr_array((left.data[is_filled], places, starts), (left.shape[0], len(met)))
    return picked(weighted_sums(weights, right[met].toarray()), rows, columns)


def pair_products(left: np.ndarray, right: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """The dot products of `left[rows]` and `right[columns]`. Unless few are wanted, it is faster to take them all."""
    if len(left) * len(right) > 50 * np.broadcast(rows, columns).size:
        return np.asarray(np.einsum("...w,...w->...", left[rows], right[columns]))
    return picked((right @ left.T).T, rows, columns)


def unit_rows(matrix: np.ndarray) -> np.ndarray:
    """A row of zeros stays one."""
    lengths = np.linalg.norm(matrix, axis=1, keepdims=True)
    return np.asarray(matrix / np.where(lengths > 0, lengths, 1))


def signed_log(values: np.ndarray) -> np.ndarray:
    return np.copysign(np.log1p(np.abs(values)), values)


def ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    """Missing where there is nothing to divide by."""
    return np.asarray(above / np.where(below > 0, below, np.nan))
