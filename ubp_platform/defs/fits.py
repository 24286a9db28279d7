"""The two fits of a training, and running one step of either: on the cluster, with checkpoints, live in MLflow."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from ubp_platform.config import Config
from ubp_platform.defs.run import Run
from ubp_platform.embedding.names import methods, model_name
from ubp_platform.evaluation.findings import BASELINES, Findings
from ubp_platform.files import digest, read_json, remove, write_json
from ubp_platform.schema import FINAL
from ubp_platform.sources.layouts import describe_source
from ubp_platform.store.cache import Metadata

if TYPE_CHECKING:
    from ubp_platform.embedding.block import Block
    from ubp_platform.embedding.examples import Examples
    from ubp_platform.embedding.training import Point, Trainer
    from ubp_platform.features.dataset import Dataset
    from ubp_platform.features.vocabulary import Vocabulary


class Saves(Protocol):
    def save(self, folder: Path) -> None: ...


@dataclass(frozen=True)
class Fit:
    """The backtest's fit leaves out the hold-out, and is scored. The final one has all the data, and is published."""

    is_backtest: bool

    @property
    def prefix(self) -> str:
        """Of its assets' names."""
        return "backtest_" if self.is_backtest else ""

    def is_copy(self, run: Run) -> bool:
        """Without `refit`, the backtest's weights are published, if they are for the right horizon."""
        has_horizon = run.events.timeline.backtest_horizon_days == run.settings.time.horizon_days
        return not self.is_backtest and not run.settings.refit and has_horizon

    def until(self, run: Run) -> date:
        timeline = run.events.timeline
        return timeline.holdout_start if self.is_backtest or self.is_copy(run) else timeline.holdout_end

    def settings(self, run: Run) -> Config:
        shorter = {"horizon_days": run.events.timeline.backtest_horizon_days} if self.is_backtest else {}
        return run.settings.changed(time=shorter)

    def folder(self, run: Run, part: str) -> Path:
        return run.cache.folder(self.prefix + part)

    def vocabulary(self, run: Run) -> "Vocabulary":
        from ubp_platform.features.vocabulary import Vocabulary

        return run.loaded(
            "vocabulary", f"{self.prefix}vocabulary", lambda: Vocabulary.load(self.folder(run, "vocabulary"))
        )

    def dataset(self, run: Run) -> "Dataset":
        return run.loaded(
            "dataset", f"{self.prefix}vocabulary", lambda: self.vocabulary(run).dataset(run.events, self.settings(run))
        )

    def examples(self, run: Run) -> tuple["Dataset", "Examples"]:
        from ubp_platform.embedding.examples import Examples

        data, examples = self.dataset(run), Examples.load(self.folder(run, "examples"))
        data.config, data.precomputed = self.settings(run), examples.precomputed()
        return data, examples

    def blocks(self, run: Run, only: list[str] | None = None) -> dict[str, "Block"]:
        """The trained blocks: all of them, or `only` those of some methods."""
        from ubp_platform.embedding.block import Encoder
        from ubp_platform.model import blocks_of

        blocks = blocks_of(run.settings, self.vocabulary(run))
        if only:
            blocks = {f"{method}_embedding": blocks[f"{method}_embedding"] for method in only}
        for block in blocks.values():
            if isinstance(block, Encoder):
                block.load(self.folder(run, block.model_name))
        return blocks

    def parts(self, settings: Config) -> list[str]:
        """The assets that a model is made of, without the prefix."""
        return ["vocabulary", *map(model_name, methods(settings)), "stack_model", "predictor", "alignment"]


BACKTEST, FINAL_FIT = Fit(is_backtest=True), Fit(is_backtest=False)


@contextmanager
def mlflow_run(run: Run, name: str, params: dict[str, Any], artifacts: Path | None = None) -> Iterator[Metadata]:
    """An MLflow run of work on the events."""
    data_set = describe_source(run.settings.source), run.cache.record("sequences").content
    with mlflow_run_on(run, data_set, name, {"as_of": run.events.timeline.as_of} | params, artifacts) as link:
        yield link


