"""The plain rule for a rate, and how much it weighs beside the curve.

The curve must tell a season from growth, and from little more than a year it often cannot. The rule is right whenever a
shop is much as it was, and a mean of the two is steadier than either.
"""

import numpy as np
from scipy.ndimage import gaussian_filter1d

YEAR_DAYS = 364  # of whole weeks
LATELY_DAYS, MIN_COMPARED_DAYS, MAX_COMPARED_DAYS, SMOOTHED_DAYS = 56, 28, 182, 3
WEIGHT_OF_LATELY, WEIGHT_OF_LAST_YEAR = 0.3, 0.6
ALIKE = 0.3  # years that differ by much more than this, in logarithms, say little of each other


def plain_rule(totals: np.ndarray, exposure: np.ndarray, ahead: int) -> tuple[np.ndarray, float]:
    """For each day ahead: last year's rate, grown as this year has; or with less than a year, the latest rate."""
    totals, days = totals * (exposure > 0), len(totals)

    def rate(start: int, length: int) -> float:
        window = slice(max(0, start), start + length)
        return float(max(totals[window].sum(), 1e-9) / (exposure[window].sum() + 1e-9))

    if days < YEAR_DAYS:
        lately = min(LATELY_DAYS, days // 4 + 1)
        return np.full(ahead, rate(days - lately, lately)), WEIGHT_OF_LATELY
    compared = int(np.clip(days - YEAR_DAYS, MIN_COMPARED_DAYS, MAX_COMPARED_DAYS))
    growth = rate(days - compared, compared) / rate(max(0, days - YEAR_DAYS - compared), compared)
    # Days that say nothing, as in a closure, get the rate of those further off.
    sold, exposed = (
        gaussian_filter1d(each, SMOOTHED_DAYS) + 1e-3 * gaussian_filter1d(each, 10 * SMOOTHED_DAYS)
        for each in (totals, exposure)
    )
    last_year = (sold / (exposed + 1e-12)).clip(0)[-YEAR_DAYS - 1 :]  # by the date: weekdays are out of it
    return growth * np.resize(last_year, ahead), WEIGHT_OF_LAST_YEAR * float(np.exp(-((np.log(growth) / ALIKE) ** 2)))
