"""Names and queries as vectors.

A text is a bag of tokens: its words or, if it is quantised, its codes, each tagged with its position so that every
position has a table of its own. The table is an SVD of TF-IDF. A sentence-transformers model can take its place.
"""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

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
class SentenceModel:
    """A sentence-transformers model, loaded on first use from a folder or by its name."""

    source: str
    setting: str = "features.text_model"

    @cached_property
    def network(self) -> Any:
        try:
            from sentence_transformers import SentenceTransformer
        except ImportError as error:
            raise UbpError(f'{self.setting} needs the text extra: pip install ".[text]"') from error
        try:
            return SentenceTransformer(self.source).float()
        except (OSError, ValueError) as error:
            raise UbpError(f"Cannot load {self.setting} '{self.source}': {error}") from error

    def encode(self, texts: list[str]) -> np.ndarray:
        return np.asarray(self.network.encode(texts, normalize_embeddings=True))

    def token_vectors(self, texts: list[str]) -> list[np.ndarray]:
        """For each text, tokens by the model's width."""
        found = self.network.encode(texts, output_value="token_embeddings") if texts else []
        return [each.cpu().half().numpy() for each in found]

    def save(self, folder: Path) -> None:
        self.network.save(str(folder), create_model_card=False)


@dataclass(frozen=True)
class TextEncoder:
    vocabulary: list[str]
    table: np.ndarray  # tokens, or the model's dimensions, by width
    model: SentenceModel | None

    @classmethod
    def fit(cls, texts: pl.Series, width: int, model_name: str | None, seed: int) -> "TextEncoder":
        from sklearn.feature_extraction.text import TfidfVectorizer

        texts = texts.drop_nulls().unique().sort()
        sample = texts.gather_every(len(texts) // MAX_FITTED_TEXTS + 1).to_list()
        if not any(map(tokens, sample)):
            return cls([], np.zeros((0, width), np.float32), None)
        if model_name:
            model = SentenceModel(model_name)
            return cls([], principal_axes(model.encode(sample), width, seed), model)
        tfidf = TfidfVectorizer(analyzer=tokens, binary=True, dtype=np.float32, max_features=MAX_TOKENS)
        axes = principal_axes(tfidf.fit_transform(sample), width, seed)
        return cls(tfidf.get_feature_names_out().tolist(), (tfidf.idf_[:, None] * axes).astype(np.float32), None)

    def encode(self, texts: pl.Series) -> np.ndarray:
        """A unit vector for each text; zeros for a missing one."""
        from sklearn.feature_extraction.text import CountVectorizer

        distinct = texts.drop_nulls().unique().sort().to_list()
        vectors = np.zeros((len(distinct) + 1, self.table.shape[1]), np.float32)
        if distinct and self.model:
            vectors[1:] = self.model.encode(distinct) @ self.table
        elif distinct and self.vocabulary:
            counter = CountVectorizer(analyzer=tokens, binary=True, dtype=np.float32, vocabulary=self.vocabulary)
            vectors[1:] = counter.transform(distinct) @ self.table
        return unit_rows(vectors)[texts.rank("dense").fill_null(0).to_numpy()]
