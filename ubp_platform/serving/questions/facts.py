"""What every question's backtest says, in the shape that `ubp backtest` prints."""

from collections.abc import Callable
from datetime import date
from typing import Any

import numpy as np
from scipy.stats import rankdata

from ubp_platform.errors import UbpError
from ubp_platform.evaluation.intervals import SAMPLES, interval
from ubp_platform.evaluation.metrics import label_aurocs

Scores = dict[str, float]


def backtest_facts(
    kind: str,
    tested_from: date,
    horizon_days: int,
    count: int,
    methods: dict[str, Callable[[np.ndarray], Scores]],
    warnings: list[str] | None = None,
) -> dict[str, Any]:
    """Each method scores any of the `count` cases. `profile` is ours, and `leads` has its lead over each other one in
    the first score, with a paired bootstrap interval."""
    scores = {name: score(np.arange(count)) for name, score in methods.items()}
    main, samples = next(iter(scores["profile"])), np.random.default_rng(0).integers(count, size=(SAMPLES, count))
    resampled = {name: np.array([score(rows)[main] for rows in samples]) for name, score in methods.items()}
    leads = {
        name: {"score": main, "lead": scores["profile"][main] - scores[name][main]}
        | interval(resampled["profile"] - resampled[name])
        for name in methods
        if name != "profile"
    }
    return {
        "kind": kind,
        "horizon_days": horizon_days,
        "tested_from": str(tested_from),
        "tested_examples": count,
        "scores": scores,
        "leads": leads,
        "uses_vectors": False,
        "vector_gain": None,
        "warnings": warnings or [],
    }


def means_of(cases: dict[str, np.ndarray]) -> Callable[[np.ndarray], Scores]:
    return lambda rows: {name: float(values[rows].mean()) for name, values in cases.items()}


def audience_facts(start: date, days: int, scores: dict[str, np.ndarray], bought: np.ndarray) -> dict[str, Any]:
    """Each matrix is clients by products. A product is a case: how well its buyers are ranked, and the share of them
    that a mailing to the top tenth would reach."""
    is_scored = bought.any(0) & ~bought.all(0)
    if not is_scored.any():
        raise UbpError(f"There is nothing to test on: from {start}, none of these was bought by only some customers.")
    bought, methods = bought[:, is_scored], {}
    for name, values in scores.items():
        ranks = rankdata(values[:, is_scored], axis=0)
        reached = (bought & (ranks > 0.9 * len(ranks))).sum(0) / bought.sum(0)
        methods[name] = means_of({"auroc": label_aurocs(ranks, bought), "buyers_in_top_tenth": reached})
    return backtest_facts("ranking", start, days, bought.shape[1], methods)
