"""LightGBM, set up once."""

import lightgbm
import numpy as np


def fit_trees(
    features: np.ndarray,
    targets: np.ndarray,
    seed: int,
    objective: str = "binary",
    rounds: int = 60,
    weights: np.ndarray | None = None,
    **options: float,
) -> lightgbm.Booster:
    parameters = {
        "objective": objective,
        "num_leaves": 15,
        "min_data_in_leaf": 50,
        "max_bin": 63,
        "lambda_l2": 10,
        "seed": seed,
        "deterministic": True,
        "force_col_wise": True,
        "num_threads": 1,  # its threads and PyTorch's are reported to crash one process on macOS
        "verbosity": -1,
    }
    return lightgbm.train(parameters | options, lightgbm.Dataset(features, targets, weight=weights), rounds)


def predict_trees(trees: lightgbm.Booster, features: np.ndarray) -> np.ndarray:
    return np.asarray(trees.predict(features, num_threads=1))
