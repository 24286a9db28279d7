"""The groups `backtest` and `models`: the steps of `fit`, once without the hold-out and once with all the data."""

import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ubp_platform.config import Config
from ubp_platform.defs.asset import Asset, asset, renamed
from ubp_platform.defs.fits import BACKTEST, FINAL_FIT, Fit, Saves, tracked_training, train_network
from ubp_platform.defs.model_checks import COMPARISON_FILE, compatible
from ubp_platform.defs.run import Run
from ubp_platform.embedding.names import EXTRA_METHODS, block_names, methods, model_name
from ubp_platform.errors import UbpError
from ubp_platform.files import write_json
from ubp_platform.progress import log
from ubp_platform.sources.quality import require_trainable
from ubp_platform.store.cache import Metadata, copy_output
from ubp_platform.store.checksums import content_digest
from ubp_platform.warehouse.models import SqlModel

if TYPE_CHECKING:
    from ubp_platform.embedding.training import Trainer

HOLDOUT = ("holdout_snapshots", "holdout_labels")


def assets(settings: Config, sql: dict[str, SqlModel]) -> list[Asset]:
    sql_blocks = tuple(name for name in block_names(settings, sql) if name in sql)
    backtest = renamed(_steps(BACKTEST, settings, sql_blocks), BACKTEST.prefix)
    final = _steps(FINAL_FIT, settings, sql_blocks)
    return [
        *(
            replace(each, group="backtest", description=f"Without the hold-out: {_lowered(each.description)}")
            for each in backtest
        ),
        replace(_or_copied(final[0]), after=("evaluation", "prediction_evaluation")),
        *map(_or_copied, final[1:-1]),
        final[-1],
    ]


def _steps(fit: Fit, settings: Config, sql_blocks: tuple[str, ...]) -> list[Asset]:
    step: dict[str, Any] = {"group": "models", "stands_for_inputs": True, "is_training": True}
    encoders = tuple(map(model_name, methods(settings)))

    def trained_on(run: Run) -> Any:
        return fit.until(run), [model.sql for model in run.events.models.values() if model.is_own]

    @asset(settings=("features", "time", "seed"), outside=trained_on, **step)
    def vocabulary(run: Run, out: Path, history: Path) -> Metadata:
        """The known products, pages and labels, with their SVD and text vectors."""
        from ubp_platform.features.vocabulary import Vocabulary

        require_trainable(run.events)
        fitted = Vocabulary.fit(run.events, fit.until(run), fit.settings(run))
        fitted.save(out)
        return {f"known_{field}s": len(values) for field, values in fitted.item_vectors.vocabularies.items()}

    @asset(**step)
    def examples(run: Run, out: Path, vocabulary: Path) -> Metadata:
        """Clients at past cut-offs, with what they bought in the horizon after each."""
        from ubp_platform.embedding.examples import Examples

        drawn = Examples.draw(fit.dataset(run), fit.until(run))
        drawn.save(out)
        return {"examples": len(drawn.snapshots), "cutoffs": drawn.snapshots["cutoff"].n_unique()}

    def encoder(method: str, description: str) -> Asset:
        named: dict[str, Any] = {"name": model_name(method), "description": f"{description}.", "settings": (method,)}

        @asset(kind="pytorch", code_version="2" if method in EXTRA_METHODS else "1", **named, **step)
        def network(run: Run, out: Path, examples: Path) -> Metadata:
            def train(trainer: "Trainer") -> Saves:
                from ubp_platform.model import ENCODERS

                block = ENCODERS[method]()
                block.fit(*fit.examples(run), trainer)
                return block

            return train_network(run, fit, model_name(method), method, out, train)

        return network

    @asset(reads=(*encoders, *sql_blocks), settings=("stack",), kind="pytorch", **step)
    def stack_model(run: Run, out: Path) -> Metadata:
        """The learned merge of the blocks into 512 dimensions."""

        def train(trainer: "Trainer") -> Saves:
            from ubp_platform.embedding.stack.stack import Stack

            stack = Stack(fit.blocks(run))
            stack.fit(*fit.examples(run), trainer)
            return stack

        return train_network(run, fit, "stack_model", "stack", out, train)

    scoring = ["contrastive", *(name for name in methods(settings) if name in EXTRA_METHODS)]

    @asset(reads=tuple(f"{name}_model" for name in scoring), kind="lightgbm", **step)
    def predictor(run: Run, out: Path) -> Metadata:
        """Trees that predict, for any client and label, a purchase in the next horizon."""
        from ubp_platform.tasks.network_scores import Networks
        from ubp_platform.tasks.predictor import Predictor

        with tracked_training(run, fit, "predictor", (), out) as link:
            networks = Networks.of(fit.blocks(run, only=scoring).values())
            fitted = Predictor.fit(fit.dataset(run), fit.until(run), networks)
            fitted.save(out)
        for note in () if fit.is_backtest else fitted.notes:
            log.warning(note)
        return {"notes": fitted.notes, **link}

    def aligned_to(run: Run) -> Any:
        return run.settings.publish.align and run.published and run.published.manifest["model_version"]

    @asset(reads=HOLDOUT, outside=aligned_to, checks=(compatible(f"{fit.prefix}alignment"),), **step)
    def alignment(run: Run, out: Path, stack_model: Path, predictor: Path) -> Metadata:
        """The rotation that keeps a retrained model's vectors in the published space."""
        return _align(run, fit, out)

    return [
        vocabulary,
        examples,
        *(encoder(*each) for each in methods(settings).items()),
        stack_model,
        predictor,
        alignment,
    ]


