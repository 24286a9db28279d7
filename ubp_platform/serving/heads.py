"""A head for a user's own task: the predictor's trees and features, as of each label's date. No encoder is retrained.

A declared task reads the events alone. A task from a file reads the leading components of the vector as well.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from safetensors.numpy import load_file, save_file
from scipy.special import expit, softmax

from ubp_platform.config.source import OwnTask
from ubp_platform.errors import UbpError
from ubp_platform.evaluation.baselines import rfm
from ubp_platform.evaluation.intervals import SAMPLES, interval
from ubp_platform.evaluation.metrics import auroc, value_scores
from ubp_platform.features.customers import Features, Past, take_rows
from ubp_platform.features.linear import principal_axes
from ubp_platform.files import read_json, write_json
from ubp_platform.history.calendar import Calendar
from ubp_platform.serving.examples import Examples, activity, examples
from ubp_platform.tasks.declared import DeclaredTask
from ubp_platform.tasks.learner import CLIENT_TREES, Learner, log_shift, logit_shift
from ubp_platform.tasks.shop import Shop

COMPONENTS = 24
MIN_EXAMPLES = 50
MAX_EMBEDDED = 30_000  # of the latest examples. For older ones, the components are missing
LINKS = {"binary": expit, "multiclass": lambda scores: softmax(scores, 1), "tweedie": np.exp, "regression": np.asarray}


class Embedder(NamedTuple):
    fitted_until: date
    embed: Callable[[pl.DataFrame], pl.DataFrame]


@dataclass(frozen=True)
class Estimator:
    """Trees cannot extrapolate, so where the features have a `scale`, they learn a multiple of it."""

    learner: Learner
    objective: str
    shift: float = 0

    @classmethod
    def fit(cls, found: Examples, features: Features, rows: np.ndarray, seed: int) -> "Estimator":
        numeric = "tweedie" if found.targets.min() >= 0 else "regression"
        objective = numeric if found.kind == "numeric" else found.kind
        scale = features.get("scale", np.ones(len(rows)))
        options = CLIENT_TREES | {"objective": objective, "num_class": len(found.classes) or 1}
        targets, weights = (found.targets / scale)[rows], np.sqrt(scale[rows] / np.median(scale[rows]))
        return cls(Learner.fit(take_rows(features, rows), targets, seed, weights=weights, **options), objective)

    def levelled(self, features: Features, actual: np.ndarray) -> "Estimator":
        """With the shift that makes its mean for these features that of the outcomes."""
        if self.objective == "binary":
            return replace(self, shift=logit_shift(self.learner.score(features), actual.mean()))
        return replace(self, shift=log_shift(self.predict(features), actual)) if self.objective == "tweedie" else self

    def predict(self, features: Features) -> np.ndarray:
        return np.asarray(LINKS[self.objective](self.learner.score(features) + self.shift) * features.get("scale", 1))


@dataclass(frozen=True)
class Head:
    """`facts` holds the kind of task, its backtest and the model version that it was fitted on."""

    facts: dict[str, Any]
    axes: np.ndarray
    estimator: Estimator

    @classmethod
    def fit(
        cls, shop: Shop, task: OwnTask, horizon_days: int, version: object, embedders: Sequence[Embedder] = ()
    ) -> "Head":
        """`embedders` are the published model's, then any that stopped earlier. A declared task can do without."""
        seed = shop.data.config.seed
        found, calendar = examples(shop, task, horizon_days), shop.calendar
        days = np.searchsorted(calendar.open_dates, found.snapshots["cutoff"].cast(pl.Int64))
        earlier, tested = _out_of_time(found, days, horizon_days, tested_share=0.1 if task.labels else 0)
        tested_from = found.snapshots.filter(tested)["cutoff"][0]
        axes, shipped = _with_components(found, embedders[0], seed) if task.labels else (np.empty(0), found.features)
        tried, warnings = {"without_vectors": found.features}, list(found.notes)
        if blind := [each for each in embedders if each.fitted_until <= tested_from]:
            tried = {"with_vectors": _with_components(found, blind[0], seed)[1]} | tried
        elif embedders:
            warnings.append(
                f"The backtest, from {tested_from}, overlaps the encoders' training, so it leaves the vectors out."
            )

        def fitted(features: Features, rows: np.ndarray, known: Calendar, now: Features) -> Estimator:
            estimator, cutoffs = Estimator.fit(found, features, rows, seed), np.unique(days[rows])[::-1].tolist()
            if task.labels:
                return estimator
            level = known.level_cutoff(horizon_days, cutoffs)
            # An unusual week since then has moved today's features, so it is those that must give the usual level.
            levelled = take_rows(features, days == level) if level == cutoffs[0] or not now else now
            return estimator.levelled(levelled, found.targets[days == level])

        def backtest(features: Features) -> np.ndarray:
            estimator = fitted(features, earlier, calendar.before(days[tested][0]), take_rows(features, tested))
            return estimator.predict(take_rows(features, tested))

        simple = {f"rfm_{place}": column for place, column in enumerate(rfm(shop.data, found.snapshots).T)}
        predicted = {name: backtest(features) for name, features in (tried | {"rfm_lightgbm": simple}).items()}
        scores = {name: _scores(values, found.targets[tested], found) for name, values in predicted.items()}
        facts = {
            "kind": found.kind,
            "classes": found.classes,
            "horizon_days": horizon_days,
            "model_version": version,
            "examples": len(found.targets),
            "tested_from": str(tested_from),
            "tested_examples": int(tested.sum()),
            "scores": {"profile": scores[next(iter(tried)) if task.labels else "without_vectors"]} | scores,
            "uses_vectors": bool(task.labels),
            "vector_gain": _vector_gain(predicted, found.targets[tested], found) if "with_vectors" in tried else None,
            "warnings": warnings,
        }
        return cls(facts, axes, fitted(shipped, np.full(len(days), True), calendar, found.today))

    def components(self, vectors: np.ndarray) -> pl.DataFrame:
        slices = np.array_split(vectors, len(vectors) // MAX_EMBEDDED + 1)  # they are float16, and on disk
        return pl.DataFrame({"components": np.vstack([part.astype(np.float32) @ self.axes for part in slices])})

    def predict(self, shop: Shop, task: OwnTask, clients: pl.DataFrame) -> pl.DataFrame:
        """For those of the clients that the task is about. For a task from a file, they bring their `components`."""
        if task.labels:
            parts = []
            for part in clients.iter_slices(MAX_EMBEDDED):
                features = activity(shop, part, shop.as_of, self.facts["horizon_days"])
                parts.append(self._rows(part, self.estimator.predict(features | _named(part["components"].to_numpy()))))
            return pl.concat(parts)
        declared, market = DeclaredTask(shop, task), shop.market(shop.today, self.facts["horizon_days"])

        def of_chunk(chunk: pl.DataFrame, past: Past) -> pl.DataFrame:
            if not len(rows := declared.eligible(past)):
                return nobody
            features = declared.features(market, past, declared.daily(chunk), rows)
            return self._rows(chunk[rows], self.estimator.predict(features))

        nobody = self._rows(clients.clear(), np.empty(0))
        return pl.concat([nobody, *shop.for_each_chunk(market, clients, of_chunk)])

    def _rows(self, clients: pl.DataFrame, values: np.ndarray) -> pl.DataFrame:
        if self.facts["kind"] == "numeric":
            return clients.select("client_id", value=values)
        labels = pl.DataFrame({"label": self.facts["classes"] or [None]}, {"label": pl.String})
        pairs = clients.select("client_id").join(labels, how="cross", maintain_order="left_right")
        return pairs.with_columns(probability=values.ravel())

    def save(self, folder: Path) -> None:
        write_json(folder / "head.json", self.facts)
        write_json(folder / "link.json", {"objective": self.estimator.objective, "shift": self.estimator.shift})
        self.estimator.learner.save(folder / "trees.json")
        save_file({"axes": self.axes}, folder / "axes.safetensors")

    @classmethod
    def load(cls, folder: Path) -> "Head":
        estimator = Estimator(Learner.load(folder / "trees.json"), **read_json(folder / "link.json"))
        return cls(read_json(folder / "head.json"), load_file(folder / "axes.safetensors")["axes"], estimator)


def _out_of_time(
    found: Examples, days: np.ndarray, horizon_days: int, tested_share: float
) -> tuple[np.ndarray, np.ndarray]:
    """The latest date is tested, or as many as make up the share. Only labels known by then are trained on."""
    if len(days) < 2 * MIN_EXAMPLES:
        raise UbpError(f"The task has {len(days)} examples with a finished label window, and needs {2 * MIN_EXAMPLES}.")
    start = days[-max(int(len(days) * tested_share), MIN_EXAMPLES)]
    earlier, tested = days <= start - horizon_days, days >= start
    if earlier.sum() < MIN_EXAMPLES:
        raise UbpError(
            f"A backtest needs at least {MIN_EXAMPLES} examples from {horizon_days} or more days before the latest "
            f"({found.snapshots.filter(tested)['cutoff'][0]}), and there are {earlier.sum()}. Add earlier dates, or "
            "shorten horizon_days."
        )
    if min(len(np.unique(found.targets[rows])) for rows in (earlier, tested)) < 2:
        raise UbpError(
            "Every example has the same label, on the earlier dates or the latest: there is nothing to learn or test."
        )
    return earlier, tested


def _with_components(found: Examples, embedder: Embedder, seed: int) -> tuple[np.ndarray, Features]:
    """The leading axes of the model's vectors, and the examples' features with their components."""
    vectors = embedder.embed(found.snapshots.tail(MAX_EMBEDDED))["embedding"].to_numpy().astype(np.float32)
    axes = principal_axes(vectors - vectors.mean(0), COMPONENTS, seed)
    components = np.pad(vectors @ axes, [(len(found.targets) - len(vectors), 0), (0, 0)], constant_values=np.nan)
    return axes, found.features | _named(components)


def _named(components: np.ndarray) -> Features:
    return {f"component_{place}": column for place, column in enumerate(components.T)}


def _scores(predicted: np.ndarray, targets: np.ndarray, found: Examples) -> dict[str, float]:
    if found.kind == "numeric":
        return value_scores(predicted, targets)
    if found.kind == "binary":
        return {"auroc": auroc(predicted[:, None], targets[:, None] > 0)}
    truth = targets[:, None] == np.arange(len(found.classes))
    return {"auroc": auroc(predicted, truth), "accuracy": float((predicted.argmax(1) == targets).mean())}


def _vector_gain(predicted: dict[str, np.ndarray], targets: np.ndarray, found: Examples) -> dict[str, Any]:
    """What the vectors change in the task's main score, with a paired bootstrap interval."""
    name = "mae" if found.kind == "numeric" else "auroc"

    def gain(rows: np.ndarray) -> float:
        ours, without = (
            _scores(predicted[key][rows], targets[rows], found) for key in ("with_vectors", "without_vectors")
        )
        return ours[name] - without[name]

    samples = np.random.default_rng(0).integers(len(targets), size=(SAMPLES, len(targets)))
    return {"score": name, "gain": gain(np.arange(len(targets)))} | interval(np.array(list(map(gain, samples))))
