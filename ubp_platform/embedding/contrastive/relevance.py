"""How much each training customer counts: a requested one fully, any other by how like the requested ones it is."""

import numpy as np
import polars as pl
from scipy.special import expit
from sklearn.model_selection import StratifiedKFold

from ubp_platform.boosting import fit_trees
from ubp_platform.embedding.examples import Examples
from ubp_platform.features.dataset import Dataset
from ubp_platform.forest import Forest

FOLDS = 3


def client_weights(data: Dataset, examples: Examples, snapshots: pl.DataFrame) -> np.ndarray:
    """A weight for each of `snapshots`."""
    clients = examples.of("encoder").select("client_id", "client_index", "is_requested").unique().sort("client_id")
    requested = clients["is_requested"].to_numpy()
    likeness = np.full(len(clients), requested.mean())
    if min(requested.sum(), (~requested).sum()) >= FOLDS:
        known = data.snapshots_at(clients, examples.stack_start)
        features = data.sql_features("activity_features", known).to_numpy()
        # Out of fold, or the classifier would remember that these very customers are not requested.
        for fitted, held in StratifiedKFold(FOLDS, shuffle=True, random_state=data.config.seed).split(
            features, requested
        ):
            trees = fit_trees(features[fitted], requested[fitted], data.config.seed)
            likeness[held] = expit(Forest(trees).scores(list(features[held].T)))
    weights = clients.select("client_id", weight=np.where(requested, 1, likeness).astype(np.float32))
    found = snapshots.select("client_id").join(weights, "client_id", "left", maintain_order="left")
    return found["weight"].fill_null(1).to_numpy()
