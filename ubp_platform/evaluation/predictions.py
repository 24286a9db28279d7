"""Scoring predictions against what then happened, beside the baseline trees. Backtests and the ledger share it."""

from dataclasses import dataclass
from datetime import date
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from ubp_platform.evaluation.baseline_trees import baseline_scores
from ubp_platform.evaluation.intervals import Metric, Trial, estimate
from ubp_platform.evaluation.metrics import calibration_bins, expected_calibration_error, resampled_aurocs
from ubp_platform.history.timeline import window_end
from ubp_platform.warehouse.engine import Warehouse

_LABEL_COLUMNS = {"propensity_category": "category", "propensity_price": "price_bucket"}
MAX_CLIENTS, MAX_PAIR_CLIENTS, MAX_EVENTS = 30_000, 10_000, 2_500_000


def sampled(clients: pl.DataFrame, task: str) -> pl.DataFrame:
    """Those of the customers whose AUROC is measured. It is much the same sample each night."""
    return _shuffled(clients).head(MAX_CLIENTS if task == "churn" else MAX_PAIR_CLIENTS).sort("client_id")


@dataclass(frozen=True)
class Outcomes:
    """What a sample of the predicted customers did in the horizon from `as_of`."""

    events: Warehouse
    predicted: pl.DataFrame  # `client_id`, `label` and `probability`, for every customer and label
    task: str
    as_of: date
    horizon_days: int

    def scores(self) -> dict[str, Any] | None:
        """None if no label has both outcomes. The counts are of all the predictions; for churn, they count buyers."""
        if not self.can_be_scored:
            return None
        probability, happened = self._rows["probability"].to_numpy(), self._rows["happened"].to_numpy()
        expected, actual = (1 - probability, ~happened) if self.task == "churn" else (probability, happened)
        aurocs = self.trial().resampled(self.events.config.seed)
        ours, theirs = aurocs["profile"], aurocs.get("baseline_trees")
        return estimate("auroc", ours) | {
            "clients": self.predicted["client_id"].n_unique(),
            "expected": float(expected.sum(dtype=float)),
            "actual": int(actual.sum()),
            "calibration_error": expected_calibration_error(probability, happened),
            "bins": calibration_bins(probability, happened),
            "baseline_auroc": None if theirs is None else float(theirs[0]),
            "lead": None if theirs is None else estimate("auroc", ours - theirs),
        }

    @property
    def can_be_scored(self) -> bool:
        return len(self.predicted) > 0 and bool((self._happened.any(0) & ~self._happened.all(0)).any())

    @property
    def metrics(self) -> dict[str, Metric]:
        return {"auroc": resampled_aurocs}

    def trial(self, with_baseline: bool = True, **others: pl.DataFrame) -> Trial:
        """Ours, any other predictions of the same pairs, and the baseline if it has a past to learn from."""
        predicted = {name: self._matrix(rows) for name, rows in {"profile": self.predicted, **others}.items()}
        if with_baseline and (theirs := self._baseline()) is not None:
            predicted["baseline_trees"] = theirs
        return Trial(predicted, self._happened, self.metrics)

    def _baseline(self) -> np.ndarray | None:
        labels, seed = None if self.task == "churn" else self._labels, self.events.config.seed
        return baseline_scores(self._log(), self._clients, labels, self.as_of, self.horizon_days, seed)

    def _matrix(self, rows: pl.DataFrame, column: str = "probability") -> np.ndarray:
        """The sampled customers by labels."""
        pairs = self._clients.to_frame().join(self._labels.to_frame(), how="cross", maintain_order="left_right")
        values = pairs.join(rows, ["client_id", "label"], "left", nulls_equal=True, maintain_order="left")[column]
        return values.to_numpy().reshape(len(self._clients), len(self._labels))

    @cached_property
    def _clients(self) -> pl.Series:
        return sampled(self.predicted.select("client_id").unique(), self.task)["client_id"]

    @cached_property
    def _labels(self) -> pl.Series:
        return self.predicted["label"].unique().sort()

    @cached_property
    def _happened(self) -> np.ndarray:
        return self._matrix(self._rows, "happened")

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
        known_at = pl.max_horizontal(pl.col("^(occurred|known)_at$"))
        days = {"day": pl.col("occurred_at").dt.date(), "known_on": known_at.dt.date()}
        return events.select("client_id", "event_type", "label", **days)

    def _log(self) -> pl.DataFrame:
        """The baseline learns from the scored customers, and from as many more as fit."""
        known = _shuffled(self.events.read("clients").filter("is_requested")).head(MAX_CLIENTS)
        others = known.filter(pl.col("events").cum_sum() <= MAX_EVENTS)["client_id"]
        is_read = pl.col("client_id").is_in(pl.concat([self._clients, others]).implode())
        return self._labelled().filter(is_read, pl.col("event_type").is_in(["purchase", "cart", "view"])).collect()


def _shuffled(clients: pl.DataFrame) -> pl.DataFrame:
    return clients.sort(pl.col("client_id").hash(0), "client_id")
