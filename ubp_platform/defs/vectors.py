"""The groups `blocks`, `stack` and `predictions`: the model, applied at the as-of date, shard by shard."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, cast

import polars as pl

from ubp_platform.config import Config
from ubp_platform.defs.answers import ANSWERED, or_failure
from ubp_platform.defs.asset import Asset, Step, asset
from ubp_platform.defs.vector_checks import checked
from ubp_platform.embedding.names import block_names, model_name
from ubp_platform.features.product_vectors import product_vectors
from ubp_platform.opening import open_model
from ubp_platform.schema import (
    CONTRASTIVE_OUTPUTS,
    EMBEDDING_WIDTH,
    EXPLAINED_REASONS,
    KEYS,
    PREDICTED_TASKS,
    PREDICTION_TABLES,
    PRODUCT_VECTORS,
)
from ubp_platform.store.cache import AssetOutput, Metadata
from ubp_platform.tasks.probabilities import Probabilities
from ubp_platform.warehouse.engine import Warehouse
from ubp_platform.warehouse.models import SqlModel
from ubp_platform.warehouse.tables import TABLE_FILE, shard_file, write_parts

if TYPE_CHECKING:
    from ubp_platform.model import Model

MAX_EXPLAINED = 100_000
_APPLIED = ("model", "history")
_SHARED = (*_APPLIED, "activity_features")


def assets(settings: Config, sql: dict[str, SqlModel]) -> list[Asset]:
    blocks = block_names(settings, sql)
    stacked = asset("stack", reads=(*_APPLIED, *blocks))(stacked_embedding)
    return [
        contrastive_outputs,
        *(_block(name) for name in blocks if name not in sql),
        checked(stacked, is_embedding=True, width=EMBEDDING_WIDTH),
        prediction_matrices,
        *(
            asset("predictions", name=name, description=PREDICTED_TASKS[task])(predictions)
            for name, task in PREDICTION_TABLES.items()
        ),
        explanations,
        _product_vectors,
    ]


def _block(name: str) -> Asset:
    is_trained = name.endswith("_embedding")
    description = f"The features in source.features.{name}, as they were known at the as-of date."
    if name == "behaviour_features":
        description = "Recency, tenure, active days, decayed counts and the customer's SVD factors."
    elif is_trained:
        description = f"Each requested customer's vector from {model_name(name.removesuffix('_embedding'))} alone."
    reads = (*_SHARED, CONTRASTIVE_OUTPUTS) if name == "contrastive_embedding" else _SHARED
    return checked(asset("blocks", name=name, description=description, reads=reads)(block), is_embedding=is_trained)


@asset("blocks", reads=_SHARED)
def contrastive_outputs(step: Step) -> Metadata | None:
    """What the contrastive network gives for each requested customer. Its block and the predictions share it."""
    from ubp_platform.embedding.contrastive.encoder import ContrastiveEncoder

    def table(model: "Model", events: Warehouse, snapshots: pl.DataFrame) -> pl.DataFrame:
        encoder = cast(ContrastiveEncoder, model.blocks[ContrastiveEncoder.name])
        return snapshots.select(*KEYS, outputs=encoder.outputs(model.dataset(events), snapshots))

    if not _loaded(step)[0].predictor.networks.contrastive:
        return {"skipped": "The published model has no use for it."}
    _write_shards(step, table)
    return None


def block(step: Step) -> Metadata | None:
    def table(model: "Model", events: Warehouse, snapshots: pl.DataFrame) -> pl.DataFrame:
        return snapshots.select(KEYS).hstack(model.block_table(step.name, events, snapshots))

    if step.name not in _loaded(step)[0].blocks:
        return {"skipped": "The published model does not have this block. The next retrain adds it."}
    _write_shards(step, table)
    return None


def stacked_embedding(step: Step) -> None:
    """The candidate: each requested customer's vector at the as-of date, in the published space."""
    _write_shards(step, lambda model, events, snapshots: model.embed(events, snapshots))