@contextmanager
def mlflow_run_on(
    run: Run, data_set: tuple[str, str], name: str, params: dict[str, Any], artifacts: Path | None
) -> Iterator[Metadata]:
    """Yield the metadata that leads to a run, which is open while the block works and says how it ended."""
    mark = run.workspace.scratch / "open_mlflow_run.json"
    if mark.exists():
        run.tracker.end(read_json(mark), "KILLED")
    link = run.tracker.start(name, {"preset": run.settings.preset, "seed": run.settings.seed} | params, data_set) or {}
    if not link:
        yield {}
        return
    mark.parent.mkdir(exist_ok=True)
    write_json(mark, link["mlflow_run_id"])
    try:
        yield link
    except BaseException:
        run.tracker.end(link["mlflow_run_id"], "FAILED")
        raise
    else:
        run.tracker.end(link["mlflow_run_id"], "FINISHED", artifacts)
    finally:
        remove(mark)


@contextmanager
def tracked_training(run: Run, fit: Fit, part: str, sections: tuple[str, ...], out: Path) -> Iterator[Metadata]:
    settings = fit.settings(run)
    params = {"fitted_until": fit.until(run), "engine": settings.compute.engine}
    for section in ("time", "features", *sections):
        params |= getattr(settings, section).model_dump(exclude={"as_of"})
    with mlflow_run(run, fit.prefix + part, params, None if fit.is_backtest else out) as link:
        yield link
        if link and not fit.is_backtest:
            log_scores(run, link["mlflow_run_id"], part, Findings.read(run.cache.root))


def log_scores(run: Run, run_id: str, part: str, found: Findings) -> None:
    """What the backtest found of a part, beside the baselines."""
    if part == "predictor":
        run.tracker.log_metrics(run_id, prediction_metrics(found.predictions))
        return
    scores, block = found.vectors["scores"], FINAL if part == "stack_model" else f"{part.split('_')[0]}_embedding"
    named = {"auroc": scores.get(block, {})} | {f"{name}/auroc": scores[name] for name in BASELINES}
    metrics = {f"{prefix}/{task}": score["auroc"] for prefix, tasks in named.items() for task, score in tasks.items()}
    run.tracker.log_metrics(run_id, metrics)


def prediction_metrics(scores: dict[str, dict[str, Any]]) -> dict[str, float]:
    keys = ("auroc", "baseline_auroc", "calibration_error")
    return {f"{key}/{task}": round(found[key], 4) for task, found in scores.items() for key in keys if found[key]}


def loss_logger(run: Run, link: Metadata) -> Callable[["Point"], None]:
    from ubp_platform.embedding import parallel

    def log_point(point: "Point") -> None:
        if link and parallel.rank() == 0:
            losses = {f"loss/{key}": value for key, value in point.items() if key != "step"}
            run.tracker.log_metrics(link["mlflow_run_id"], losses, int(point["step"]))

    return log_point


def train_network(
    run: Run, fit: Fit, part: str, section: str, out: Path, train: Callable[["Trainer"], Saves]
) -> Metadata:
    from ubp_platform.embedding import parallel
    from ubp_platform.embedding.loading import choose_device
    from ubp_platform.embedding.training import Trainer

    name, settings = fit.prefix + part, run.settings
    key = digest(run.cache.record(f"{fit.prefix}examples").version, settings.model_dump(exclude={"compute", "checks"}))
    checkpoints = run.workspace.scratch / "checkpoints" / name
    with tracked_training(run, fit, part, (section,), out) as link:

        def work() -> None:
            device, own = choose_device(settings.compute.device), checkpoints / key
            trainer = Trainer(
                name, settings.seed, device, own, settings.compute.checkpoint_seconds, loss_logger(run, link)
            )
            trained = train(trainer)
            if parallel.rank() == 0:
                trained.save(out)
                write_json(out / "curve.json", trainer.curve)

        run.cluster.train(work)
    remove(checkpoints)
    last = read_json(out / "curve.json")[-1]
    return {"steps": last["step"], "training_loss": last["training"], **link}
