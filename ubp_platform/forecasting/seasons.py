"""A season of their own, for some products or events: beyond the shop's, by how their share of its orders changes."""

from collections.abc import Callable
from datetime import date

import numpy as np

from ubp_platform.history.timeline import DAY

MAX_YEARS, MIN_COVERED = 3, 0.75
CHANCE, UNLIKENESS = 4, 4  # how much a change must stand out: from chance, and from the difference between the years

Window = tuple[date, date]
Counts = Callable[[date, date], tuple[np.ndarray, float]]  # in a window: the orders with each label, and all orders


def own_season(counts: Counts, first_day: date, as_of: date, lately: Window, ahead: Window) -> np.ndarray:
    """For each label, how many times its share of `lately` it will have `ahead`.

    An earlier year's change is taken over as far as that year then looked as this one does now. So a launch or a
    promotion of last year is not mistaken for a season.
    """
    now, orders = counts(*lately)
    years = [
        (counts(*before), counts(*after))
        for back in range(1, MAX_YEARS + 1)
        if (before := _seen(lately, back, first_day, as_of)) and (after := _seen(ahead, back, first_day, as_of))
    ]
    if not (years and orders):
        return np.ones(len(now))
    (then, then_orders), (later, later_orders) = (
        (sum(year[side][0] for year in years), sum(year[side][1] for year in years) + 1e-9) for side in (0, 1)
    )
    share, then_share, later_share = (now + 0.5) / orders, (then + 0.5) / then_orders, (later + 0.5) / later_orders
    change, chance = later_share - then_share, then_share / then_orders + later_share / later_orders
    unlike = np.maximum((share - then_share) ** 2 - share / orders - then_share / then_orders, 0)
    trust = np.maximum(change**2 - CHANCE * chance, 0) / (change**2 + UNLIKENESS * unlike + 1e-18)
    return np.asarray(np.where(change > 0, 1 + trust * change / share, (later_share / then_share) ** trust))


def _seen(window: Window, years_back: int, first_day: date, as_of: date) -> Window | None:
    start, end = (day.replace(day.year - years_back, day=1) + (day.day - 1) * DAY for day in window)
    seen = max(start, first_day), min(end, as_of)
    return seen if seen[1] - seen[0] >= MIN_COVERED * (end - start) else None
