"""Who is on a campaign's list, and which group each of them is drawn for."""

import numpy as np
import polars as pl

from ubp_platform.errors import UbpError
from ubp_platform.files import digest

MIN_GROUP = 10
RANKING_COLUMNS = ("expected_profit", "probability", "value", "similarity", "score")


def best_of(rows: pl.DataFrame, top: int) -> pl.DataFrame:
    """The rows of the first customers, by the list's score if it has one, and else in its own order."""
    ranked = rows
    if column := next((name for name in RANKING_COLUMNS if name in rows.columns), None):
        scores = rows[column].cast(pl.String).str.replace(",", ".").cast(pl.Float64, strict=False)
        if scores.has_nulls():
            raise UbpError(f"The list is ranked by its column {column}, in which every cell must be a number.")
        ranked = rows.sort(scores, descending=True, maintain_order=True)
    return ranked.filter(pl.col("client_id").is_in(ranked["client_id"].unique(maintain_order=True).head(top).implode()))


def group_sizes(customers: int, control_share: float, offers: int) -> list[int]:
    """The control's, and then each offer's."""
    if not 0 < control_share < 1:
        raise UbpError(f"The control share must be between 0 and 1, such as 0.2, and not {control_share}.")
    control = round(customers * control_share)
    sizes = [control, *((customers - control + place) // offers for place in reversed(range(offers)))]
    if min(sizes) < MIN_GROUP:
        raise UbpError(
            f"Of {customers:,} customers, {control:,} would be in the control group and {sizes[-1]:,} "
            f"{'be mailed' if offers == 1 else 'get each offer'}. That is too small to tell anything: each group "
            f"needs at least {MIN_GROUP}."
        )
    return sizes


def draw(expected: np.ndarray, sizes: list[int], seed: object) -> np.ndarray:
    """Each customer's group. Among those who are next to each other in `expected`, every group gets its share."""
    rng = np.random.default_rng(int(digest(seed), 16))
    groups = np.repeat(np.arange(len(sizes)), sizes)
    places = np.concatenate([(np.arange(size) + rng.random()) / size for size in sizes])
    in_turn, count = groups[np.argsort(places)], len(groups)
    strata = np.arange(count) * max(1, min(sizes) // 2) // count
    shuffled = in_turn[np.lexsort((rng.random(count), strata))]
    return np.asarray(shuffled[np.argsort(np.lexsort((rng.random(count), expected)))])
