"""Text as a feature: a number that stands for it on every night, and that trees take as a category."""

import zlib

import numpy as np
import polars as pl

CODED = "_code"  # ends the name of such a feature
MAX_CATEGORIES, MIN_ROWS = 60, 20


def codes(texts: pl.Series) -> np.ndarray:
    """A checksum that is short enough for a float32 to hold exactly."""
    known = {text: zlib.crc32(text.encode()) >> 8 for text in texts.drop_nulls().unique()}
    return texts.replace_strict(known, default=None, return_dtype=pl.Float32).to_numpy()


def common_codes(values: np.ndarray) -> list[float]:
    found, rows = np.unique(values[~np.isnan(values)], return_counts=True)
    commonest = np.argsort(-rows, kind="stable")[:MAX_CATEGORIES]
    return sorted(found[commonest[rows[commonest] >= MIN_ROWS]].tolist())


def categories(values: np.ndarray, common: list[float]) -> np.ndarray:
    """Numbered from 0, as LightGBM wants them. A rare one is missing."""
    return np.where(np.isin(values, common), np.searchsorted(common, values), np.nan)