def _align(run: Run, fit: Fit, out: Path) -> Metadata:
    from ubp_platform.embedding.alignment import Alignment
    from ubp_platform.evaluation.comparison import align_backtest, align_final
    from ubp_platform.files import read_json
    from ubp_platform.model import Model
    from ubp_platform.store.opening import open_backtest_model, open_model

    version = run.published if run.settings.publish.align else None
    alignment, comparison = Alignment.identity(), Metadata()
    if version:
        stored = version.model / "backtest_model" if fit.is_backtest else version.model
        if content_digest(stored / "stack_model") == run.cache.record(f"{fit.prefix}stack_model").content:
            shutil.copytree(stored / "alignment", out, dirs_exist_ok=True)
            return dict(read_json(out / COMPARISON_FILE))
        new = Model.of_parts(
            fit.settings(run), fit.until(run), lambda part: fit.folder(run, part), Alignment.identity()
        )
        try:
            if not fit.is_backtest:
                alignment, comparison = align_final(new, open_model(stored, version.manifest, run.settings), run.events)
            # A model that was fitted on the scored window would have an unfair start.
            elif (
                old := open_backtest_model(version, run.settings)
            ) and old.fitted_until <= run.events.timeline.scored_start:
                alignment, comparison = align_backtest(new, old, run.events)
        except UbpError as error:
            raise UbpError(
                f"The published model no longer runs on this data, so the new one cannot be aligned to it ({error}) "
                "To start a new space, run once with UBP_PUBLISH__ALIGN=false, and refit what is built on the vectors."
            ) from error
        comparison["published_model"] = version.manifest["model_version"]
    alignment.save(out)
    write_json(out / COMPARISON_FILE, comparison)
    return comparison


def _or_copied(step: Asset) -> Asset:
    """Without `refit`, a step of the final fit would only repeat the backtest's."""
    write: Callable[..., Metadata | None] = step.write

    def write_or_copy(run: Run, out: Path, **inputs: Path) -> Metadata | None:
        if not FINAL_FIT.is_copy(run):
            return write(run, out, **inputs)
        copy_output(BACKTEST.folder(run, step.name), out, link=True)
        return dict(run.cache.record(BACKTEST.prefix + step.name).metadata)

    return replace(step, write=write_or_copy)


def _lowered(sentence: str) -> str:
    return sentence if sentence[1].isupper() else sentence[0].lower() + sentence[1:]
