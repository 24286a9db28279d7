"""Products as sentences of attribute names and values, in token ids."""

import zlib
from collections.abc import Callable
from functools import lru_cache

import numpy as np
import polars as pl

from ubp_platform.features.purchases import padded
from ubp_platform.features.text import tokens

HASHED_TOKENS = 8_192
NAME, VALUE = 1, 2  # the kinds of token; padding is 0


def hashed_tokens(text: str) -> list[int]:
    """With no vocabulary, a new word has an id, and the same one in every shop."""
    return [zlib.crc32(token.encode()) % HASHED_TOKENS for token in tokens(text)]


class Sentences:
    def __init__(self, items: pl.DataFrame, tokenize: Callable[[str], list[int]], max_tokens: int) -> None:
        self.attributes = items.select("text", "category", "price").cast(pl.String).to_numpy()
        self.tokenize, self.max_tokens = tokenize, max_tokens
        self._sentence = lru_cache(100_000)(self._written)

    def of(self, items: np.ndarray) -> np.ndarray:
        """The shape of `items`, by tokens, by the token's id and kind. Item 0 has no token."""
        distinct, place = np.unique(items, return_inverse=True)
        sentences = padded([self._sentence(values) for values in map(tuple, self.attributes[distinct])])
        return (sentences * (distinct > 0)[:, None, None])[place]

    def _written(self, values: tuple[str | None, ...]) -> np.ndarray:
        sentence = []
        for name, value in zip(("title", "category", "price"), values, strict=True):
            if value or name == "title":  # so that a product of which nothing is known still leaves a trace
                sentence += [(token, NAME) for token in self.tokenize(name)]
                sentence += [(token, VALUE) for token in self.tokenize(value or "")]
        return np.array(sentence[: self.max_tokens])
