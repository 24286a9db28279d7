"""What the user's own tasks share: the predictor's features and trees, and perhaps the leading axes of the vector."""

from abc import abstractmethod
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any, ClassVar, Literal

import numpy as np
import polars as pl
from scipy.special import expit, softmax

from ubp_platform.config.tasks import OwnTask
from ubp_platform.errors import UbpError
from ubp_platform.evaluation.intervals import Trial
from ubp_platform.evaluation.metrics import VALUE_METRICS, mean_of, resampled_aurocs
from ubp_platform.evaluation.outcome import OTHER_CLASS, of_each_class
from ubp_platform.features.customers import Features, Past, concat
from ubp_platform.features.linear import principal_axes
from ubp_platform.tasks.backtest import Question
from ubp_platform.tasks.calibration import interval_ends
from ubp_platform.tasks.engine import CUSTOMER_TREES, FittedTask, Task, TrainingSet
from ubp_platform.tasks.probabilities import NO_LABEL
from ubp_platform.tasks.shop import Cutoff, Shop

COMPONENTS = 24
MIN_EXAMPLES, MIN_POSITIVES = 50, 10
MAX_EMBEDDED = 30_000  # of the latest examples. For older ones, the components are missing
MAX_DOUBTED_GAIN = 0.1  # the share of the trees' gain that an attribute with no dates may bring
RFM = [f"purchase_{name}" for name in ("days_since_last", "days", "events", "amount_per_day", "days_since_first")]
LINKS = {"binary": expit, "multiclass": lambda scores: softmax(scores, 1), "tweedie": np.exp, "regression": np.asarray}
ACCURACY = mean_of(lambda chances, truth: truth[np.arange(len(truth)), chances.argmax(1)])


