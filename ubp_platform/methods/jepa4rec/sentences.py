"""Products as sentences of attribute names and values, in token ids."""

import zlib
from collections.abc import Callable

import numpy as np
import polars as pl
import torch

from ubp_platform.features.text import tokens
from ubp_platform.methods.jepa4rec.network import Text

HASHED_TOKENS = 8_192
NAME, VALUE = 1, 2  # the kinds of token; padding is 0


def hashed_tokens(text: str) -> list[int]:
    """With no vocabulary, a new word has an id, and the same one in every shop."""
    return [zlib.crc32(token.encode()) % HASHED_TOKENS for token in tokens(text)]


class Sentences:
    """An item's sentence is written when it is first asked for."""

    def __init__(
        self,
        items: pl.DataFrame,
        max_tokens: int,
        meanings: np.ndarray | None = None,
        tokenize: Callable[[str], list[int]] = hashed_tokens,
    ) -> None:
        self.attributes = items.select("text", "category", "price").cast(pl.String).to_numpy()
        self.meanings = np.zeros((len(items), 0), np.float16) if meanings is None else meanings
        self.tokens, self.tokenize = np.zeros((len(items), max_tokens, 2), np.int32), tokenize

    def of(self, items: np.ndarray) -> Text:
        """`items` is customers by products. Item 0 has no token."""
        for item in np.unique(items[(items > 0) & (self.tokens[items, 0, 1] == 0)]):
            sentence = self._written(self.attributes[item])[: self.tokens.shape[1]]
            self.tokens[item, : len(sentence)] = sentence
        return Text(torch.from_numpy(self.tokens[items]).long(), torch.from_numpy(self.meanings[items]))

    def _written(self, values: np.ndarray) -> list[tuple[int, int]]:
        sentence = []
        for name, value in zip(("title", "category", "price"), values, strict=True):
            if value or name == "title":  # so that a product of which nothing is known still leaves a trace
                sentence += [(token, NAME) for token in self.tokenize(name)]
                sentence += [(token, VALUE) for token in self.tokenize(value or "")]
        return sentence
