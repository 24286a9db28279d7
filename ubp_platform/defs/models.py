"""The groups `backtest` and `models`: the steps of `fit`, once without the hold-out and once with all the data."""

import shutil
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from ubp_platform.config import Config
from ubp_platform.defs.asset import Asset, Step, asset
from ubp_platform.defs.fits import Fit, log_trees
from ubp_platform.defs.model_checks import COMPARISON_FILE, COMPATIBLE
from ubp_platform.embedding.names import EXTRA_METHODS, methods, model_name
from ubp_platform.errors import UbpError
from ubp_platform.files import digest, read_json, write_json
from ubp_platform.opening import open_model
from ubp_platform.sources.quality import require_trainable
from ubp_platform.store.cache import Metadata, copy_output
from ubp_platform.store.checksums import content_digest
from ubp_platform.store.version import Version
from ubp_platform.warehouse.models import SqlModel

if TYPE_CHECKING:
    from ubp_platform.embedding.block import Encoder
    from ubp_platform.embedding.stack.stack import Stack
    from ubp_platform.embedding.training import Trainer

HOLDOUT = ("holdout_snapshots", "holdout_labels", "holdout_candidates")


def assets(settings: Config, sql: dict[str, SqlModel]) -> list[Asset]:
    backtest, final = Fit.both(settings, sql)
    first, *others, aligned = _steps(final, settings, sql)
    first = replace(first, settings=(*first.settings, "refit"), after=("evaluation", "prediction_evaluation"))
    return [
        *(
            replace(each, group="backtest", description=f"Without the hold-out: {_lowered(each.description)}")
            for each in _steps(backtest, settings, sql)
        ),
        *(each if settings.refit else _or_copied(final, each) for each in (first, *others)),
        aligned,
        asset("models", reads=("vocabulary",), kind="lightgbm", is_training=True, fit="final")(
            partial(recommender, fit=final)
        ),
    ]


def _steps(fit: Fit, settings: Config, sql: dict[str, SqlModel]) -> list[Asset]:
    def step(
        write: Callable[..., Metadata | None], parts: list[str], tables: Iterable[str] = (), **options: Any
    ) -> Asset:
        function = write.func if isinstance(write, partial) else write
        options["name"] = fit.prefix + options.get("name", function.__name__)
        options["fit"] = "backtest" if fit.is_backtest else "final"
        reads = (*(fit.prefix + part for part in parts), *tables)
        return asset("models", reads=reads, passes_on=True, is_training=True, **options)(partial(write, fit=fit))

    own_sql = digest([model.sql for model in sql.values() if model.is_own])[:8]
    of_every_step = ("preset", "seed", "time", "training", "features")
    scoring = ["contrastive", *(name for name in methods(settings) if name in EXTRA_METHODS)]
    sql_blocks = [name for name in fit.blocks if name in sql]
    # Every table is ready before either fit starts, so that the two can run at once.
    tables = (*sql_blocks, *HOLDOUT)
    return [
        step(vocabulary, [], ["history"], after=tables, settings=of_every_step, code_version=own_sql),
        step(examples, ["vocabulary"]),
        *(
            step(
                partial(encoder, method=name),
                ["examples"],
                name=model_name(name),
                description=f"{text}.",
                settings=(name,),
                kind="pytorch",
            )
            for name, text in methods(settings).items()
        ),
        step(stack_model, fit.encoders, sql_blocks, settings=("stack",), kind="pytorch"),
        step(partial(predictor, scoring=scoring), list(map(model_name, scoring)), kind="lightgbm"),
        step(alignment, ["stack_model", "predictor"], HOLDOUT, settings=("publish.align",), checks=(COMPATIBLE,)),
    ]


def vocabulary(step: Step, fit: Fit) -> Metadata:
    """The known products, pages and labels, with their SVD and text vectors; and the size that the models grow to."""
    from ubp_platform.features.vocabulary import Vocabulary

    require_trainable(step.warehouse)
    fitted = Vocabulary.fit(step.warehouse, fit.until(step), fit.settings(step))
    fitted.save(step.out)
    known = {f"known_{field}s": len(values) for field, values in fitted.item_vectors.vocabularies.items()}
    return known | {"size": fitted.growth.size, "log_size": fitted.growth.log_size}


