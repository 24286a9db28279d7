"""Keeping a retrained model's vectors in the published space, and measuring how well that went.

The alignment is a rotation. It loses nothing and distorts nothing, so it can be repeated week after week.
"""

from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file
from scipy.linalg import orthogonal_procrustes
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize

NEIGHBOURS = 10
MAX_NEIGHBOUR_CLIENTS = 5_000


def fit_rotation(new: np.ndarray, published: np.ndarray) -> np.ndarray:
    """Both are the vectors of the same clients at the same dates."""
    return np.asarray(orthogonal_procrustes(new.astype(np.float64), published.astype(np.float64))[0], np.float32)


def save_rotation(rotation: np.ndarray, folder: Path) -> None:
    save_file({"rotation": np.ascontiguousarray(rotation, np.float32)}, folder / "rotation.safetensors")


def load_rotation(folder: Path) -> np.ndarray:
    return load_file(folder / "rotation.safetensors")["rotation"]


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
