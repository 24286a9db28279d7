"""The statistics of a mailed group against a random control group."""

import numpy as np
from scipy.stats import binomtest, norm

POWER, PERMUTATIONS = 0.8, 2_000
WORTHWHILE_LIFT = 0.1  # of the control group's mean: an interval that leaves room for more has not settled anything


def detectable_lift(rate: float, mailed: int, control: int) -> float:
    """The rise in a purchase rate that a two-sided test at 5% finds four times in five, by Cohen's arcsine formula."""
    angle = (norm.ppf(0.975) + norm.ppf(POWER)) * np.sqrt(1 / mailed + 1 / control) / 2
    return float(np.sin(min(np.arcsin(np.sqrt(rate)) + angle, np.pi / 2)) ** 2 - rate)


def rate_lift(bought: np.ndarray, is_mailed: np.ndarray) -> dict[str, float | str]:
    """With Newcombe's interval, which holds where few or none buy."""
    groups = bought[is_mailed], bought[~is_mailed]
    mailed, control = (group.mean() for group in groups)
    ours, theirs = (binomtest(int(group.sum()), len(group)).proportion_ci(method="wilson") for group in groups)
    below = np.hypot(mailed - ours.low, theirs.high - control)
    above = np.hypot(ours.high - mailed, control - theirs.low)
    return _lift(mailed, control, mailed - control - below, mailed - control + above)


def spend_lift(spend: np.ndarray, is_mailed: np.ndarray, seed: int = 0) -> dict[str, float | str]:
    """With the lifts that a permutation test does not reject. A few huge orders would mislead a t-interval."""
    rng, size = np.random.default_rng(seed), int((~is_mailed).sum())
    total, bounds = spend[~is_mailed].sum(), []
    for _ in range(PERMUTATIONS):
        drawn = rng.choice(len(spend), size, replace=False, shuffle=False)
        if swapped := is_mailed[drawn].sum():
            # The lift at which this other control group would have spent just what the real one did.
            bounds.append((spend[drawn].sum() - total) / swapped)
    low, high = np.quantile(bounds, [0.025, 0.975])
    return _lift(spend[is_mailed].mean(), spend[~is_mailed].mean(), low, high)


def _lift(mailed: float, control: float, low: float, high: float) -> dict[str, float | str]:
    if low > 0 or high < 0:
        verdict = "higher" if low > 0 else "lower"
    else:
        verdict = "no effect" if max(high, -low) < WORTHWHILE_LIFT * control else "too small to tell"
    figures = {"mailed": mailed, "control": control, "lift": mailed - control, "low": low, "high": high}
    return {**{name: float(value) for name, value in figures.items()}, "verdict": verdict}
