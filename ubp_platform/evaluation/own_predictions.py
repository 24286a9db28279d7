"""Scoring the predictions of the user's own task against what then happened."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from ubp_platform.evaluation.intervals import Metric, estimate
from ubp_platform.evaluation.metrics import VALUE_METRICS, expected_calibration_error
from ubp_platform.evaluation.outcome import Lines, Outcome, of_each_class
from ubp_platform.evaluation.predictions import Outcomes
from ubp_platform.history.calendar import Calendar
from ubp_platform.history.timeline import EPOCH


@dataclass(frozen=True)
class OwnOutcomes(Outcomes):
    """`predicted` has `baseline` for a sample of the customers, and a numeric task's values as `probability`."""

    kind: str
    truth: Outcome | pl.DataFrame  # or a label file's `client_id` and `target`, for each of the customers

    def scores(self) -> dict[str, Any] | None:
        """The counts are of all the predictions. With classes, they are of the commonest."""
        sample = replace(self, predicted=self.predicted.drop_nulls("baseline"))
        if not sample.can_be_scored:
            return None
        [metric], resampled = self.metrics, sample.trial().resampled(self.events.config.seed)
        ours, theirs = resampled["profile"], resampled["baseline_trees"]
        commonest = self._rows.group_by("label").agg(pl.sum("probability")).top_k(1, by="probability")
        counted = self._rows.join(commonest, "label", "semi", nulls_equal=True)
        expected, actual = counted.select("probability", "happened").cast(pl.Float64).to_numpy().T
        scores = estimate(metric, ours) | {
            "clients": self.predicted["client_id"].n_unique(),
            "expected": float(expected.sum()),
            "actual": float(actual.sum()),
            f"baseline_{metric}": float(theirs[0]),
            "lead": estimate(metric, (ours - theirs) * (-1 if metric == "rmse" else 1)),
        }
        if metric == "rmse":
            return scores | {"mae": float(abs(expected - actual).mean())}
        return scores | {"calibration_error": expected_calibration_error(expected, actual)}

    @property
    def can_be_scored(self) -> bool:
        return len(self.predicted) > 1 if self.kind == "numeric" else super().can_be_scored

    @property
    def metrics(self) -> dict[str, Metric]:
        if self.kind == "numeric":
            # A value is a mean. By the absolute error, 0 for everyone would win wherever most customers stay away.
            return {
                "rmse": lambda predicted, actual, counts: VALUE_METRICS["rmse"](predicted[:, 0], actual[:, 0], counts)
            }
        return super().metrics

    def _baseline(self) -> np.ndarray:
        return np.nan_to_num(self._matrix(self.predicted, "baseline"))

    @cached_property
    def _rows(self) -> pl.DataFrame:
        rows = self.predicted.join(self._targets(), "client_id", maintain_order="left")
        if self.kind != "multiclass":
            return rows.with_columns(happened=pl.col("target") > 0 if self.kind == "binary" else pl.col("target"))
        classes = self._labels.to_list()
        is_of = of_each_class(rows["target"].to_numpy(), classes)
        return rows.with_columns(happened=is_of[np.arange(len(rows)), self._labels.search_sorted(rows["label"])])

    def _targets(self) -> pl.DataFrame:
        if isinstance(self.truth, pl.DataFrame):
            return self.truth
        ids, first = self.predicted.select("client_id").unique(), (self.as_of - EPOCH).days
        days = Calendar(first + np.arange(self.horizon_days + 1), np.zeros(self.horizon_days))
        customers = ids.join(self.events.read("clients"), "client_id")
        targets = Lines(self.events, self.truth, customers, days, self.as_of).following(0, self.horizon_days)
        found = ids.join(customers.select("client_id", target=pl.Series(targets.tolist())), "client_id", "left")
        nothing = self.truth.of_nothing
        return found.fill_null(nothing if isinstance(nothing, str) else float(nothing))
