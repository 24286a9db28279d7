"""Our scoring of trees beside LightGBM's own, on the features that the published predictor gives them."""

import timeit
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.logs import Log
from ubp_platform.features.pairs import pair_features
from ubp_platform.methods.network_scores import network_features
from ubp_platform.tasks.engine import FittedTask

REPEATS = 5


def forest(log: Log) -> dict[str, Any]:
    """Each is timed on one core, since the predictor runs a chunk of customers on each."""
    backtest = log.backtest()
    predictor = backtest.model.predictor.at(backtest.data, backtest.model.fitted_until)
    now, shop = predictor.now, predictor.now.shop
    labels = predictor.candidates("propensity_sku")[1]
    columns, rows = np.ogrid[: len(labels.levels), : now.past.visits.clients]
    vectors = shop.networks.client_vectors(shop.data, shop.as_of, shop.sample.customers)
    pairs = pair_features(now.statistics, labels.facts, now.past, rows, columns)
    pairs |= network_features(vectors, labels.vectors, rows, columns)
    customers = now.statistics.client_features(now.past)
    return {"products": _race(predictor.fitted["buyers"], pairs), "churn": _race(predictor.fitted["churn"], customers)}


def _race(fitted: FittedTask, features: dict[str, np.ndarray]) -> dict[str, float]:
    """LightGBM is given its matrix ready made."""
    columns = np.broadcast_arrays(*(features[name] for name in fitted.trees.feature_name()))
    matrix = np.stack(columns, -1, dtype=np.float32).reshape(-1, len(columns))
    ours, theirs = fitted.score(features).ravel(), fitted.trees.predict(matrix, raw_score=True)
    return {
        "rows": len(matrix),
        "ours_ms": _best_ms(lambda: fitted.score(features)),
        "lightgbm_ms": _best_ms(lambda: fitted.trees.predict(matrix, raw_score=True, num_threads=1)),
        "largest_difference": float(abs(ours - theirs).max()),
    }


def _best_ms(work: Callable[[], object]) -> float:
    return round(1000 * min(timeit.repeat(work, number=1, repeat=REPEATS)), 1)
