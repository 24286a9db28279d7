"""The segments' centres are kept for each model, so that a night moves customers and not segments."""

import warnings
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.cluster import KMeans
from sklearn.metrics import pairwise_distances_argmin

from ubp_platform.errors import UbpError, UbpWarning
from ubp_platform.features.linear import principal_axes
from ubp_platform.store.checksums import cached, damaged_files

MAX_FITTED, MAX_MAPPED = 50_000, 2_500
CENTRES_FILE = "centres.npy"


def segments_of(vectors: np.ndarray, model_version: str, count: int, folder: Path) -> np.ndarray:
    """Each customer's segment, from 1. The first are numbered by size. A new model's start from the latest, which
    keeps their numbers if its space is aligned."""
    if count > len(vectors):
        raise UbpError(f"There are only {len(vectors):,} customers to put in {count:,} segments.")
    kept = folder / str(count) / model_version

    def fit(out: Path) -> None:
        sound = (each / CENTRES_FILE for each in kept.parent.glob("[!.]*/") if not damaged_files(each))
        earlier = max(sound, key=lambda each: each.stat().st_mtime_ns, default=None)
        sample = vectors[:: len(vectors) // MAX_FITTED + 1].astype(np.float32)
        is_same_space = earlier and _explains(np.load(earlier), sample)
        start = np.load(earlier) if earlier and is_same_space else "k-means++"
        fitted = KMeans(count, init=start, n_init=1 if is_same_space else 3, random_state=0)
        sizes = np.bincount(fitted.fit_predict(sample), minlength=count)
        order = slice(None) if is_same_space else np.argsort(-sizes, kind="stable")
        np.save(out / CENTRES_FILE, fitted.cluster_centers_[order])

    if kept.exists() and damaged_files(kept):
        warnings.warn(f"{kept} was damaged, so the segments are fitted again.", UbpWarning, stacklevel=2)
    centres, chunks = np.load(cached(kept, fit) / CENTRES_FILE), np.array_split(vectors, len(vectors) // 8_192 + 1)
    return np.concatenate([pairwise_distances_argmin(chunk.astype(np.float32), centres) for chunk in chunks]) + 1


def mapped(vectors: np.ndarray, clients: pl.DataFrame) -> pl.DataFrame:
    """A sample of the customers, with `x` and `y` along the two directions in which the vectors differ most."""
    rows = np.sort(np.random.default_rng(0).permutation(len(vectors))[:MAX_MAPPED])
    centred = vectors[rows] - vectors[rows].mean(0, dtype=np.float32)
    x, y = (centred @ principal_axes(centred, 2, seed=0)).T
    return clients[rows].with_columns(x=x, y=y)


def _explains(centres: np.ndarray, vectors: np.ndarray) -> bool:
    """Those of another space are further from the vectors than their own mean is."""
    return bool(((vectors - centres[pairwise_distances_argmin(vectors, centres)]) ** 2).mean() < vectors.var(0).mean())
