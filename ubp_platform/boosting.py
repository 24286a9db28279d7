"""LightGBM, set up once."""

import sys
from functools import partial
from typing import Any

import lightgbm
import numpy as np

# 0 is OpenMP's own choice. On macOS, LightGBM's threads and PyTorch's are reported to crash one process.
THREADS = 1 if sys.platform == "darwin" else 0


def fit_trees(
    features: np.ndarray,
    targets: np.ndarray,
    seed: int,
    objective: str = "binary",
    rounds: int = 60,
    weights: np.ndarray | None = None,
    offsets: np.ndarray | None = None,
    names: list[str] | None = None,
    coded: list[int] | None = None,
    random_splits: bool = False,
    curve: dict[int, float] | None = None,
    **options: float,
) -> lightgbm.Booster:
    """The columns in `coded` are categories. A `curve` is filled with the training loss after every tenth round.

    With `random_splits`, three trees in four try one random threshold for each feature. Those smooth what noisy
    labels would make jagged, and the fourth still finds any sharp edge.
    """
    parameters = {
        "objective": objective,
        "num_leaves": 15,
        "min_data_in_leaf": 50,
        "max_bin": 63,
        "bin_construct_sample_cnt": 30_000,
        "lambda_l2": 10,
        "seed": seed,
        "deterministic": True,
        "force_col_wise": True,
        "num_threads": THREADS,
        "verbosity": -1,
    }
    examples = lightgbm.Dataset(
        features,
        targets,
        weight=weights,
        init_score=offsets,
        feature_name=names or "auto",
        categorical_feature=coded or "auto",
    )
    callbacks: list[Any] = [lightgbm.reset_parameter(extra_trees=lambda tree: tree % 4 > 0)] if random_splits else []
    if curve is not None:
        callbacks.append(partial(_note_loss, curve))
    return lightgbm.train(parameters | options, examples, rounds, callbacks=callbacks)


def _note_loss(curve: dict[int, float], progress: Any) -> None:
    if (done := progress.iteration + 1) % 10 == 0:
        curve[done] = progress.model.eval_train()[0][2]
