"""Fit the built-in emotion weights to the training split of GoEmotions, and write them into the package."""

import sys
from collections import Counter
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.linear_model import LogisticRegression

from ubp_platform.methods.ecr import emotions
from ubp_platform.schema import EMOTIONS

MIN_COMMENTS, PENALTY = 10, 3.0
COUNTERPARTS = {
    "like": "admiration love desire pride caring",
    "curious": "curiosity confusion",
    "happy": "joy amusement excitement optimism relief",
    "grateful": "gratitude",
    "negative": "anger annoyance disappointment disapproval disgust embarrassment "
    "fear grief nervousness remorse sadness",
    "neutral": "neutral",
    "agreement": "approval",
    "surprise": "surprise realization",
}
# GoEmotions has no nostalgia, so its weights are set, and not fitted.
NOSTALGIA = {emotions.BIAS: -7.0} | dict.fromkeys(
    ["nostalgia", "nostalgic", "childhood", "memories", "grew up", "growing up", "was little", "was young"], 8.0
)
NOSTALGIA |= dict.fromkeys(
    ["was younger", "a kid", "a child", "old days", "brings back", "takes me", "reminds me"], 6.5
)
NOSTALGIA |= dict.fromkeys(["classic", "classics", "oldie", "i remember", "years ago"], 6.0)


def labelled(file: Path, split: str) -> tuple[list[str], np.ndarray]:
    """The comments, and comments by `COUNTERPARTS`."""
    rows = pl.read_parquet(file).filter(split=split)
    has = {
        name: pl.col("emotions").list.set_intersection(theirs.split()).list.len() > 0
        for name, theirs in COUNTERPARTS.items()
    }
    return rows["text"].to_list(), rows.select(**has).to_numpy()


def fit(file: Path) -> pl.DataFrame:
    texts, labels = labelled(file, "train")
    counts = Counter(term for text in texts for term in emotions.terms(text))
    terms = sorted({*NOSTALGIA, *(term for term, count in counts.items() if count >= MIN_COMMENTS)})
    matrix = emotions.term_matrix(texts, {term: place for place, term in enumerate(terms)})
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32)
    sparse_model = LogisticRegression(
        C=1 / PENALTY, l1_ratio=1, solver="liblinear", fit_intercept=False, random_state=0
    )
    weights = {name: sparse_model.fit(matrix, has).coef_[0] for name, has in zip(COUNTERPARTS, labels.T, strict=True)}
    weights["nostalgia"] = np.array([NOSTALGIA.get(term, 0.0) for term in terms])
    rows = pl.DataFrame({"term": terms} | {name: weights[name].round(2) for name in EMOTIONS})
    rows = rows.filter(pl.max_horizontal(pl.col(EMOTIONS).abs()) >= 0.1)
    return rows.with_columns(pl.col(EMOTIONS).replace(0, None))


if __name__ == "__main__":
    fit(Path(sys.argv[1])).write_csv(Path(emotions.__file__).with_name(emotions.WEIGHTS_FILE))
