"""The one way to fit a question: examples at past cut-offs, each with its answer, and boosted trees on them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, ClassVar

import lightgbm
import numpy as np
import polars as pl
from scipy.special import expit

from ubp_platform.boosting import fit_trees
from ubp_platform.errors import UbpError
from ubp_platform.features.attributes import PREFIX
from ubp_platform.features.codes import CODED, categories, common_codes
from ubp_platform.features.customers import Features, concat, take_rows
from ubp_platform.files import read_json, write_json
from ubp_platform.forest import Forest
from ubp_platform.progress import track
from ubp_platform.tasks.shop import Cutoff, Shop
from ubp_platform.threads import one_ahead

# For a few thousand customers, each seen at many cut-offs: slow learning, and each tree on a few of the features.
CUSTOMER_TREES = {"rounds": 200, "learning_rate": 0.05, "num_leaves": 8, "feature_fraction": 0.35, "lambda_l2": 30}
MIN_ROWS_BY_KIND, MAX_BITS_BY_KIND = 1_000, 4  # that is, trees of up to 16 leaves
_BESIDE_THE_TREES = ("state", "codes")


@dataclass(frozen=True)
class TrainingSet:
    features: Features
    target: np.ndarray
    weight: np.ndarray | None = None
    offset: np.ndarray | None = None  # the part of the score that is known, and that the trees are not to learn
    scale: np.ndarray | None = None  # a first guess at the target. Trees cannot extrapolate, so they learn a multiple
    snapshots: pl.DataFrame | None = None
    day: np.ndarray = field(default_factory=lambda: np.empty(0, int))  # of each one's cut-off, which the engine sets

    @classmethod
    def concat(cls, parts: list["TrainingSet"]) -> "TrainingSet":
        joins: dict[type, Any] = {dict: concat, np.ndarray: np.concatenate, pl.DataFrame: pl.concat}
        given = {name: type(value) for name, value in vars(parts[0]).items() if value is not None}
        return cls(**{name: joins[kind]([getattr(part, name) for part in parts]) for name, kind in given.items()})

    def where(self, chosen: np.ndarray) -> "TrainingSet":
        rows, given = np.flatnonzero(chosen), {name: value for name, value in vars(self).items() if value is not None}
        others = {name: value[rows] for name, value in given.items() if name != "features" and len(value)}
        return TrainingSet(take_rows(self.features, rows), **others)


@dataclass(frozen=True)
class FittedTask:
    trees: lightgbm.Booster
    state: dict[str, Any] = field(default_factory=dict)  # what else the task has learned, such as its calibration
    codes: dict[str, list[float]] = field(default_factory=dict)  # the common values of each feature that is text
    curve: dict[int, float] = field(default_factory=dict)  # the training loss after some rounds. It is not saved

    def score(self, features: Features) -> np.ndarray:
        """Before the link function, and without any offset or scale. The features may broadcast."""
        forest, names = self._forest
        return forest.scores(_columns(features, names, self.codes))

    def probability(self, features: Features) -> np.ndarray:
        return np.asarray(expit(self.score(features)))

    def contributions(self, features: Features, groups: np.ndarray) -> np.ndarray:
        """Rows by classes by groups: the sums of SHAP values. `groups` is the trees' own features by groups.

        Rows that a tree sends the same way at every split have the same values. A small tree has few such kinds of row,
        so LightGBM explains one of each.
        """
        (forest, names), classes = self._forest, self.trees.num_model_per_iteration()
        matrix = _matrix(features, names, self.codes)

        def explained(rows: np.ndarray, **trees: Any) -> np.ndarray:
            values = np.asarray(self.trees.predict(rows, pred_contrib=True, num_threads=1, **trees))
            return np.asarray(values.reshape(len(rows), classes, -1)[..., :-1] @ groups)

        if len(matrix) < MIN_ROWS_BY_KIND or classes > 1 or forest.bits > MAX_BITS_BY_KIND:
            return explained(matrix)
        total = np.zeros((len(matrix), 1, groups.shape[1]))
        for tree, answers in enumerate(forest.answers(list(matrix.T))):
            example = np.full(int(answers.max()) + 1, -1)
            example[answers] = np.arange(len(matrix))
            values = np.zeros((len(example), *total.shape[1:]))
            values[example >= 0] = explained(matrix[example[example >= 0]], start_iteration=tree, num_iteration=1)
            total += values.take(answers, 0)
        return total

    def save(self, folder: Path, name: str = "trees") -> None:
        write_json(folder / f"{name}.json", self.trees.model_to_string())
        for part in _BESIDE_THE_TREES:
            if getattr(self, part):
                write_json(folder / f"{name}.{part}.json", getattr(self, part))

    @classmethod
    def load(cls, folder: Path, name: str = "trees") -> "FittedTask":
        files = {part: folder / f"{name}.{part}.json" for part in _BESIDE_THE_TREES}
        parts = {part: read_json(file) for part, file in files.items() if file.exists()}
        return cls(lightgbm.Booster(model_str=read_json(folder / f"{name}.json")), **parts)

    @cached_property
    def _forest(self) -> tuple[Forest, list[str]]:
        return Forest(self.trees), self.trees.feature_name()


@dataclass(frozen=True)
class Task(ABC):
    """What is to be learned. Its fields are all that sets it apart from another of its class."""

    horizon_days: int

    trees: ClassVar[dict[str, Any]] = CUSTOMER_TREES
    half_life_days: ClassVar[float | None] = None  # of an example's weight
    grows: ClassVar[bool] = False  # whether its sample grows with the log, and so its trees do
    reads_the_shop: ClassVar[bool] = False  # whether it has shop-wide features, which are then worked out ahead
    lacks: ClassVar[str]  # what is said of a log that gives no example

    @abstractmethod
    def cutoffs(self, shop: Shop) -> Sequence[int]:
        """The days to learn from, on the shop's calendar."""

    @abstractmethod
    def examples(self, at: Cutoff, rng: np.random.Generator) -> TrainingSet | None:
        """A sample of the population at a cut-off, with features from before it and the target from after."""

    def drawn(self, shop: Shop) -> TrainingSet:
        """The examples of every cut-off."""
        [examples] = draw_examples([self], shop, self.reads_the_shop)
        if not examples:
            raise UbpError(self.lacks)
        return examples

    def fit(self, shop: Shop, examples: TrainingSet, **options: Any) -> FittedTask:
        """A task that has more to learn than its trees, such as a level, extends this."""
        if self.half_life_days:
            ages = (examples.day.max() - examples.day) / self.half_life_days
            examples = replace(examples, weight=np.exp2(-ages) * (1 if examples.weight is None else examples.weight))
        options = self.trees | options
        if self.grows:
            options |= {name: shop.data.growth.grown(options[name], 1 / 4) for name in ("rounds", "num_leaves")}
        return fit_examples(examples, shop.seed, **options)

    def updated(self, fitted: FittedTask, shop: Shop) -> FittedTask:
        """The same trees on a later day. A task that has a level reads it anew."""
        return fitted


