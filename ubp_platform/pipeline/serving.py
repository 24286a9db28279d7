"""A published model, run on the warehouse as it stands: what own tasks and recommendations are built on."""

from collections.abc import Callable
from datetime import date
from pathlib import Path

import lightgbm
import numpy as np
import polars as pl

from ubp_platform.config import Config, OwnTask
from ubp_platform.encoders.ranker import Ranker
from ubp_platform.encoders.registry import EXTRA_ENCODERS, trained_blocks
from ubp_platform.errors import UbpError
from ubp_platform.files import digest, read_json, replacing, write_json
from ubp_platform.pipeline.graph import open_build
from ubp_platform.pipeline.stack_steps import final_vectors, model_at, tables_at
from ubp_platform.pipeline.step import code_digest
from ubp_platform.profiles.examples import eligible
from ubp_platform.profiles.heads import Head
from ubp_platform.profiles.ranking import block_scorer, top_products
from ubp_platform.profiles.recommender import Market, Recommender
from ubp_platform.profiles.recommender_scores import score_recommender
from ubp_platform.profiles.versions import Version
from ubp_platform.sources.readers import find_files
from ubp_platform.sources.staging import file_stamp
from ubp_platform.workspace import Workspace


class Server:
    def __init__(self, workspace: Workspace, config: Config, version: Version) -> None:
        self.workspace, self.manifest = workspace, version.manifest
        # The version may have come from `--data`, and so from other settings than today's file has.
        published = Config.model_validate(self.manifest["settings"] | {"sql": config.sql, "compute": config.compute})
        self.build = model_at(open_build(workspace, published), version.model)
        self.data = self.build.dataset()
        self.as_of = date.fromisoformat(self.manifest["as_of"])

    def snapshots(self, client_ids: pl.Series) -> pl.DataFrame:
        clients = self.build.warehouse.read("clients").select("client_id", "client_index")
        if clients["client_id"].dtype != client_ids.dtype or not client_ids.is_in(clients["client_id"].implode()).all():
            raise UbpError(
                "The warehouse lacks clients that the published version has. `ubp refresh` brings them in step."
            )
        return self.data.snapshots_at(
            client_ids.to_frame().join(clients, "client_id", maintain_order="left"), self.as_of
        )

    def head(self, name: str, task: OwnTask) -> Head:
        if task.measure == "amount" and (
            self.build.config.source.challenge or not self.build.warehouse.read("client_days")["amount"].count()
        ):
            raise UbpError("Spend needs real prices or amounts, and this log has none. Price buckets will not do.")

        def embed(snapshots: pl.DataFrame) -> np.ndarray:
            return final_vectors(self.build, tables_at(self.data, snapshots))

        files = list(map(file_stamp, find_files(task.labels.path))) if task.labels else []
        inputs = [task.model_dump(), files, self.build.record("events")["digest"]]
        return Head.load(
            self._kept(name, inputs, lambda folder: Head.fit(self.data, task, embed, self.manifest).save(folder))
        )

    def predict(self, name: str, task: OwnTask, client_ids: pl.Series, vectors: np.ndarray) -> pl.DataFrame:
        snapshots = eligible(self.data, task, self.snapshots(client_ids).with_row_index())
        return self.head(name, task).predict(self.data, task, snapshots, vectors[snapshots["index"].to_numpy()])

    def recommend(
        self,
        client_ids: pl.Series,
        k: int,
        repeats: bool,
        in_stock: list[str] | None,
        exclude: list[str],
        model: str | None,
    ) -> pl.DataFrame:
        market, products, snapshots = (
            Market(self.data, self.as_of),
            self.data.items["product"],
            self.snapshots(client_ids),
        )
        offered = market.is_known if in_stock is None else products.is_in(in_stock).fill_null(False).to_numpy()
        allowed = offered & self.data.is_product & ~products.is_in(exclude).fill_null(False).to_numpy()
        if not self.data.is_product.any():
            raise UbpError("There is nothing to recommend, since the log names no product.")
        if not allowed.any():
            raise UbpError("No product is left to recommend. Do the ids in the in-stock list match those in the data?")
        clients = snapshots["client_index"].to_numpy()
        if model is None:
            ranked = self._recommender().recommend(market, clients, allowed, repeats, k)
        elif block := self._rankers().get(model):
            scorer = block_scorer(self.data, block, snapshots)
            ranked = top_products(self.data, scorer, clients, self.as_of, allowed, repeats, k)
        else:
            raise UbpError(
                f"The published version has no model '{model}'. Name one of {', '.join(EXTRA_ENCODERS)} in "
                "stack.extra_blocks, and `ubp run` trains it."
            )
        names = self.build.warehouse.read("items").join(self.build.warehouse.read("products"), "product_id")
        ranked = ranked.join(snapshots, "client_index").join(names.cast({"item_index": pl.Int64}), "item_index")
        return ranked.select("client_id", "rank", "product_id", "name", "score").sort("client_id", "rank")

    def recommendation_scores(self) -> pl.DataFrame:
        start = self.data.timeline.holdout_start
        if str(start) < self.manifest["fitted_until"]:
            raise UbpError(f"The model was fitted on events after {start}, so there is no hold-out to score it on.")
        return score_recommender(self.data, self._recommender(), self._rankers(), start, self.manifest["horizon_days"])

    def _rankers(self) -> dict[str, Ranker]:
        return {block.section: block for block in trained_blocks(self.data).values() if isinstance(block, Ranker)}

    def _recommender(self) -> Recommender:
        def fit(folder: Path) -> None:
            fitted = Recommender.fit(
                self.data, date.fromisoformat(self.manifest["fitted_until"]), self.manifest["horizon_days"]
            )
            write_json(folder / "trees.json", fitted.trees.model_to_string())

        return Recommender(lightgbm.Booster(model_str=read_json(self._kept("_recommender", [], fit) / "trees.json")))

    def _kept(self, name: str, inputs: list[object], fit: Callable[[Path], None]) -> Path:
        """The folder of a head, which is fitted again whenever the model or its own inputs have changed."""
        folder = self.workspace.heads / (name if name.isidentifier() and len(name) < 100 else digest(name))
        stamp = {"model_version": self.manifest["model_version"], "inputs": digest(inputs, code_digest())}
        if not folder.exists() or read_json(folder / "fitted_on.json") != stamp:
            with replacing(folder) as draft:
                draft.mkdir()
                fit(draft)
                write_json(draft / "fitted_on.json", stamp)
        return folder
