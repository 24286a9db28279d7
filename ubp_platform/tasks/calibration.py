"""The corrections that bring a prediction's level up to date, and the intervals around a value."""

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit

LEVEL_PRIOR = 4  # how firmly a correction is held at 0, where few customers speak for another
COVERAGE, INTERVAL_GROUPS, MIN_GROUP = 0.8, 20, 60


def logit_shift(logits: np.ndarray, rate: float) -> float:
    """What to add to the logits, so that their probabilities have this mean."""
    return float(brentq(lambda shift: (expit(logits + shift) - rate).sum() + LEVEL_PRIOR * shift, -1e6, 1e6))


def busier(logits: np.ndarray, rate: float, change: float) -> float:
    """The rate that it becomes if everyone acts so many times as often. Those who would anyway add nothing to it."""
    hazards = np.logaddexp(0, logits + logit_shift(logits, rate))
    return float(rate * np.expm1(-change * hazards).sum() / np.expm1(-hazards).sum().clip(max=-1e-12))


def log_shift(expected: np.ndarray, actual: np.ndarray) -> float:
    """The same for the logarithms of amounts. Each counts up to a cap, so that one huge order sets no level."""
    large = np.quantile(expected, 0.98)
    wanted, found = (
        each.clip(max=10 * large).mean() * len(expected) + LEVEL_PRIOR * large for each in (actual, expected)
    )
    return float(np.log(wanted / found))


def interval_ends(sizes: np.ndarray, outcomes: np.ndarray) -> list[list[float]]:
    """For groups of cases that are alike in size: their median size, and the low and high ends of their outcomes."""
    ends, tail, cases = [], (1 - COVERAGE) / 2, len(outcomes)
    starts = list(np.linspace(0, cases, min(INTERVAL_GROUPS, cases // MIN_GROUP + 1), endpoint=False).astype(int))
    while cases - starts[-1] >= 2 * MIN_GROUP:  # the largest differ most among themselves, so their group is halved
        starts.append((starts[-1] + cases) // 2)
    for group in np.split(np.argsort(sizes), starts[1:]):
        low = np.quantile(outcomes[group], tail)
        # An interval that starts at the least there is has nothing below it, so all its misses are above.
        high = np.quantile(outcomes[group], 1 - tail if low > outcomes.min() else COVERAGE)
        ends.append([np.median(sizes[group]), low, high])
    return list(np.transpose(ends).tolist())
