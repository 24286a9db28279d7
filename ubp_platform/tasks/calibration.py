"""The corrections that bring a prediction's level up to date."""

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit

LEVEL_PRIOR = 4  # how firmly a correction is held at 0, where few customers speak for another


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
