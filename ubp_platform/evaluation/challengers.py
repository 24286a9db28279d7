"""Somebody else's scores beside ours, on the customers that both have, and a blend of the two."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
from scipy.stats import rankdata

from ubp_platform.evaluation.intervals import estimate
from ubp_platform.evaluation.predictions import Outcomes
from ubp_platform.schema import MIN_BUYERS


def compared(outcomes: Outcomes, theirs: pl.DataFrame) -> dict[str, Any] | None:
    """`theirs` has `client_id`, `label` and `score`. Each lead is positive where it is the better."""
    both = outcomes.predicted.join(theirs, ["client_id", "label"], nulls_equal=True, maintain_order="left")
    both = both.filter(pl.len().over("client_id") == pl.col("label").n_unique())
    outcomes = replace(outcomes, predicted=both)
    if both["client_id"].n_unique() < MIN_BUYERS or not outcomes.can_be_scored:
        return None
    trial = outcomes.trial(with_baseline=False, theirs=both.with_columns(probability="score"))
    [metric], pair = trial.metrics, np.stack(list(trial.predicted.values()))
    # Equal weights need no fitting, so the blend has seen none of these outcomes. Ranks put scores on one scale.
    blend = (pair if metric == "rmse" else rankdata(pair, axis=1)).mean(0)
    scores = replace(trial, predicted=trial.predicted | {"blend": blend}).resampled(outcomes.events.config.seed)
    ours, other, blended = (scores[name] * (-1 if metric == "rmse" else 1) for name in ("profile", "theirs", "blend"))
    lead, gain = estimate("lead", ours - other), estimate("gain", blended - np.maximum(ours, other))
    return {
        "clients": len(blend),
        "metric": metric,
        "ours": float(scores["profile"][0]),
        "theirs": float(scores["theirs"][0]),
        "lead_low": lead["low"],
        "lead_high": lead["high"],
        "blend": float(scores["blend"][0]),
        "blend_low": gain["low"],
        "blend_high": gain["high"],
    }
