"""The classic models of customer value, on the very examples that `ubp predict spend` is backtested on."""

from datetime import date

import numpy as np
import polars as pl
from lifetimes import BetaGeoFitter, GammaGammaFitter

from ubp_platform.config.source import OwnTask
from ubp_platform.evaluation.metrics import value_scores
from ubp_platform.features.dataset import Dataset
from ubp_platform.models.predictor.shop import Shop
from ubp_platform.serving.examples import examples


def classic_scores(data: Dataset, tested_from: date, horizon_days: int) -> dict[str, dict[str, float]]:
    found = examples(Shop(data, data.timeline.as_of), OwnTask(measure="amount"), horizon_days)
    tested = (found.snapshots["cutoff"] >= tested_from).to_numpy()
    activity, actual = data.sql_features("activity_features", found.snapshots.filter(tested)), found.targets[tested]
    return {
        "same_as_last_period": value_scores(found.features["total_of_1"][tested], actual),
        "bg_nbd_gamma_gamma": value_scores(_bg_nbd(activity, horizon_days), actual),
    }


def _bg_nbd(activity: pl.DataFrame, horizon_days: int) -> np.ndarray:
    """A transaction is a day with a purchase, and time is in weeks."""
    days, first, last, amount = (
        activity[f"purchase_{name}"].to_numpy().astype(float)
        for name in ("active_days", "days_since_first", "days_since_last", "amount")
    )
    history, mean_value = (days - 1, (first - last) / 7, first / 7), np.maximum(amount / days, 0.01)
    # Where few customers drop out, the logarithms of two parameters run to minus infinity unless they are bounded.
    visits = BetaGeoFitter(penalizer_coef=1e-3).fit(*history, bounds=[(-7, 7)] * 4)
    value = GammaGammaFitter(penalizer_coef=1e-4).fit(days[days > 1], mean_value[days > 1])
    expected_visits = visits.conditional_expected_number_of_purchases_up_to_time(horizon_days / 7, *history)
    return np.asarray(np.nan_to_num(expected_visits) * value.conditional_expected_average_profit(days, mean_value))
