"""Keeping a retrained model's vectors in the published space."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file
from scipy.linalg import orthogonal_procrustes

from ubp_platform.schema import EMBEDDING_WIDTH


@dataclass(frozen=True)
class Alignment:
    matrix: np.ndarray
    shift: np.ndarray

    @classmethod
    def identity(cls) -> "Alignment":
        return cls(np.eye(EMBEDDING_WIDTH, dtype=np.float32), np.zeros(EMBEDDING_WIDTH, np.float32))

    @classmethod
    def fit(cls, new: np.ndarray, published: np.ndarray) -> "Alignment":
        """The rotation, scale and shift that best match two models' vectors of the same customers at the same dates.

        Such a map keeps all that the new model knows. Least squares would flatten it into the published one.
        """
        new_mean, published_mean = new.mean(0, np.float64), published.mean(0, np.float64)
        new, published = new - new_mean, published - published_mean
        matrix = orthogonal_procrustes(new, published)[0] * np.linalg.norm(published) / np.linalg.norm(new)
        return cls(np.ascontiguousarray(matrix, np.float32), (published_mean - new_mean @ matrix).astype(np.float32))

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        return np.asarray(vectors @ self.matrix + self.shift)

    def save(self, folder: Path) -> None:
        save_file(vars(self), folder / "alignment.safetensors")

    @classmethod
    def load(cls, folder: Path) -> "Alignment":
        return cls(**load_file(folder / "alignment.safetensors"))
