"""Customer vectors as a step of a scikit-learn pipeline."""

from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

import ubp_platform
from ubp_platform.api.published import as_frame, texts
from ubp_platform.errors import UbpError
from ubp_platform.schema import EMBEDDING_WIDTH


class CustomerVectors(TransformerMixin, BaseEstimator):
    """Turns rows of (customer, date) into each customer's vector as of that date. `fit` learns nothing.

    The rows are a frame that has the two named columns, or anything with just two columns, in that order.
    """

    def __init__(
        self,
        workspace: str | Path = "workspace",
        config: str | Path | None = None,
        client_id: str = "client_id",
        as_of: str = "as_of",
    ) -> None:
        self.workspace, self.config, self.client_id, self.as_of = workspace, config, client_id, as_of

    def fit(self, X: Any, y: Any = None) -> Self:
        self.paths_ = Path(self.workspace).resolve(), Path(self.config).resolve() if self.config else None
        self.model_version_ = ubp_platform.open(*self.paths_).manifest["model_version"]
        return self

    def transform(self, X: Any) -> np.ndarray:
        """With the current version, so a pickled pipeline can score new dates. A retrain keeps the space aligned."""
        check_is_fitted(self)
        is_frame = hasattr(X, "columns")
        rows = as_frame(X) if is_frame else pl.DataFrame([texts(row) for row in X], orient="row")
        names = [self.client_id, self.as_of] if {self.client_id, self.as_of} <= set(rows.columns) else rows.columns
        if len(names) != 2:
            raise UbpError(f"The rows need the columns {self.client_id} and {self.as_of}, and have {', '.join(names)}.")
        pairs = pl.DataFrame({"client_id": rows[names[0]], "as_of": rows[names[1]]})
        return ubp_platform.open(*self.paths_).vectors(pairs)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        return np.array([f"ubp_{place}" for place in range(EMBEDDING_WIDTH)], object)
