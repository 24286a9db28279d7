"""Finding the things that a message names."""

import re
import unicodedata
from collections.abc import Sequence

from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

MAX_NAME_WORDS = 12
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff\u0e00-\u0e7f]|[^\W_]+(?:['’][^\W_]+)?")
TAG = re.compile(r"(?<!\w)@([\w-]+)")
_BRACKETS = re.compile(r"[\s_]*\([^()]*\)\s*$")
Name = tuple[str, ...]


class Names:
    """Letter case, accents, punctuation and a plural's s do not matter. Of two with one name, the first is meant."""

    def __init__(self, names: Sequence[str | None], ids: Sequence[str] = ()) -> None:
        self.ids = {each: place for place, each in enumerate(ids)}
        self.whole: dict[Name, int] = {}
        self.short: dict[Name, int] = {}  # without a year or a size in brackets
        for place, name in enumerate(names):
            for known, text in ((self.whole, name or ""), (self.short, _BRACKETS.sub("", name or ""))):
                words = _WORD.findall(text)
                if (
                    any(word.isalpha() and word.casefold() not in ENGLISH_STOP_WORDS for word in words)
                    or len(words) > 2
                ):
                    known.setdefault(tuple(map(_plain, words)), place)
        self.first_words = {name[0] for name in (*self.whole, *self.short)}

    def find(self, text: str, by_name: bool = True) -> tuple[list[int], str]:
        """The places of the things that are named, or tagged as `@ID`, in order; and the text with `it` for each."""
        spans = [(*tag.span(), self.ids[tag[1]]) for tag in TAG.finditer(text) if tag[1] in self.ids]
        if by_name:
            spans += self._named(TAG.sub(lambda tag: " " * len(tag[0]), text))
        for start, end, _ in sorted(spans, reverse=True):
            text = f"{text[:start]}it{text[end:]}"
        return list(dict.fromkeys(place for *_, place in sorted(spans))), text

    def _named(self, text: str) -> list[tuple[int, int, int]]:
        """The longest name wins. A name that is shortened to one word needs its capital: `Big`, and not `big`."""
        found = list(_WORD.finditer(text))
        words, spans, at = [_plain(word[0]) for word in found], [], 0
        while at < len(words):
            longest = min(MAX_NAME_WORDS, len(words) - at) if words[at] in self.first_words else 0
            for length in range(longest, 0, -1):
                name = tuple(words[at : at + length])
                place = self.whole.get(name, self.short.get(name) if length > 1 or found[at][0][0].isupper() else None)
                if place is not None:
                    spans.append((found[at].start(), found[at + length - 1].end(), place))
                    at += length - 1
                    break
            at += 1
        return spans


def _plain(word: str) -> str:
    word = re.sub("['’\u0300-\u036f]", "", unicodedata.normalize("NFD", word.casefold()))
    return word.removesuffix("s") if len(word) > 3 else word
