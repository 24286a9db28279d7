"""A published model, run on its version's data: what own tasks and recommendations are built on."""

import shutil
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import date
from functools import cached_property, partial
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np
import polars as pl

from ubp_platform.cluster import Cluster, NoCluster
from ubp_platform.config.source import OwnTask
from ubp_platform.embedding.names import EXTRA_METHODS
from ubp_platform.errors import UbpError, UbpWarning
from ubp_platform.files import creating, digest, read_json, write_json
from ubp_platform.methods.ranker import Ranker
from ubp_platform.methods.top_products import block_scorer, top_products
from ubp_platform.model import Model
from ubp_platform.serving.backtests import backtest_built_in
from ubp_platform.serving.heads import Embedder, Head
from ubp_platform.serving.recommender_scores import score_recommender
from ubp_platform.sources.pieces import pieces_of
from ubp_platform.store.checksums import damaged_files, seal
from ubp_platform.tasks.forecast import Forecast
from ubp_platform.tasks.learner import Learner
from ubp_platform.tasks.network_scores import Networks
from ubp_platform.tasks.predictor import Predictor
from ubp_platform.tasks.reasons import churn_reasons
from ubp_platform.tasks.recommend import CandidatePool, Recommender
from ubp_platform.tasks.shop import Shop
from ubp_platform.warehouse.engine import Warehouse

HEADS_VERSION = "6"  # raise it when the same inputs would give another head


