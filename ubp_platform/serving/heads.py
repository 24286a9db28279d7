"""A head for a user's own task: LightGBM on the vector as it was at each label's date. No encoder is retrained."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
import polars as pl
from safetensors.numpy import load_file, save_file

from ubp_platform.config.source import OwnTask
from ubp_platform.errors import UbpError
from ubp_platform.evaluation.baselines import rfm
from ubp_platform.evaluation.metrics import auroc, value_scores
from ubp_platform.features.dataset import Dataset
from ubp_platform.features.linear import principal_axes
from ubp_platform.features.trees import fit_trees, predict_trees
from ubp_platform.files import read_json, write_json
from ubp_platform.serving.examples import Examples, examples, own_past
from ubp_platform.timeline import window_end

COMPONENTS = 24
MIN_EXAMPLES = 50
Embed = Callable[[pl.DataFrame], np.ndarray]


@dataclass(frozen=True)
class Head:
    """`facts` holds the kind of task, its backtest and the model version that it was fitted on."""

    facts: dict[str, Any]
    axes: np.ndarray
    trees: lightgbm.Booster

    @classmethod
    def fit(cls, data: Dataset, task: OwnTask, embed: Embed, manifest: dict[str, Any]) -> "Head":
        horizon_days, seed = task.horizon_days or manifest["horizon_days"], data.config.seed
        found = examples(data, task, horizon_days)
        earlier, tested = _out_of_time(found, horizon_days)
        vectors = embed(found.snapshots)
        axes = principal_axes(vectors[earlier] - vectors[earlier].mean(0), COMPONENTS, seed)
        features, start = _features(data, task, found.snapshots, vectors @ axes, horizon_days)
        simple, flat = rfm(data, found.snapshots), np.ones(len(start))

        def backtest(inputs: np.ndarray, scale: np.ndarray) -> dict[str, float]:
            trees = _fit(inputs[earlier], found.targets[earlier], scale[earlier], found, seed)
            return _scores(_predict(trees, inputs[tested], scale[tested]), found.targets[tested], found)

        tested_from = str(found.snapshots.filter(tested)["cutoff"].min())
        warnings = list(found.notes)
        if tested_from < manifest["fitted_until"]:
            warnings.append(
                f"The backtest, from {tested_from}, overlaps the encoders' training, which read events up to "
                f"{manifest['fitted_until']}. It may flatter the vectors."
            )
        facts = {
            "kind": found.kind,
            "classes": found.classes,
            "horizon_days": horizon_days,
            "model_version": manifest["model_version"],
            "examples": len(found.targets),
            "tested_from": tested_from,
            "tested_examples": int(tested.sum()),
            "scores": {"profile": backtest(features, start), "rfm_lightgbm": backtest(simple, flat)},
            "warnings": warnings,
        }
        return cls(facts, axes, _fit(features, found.targets, start, found, seed))

    def predict(self, data: Dataset, task: OwnTask, snapshots: pl.DataFrame, vectors: np.ndarray) -> pl.DataFrame:
        values = _predict(
            self.trees, *_features(data, task, snapshots, vectors @ self.axes, self.facts["horizon_days"])
        )
        if self.facts["kind"] == "numeric":
            return snapshots.select("client_id", value=values)
        labels = pl.DataFrame({"label": self.facts["classes"] or [None]}, {"label": pl.String})
        pairs = snapshots.select("client_id").join(labels, how="cross", maintain_order="left_right")
        return pairs.with_columns(probability=values.ravel())

    def save(self, folder: Path) -> None:
        write_json(folder / "head.json", self.facts)
        write_json(folder / "trees.json", self.trees.model_to_string())
        save_file({"axes": self.axes}, folder / "axes.safetensors")

    @classmethod
    def load(cls, folder: Path) -> "Head":
        trees = lightgbm.Booster(model_str=read_json(folder / "trees.json"))
        return cls(read_json(folder / "head.json"), load_file(folder / "axes.safetensors")["axes"], trees)


def _out_of_time(found: Examples, horizon_days: int) -> tuple[np.ndarray, np.ndarray]:
    """The latest tenth or so is tested. Only labels that were known by then are trained on."""
    cutoffs = found.snapshots["cutoff"]
    if len(cutoffs) < 2 * MIN_EXAMPLES:
        raise UbpError(
            f"The task has {len(cutoffs)} examples with a finished label window, and needs {2 * MIN_EXAMPLES}."
        )
    start = cutoffs.sort()[-max(len(cutoffs) // 10, MIN_EXAMPLES)]
    earlier, tested = (cutoffs <= window_end(start, -horizon_days)).to_numpy(), (cutoffs >= start).to_numpy()
    if earlier.sum() < MIN_EXAMPLES:
        raise UbpError(
            f"A backtest needs at least {MIN_EXAMPLES} examples from {horizon_days} or more days before the latest "
            f"({start}), and there are {earlier.sum()}. Add earlier dates, or shorten horizon_days."
        )
    if min(len(np.unique(found.targets[rows])) for rows in (earlier, tested)) < 2:
        raise UbpError(
            "Every example has the same label, on the earlier dates or the latest: there is nothing to learn or test."
        )
    return earlier, tested


def _features(
    data: Dataset, task: OwnTask, snapshots: pl.DataFrame, components: np.ndarray, horizon_days: int
) -> tuple[np.ndarray, np.ndarray]:
    """The inputs; and for amounts and counts a first guess, which the trees scale, since they cannot extrapolate."""
    activity, past = data.sql_features("activity_features", snapshots), own_past(data, task, snapshots, horizon_days)
    start = np.ones(len(snapshots))
    if task.measure != "any":
        horizons = (
            activity[f"{'purchase' if task.who == 'buyers' else 'view'}_days_since_first"].to_numpy() / horizon_days
        )
        start = 0.5 + (past[:, 1] / (np.minimum(horizons, 4) + 1) + past[:, 2] / (np.minimum(horizons, 16) + 1)) / 2
    return np.hstack([activity.to_numpy(), past, start[:, None], components]), start


def _fit(features: np.ndarray, targets: np.ndarray, scale: np.ndarray, found: Examples, seed: int) -> lightgbm.Booster:
    options: dict[str, Any] = {"rounds": 120, "learning_rate": 0.04, "num_leaves": 8, "feature_fraction": 0.5}
    options["min_data_in_leaf"] = min(50, len(targets) // 10)
    if found.kind == "multiclass":
        return fit_trees(features, targets, seed, "multiclass", num_class=len(found.classes), **options)
    objective = "binary" if found.kind == "binary" else "tweedie" if found.targets.min() >= 0 else "regression"
    return fit_trees(features, targets / scale, seed, objective, weights=np.sqrt(scale), **options)


def _predict(trees: lightgbm.Booster, features: np.ndarray, scale: np.ndarray) -> np.ndarray:
    return np.asarray((predict_trees(trees, features).T * scale).T)


def _scores(predicted: np.ndarray, targets: np.ndarray, found: Examples) -> dict[str, float]:
    if found.kind == "numeric":
        return value_scores(predicted, targets)
    if found.kind == "binary":
        return {"auroc": auroc(predicted[:, None], targets[:, None] > 0)}
    truth = targets[:, None] == np.arange(len(found.classes))
    return {"auroc": auroc(predicted, truth), "accuracy": float((predicted.argmax(1) == targets).mean())}
