"""Boosted trees on named features, and the correction that brings their level up to date."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
from scipy.optimize import brentq
from scipy.special import expit

from ubp_platform.boosting import THREADS, fit_trees
from ubp_platform.features.customers import Features
from ubp_platform.files import read_json, write_json
from ubp_platform.forest import Forest

AGE_HALF_LIFE_DAYS = 70  # of an example's weight
LEVEL_PRIOR = 4  # how firmly a level's correction is held at 0, where few clients speak for another
# For a few thousand clients, each seen at many cut-offs: slow learning, and each tree on a few of the features.
CLIENT_TREES = {"rounds": 200, "learning_rate": 0.05, "num_leaves": 8, "feature_fraction": 0.35, "lambda_l2": 30}


@dataclass(frozen=True)
class Learner:
    trees: lightgbm.Booster

    @classmethod
    def fit(cls, features: Features, targets: np.ndarray, seed: int, **options: Any) -> "Learner":
        names = [name for name, values in features.items() if _varies(values)] or list(features)
        options.setdefault("min_data_in_leaf", int(np.clip(len(targets) // 100, 5, 100)))
        return cls(fit_trees(_matrix(features, names), targets, seed, names=names, **options))

    def score(self, features: Features) -> np.ndarray:
        """Before the link function, and without the offsets that it was fitted with. The features may broadcast."""
        forest, names = self._forest
        return forest.scores([features[name] for name in names])

    def probability(self, features: Features) -> np.ndarray:
        return np.asarray(expit(self.score(features)))

    def contributions(self, features: Features) -> np.ndarray:
        """Rows by the trees' own features: their SHAP values."""
        matrix = _matrix(features, self.trees.feature_name())
        return np.asarray(self.trees.predict(matrix, pred_contrib=True, num_threads=THREADS))[:, :-1]

    def save(self, file: Path) -> None:
        write_json(file, self.trees.model_to_string())

    @classmethod
    def load(cls, file: Path) -> "Learner":
        return cls(lightgbm.Booster(model_str=read_json(file)))

    @cached_property
    def _forest(self) -> tuple[Forest, list[str]]:
        return Forest(self.trees), self.trees.feature_name()


def recency_weights(age_days: np.ndarray) -> np.ndarray:
    return np.asarray(np.exp2((age_days.min() - age_days) / AGE_HALF_LIFE_DAYS))


def logit_shift(logits: np.ndarray, rate: float) -> float:
    """What to add to the logits, so that their probabilities have this mean."""
    return float(brentq(lambda shift: (expit(logits + shift) - rate).sum() + LEVEL_PRIOR * shift, -1e6, 1e6))


def log_shift(expected: np.ndarray, actual: np.ndarray) -> float:
    """The same for the logarithms of amounts. Each counts up to a cap, so that one huge order sets no level."""
    large = np.quantile(expected, 0.98)
    wanted, found = (
        each.clip(max=10 * large).mean() * len(expected) + LEVEL_PRIOR * large for each in (actual, expected)
    )
    return float(np.log(wanted / found))


def _varies(values: np.ndarray) -> bool:
    values = np.nan_to_num(values, nan=-1)
    return bool(values.min() < values.max())


def _matrix(features: Features, names: list[str]) -> np.ndarray:
    return np.array([features[name] for name in names], np.float32).T
