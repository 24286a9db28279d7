"""The segments' centres are kept for each model, so that a night moves customers and not segments."""

from pathlib import Path

import numpy as np
from sklearn.cluster import KMeans
from sklearn.metrics import pairwise_distances_argmin

from ubp_platform.files import creating
from ubp_platform.store.version import Version

MAX_FITTED = 50_000


def segments_of(version: Version, count: int, folder: Path) -> np.ndarray:
    """Each client's segment, from 1. The first are numbered by size. A new model's start from the latest, which
    keeps their numbers because its space is aligned."""
    vectors = np.load(version.file("embeddings.npy"), mmap_mode="r")
    file = folder / str(count) / f"{version.manifest['model_version']}.npy"
    if not file.exists():
        earlier = max(file.parent.glob("[!.]*.npy"), key=lambda each: each.stat().st_mtime_ns, default=None)
        start = np.load(earlier) if earlier else "k-means++"
        fitted = KMeans(count, init=start, n_init=1 if earlier else 3, random_state=0)
        sizes = np.bincount(
            fitted.fit_predict(vectors[:: len(vectors) // MAX_FITTED + 1].astype(np.float32)), minlength=count
        )
        with creating(file) as draft, draft.open("wb") as opened:
            np.save(opened, fitted.cluster_centers_[slice(None) if earlier else np.argsort(-sizes, kind="stable")])
    centres, chunks = np.load(file), np.array_split(vectors, len(vectors) // MAX_FITTED + 1)
    return np.concatenate([pairwise_distances_argmin(chunk.astype(np.float32), centres) for chunk in chunks]) + 1
