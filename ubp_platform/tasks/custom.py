"""What the user's own tasks share: the predictor's features and trees, and perhaps the leading axes of the vector."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Literal

import numpy as np
import polars as pl
from scipy.special import expit, softmax

from ubp_platform.config.source import OwnTask
from ubp_platform.errors import UbpError
from ubp_platform.evaluation.baselines import RFM, rfm
from ubp_platform.evaluation.intervals import Trial
from ubp_platform.evaluation.metrics import VALUE_METRICS, mean_of, resampled_aurocs
from ubp_platform.features.customers import Features, Past, concat
from ubp_platform.features.linear import principal_axes
from ubp_platform.tasks.backtest import Question
from ubp_platform.tasks.engine import FittedTask, Task, TrainingSet, required_examples
from ubp_platform.tasks.probabilities import NO_LABEL
from ubp_platform.tasks.shop import Cutoff, Shop

COMPONENTS = 24
MIN_EXAMPLES = 50
MAX_EMBEDDED = 30_000  # of the latest examples. For older ones, the components are missing
LINKS = {"binary": expit, "multiclass": lambda scores: softmax(scores, 1), "tweedie": np.exp, "regression": np.asarray}
ACCURACY = mean_of(lambda chances, truth: truth[np.arange(len(truth)), chances.argmax(1)])


@dataclass(frozen=True)
class CustomTask(Task, Question):
    definition: OwnTask
    inputs: Literal["events", "vectors", "rfm"] = "events"  # `vectors` are read beside the events' features
    compares_vectors: bool = True  # whether its backtest also tries the other choice

    lacks = "The task has no example with a finished label window. Add earlier dates, or shorten horizon_days."

    @abstractmethod
    def features(self, at: Cutoff, customers: pl.DataFrame, past: Past) -> tuple[np.ndarray, Features]:
        """The rows of those customers that the task is about, and their features."""

    @abstractmethod
    def tested(self, before: Shop, today: Shop) -> tuple[pl.DataFrame, np.ndarray]:
        """The snapshots that its backtest predicts, in the order of their dates, and their targets."""

    @property
    def classes(self) -> list[str]:
        return []

    @property
    def uses_vectors(self) -> bool:
        return self.inputs == "vectors"

    def fit(self, shop: Shop, examples: TrainingSet, **options: Any) -> FittedTask:
        if len(examples.target) < MIN_EXAMPLES:
            raise UbpError(
                f"The task has {len(examples.target)} examples whose label window ends by {shop.as_of}, and needs "
                f"{MIN_EXAMPLES}. Add earlier dates, or shorten horizon_days."
            )
        if len(np.unique(examples.target)) < 2:
            raise UbpError(f"Every example before {shop.as_of} has the same label: there is nothing to learn.")
        assert examples.snapshots is not None
        numeric = "tweedie" if examples.target.min() >= 0 else "regression"
        state: dict[str, Any] = {"objective": numeric if self.kind == "numeric" else self.kind, "shift": 0}
        features = self._inputs(state, shop, examples.snapshots, examples.features)
        options = {"objective": state["objective"], "num_class": len(self.classes) or 1}
        return replace(
            super().fit(shop, replace(examples, features=features, scale=features.get("scale")), **options), state=state
        )

    def predict(self, fitted: FittedTask, shop: Shop, customers: pl.DataFrame) -> pl.DataFrame:
        """For those of the customers that the task is about."""
        ids, values = self.values(fitted, shop.now(self.horizon_days), shop.data.snapshots_at(customers, shop.as_of))
        if self.kind == "numeric":
            return ids.with_columns(value=values)
        labels = (pl.Series("label", self.classes) if self.classes else NO_LABEL).to_frame()
        return ids.join(labels, how="cross", maintain_order="left_right").with_columns(probability=values.ravel())

    def values(self, fitted: FittedTask, at: Cutoff, snapshots: pl.DataFrame) -> tuple[pl.DataFrame, np.ndarray]:
        """The ids of those that the task is about, and a value or probabilities for each."""
        ids, values = [snapshots.select("client_id").clear()], []

        def of_chunk(chunk: pl.DataFrame, past: Past) -> tuple[np.ndarray, Features]:
            rows, features = self.features(at, chunk, past)
            return chunk["index"].to_numpy()[rows], features

        for part in snapshots.with_row_index().iter_slices(MAX_EMBEDDED):
            if found := [each for each in at.for_each_chunk(part, of_chunk) if len(each[0])]:
                chosen = snapshots[np.concatenate([rows for rows, _ in found])]
                features = self._inputs(fitted.state, at.shop, chosen, concat([features for _, features in found]))
                ids.append(chosen.select("client_id"))
                values.append(linked(fitted, features))
        return pl.concat(ids), np.concatenate(values or [np.empty(0)])

    def trial(self, before: Shop, today: Shop, days: int) -> Trial:
        examples, (snapshots, actual) = required_examples(self, before), self.tested(before, today)
        dates = snapshots.with_columns(day=pl.Series(map(today.calendar.day, snapshots["cutoff"]))).partition_by("day")

        @cache
        def predicted(inputs: Any) -> np.ndarray:
            task = replace(self, inputs=inputs)
            fitted = task.fit(before, examples)
            return np.concatenate([task.values(fitted, Cutoff(today, rows["day"][0], days), rows)[1] for rows in dates])

        tried = {"profile": self.inputs, "with_vectors": "vectors", "without_vectors": "events", "rfm_lightgbm": "rfm"}
        if not (self.uses_vectors or (self.compares_vectors and today.embed)):
            del tried["with_vectors"]
        values = {name: predicted(inputs) for name, inputs in tried.items()}
        if self.kind == "numeric":
            return Trial(values, actual, VALUE_METRICS)
        if self.kind == "binary":
            return Trial(
                {name: each[:, None] for name, each in values.items()}, actual[:, None] > 0, {"auroc": resampled_aurocs}
            )
        return Trial(
            values, actual[:, None] == range(len(self.classes)), {"auroc": resampled_aurocs, "accuracy": ACCURACY}
        )

    def warnings(self, today: Shop, days: int) -> list[str]:
        if today.embed or not self.compares_vectors:
            return []
        start = self.tested_window(today)[0]
        return [f"The backtest, from {start}, overlaps the encoders' training, so the task does without the vectors."]

    def _inputs(self, state: dict[str, Any], shop: Shop, snapshots: pl.DataFrame, features: Features) -> Features:
        """What the trees read. The first call, which is the fit's, puts the axes of the vectors in the `state`."""
        if self.inputs == "rfm":
            return dict(zip(RFM, rfm(shop.data, snapshots).T, strict=True))
        if self.inputs == "events":
            return features
        assert shop.embed
        vectors = shop.embed(snapshots.tail(MAX_EMBEDDED))
        if "axes" not in state:
            state["axes"] = principal_axes(vectors - vectors.mean(0), COMPONENTS, shop.seed).tolist()
        components = np.full((COMPONENTS, len(snapshots)), np.nan, np.float32)
        components[:, -len(vectors) :] = (vectors @ np.array(state["axes"], np.float32)).T
        return features | {f"component_{place}": values for place, values in enumerate(components)}


def linked(fitted: FittedTask, features: Features) -> np.ndarray:
    """The values or probabilities."""
    scores = fitted.score(features) + fitted.state["shift"]
    return np.asarray(LINKS[fitted.state["objective"]](scores) * features.get("scale", 1))
