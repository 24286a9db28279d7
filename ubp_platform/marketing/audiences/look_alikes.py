"""Nearest neighbours and look-alike audiences, by an exact cosine search.

The vectors lie close to a few axes. A cosine along those, give or take what the other axes could add, rules out most
customers, and only the rest are read in full.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from sklearn.cluster import MiniBatchKMeans

from ubp_platform.features.linear import indicator, unit_rows

ROWS_PER_CHUNK, MAX_SAMPLED = 4_096, 50_000
MAX_ANCHORS, AXES, ROUNDING = 200, 64, 1e-4
_pair = ThreadPoolExecutor(2)


class LookAlikes:
    """Angles are taken from the average customer, since all vectors share a large constant part."""

    def __init__(self, vectors: np.ndarray) -> None:
        self.vectors, step = vectors, len(vectors) // MAX_SAMPLED + 1
        self.centre = vectors[::step].mean(0, dtype=np.float32)
        sample = self._directions(np.arange(0, len(vectors), step))
        self.axes = np.linalg.eigh(sample.T @ sample)[1][:, -AXES:]
        self.placed = np.empty((len(vectors), self.axes.shape[1] + 1), np.float32)  # along each axis, and across them
        for rows in _chunks(np.arange(len(vectors))):
            along = self._directions(rows) @ self.axes
            self.placed[rows] = np.column_stack([along, _across(along)])

    def nearest(self, seeds: np.ndarray, allowed: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The rows that are most like any of the seeds, the best first; and each one's cosine with its nearest."""
        anchors, rows = self._anchors(seeds), np.flatnonzero(allowed)
        if len(rows) > count:
            along = anchors @ self.axes
            ends = np.column_stack([along, _across(along)])
            most = _by_chunk(lambda part: (ends @ self.placed[part].T).max(0), rows)
            # The bound flatters those who lie far from the axes, and the cosines of the others rule out more.
            likeliest = np.argpartition(self.placed[rows, -1] * ends[:, -1].mean() - most, count)[:count]
            rows = rows[most >= self._cosines(np.sort(rows[likeliest]), anchors).min() - ROUNDING]
        cosines = self._cosines(rows, anchors)
        best = np.argsort(-cosines, kind="stable")[:count]
        return rows[best], cosines[best]

    def _anchors(self, seeds: np.ndarray) -> np.ndarray:
        """Many seeds are first clustered, which bounds the time."""
        seeds = seeds[:: len(seeds) // MAX_SAMPLED + 1]
        if len(seeds) <= MAX_ANCHORS:
            return self._directions(seeds)
        clusters = MiniBatchKMeans(MAX_ANCHORS, n_init=1, random_state=0).fit_predict(self.placed[seeds, :-1])
        members = indicator(clusters, MAX_ANCHORS).T[np.unique(clusters)]
        return unit_rows(members @ self._directions(seeds))

    def _cosines(self, rows: np.ndarray, anchors: np.ndarray) -> np.ndarray:
        return _by_chunk(lambda part: (anchors @ self._directions(part).T).max(0), rows)

    def _directions(self, rows: np.ndarray) -> np.ndarray:
        centred = self.vectors[rows].astype(np.float32) - self.centre
        return np.asarray(centred / np.sqrt(np.einsum("ij,ij->i", centred, centred)).clip(1e-12)[:, None])


def _chunks(rows: np.ndarray) -> list[np.ndarray]:
    return np.array_split(rows, len(rows) // ROWS_PER_CHUNK + 1)


def _by_chunk(work: Callable[[np.ndarray], np.ndarray], rows: np.ndarray) -> np.ndarray:
    """Two at a time, since NumPy widens float16 on one core."""
    return np.concatenate(list(_pair.map(work, _chunks(rows))))


def _across(along: np.ndarray) -> np.ndarray:
    """The length of what the axes leave of each direction."""
    return np.asarray(np.sqrt((1 - np.einsum("ij,ij->i", along, along)).clip(0)))