@asset("predictions", reads=(*_SHARED, CONTRASTIVE_OUTPUTS), kind="lightgbm")
def prediction_matrices(step: Step) -> None:
    """Every built-in task's predictions, made in one pass over the customers."""

    def write(shard: int) -> None:
        with _for_shard(step, shard) as (model, events):
            found = model.probabilities(events, events.read("snapshots", shard), list(PREDICTED_TASKS))
        for task, each in found.items():
            each.save(step.out / task / f"{shard:05}")

    step.cluster.embed_each_shard(step.name, step.warehouse.filled_shards(), write)


def predictions(step: Step, prediction_matrices: AssetOutput) -> None:
    shards = sorted((prediction_matrices.folder / PREDICTION_TABLES[step.name]).iterdir())
    write_parts(step.out / TABLE_FILE, (Probabilities.load(shard).rows() for shard in shards))


@asset(
    "predictions",
    reads=(*_APPLIED, "snapshots"),
    settings=("source",),
    checks=(ANSWERED,),
    kind="lightgbm",
    is_optional=True,
)
def explanations(step: Step) -> Metadata:
    """The reasons for each buyer's churn, so that `ubp explain` need not load the model. A large shop's is empty."""

    def write() -> Metadata:
        from ubp_platform.tasks.predictor import Predictor
        from ubp_platform.tasks.reasons import NO_REASONS, Reasons

        (model, events), customers = _loaded(step), step.warehouse.read("snapshots")
        rows = customers.select("client_id").clear().hstack(NO_REASONS)
        if len(customers) <= MAX_EXPLAINED and isinstance(model.predictor, Predictor):  # format 1 has no trees
            predictor = model.predictor.at(model.dataset(events), events.timeline.as_of)
            rows = Reasons.of_churn(predictor, step.settings.source).of(customers, EXPLAINED_REASONS)
        rows.write_parquet(step.out / TABLE_FILE)
        return {}

    return or_failure(step, write)


@asset("predictions", name=PRODUCT_VECTORS, reads=_APPLIED)
def _product_vectors(step: Step) -> None:
    """A vector for each product, from who buys it, its name and its category."""
    model, events = _loaded(step)
    write_parts(step.out / TABLE_FILE, product_vectors(model.dataset(events)))


def _loaded(step: Step) -> tuple["Model", Warehouse]:
    """The model and the history's tables, which these steps share: the model keeps what it has made of them."""

    def load() -> tuple["Model", Warehouse]:
        tables = {name: step.inputs[name].folder for name in ("history", *step.inputs["history"].inputs)}
        return open_model(step.inputs["model"].folder), replace(step.warehouse, tables=tables)

    return step.cached(load, *_APPLIED)


@contextmanager
def _for_shard(step: Step, shard: int) -> Iterator[tuple["Model", Warehouse]]:
    """The model looks up the shard's rows of the step's other inputs, where they are what it would work out."""
    model, events = _loaded(step)
    data = model.dataset(events)
    others = step.inputs.keys() - {"model", *events.tables, *data.warehouse.stale}
    data.precomputed = {
        name: step.warehouse.read(name, shard) for name in others if "skipped" not in step.inputs[name].metadata
    }
    try:
        yield model, events
    finally:
        data.precomputed = {}


def _write_shards(step: Step, rows_of: Callable[["Model", Warehouse, pl.DataFrame], pl.DataFrame]) -> None:
    def write(shard: int) -> None:
        with _for_shard(step, shard) as (model, events):
            rows = rows_of(model, events, events.read("snapshots", shard))
        # Vectors hardly compress, and in small row groups they are read many times faster.
        rows.write_parquet(step.out / shard_file(shard), compression="lz4", statistics=False, row_group_size=8192)

    step.cluster.embed_each_shard(step.name, step.warehouse.filled_shards(), write)
