"""Scoring any entry in the challenge's format, ours or not."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import torch

from ubp_platform.errors import UbpError
from ubp_platform.evaluation.holdout import Holdout, ProbeTask, ProbeVectors
from ubp_platform.evaluation.probes import MAX_CHALLENGE_WIDTH, challenge_protocol, quick_protocol
from ubp_platform.features.items import positions
from ubp_platform.sources.layouts import load_array

PROTOCOLS = {"challenge": challenge_protocol, "quick": quick_protocol}


def read_entry(folder: Path) -> tuple[list[str], np.ndarray]:
    ids, vectors = load_array(folder / "client_ids.npy"), load_array(folder / "embeddings.npy")
    if ids.ndim != 1 or vectors.ndim != 2 or len(ids) != len(vectors) or vectors.dtype.kind not in "fiu":
        raise UbpError(
            f"{folder} needs a row of numbers for each id; it has ids {ids.shape} and embeddings {vectors.shape}."
        )
    if not 0 < vectors.shape[1] <= MAX_CHALLENGE_WIDTH:
        raise UbpError(
            f"The embeddings in {folder} are {vectors.shape[1]} wide, and the limit is {MAX_CHALLENGE_WIDTH}."
        )
    if not np.isfinite(vectors).all():
        raise UbpError(f"The embeddings in {folder} hold NaN or infinity.")
    if len(np.unique(ids)) != len(ids):
        raise UbpError(f"{folder} has an id more than once.")
    return ids.astype(str).tolist(), vectors


def score_entry(
    ids: list[str], vectors: np.ndarray, holdout: Holdout, protocol: str, device: torch.device
) -> Iterator[tuple[ProbeTask, dict[str, float]]]:
    scored = holdout.snapshots["client_id"].cast(pl.String)
    rows = positions(scored, ids)
    if len(missing := scored.filter(rows < 0)):
        raise UbpError(f"The entry has no vector for {len(missing):,} of the customers to score, such as {missing[0]}.")
    return holdout.each(partial(PROTOCOLS[protocol], ProbeVectors(vectors[rows], vectors[rows]), device=device))
