"""Nearest neighbours and look-alike audiences, by exact cosine search in chunks."""

import numpy as np
from sklearn.cluster import MiniBatchKMeans
from sklearn.preprocessing import normalize

ROWS_PER_CHUNK = 50_000
MAX_ANCHORS = 200


def likeness(vectors: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    """Each customer's cosine with the nearest seed. Many seeds are first clustered, which bounds the time.

    Angles are taken from the average customer, since all vectors share a large constant part.
    """
    centre = vectors[:: len(vectors) // ROWS_PER_CHUNK + 1].mean(0, dtype=np.float32)
    anchors = normalize(vectors[seeds[:: len(seeds) // ROWS_PER_CHUNK + 1]] - centre)
    if len(anchors) > MAX_ANCHORS:
        anchors = normalize(MiniBatchKMeans(MAX_ANCHORS, n_init=1, random_state=0).fit(anchors).cluster_centers_)
    chunks = (vectors[start : start + ROWS_PER_CHUNK] for start in range(0, len(vectors), ROWS_PER_CHUNK))
    return np.concatenate([(normalize(chunk - centre, copy=False) @ anchors.T).max(1) for chunk in chunks])


def best(scores: np.ndarray, allowed: np.ndarray, count: int) -> np.ndarray:
    rows = np.flatnonzero(allowed)
    return rows[np.argsort(-scores[rows], kind="stable")[:count]]