@dataclass(frozen=True)
class CustomTask(Task, Question):
    definition: OwnTask
    # Neither changes the examples. `vectors` are read beside the events' features.
    inputs: Literal["events", "vectors", "rfm"] = field(default="events", repr=False)
    compares_vectors: bool = field(default=True, repr=False)  # whether its backtest also tries the other choice

    trees = CUSTOMER_TREES | {"random_splits": True, "rounds": 140}
    max_classes: ClassVar[int]  # beyond it, the rarest are one class
    lacks = "The task has no example whose horizon has passed. Add earlier dates, or shorten horizon_days."

    @abstractmethod
    def features(self, at: Cutoff, customers: pl.DataFrame, past: Past) -> tuple[np.ndarray, Features]:
        """The rows of those customers that the task is about, and their features."""

    @abstractmethod
    def split(self, before: Shop, today: Shop) -> tuple[TrainingSet, TrainingSet]:
        """The examples that its backtest learns from, whose horizons end by `before`; and those that it predicts."""

    @property
    def uses_vectors(self) -> bool:
        return self.inputs == "vectors"

    def drawn(self, shop: Shop) -> TrainingSet:
        """They are kept for its baseline."""
        return shop.kept(repr(self), partial(super().drawn, shop))

    def fit(self, shop: Shop, examples: TrainingSet, **options: Any) -> FittedTask:
        self._require_enough(shop, examples)
        state: dict[str, Any] = {"objective": self.kind, "shift": 0, "classes": [], "kept_out": []}
        if self.kind == "numeric":
            state["objective"] = "tweedie" if examples.target.min() >= 0 else "regression"
            state["least_guess"] = float(min(0.5, abs(examples.target).mean() / 10))
        if self.kind == "multiclass":
            state["classes"] = self._classes(examples.target)
            examples = replace(examples, target=of_each_class(examples.target, state["classes"]).argmax(1))
        assert examples.snapshots is not None
        features = self.inputs_of(state, shop, examples.snapshots, examples.features)
        options = {"objective": state["objective"], "num_class": len(state["classes"]) or 1}
        while True:
            fitted = super().fit(shop, replace(examples, features=features, scale=scale_of(state, features)), **options)
            if not (doubted := _leaning_on(fitted, shop)):
                break
            state["kept_out"] += doubted
            features = {name: each for name, each in features.items() if name not in doubted.values()}
        fitted = replace(fitted, state=state)
        if self.kind == "numeric":
            expected = linked(fitted, features)
            errors = examples.target / expected if state["objective"] == "tweedie" else examples.target - expected
            state["ends"] = interval_ends(expected, errors)
        return fitted

    def predict(self, fitted: FittedTask, shop: Shop, customers: pl.DataFrame) -> pl.DataFrame:
        """For those of the customers that the task is about."""
        ids, values = self.values(fitted, shop.now(self.horizon_days), shop.data.snapshots_at(customers, shop.as_of))
        if self.kind == "numeric":
            low, high = _interval(fitted, values)
            return ids.with_columns(value=values, low=low, high=high)
        labels = (pl.Series("label", fitted.state["classes"]) if fitted.state["classes"] else NO_LABEL).to_frame()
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
                features = self.inputs_of(fitted.state, at.shop, chosen, concat([features for _, features in found]))
                ids.append(chosen.select("client_id"))
                values.append(linked(fitted, features))
        return pl.concat(ids), np.concatenate(values or [np.empty(0)])

    def trial(self, before: Shop, today: Shop, days: int) -> Trial:
        examples, tested = self.split(before, today)

        @cache
        def fitted(inputs: Any) -> FittedTask:
            return replace(self, inputs=inputs).fit(before, examples)

        @cache
        def predicted(inputs: Any) -> np.ndarray:
            assert tested.snapshots is not None
            features = replace(self, inputs=inputs).inputs_of(
                fitted(inputs).state, today, tested.snapshots, tested.features
            )
            return linked(fitted(inputs), features)

        tried = {"profile": self.inputs, "with_vectors": "vectors", "without_vectors": "events", "rfm_lightgbm": "rfm"}
        if not (self.uses_vectors or (self.compares_vectors and today.embed)):
            del tried["with_vectors"]
        values, ours = {name: predicted(inputs) for name, inputs in tried.items()}, fitted(self.inputs)
        actual, base_rate = tested.target, None
        if self.kind == "numeric":
            low, high = _interval(ours, values["profile"])
            is_inside = (low <= actual) & (actual <= high)
            # Only our values have intervals.
            coverage = mean_of(lambda predicted, _: np.where(predicted is values["profile"], is_inside, np.nan))
            metrics = {"rmse": VALUE_METRICS["rmse"]} | VALUE_METRICS | {"coverage": coverage}
        elif self.kind == "binary":
            values, actual = {name: each[:, None] for name, each in values.items()}, actual[:, None] > 0
            metrics = {"auroc": resampled_aurocs}
        else:
            actual = of_each_class(actual, ours.state["classes"])
            base_rate = dict(zip(ours.state["classes"], actual.mean(0).tolist(), strict=True))
            metrics = {"auroc": resampled_aurocs, "accuracy": ACCURACY}
        return Trial(values, actual, metrics, base_rate or float(actual.mean()))

    def warnings(self, today: Shop, days: int) -> list[str]:
        if today.embed or not self.compares_vectors:
            return []
        start = self.tested_window(today)[0]
        return [f"The backtest, from {start}, overlaps the encoders' training, so the task does without the vectors."]

    def caveat(self, fitted: FittedTask) -> str | None:
        if not (names := fitted.state["kept_out"]):
            return None
        return (
            f"The task does without {', '.join(names)}: a column with no dates that says so much may have been worked "
            "out from what happened later. If it was known all along, list it as vouched, beside the attributes."
        )

    def inputs_of(self, state: dict[str, Any], shop: Shop, snapshots: pl.DataFrame, features: Features) -> Features:
        """What the trees read. The first call, which is the fit's, puts the axes of the vectors in the `state`."""
        if self.inputs == "rfm":
            spent = features["purchase_amount_per_day"] * features["purchase_days"]
            return {name: features[name] for name in RFM} | {"purchase_amount": spent}
        if self.inputs == "events":
            return features
        assert shop.embed
        vectors = shop.embed(snapshots.tail(MAX_EMBEDDED))
        if "axes" not in state:
            state["axes"] = principal_axes(vectors - vectors.mean(0), COMPONENTS, shop.seed).tolist()
        components = np.full((COMPONENTS, len(snapshots)), np.nan, np.float32)
        components[:, -len(vectors) :] = (vectors @ np.array(state["axes"], np.float32)).T
        return features | {f"component_{place}": values for place, values in enumerate(components)}

    def _require_enough(self, shop: Shop, examples: TrainingSet) -> None:
        assert examples.snapshots is not None
        target, before = examples.target, f"whose horizon ends by {shop.as_of}"
        if len(target) < MIN_EXAMPLES:
            raise UbpError(
                f"The task has {len(target)} examples {before}, and needs {MIN_EXAMPLES}. Widen among, add earlier "
                "dates, or shorten horizon_days."
            )
        values, counts = np.unique(target, return_counts=True)
        usual = values[counts.argmax()]
        shown = str(bool(usual)).lower() if self.kind == "binary" else f"{usual:g}" if self.kind == "numeric" else usual
        if len(values) < 2:
            raise UbpError(
                f"The target never varies: it is {shown} in all {len(target):,} examples {before}, so there is nothing "
                "to learn. Check its threshold, the spelling of any text, and that the log has what it reads. Only "
                "purchases count, unless where names the event."
            )
        if (others := examples.snapshots["client_id"].filter(target != usual).n_unique()) < MIN_POSITIVES:
            raise UbpError(
                f"There are too few positives: the target is {shown} for all but {others} customers, and learning "
                f"needs {MIN_POSITIVES}. Ask for something commoner, or lengthen horizon_days."
            )

    def _classes(self, target: np.ndarray) -> list[str]:
        names, counts = np.unique(target, return_counts=True)
        if len(names) <= self.max_classes:
            return list(names.tolist())
        return sorted({*names[np.argsort(-counts, kind="stable")[: self.max_classes - 1]], OTHER_CLASS})


def linked(fitted: FittedTask, features: Features) -> np.ndarray:
    """The values or probabilities."""
    scores, scale = fitted.score(features) + fitted.state["shift"], scale_of(fitted.state, features)
    return np.asarray(LINKS[fitted.state["objective"]](scores) * (1 if scale is None else scale))


def scale_of(state: dict[str, Any], features: Features) -> np.ndarray | None:
    if state.get("objective") != "tweedie" or "past_guess" not in features:
        return None
    return np.asarray(state["least_guess"] + features["past_guess"].clip(0))


def _interval(fitted: FittedTask, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    sizes, *ends = fitted.state["ends"]
    low, high = (np.interp(values, sizes, end) for end in ends)
    return (values * low, values * high) if fitted.state["objective"] == "tweedie" else (values + low, values + high)


def _leaning_on(fitted: FittedTask, shop: Shop) -> dict[str, str]:
    """The doubted attributes that the trees depend on, each with its feature."""
    gains = dict(zip(fitted.trees.feature_name(), fitted.trees.feature_importance("gain"), strict=True))
    attributes, most = shop.data.attributes, MAX_DOUBTED_GAIN * sum(gains.values())
    doubted = {name: attributes.feature_names[name] for name in attributes.doubted}
    return {name: feature for name, feature in doubted.items() if gains.get(feature, 0) > most}