def examples(step: Step, fit: Fit) -> Metadata:
    """Customers at past cut-offs, with what they bought in the horizon after each."""
    from ubp_platform.embedding.examples import Examples

    drawn = Examples.draw(fit.dataset(step), fit.until(step))
    drawn.save(step.out)
    return {"examples": len(drawn.snapshots), "cutoffs": drawn.snapshots["cutoff"].n_unique()}


def encoder(step: Step, fit: Fit, method: str) -> Metadata:
    from ubp_platform.model import ENCODERS

    def train(trainer: "Trainer") -> "Encoder":
        block = ENCODERS[method]()
        block.fit(*fit.examples(step), trainer)
        return block

    return fit.train(step, method, train)


def stack_model(step: Step, fit: Fit) -> Metadata:
    """The learned merge of the blocks into 512 dimensions."""
    from ubp_platform.embedding.stack.stack import Stack

    def train(trainer: "Trainer") -> "Stack":
        stack = Stack(fit.trained(step, fit.blocks))
        stack.fit(*fit.examples(step), trainer)
        return stack

    return fit.train(step, "stack", train)


def predictor(step: Step, fit: Fit, scoring: list[str]) -> Metadata:
    """Trees that predict, for any customer and label, a purchase in the next horizon."""
    from ubp_platform.methods.network_scores import Networks
    from ubp_platform.tasks.predictor import Predictor

    with fit.tracked(step) as link:
        networks = Networks.of(fit.trained(step, [f"{name}_embedding" for name in scoring]).values())
        fitted = Predictor.fit(fit.dataset(step), fit.until(step), networks)
        fitted.save(step.out)
        log_trees(step.tracker, link, fitted.fitted)
    return {"notes": fitted.notes, **link}


def recommender(step: Step, fit: Fit) -> Metadata:
    """Trees that rank a shortlist of products for each customer."""
    from ubp_platform.tasks.engine import draw_examples
    from ubp_platform.tasks.recommend import Recommend
    from ubp_platform.tasks.shop import Shop

    task, shop = Recommend(step.settings.time.horizon_days), Shop(fit.dataset(step), fit.until(step))
    [drawn] = draw_examples([task], shop)
    if not drawn:
        return {"skipped": task.lacks}
    with fit.tracked(step) as link:
        (fitted := task.fit(shop, drawn)).save(step.out)
        log_trees(step.tracker, link, {"recommender": fitted})
    return {"examples": len(drawn.target), **link}


def alignment(step: Step, published: Version | None, fit: Fit) -> Metadata:
    """The rotation that keeps a retrained model's vectors in the published space."""
    from ubp_platform.embedding.alignment import Alignment
    from ubp_platform.evaluation.comparison import align_backtest, align_final
    from ubp_platform.model import Model

    found, comparison = Alignment.identity(), Metadata()
    if published and step.settings.publish.align:
        stored = published.model / "backtest_model" if fit.is_backtest else published.model
        if content_digest(stored / "stack_model") == step.inputs[f"{fit.prefix}stack_model"].content:
            shutil.copytree(stored / "alignment", step.out, dirs_exist_ok=True)
            return dict(read_json(step.out / COMPARISON_FILE))
        new = Model.of_parts(fit.description(step), partial(fit.folder, step))
        try:
            old = open_model(stored) if stored.exists() else None
            if old and not fit.is_backtest:
                found, comparison = align_final(new, old, step.warehouse)
            # A model that was fitted on the scored window would have an unfair start.
            elif old and old.fitted_until <= step.warehouse.timeline.scored_start:
                found, comparison = align_backtest(new, old, step.warehouse)
        except UbpError as error:
            raise UbpError(
                f"The published model no longer runs on this data, so the new one cannot be aligned to it ({error}) "
                "To start a new space, run once with UBP_PUBLISH__ALIGN=false, and refit what is built on the vectors."
            ) from error
        comparison["published_model"] = published.manifest["model_version"]
    found.save(step.out)
    write_json(step.out / COMPARISON_FILE, comparison)
    return comparison


def _or_copied(fit: Fit, final: Asset) -> Asset:
    """Without `refit`, a step of the final fit would only repeat the backtest's."""
    tested = f"backtest_{final.name}"

    def write(step: Step) -> Metadata | None:
        if not fit.is_copy(step):
            return final.write(step)
        copy_output(step.inputs[tested].folder, step.out, link=True)
        return dict(step.inputs[tested].metadata)

    return replace(final, write=write, reads=(*final.reads, tested))


def _lowered(sentence: str) -> str:
    return sentence if sentence[1].isupper() else sentence[0].lower() + sentence[1:]
