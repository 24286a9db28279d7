"""Scoring predictions against what then happened, beside the baseline trees. Backtests and the ledger share it."""

from dataclasses import dataclass
from datetime import date
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from ubp_platform.evaluation.baseline_trees import baseline_scores
from ubp_platform.evaluation.intervals import interval, resampling
from ubp_platform.evaluation.metrics import auroc, calibration_bins, expected_calibration_error, resampled_aurocs
from ubp_platform.history.timeline import window_end
from ubp_platform.warehouse.engine import Warehouse

# Price buckets change with each retrain, and their task costs as much as the others together.
SCORED_TASKS = ("churn", "propensity_sku", "propensity_category")
_LABEL_COLUMNS = {"propensity_category": "category", "propensity_price": "price_bucket"}
MAX_CLIENTS, MAX_PAIR_CLIENTS, MAX_EVENTS = 30_000, 10_000, 2_500_000


def sampled(clients: pl.DataFrame, task: str) -> pl.DataFrame:
    """Those of the clients whose AUROC is measured. It is much the same sample each night."""
    return _shuffled(clients).head(MAX_CLIENTS if task == "churn" else MAX_PAIR_CLIENTS).sort("client_id")


@dataclass(frozen=True)
class Outcomes:
    """What a sample of the predicted clients did in the horizon from `as_of`."""

    events: Warehouse
    predicted: pl.DataFrame  # `client_id`, `label` and `probability`, for every client and label
    task: str
    as_of: date
    horizon_days: int

    def scores(self) -> dict[str, Any] | None:
        """None if no label has both outcomes. The counts are of all the predictions; for churn, they count buyers."""
        if self.predicted.is_empty() or not np.isfinite(ours := self.auroc(mine := self.matrix(self.predicted))):
            return None
        probability, happened = self._rows["probability"].to_numpy(), self._rows["happened"].to_numpy()
        expected, actual = (1 - probability, ~happened) if self.task == "churn" else (probability, happened)
        found = {
            "auroc": ours,
            **interval(resampled := self.resampled(mine)),
            "clients": self.predicted["client_id"].n_unique(),
            "expected": float(expected.sum(dtype=float)),
            "actual": int(actual.sum()),
            "calibration_error": expected_calibration_error(probability, happened),
            "bins": calibration_bins(probability, happened),
        }
        labels = None if self.task == "churn" else self._labels
        theirs = baseline_scores(self._log(), self._clients, labels, self.as_of, self.horizon_days, self._seed)
        if theirs is None:
            return found | {"baseline_auroc": None, "lead": None}
        lead = {"auroc": ours - self.auroc(theirs)} | interval(resampled - self.resampled(theirs))
        return found | {"baseline_auroc": self.auroc(theirs), "lead": lead}

    def matrix(self, rows: pl.DataFrame, column: str = "probability") -> np.ndarray:
        """The sampled clients by labels."""
        pairs = self._clients.to_frame().join(self._labels.to_frame(), how="cross", maintain_order="left_right")
        values = pairs.join(rows, ["client_id", "label"], "left", nulls_equal=True, maintain_order="left")[column]
        return values.to_numpy().reshape(len(self._clients), len(self._labels))

    def auroc(self, scores: np.ndarray) -> float:
        return auroc(scores, self._happened)

    def resampled(self, scores: np.ndarray) -> np.ndarray:
        return resampled_aurocs(scores, self._happened, resampling(len(scores), self._seed))

    @property
    def _seed(self) -> int:
        return self.events.config.seed

    @cached_property
    def _clients(self) -> pl.Series:
        return sampled(self.predicted.select("client_id").unique(), self.task)["client_id"]

    @cached_property
    def _labels(self) -> pl.Series:
        return self.predicted["label"].unique().sort()

    @cached_property
    def _happened(self) -> np.ndarray:
        return self.matrix(self._rows, "happened")

    @cached_property
    def _rows(self) -> pl.DataFrame:
        window = pl.col("day").is_between(self.as_of, window_end(self.as_of, self.horizon_days), "left")
        keys = ["client_id"] if self.task == "churn" else ["client_id", "label"]
        bought = self._labelled().filter(window, event_type="purchase").select(*keys, bought=True).unique().collect()
        rows = self.predicted.join(bought, keys, "left", maintain_order="left")
        return rows.with_columns(happened=pl.col("bought").is_null() == (self.task == "churn"))

    def _labelled(self) -> pl.LazyFrame:
        label = pl.col(_LABEL_COLUMNS.get(self.task, "product_id")).cast(pl.String)
        labels = self.events.scan("catalogue").select("product_id", label=label)
        events = self.events.scan("events").join(labels, "product_id", "left")
        return events.select("client_id", "event_type", "label", day=pl.col("occurred_at").dt.date())

    def _log(self) -> pl.DataFrame:
        """The baseline learns from the scored clients, and from as many more as fit."""
        known = _shuffled(self.events.read("clients").filter("is_requested")).head(MAX_CLIENTS)
        others = known.filter(pl.col("events").cum_sum() <= MAX_EVENTS)["client_id"]
        is_read = pl.col("client_id").is_in(pl.concat([self._clients, others]).implode())
        return self._labelled().filter(is_read, pl.col("event_type").is_in(["purchase", "cart", "view"])).collect()


def _shuffled(clients: pl.DataFrame) -> pl.DataFrame:
    return clients.sort(pl.col("client_id").hash(0), "client_id")
