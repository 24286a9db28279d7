"""Names and queries as vectors.

A text is a bag of tokens: its words or, if it is quantised, its codes, each tagged with its position so that every
position has a table of its own. The table is an SVD of TF-IDF. A sentence-transformers model can take its place.
"""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse

from ubp_platform.errors import UbpError
from ubp_platform.features.linear import principal_axes, unit_rows

MAX_TOKENS = 8_192
MAX_FITTED_TEXTS = 100_000
_QUANTISED = re.compile(r"\[[\d\s]+\]")
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff\u0e00-\u0e7f]|\w+")  # scripts without spaces go by character


def tokens(text: str) -> list[str]:
    if _QUANTISED.fullmatch(text):
        return [f"{position}:{code}" for position, code in enumerate(text[1:-1].split())]
    return _WORD.findall(text.casefold())


@dataclass(frozen=True)
class TextEncoder:
    vocabulary: list[str]
    table: np.ndarray  # tokens, or the model's dimensions, by width
    model: str | None

    @classmethod
    def fit(cls, texts: pl.Series, width: int, model: str | None, seed: int) -> "TextEncoder":
        texts = texts.drop_nulls().unique().sort()
        sample = texts.gather_every(len(texts) // MAX_FITTED_TEXTS + 1).to_list()
        if not any(map(tokens, sample)):
            return cls([], np.zeros((0, width), np.float32), None)
        if model:
            return cls([], principal_axes(_sentence_vectors(model, sample), width, seed), model)
        counter = _counter(max_features=MAX_TOKENS)
        counts = counter.fit_transform(sample)
        rarity = np.log1p(len(sample) / np.ravel(counts.sum(0))).astype(np.float32)
        lengths = np.sqrt(counts @ rarity**2).clip(1e-9)
        axes = principal_axes(sparse.diags_array(1 / lengths) @ counts @ sparse.diags_array(rarity), width, seed)
        return cls(counter.get_feature_names_out().tolist(), rarity[:, None] * axes, None)

    def encode(self, texts: pl.Series) -> np.ndarray:
        """A unit vector for each text; zeros for a missing one."""
        distinct = texts.drop_nulls().unique().sort().to_list()
        vectors = np.zeros((len(distinct) + 1, self.table.shape[1]), np.float32)
        if distinct and self.model:
            vectors[1:] = _sentence_vectors(self.model, distinct) @ self.table
        elif distinct and self.vocabulary:
            counter = _counter(vocabulary=self.vocabulary)
            vectors[1:] = counter.transform(distinct) @ self.table
        return unit_rows(vectors)[texts.rank("dense").fill_null(0).to_numpy()]


def _counter(**vocabulary: Any) -> Any:
    from sklearn.feature_extraction.text import CountVectorizer

    return CountVectorizer(analyzer=tokens, binary=True, dtype=np.float32, **vocabulary)


def _sentence_vectors(model: str, texts: list[str]) -> np.ndarray:
    try:
        from sentence_transformers import SentenceTransformer
    except ImportError as error:
        raise UbpError('features.text_model needs the text extra: pip install ".[text]"') from error
    try:
        return np.asarray(SentenceTransformer(model).encode(texts, normalize_embeddings=True))
    except OSError as error:
        raise UbpError(f"Cannot load features.text_model '{model}': {error}") from error
