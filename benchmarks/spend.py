"""The classic models of customer value, on the very examples that `ubp predict spend` is backtested on."""

from datetime import date

import numpy as np
import polars as pl

from ubp_platform.config.tasks import OwnTask
from ubp_platform.evaluation.intervals import Trial
from ubp_platform.evaluation.metrics import VALUE_METRICS
from ubp_platform.features.dataset import Dataset
from ubp_platform.tasks.bg_nbd import BgNbd, Buyers
from ubp_platform.tasks.declared import DeclaredTask
from ubp_platform.tasks.shop import Cutoff, Shop


def classic_scores(data: Dataset, tested_from: date, horizon_days: int) -> dict[str, dict[str, float]]:
    shop, task = Shop(data, data.timeline.as_of), DeclaredTask.of(OwnTask(measure="amount"), horizon_days, data)
    tested = task.examples(Cutoff(shop, shop.calendar.day(tested_from), horizon_days), np.random.default_rng(shop.seed))
    predicted = {
        "same_as_last_period": tested.features["past_latest"],
        "bg_nbd_gamma_gamma": _bg_nbd(data.sql_features("activity_features", tested.snapshots), horizon_days),
    }
    return {name: Trial(predicted, tested.target, VALUE_METRICS).scores(name) for name in predicted}


def _bg_nbd(activity: pl.DataFrame, horizon_days: int) -> np.ndarray:
    days, first, last, amount = (
        activity[f"purchase_{name}"].to_numpy().astype(float)
        for name in ("active_days", "days_since_first", "days_since_last", "amount")
    )
    buyers = Buyers(days - 1, (first - last) / 7, first / 7, amount / days)
    return BgNbd.fit(buyers).expected_spend(buyers, horizon_days / 7)
