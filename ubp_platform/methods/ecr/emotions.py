"""The probabilities of nine emotions in a customer's message. They are a model's labels, and no person's."""

import re
from functools import cache
from importlib.resources import files
from itertools import pairwise

import numpy as np
import polars as pl
from scipy import sparse
from scipy.special import expit, softmax

from ubp_platform.features.text import SentenceModel
from ubp_platform.schema import EMOTIONS

WEIGHTS_FILE = "emotion_weights.csv"  # `python -m benchmarks.emotion_weights` fits it to GoEmotions
BIAS = "(bias)"
MAX_EMOTIONS, MIN_PROBABILITY = 3, 0.1
NEGATED_WORDS = 3
TEMPERATURE = 0.05
_NEGATION = re.compile(r"no|not|never|hardly|cannot|(do|does|did|is|was|are|were|have|has|ca|wo|could|would)nt")
DESCRIPTIONS = {
    "like": ["I love it.", "That one is really good.", "I liked that a lot."],
    "curious": ["What is it like?", "I wonder, can you tell me more?", "I am curious about that."],
    "happy": ["Haha, that is so funny!", "I am so happy.", "How exciting, I am glad!"],
    "grateful": ["Thank you so much.", "Thanks for your help."],
    "negative": ["I did not like it.", "That is terrible, I hate it.", "I am disappointed and sad."],
    "neutral": ["Hello.", "I am looking for something.", "It is over there.", "He did that on Monday."],
    "nostalgia": ["It reminds me of my childhood.", "That brings back old memories."],
    "agreement": ["Yes, I agree.", "That is true, you are right."],
    "surprise": ["Wow, I did not expect that!", "Really? I am surprised."],
}


def terms(text: str) -> set[str]:
    """Words and pairs of words. Those that follow a negation are others: `didn't like` gives `-like`."""
    words, negated = [], 0
    for word in re.findall(r"\w+|[?!.,;]", re.sub("['’]", "", text.casefold())):
        negated *= word.isalnum() and word != "but"
        words.append(f"-{word}" if negated else word)
        negated = NEGATED_WORDS if _NEGATION.fullmatch(word) else max(negated - 1, 0)
    return {*words, *map(" ".join, pairwise(words))}


def term_matrix(texts: list[str], places: dict[str, int]) -> sparse.csr_array:
    found = [sorted(places[term] for term in terms(text) | {BIAS} if term in places) for text in texts]
    columns, starts = [place for row in found for place in row], np.cumsum([0, *map(len, found)])
    return sparse.csr_array((np.ones(len(columns)), columns, starts), (len(texts), len(places)))


def emotion_probabilities(texts: list[str], model: SentenceModel | None = None) -> np.ndarray:
    """Texts by emotions: from the built-in weights of English terms, or by likeness to the labels' descriptions."""
    if model and texts:
        vectors = model.encode([*(each for name in EMOTIONS for each in DESCRIPTIONS[name]), *texts])
        starts = np.cumsum([0, *(len(DESCRIPTIONS[name]) for name in EMOTIONS)])
        likeness = np.maximum.reduceat(vectors[starts[-1] :] @ vectors[: starts[-1]].T, starts[:-1], axis=1)
        return np.asarray(softmax(likeness / TEMPERATURE, axis=1), np.float32)
    places, weights = _weights()
    odds = expit(term_matrix(texts, places) @ weights)
    return np.asarray(odds / odds.sum(1, keepdims=True), np.float32)


def strongest(probabilities: np.ndarray) -> np.ndarray:
    """All but the top few are set to 0."""
    ranks = np.argsort(np.argsort(-probabilities, axis=1, kind="stable"), axis=1)
    return probabilities * ((ranks < MAX_EMOTIONS) & (probabilities > MIN_PROBABILITY))


def emotion_labels(probabilities: np.ndarray) -> list[list[str]]:
    """The strongest come first."""
    return [[EMOTIONS[at] for at in np.argsort(-row, kind="stable") if row[at]] for row in strongest(probabilities)]


@cache
def _weights() -> tuple[dict[str, int], np.ndarray]:
    rows = pl.read_csv(
        (files(__package__) / WEIGHTS_FILE).read_bytes(), schema_overrides=dict.fromkeys(EMOTIONS, pl.Float32)
    )
    return {term: place for place, term in enumerate(rows["term"])}, rows.select(EMOTIONS).fill_null(0).to_numpy()