def fit_task(task: Task, shop: Shop) -> FittedTask:
    """On all that the shop knew at its as-of date."""
    return task.fit(shop, task.drawn(shop))


def fit_examples(examples: TrainingSet, seed: int, **options: Any) -> FittedTask:
    target, weight = examples.target, examples.weight
    if examples.scale is not None:
        by_size = np.sqrt(examples.scale / np.median(examples.scale))
        target, weight = target / examples.scale, by_size if weight is None else by_size * weight
    names = [name for name, values in examples.features.items() if _varies(values)] or list(examples.features)
    codes = {name: common_codes(examples.features[name]) for name in names if name.endswith(CODED)}
    curve: dict[int, float] = {}
    options = {"min_data_in_leaf": int(np.clip(len(target) // 100, 5, 100))} | options
    options |= {"weights": weight, "offsets": examples.offset, "names": names, "coded": list(map(names.index, codes))}
    trees = fit_trees(_matrix(examples.features, names, codes), target, seed, curve=curve, **options)
    return FittedTask(trees, codes=codes, curve=curve)


def draw_examples(tasks: Sequence[Task], shop: Shop, ahead: bool = False) -> list[TrainingSet | None]:
    """Tasks of one horizon share the work at each cut-off. With `ahead`, the next one's is done meanwhile."""
    rng, wanted = np.random.default_rng(shop.seed), [task.cutoffs(shop) for task in tasks]
    days = list(dict.fromkeys(chain(*wanted)))

    def prepared(day: int) -> Cutoff:
        at = Cutoff(shop, day, tasks[0].horizon_days)
        if ahead:
            at.statistics.client_features(at.past)
        return at

    parts: list[list[TrainingSet]] = [[] for _ in tasks]
    for at in track(one_ahead(prepared, days), "cut-offs", len(days)):
        for task, own_days, found in zip(tasks, wanted, parts, strict=True):
            if at.day in own_days and (examples := task.examples(at, rng)) and len(examples.target):
                found.append(replace(examples, day=np.full(len(examples.target), at.day)))
    return [TrainingSet.concat(found) if found else None for found in parts]


def _varies(values: np.ndarray) -> bool:
    values = np.nan_to_num(values, nan=-1)
    return bool(values.min() < values.max())


def _columns(features: Features, names: list[str], codes: dict[str, list[float]]) -> list[np.ndarray]:
    """An attribute that the settings have lost since the fit is missing for everyone."""
    lost = {name: np.full(1, np.nan) for name in names if name.startswith(PREFIX)}
    columns = lost | features
    return [categories(columns[name], codes[name]) if name in codes else columns[name] for name in names]


def _matrix(features: Features, names: list[str], codes: dict[str, list[float]]) -> np.ndarray:
    return np.array(np.broadcast_arrays(*_columns(features, names, codes)), np.float32).T
