"""Keeping a retrained model's vectors in the published space, and measuring how well that went."""

from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file
from scipy.linalg import orthogonal_procrustes
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize

PULL_TO_ROTATION = 0.01  # a variance: that of a vector's weakest directions
NEIGHBOURS = 10
MAX_NEIGHBOUR_CLIENTS = 5_000


def fit_alignment(new: np.ndarray, published: np.ndarray) -> np.ndarray:
    """The linear map between the vectors of the same clients at the same dates: least squares, pulled to a rotation.

    A rotation alone would put the new model's own noise where a downstream model has learned to read the old one's.
    Least squares alone would drop whatever the published model did not know.
    """
    new, published = new.astype(np.float64), published.astype(np.float64)
    rotation, pull = orthogonal_procrustes(new, published)[0], PULL_TO_ROTATION * len(new)
    fitted = np.linalg.solve(new.T @ new + pull * np.eye(len(rotation)), new.T @ published + pull * rotation)
    return fitted.astype(np.float32)


def save_alignment(matrix: np.ndarray, folder: Path) -> None:
    save_file({"matrix": np.ascontiguousarray(matrix, np.float32)}, folder / "alignment.safetensors")


def load_alignment(folder: Path) -> np.ndarray:
    return load_file(folder / "alignment.safetensors")["matrix"]


def downstream_scores(published: np.ndarray, new: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """What a logistic regression fitted to the published vectors makes of them, and of the new ones."""
    model = LogisticRegression(max_iter=1_000).fit(published, labels)
    return model.decision_function(published), model.decision_function(new)


def movement(published: np.ndarray, new: np.ndarray) -> dict[str, float]:
    """The share of each client's nearest neighbours that stay so, and their vectors' mean cosine distance."""
    every = len(new) // MAX_NEIGHBOUR_CLIENTS + 1
    centre, count = published.mean(0), min(NEIGHBOURS, len(new[::every]) - 1)
    before, after = (
        NearestNeighbors(n_neighbors=count).fit(each[::every]).kneighbors()[1] for each in (published, new)
    )
    return {
        "neighbour_overlap": float((before[:, :, None] == after[:, None]).any(2).mean()),
        "drift": float(1 - (normalize(published - centre) * normalize(new - centre)).sum(1).mean()),
    }
