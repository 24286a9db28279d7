"""The classic models of customer value, on the very examples that `ubp predict spend` is backtested on."""

from datetime import date

import numpy as np
import polars as pl

from ubp_platform.config.source import OwnTask
from ubp_platform.defs.models import examples
from ubp_platform.features.dataset import Dataset
from ubp_platform.tasks.bg_nbd import BgNbd, Buyers
from ubp_platform.tasks.shop import Shop


def classic_scores(data: Dataset, tested_from: date, horizon_days: int) -> dict[str, dict[str, float]]:
    found = examples(Shop(data, data.timeline.as_of), OwnTask(measure="amount"), horizon_days)
    tested = (found.snapshots["cutoff"] >= tested_from).to_numpy()
    activity, actual = data.sql_features("activity_features", found.snapshots.filter(tested)), found.targets[tested]
    return {
        "same_as_last_period": value_scores(found.features["total_of_1"][tested], actual),
        "bg_nbd_gamma_gamma": value_scores(_bg_nbd(activity, horizon_days), actual),
    }


def _bg_nbd(activity: pl.DataFrame, horizon_days: int) -> np.ndarray:
    days, first, last, amount = (
        activity[f"purchase_{name}"].to_numpy().astype(float)
        for name in ("active_days", "days_since_first", "days_since_last", "amount")
    )
    buyers = Buyers(days - 1, (first - last) / 7, first / 7, amount / days)
    return BgNbd.fit(buyers).expected_spend(buyers, horizon_days / 7)
