"""The two fits of a training, and running one step of either: on the cluster, with checkpoints, live in MLflow."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import date
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ubp_platform.config import Config
from ubp_platform.defs.asset import Step
from ubp_platform.embedding.names import block_names, methods, model_name
from ubp_platform.files import read_json, remove, write_json
from ubp_platform.progress import log
from ubp_platform.store.cache import Metadata
from ubp_platform.tracking import Tracker
from ubp_platform.warehouse.models import SqlModel

if TYPE_CHECKING:
    from ubp_platform.embedding.block import Block, Encoder
    from ubp_platform.embedding.examples import Examples
    from ubp_platform.embedding.stack.stack import Stack
    from ubp_platform.embedding.training import Point, Trainer
    from ubp_platform.features.dataset import Dataset
    from ubp_platform.model import Description
    from ubp_platform.tasks.engine import FittedTask

_TREE_SETTINGS = (
    "objective",
    "rounds",
    "features",
    "learning_rate",
    "num_leaves",
    "min_data_in_leaf",
    "feature_fraction",
    "lambda_l2",
)


@dataclass(frozen=True)
class Fit:
    """The backtest's fit leaves out the hold-out, and is scored. The final one has all the data, and is published."""

    is_backtest: bool
    blocks: list[str]
    encoders: list[str]  # their assets' names, without the prefix

    @classmethod
    def both(cls, settings: Config, sql: dict[str, SqlModel]) -> tuple["Fit", "Fit"]:
        names = block_names(settings, sql), list(map(model_name, methods(settings)))
        return cls(True, *names), cls(False, *names)

    @property
    def prefix(self) -> str:
        """Of its assets' names."""
        return "backtest_" if self.is_backtest else ""

    @property
    def parts(self) -> list[str]:
        """The assets that a model is made of, without the prefix."""
        return ["vocabulary", *self.encoders, "stack_model", "predictor", "alignment"]

    def is_copy(self, step: Step) -> bool:
        """Without `refit`, the backtest's weights are published, if they are for the right horizon."""
        has_horizon = step.warehouse.timeline.backtest_horizon_days == step.settings.time.horizon_days
        return not self.is_backtest and not step.settings.refit and has_horizon

    def until(self, step: Step) -> date:
        timeline = step.warehouse.timeline
        return timeline.holdout_start if self.is_backtest or self.is_copy(step) else timeline.holdout_end

    def settings(self, step: Step) -> Config:
        shorter = {"horizon_days": step.warehouse.timeline.backtest_horizon_days} if self.is_backtest else {}
        return step.settings.model_copy(update={"time": step.settings.time.model_copy(update=shorter)})

    def description(self, step: Step) -> "Description":
        from ubp_platform.model import Description

        return Description(self.settings(step), self.until(step), self.blocks)

    def folder(self, step: Step, part: str) -> Path:
        return step.inputs[self.prefix + part].folder

    def dataset(self, step: Step) -> "Dataset":
        from ubp_platform.features.vocabulary import Vocabulary

        def load() -> "Dataset":
            return Vocabulary.load(self.folder(step, "vocabulary")).dataset(step.warehouse, step.settings)

        data = step.cached(load, f"{self.prefix}vocabulary")
        data.config = self.settings(step)
        return data

    def examples(self, step: Step) -> tuple["Dataset", "Examples"]:
        from ubp_platform.embedding.examples import Examples

        data, examples = self.dataset(step), Examples.load(self.folder(step, "examples"))
        data.precomputed = examples.precomputed()
        return data, examples

    def trained(self, step: Step, blocks: list[str]) -> dict[str, "Block"]:
        from ubp_platform.model import load_blocks

        return load_blocks(blocks, self.dataset(step).warehouse.models, partial(self.folder, step))

    def tracked(self, step: Step, *sections: str) -> AbstractContextManager[dict[str, str]]:
        settings = self.settings(step)
        params = {"fitted_until": self.until(step), "engine": settings.compute.engine}
        growth = self.dataset(step).growth
        for section in ("time", "training", "features", *sections):
            params |= growth.applied(getattr(settings, section)).model_dump(exclude={"as_of"})
        return mlflow_run(step, params, None if self.is_backtest else step.out)

    def train(self, step: Step, section: str, train: Callable[["Trainer"], "Encoder | Stack"]) -> Metadata:
        from ubp_platform.embedding import parallel
        from ubp_platform.embedding.loading import choose_device
        from ubp_platform.embedding.training import Trainer, was_still_learning

        compute, checkpoints = step.settings.compute, step.cluster.scratch / "checkpoints" / step.name
        with self.tracked(step, section) as link:

            def work() -> None:
                device, logger = choose_device(compute.device), loss_logger(step.tracker, link)
                trainer = Trainer(
                    step.name, step.settings.seed, device, checkpoints / step.key, compute.checkpoint_seconds, logger
                )
                trained = train(trainer)
                if parallel.rank() == 0:
                    trained.save(step.out)
                    write_json(step.out / "curve.json", trainer.curve)

            step.cluster.train(work)
        remove(checkpoints)
        curve, settings = read_json(step.out / "curve.json"), getattr(step.settings, section)
        is_cut_short = self.dataset(step).growth.is_held_back and not settings.max_steps and was_still_learning(curve)
        if is_cut_short and self.is_backtest:
            log.warning(
                f"The {section} network was still learning when training.minutes "
                f"({step.settings.training.minutes:g}) stopped it. Raise that setting for a better model."
            )
        last = curve[-1]
        return {"steps": last["step"], "training_loss": last["training"], "stopped_by_minutes": is_cut_short, **link}


def mlflow_run(
    step: Step, params: dict[str, Any], artifacts: Path | None = None
) -> AbstractContextManager[dict[str, str]]:
    """An MLflow run of work on the events."""
    shared = {"preset": step.settings.preset, "seed": step.settings.seed, "as_of": step.warehouse.timeline.as_of}
    data_set = step.tracker.log_name, step.inputs["sequences"].content
    if "model" in step.inputs:
        shared["model_version"] = step.inputs["model"].metadata["model_version"]
    return step.tracker.running(step.name, shared | params, data_set, artifacts)


def loss_logger(tracker: Tracker, link: Metadata) -> Callable[["Point"], None]:
    from ubp_platform.embedding import parallel

    def log_point(point: "Point") -> None:
        if link and parallel.rank() == 0:
            losses = {f"loss/{key}": value for key, value in point.items() if key != "step"}
            tracker.log_metrics(link["mlflow_run_id"], losses, int(point["step"]))

    return log_point


def log_trees(tracker: Tracker, link: Metadata, fits: dict[str, "FittedTask"]) -> None:
    """The settings and the training loss of each, under its name."""
    for name, fitted in fits.items() if link else ():
        params = fitted.trees.params | {
            "rounds": fitted.trees.current_iteration(),
            "features": fitted.trees.num_feature(),
        }
        tracker.log_curve(
            link["mlflow_run_id"],
            f"loss/{name}",
            fitted.curve,
            {f"{name}.{key}": value for key, value in params.items() if key in _TREE_SETTINGS},
        )
