"""The groups `blocks`, `stack` and `predictions`: the model, applied at the as-of date, shard by shard."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from ubp_platform.config import Config
from ubp_platform.defs.asset import Asset, asset
from ubp_platform.defs.run import Run
from ubp_platform.defs.vector_checks import checked
from ubp_platform.embedding.names import block_names, model_name
from ubp_platform.features.product_vectors import product_vectors
from ubp_platform.schema import (
    CONTRASTIVE_OUTPUTS,
    EMBEDDING_WIDTH,
    KEYS,
    PREDICTED_TASKS,
    PREDICTION_TABLES,
    PRODUCT_VECTORS,
)
from ubp_platform.store.cache import Metadata
from ubp_platform.tasks.probabilities import Probabilities
from ubp_platform.warehouse.models import SqlModel
from ubp_platform.warehouse.tables import TABLE_FILE, shard_file, write_parts

if TYPE_CHECKING:
    from ubp_platform.model import Model


def assets(settings: Config, sql: dict[str, SqlModel]) -> list[Asset]:
    blocks = block_names(settings, sql)

    @asset("stack", reads=tuple(blocks))
    def stacked_embedding(run: Run, out: Path, model: Path) -> None:
        """The candidate: each requested client's vector at the as-of date, in the published space."""
        _write_shards(run, out, "stacked_embedding", blocks, lambda model, rows: model.embed(run.events, rows))

    return [
        contrastive_outputs,
        *(_block(name) for name in blocks if name not in sql),
        checked(stacked_embedding, is_embedding=True, width=EMBEDDING_WIDTH),
        prediction_matrices,
        *(_predictions(name, task) for name, task in PREDICTION_TABLES.items()),
        _product_vectors,
    ]


@asset("blocks")
def contrastive_outputs(run: Run, out: Path, model: Path, history: Path, activity_features: Path) -> Metadata | None:
    """What the contrastive network gives for each requested client. Its block and the predictions share it."""
    from ubp_platform.embedding.contrastive.encoder import ContrastiveEncoder

    def table(model: "Model", snapshots: pl.DataFrame) -> pl.DataFrame:
        encoder = model.blocks[ContrastiveEncoder.name]
        assert isinstance(encoder, ContrastiveEncoder)
        return snapshots.select(*KEYS, outputs=encoder.outputs(model.dataset(run.events), snapshots))

    if not isinstance(_model(run).blocks.get(ContrastiveEncoder.name), ContrastiveEncoder):
        return {"skipped": "The published model has no use for it."}
    _write_shards(run, out, CONTRASTIVE_OUTPUTS, ["activity_features"], table)
    return None


def _block(name: str) -> Asset:
    is_trained = name.endswith("_embedding")
    description = f"The features in source.features.{name}, as they were known at the as-of date."
    if name == "behaviour_features":
        description = "Recency, tenure, active days, decayed counts and the client's SVD factors."
    elif is_trained:
        description = f"Each requested client's vector from {model_name(name.removesuffix('_embedding'))} alone."

    stored = ("activity_features", *([CONTRASTIVE_OUTPUTS] if name == "contrastive_embedding" else []))

    @asset("blocks", name=name, description=description, reads=stored)
    def block(run: Run, out: Path, model: Path, history: Path) -> Metadata | None:
        def table(model: "Model", snapshots: pl.DataFrame) -> pl.DataFrame:
            return snapshots.select(KEYS).hstack(model.block_table(name, run.events, snapshots))

        if name not in _model(run).blocks:
            return {"skipped": "The published model does not have this block. The next retrain adds it."}
        _write_shards(run, out, name, stored, table)
        return None

    return checked(block, is_embedding=is_trained)


@asset("predictions", reads=("history", "candidates"), kind="lightgbm")
def prediction_matrices(run: Run, out: Path, model: Path, activity_features: Path, contrastive_outputs: Path) -> None:
    """Every built-in task's predictions, made in one pass over the clients."""

    def write(shard: int) -> None:
        with _shard_model(run, shard, ["activity_features", CONTRASTIVE_OUTPUTS]) as loaded:
            found = loaded.probabilities(run.events, run.events.read("snapshots", shard), list(PREDICTED_TASKS))
        for task, each in found.items():
            each.save(out / task / f"{shard:05}")

    run.cluster.embed_each_shard("prediction_matrices", run.events.filled_shards(), write)


def _predictions(name: str, task: str) -> Asset:
    @asset("predictions", name=name, description=PREDICTED_TASKS[task])
    def predictions(run: Run, out: Path, prediction_matrices: Path) -> None:
        shards = sorted((prediction_matrices / task).iterdir())
        parts = (Probabilities.load(shard).rows() for shard in shards)
        write_parts(out / TABLE_FILE, parts)

    return predictions


@asset("predictions", name=PRODUCT_VECTORS, reads=("items", "catalogue", "products"))
def _product_vectors(run: Run, out: Path, model: Path) -> None:
    """A vector for each product, from who buys it, its name and its category."""
    write_parts(out / TABLE_FILE, product_vectors(_model(run).dataset(run.events)))


def _model(run: Run) -> "Model":
    from ubp_platform.store.opening import open_model

    manifest = run.refreshed.manifest if run.refreshed else None
    return run.loaded("model", "model", lambda: open_model(run.cache.folder("model"), manifest, run.settings))


@contextmanager
def _shard_model(run: Run, shard: int, stored: Sequence[str]) -> Iterator["Model"]:
    """The model, which looks up the shard's `stored` tables where they are what it would work out."""
    model = _model(run)
    data = model.dataset(run.events)
    usable = [each for each in stored if data.warehouse.tables.get(each) == run.cache.folder(each)]
    data.precomputed = {
        each: run.events.read(each, shard) for each in usable if "skipped" not in run.cache.record(each).metadata
    }
    try:
        yield model
    finally:
        data.precomputed = {}


def _write_shards(
    run: Run, out: Path, name: str, stored: Sequence[str], rows_of: Callable[["Model", pl.DataFrame], pl.DataFrame]
) -> None:
    def write(shard: int) -> None:
        with _shard_model(run, shard, stored) as model:
            rows = rows_of(model, run.events.read("snapshots", shard))
        # Vectors hardly compress, and in small row groups they are read many times faster.
        rows.write_parquet(out / shard_file(shard), compression="lz4", statistics=False, row_group_size=8192)

    run.cluster.embed_each_shard(name, run.events.filled_shards(), write)