@dataclass
class LoadedVersion:
    events: Warehouse
    model: Model
    backtest_model: Model | None  # fitted without the hold-out
    manifest: dict[str, Any]
    heads: Path  # where what is fitted on demand is kept
    events_digest: str
    reopen: Callable[[], AbstractContextManager["LoadedVersion"]]  # on a Ray worker

    def __post_init__(self) -> None:
        self.data = self.model.dataset(self.events)
        self.as_of = date.fromisoformat(self.manifest["as_of"])

    @cached_property
    def shop(self) -> Shop:
        return Shop(self.data, self.as_of)

    @cached_property
    def networks(self) -> Networks:
        return Networks.of(self.model.blocks.values())

    def snapshots(self, client_ids: pl.Series) -> pl.DataFrame:
        clients = self.data.warehouse.read("clients").select("client_id", "client_index")
        if clients["client_id"].dtype != client_ids.dtype or not client_ids.is_in(clients["client_id"].implode()).all():
            raise UbpError(
                "The warehouse lacks clients that the published version has. `ubp refresh` brings them in step."
            )
        return self.data.snapshots_at(
            client_ids.to_frame().join(clients, "client_id", maintain_order="left"), self.as_of
        )

    def for_clients(
        self, snapshots: pl.DataFrame, answer: Callable[["LoadedVersion", pl.DataFrame], pl.DataFrame]
    ) -> pl.DataFrame:
        """On Ray, the workers share out more than a shard's worth. `answer` travels, so it must not hold a server."""
        compute, reopen = self.events.config.compute, self.reopen

        def on_worker(share: pl.DataFrame) -> pl.DataFrame:
            with reopen() as server:
                return answer(server, share)

        if compute.engine == "ray" and len(snapshots) * len(self.events.shards) > len(self.events.read("snapshots")):
            try:
                return Cluster(compute, self.events.scratch).answer_in_shares(snapshots, on_worker)
            except NoCluster as error:
                warnings.warn(f"{error} This machine does the work.", UbpWarning, stacklevel=2)
        return answer(self, snapshots)

    def require_amounts(self) -> None:
        amounts = self.data.warehouse.scan("events").select(pl.col("amount").count())
        if self.data.config.source.challenge or not amounts.collect().item():
            raise UbpError("Spend needs real prices or amounts, and this log has none. Price buckets will not do.")

    def forecast(self) -> Forecast:
        """A model of format 1 has no trees of its own, so it gets some."""
        if isinstance(self.model.predictor, Predictor):
            return self.model.predictor.at(self.data, self.as_of)
        folder = self.kept("_predictor", [], lambda out: Predictor.fit(self.data, self.as_of, self.networks).save(out))
        return Predictor.load(folder, self.networks).at(self.data, self.as_of)

    def head(self, name: str, task: OwnTask, compare_vectors: bool = False) -> Head:
        """A declared task reads no vector, so to compare it with one that does is extra work, and is kept apart."""
        embeds = compare_vectors or bool(task.labels)
        if task.measure == "amount":
            self.require_amounts()

        def fit(folder: Path) -> None:
            models = filter(None, (self.model, self.backtest_model))
            embedders = [Embedder(model.fitted_until, partial(model.embed, self.events)) for model in models if embeds]
            horizon_days = task.horizon_days or self.manifest["horizon_days"]
            Head.fit(self.shop, task, horizon_days, self.manifest["model_version"], embedders).save(folder)

        files = [piece.stamp or uuid4() for piece in pieces_of(task.labels)] if task.labels else []
        kept_as = f"_backtest_{name}" if embeds and not task.labels else name
        return Head.load(self.kept(kept_as, [task.model_dump(), files, self.events_digest, str(self.as_of)], fit))

    def backtest_built_in(self, task: str) -> dict[str, Any]:
        def fit(folder: Path) -> None:
            facts = backtest_built_in(self.blind_model(), self.events, task)
            write_json(folder / "backtest.json", facts | {"model_version": self.manifest["model_version"]})

        return dict(read_json(self.kept(f"_backtest_{task}", [self.events_digest], fit) / "backtest.json"))

    def predict(self, name: str, task: OwnTask, client_ids: pl.Series, vectors: np.ndarray) -> pl.DataFrame:
        clients, head = self.snapshots(client_ids), self.head(name, task)
        clients = clients.hstack(head.components(vectors)) if task.labels else clients
        return self.for_clients(clients, lambda server, some: head.predict(server.shop, task, some))

    def reasons(self, client_ids: pl.Series, count: int) -> pl.DataFrame:
        return self.for_clients(
            self.snapshots(client_ids), lambda server, some: churn_reasons(server.forecast(), some, count)
        )

    def recommend(
        self,
        client_ids: pl.Series,
        k: int,
        repeats: bool,
        in_stock: list[str] | None,
        exclude: list[str],
        model: str | None,
    ) -> pl.DataFrame:
        products, snapshots = self.data.items["product"], self.snapshots(client_ids)
        offered = self._sold() if in_stock is None else products.is_in(in_stock).fill_null(False).to_numpy()
        allowed = offered & self.data.is_product & ~products.is_in(exclude).fill_null(False).to_numpy()
        if not self.data.is_product.any():
            raise UbpError("There is nothing to recommend, since the log names no product.")
        if not allowed.any():
            raise UbpError("No product is left to recommend. Do the ids in the in-stock list match those in the data?")
        if model is not None and model not in _rankers(self.model):
            raise UbpError(
                f"The published version has no model '{model}'. Name one of {', '.join(EXTRA_METHODS)} in "
                "stack.extra_blocks, and `ubp run` trains it."
            )
        ranker = self._recommender() if model is None else model

        def best(server: LoadedVersion, some: pl.DataFrame) -> pl.DataFrame:
            if isinstance(ranker, Recommender):
                shelf = CandidatePool(server.shop, server.shop.today, ranker.horizon_days, allowed)
                return ranker.recommend(server.shop, shelf, some, repeats, k)
            scorer = block_scorer(server.data, _rankers(server.model)[ranker], some, repeats)
            return top_products(server.data, scorer, some["client_index"].to_numpy(), server.as_of, allowed, repeats, k)

        ranked = self.for_clients(snapshots, best)
        ranked = ranked.join(snapshots, "client_index").join(self.data.products, "item_index")
        return ranked.select("client_id", "rank", "product_id", "name", "score").sort("client_id", "rank")

    def recommendation_scores(self) -> pl.DataFrame:
        timeline, model = self.data.timeline, self.blind_model()
        data = model.dataset(self.events)
        return score_recommender(data, _rankers(model), timeline.holdout_start, timeline.backtest_horizon_days)

    def blind_model(self) -> Model:
        timeline, model = self.data.timeline, self.backtest_model or self.model
        if timeline.holdout_start < model.fitted_until:
            raise UbpError(
                f"This version has no model fitted without the events from {timeline.holdout_start}, so there is no "
                "hold-out to score it on. `ubp run` makes one."
            )
        return model

    def _sold(self) -> np.ndarray:
        return np.asarray(self.shop.visits.bought(-1, self.shop.today).sum(0) > 0)

    def _recommender(self) -> Recommender:
        horizon_days = self.model.settings.time.horizon_days

        def fit(folder: Path) -> None:
            Recommender.fit(Shop(self.data, self.model.fitted_until), horizon_days).learner.save(folder / "trees.json")

        return Recommender(Learner.load(self.kept("_recommender", [], fit) / "trees.json"), horizon_days)

    def kept(self, name: str, inputs: list[object], fit: Callable[[Path], None]) -> Path:
        """The folder of a head, which is fitted again whenever the model or its own inputs have changed."""
        name = name if name.isidentifier() and len(name) < 100 else digest(name)
        folder = self.heads / f"{name}.{self.manifest['model_version']}.{digest(inputs, HEADS_VERSION)}"
        if damaged_files(folder):
            for outdated in (self.heads / name, *self.heads.glob(f"{name}.*")):
                if outdated != folder or damaged_files(folder):  # another reader may have just fitted it
                    shutil.rmtree(outdated, ignore_errors=True)
            with creating(folder) as draft:
                draft.mkdir()
                fit(draft)
                seal(draft)
        return folder


def _rankers(model: Model) -> dict[str, Ranker]:
    return {block.section: block for block in model.blocks.values() if isinstance(block, Ranker)}
