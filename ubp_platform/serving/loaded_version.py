"""A published model, run on its version's data: it fits and tests a task on demand, and keeps the result."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass
from datetime import date
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from ubp_platform.cluster import Cluster, NoCluster
from ubp_platform.errors import UbpError, UbpWarning
from ubp_platform.files import digest, read_json, write_json
from ubp_platform.forecasting.outlook import Outlook
from ubp_platform.memory import hand_back_freed_memory
from ubp_platform.model import Model
from ubp_platform.schema import KEYS
from ubp_platform.sources.pieces import file_stamp
from ubp_platform.store.checksums import cached, damaged_files
from ubp_platform.tasks.backtest import Question, backtest
from ubp_platform.tasks.engine import FittedTask, Task, fit_task
from ubp_platform.tasks.predictor import DayPredictor
from ubp_platform.tasks.shop import Embed, Shop
from ubp_platform.warehouse.engine import Warehouse
from ubp_platform.warehouse.tables import files_of

FITS_VERSION = "11"  # raise it when the same inputs would give other trees or another backtest
ORIGIN_FILE = "origin.json"  # what a fit is of, and the date of its data


@dataclass
class LoadedVersion:
    events: Warehouse
    model: Model
    backtest_model: Model | None  # fitted without the hold-out
    manifest: dict[str, Any]
    published_vectors: Callable[[pl.Series], np.ndarray]
    heads: Path  # where what is fitted on demand is kept
    reopen: Callable[[], AbstractContextManager["LoadedVersion"]]  # on a Ray worker
    nightly_fits: Sequence[Path] = ()  # folders such as `heads`, whose trees serve for as long as the model does

    def __post_init__(self) -> None:
        self.data = self.model.dataset(self.events)
        self.as_of = date.fromisoformat(self.manifest["as_of"])
        self.new_fits: dict[str, FittedTask] = {}

    @cached_property
    def shop(self) -> Shop:
        return Shop(self.data, self.as_of, self.model.predictor.networks, self._vectors)

    @cached_property
    def outlook(self) -> Outlook:
        return Outlook(self.data.warehouse, self.as_of)

    @cached_property
    def predictor(self) -> DayPredictor:
        return self.model.predictor.at(self.data, self.as_of)

    def fitted(self, task: Task, name: str) -> FittedTask:
        def write(folder: Path, earlier: Path | None) -> None:
            if earlier:
                task.updated(FittedTask.load(earlier), self.shop).save(folder)
            else:
                self.new_fits[name] = fit_task(task, self.shop)
                self.new_fits[name].save(folder)

        return FittedTask.load(self.cached(name, task, write))

    def backtest(self, question: Question, name: str, shop: Callable[[], Shop]) -> dict[str, Any]:
        def write(folder: Path, earlier: Path | None) -> None:
            result = read_json(earlier / "result.json") if earlier else asdict(backtest(question, shop()))
            write_json(folder / "result.json", result)

        result = read_json(self.cached(f"backtest_{name}", question, write) / "result.json")
        return dict(result, model_version=self.manifest["model_version"])

    def tested_model(self) -> Model:
        """The one that has not seen the hold-out."""
        start, model = self.data.timeline.holdout_start, self.backtest_model or self.model
        if start < model.fitted_until:
            raise UbpError(
                f"This version has no model fitted without the events from {start}, so there is no hold-out to score "
                "it on. `ubp run` makes one."
            )
        return model

    def tested_shop(self) -> Shop:
        model = self.tested_model()
        return Shop(model.dataset(self.events), self.as_of, model.predictor.networks)

    def embed_blind_to(self, start: date) -> Embed | None:
        """By a model that has seen nothing from that day on, if there is one."""
        model = self.backtest_model
        return partial(self._embedded, model) if model and model.fitted_until <= start else None

    def snapshots(self, client_ids: pl.Series) -> pl.DataFrame:
        clients = self.data.clients.select("client_id", "client_index")
        if is_alike := clients["client_id"].dtype == client_ids.dtype:
            clients = clients.filter(pl.col("client_id").is_in(client_ids.implode()))
        if not is_alike or len(clients) < client_ids.n_unique():
            raise UbpError(
                "The warehouse lacks customers that the published version has. `ubp refresh` brings them in step."
            )
        return self.data.snapshots_at(
            client_ids.to_frame().join(clients, "client_id", maintain_order="left"), self.as_of
        )

    def for_customers(
        self, snapshots: pl.DataFrame, answer: Callable[["LoadedVersion", pl.DataFrame], pl.DataFrame]
    ) -> pl.DataFrame:
        """On Ray, the workers share out more than a shard's worth. `answer` travels, so it holds nothing loaded."""
        compute, reopen = self.events.config.compute, self.reopen

        def on_worker(share: pl.DataFrame) -> pl.DataFrame:
            with reopen() as version:
                return answer(version, share)

        if compute.engine == "ray" and len(snapshots) * len(self.events.shards) > len(self.events.read("snapshots")):
            try:
                return Cluster(compute, self.events.scratch).answer_in_shares(snapshots, on_worker)
            except NoCluster as error:
                warnings.warn(f"{error} This machine does the work.", UbpWarning, stacklevel=2)
        return answer(self, snapshots)

    def require_amounts(self) -> None:
        amounts = self.data.warehouse.scan("events").select(pl.col("amount").count())
        if self.events.config.source.challenge or not amounts.collect().item():
            raise UbpError("Spend needs real prices or amounts, and this log has none. Price buckets will not do.")

    def _vectors(self, snapshots: pl.DataFrame) -> np.ndarray:
        is_today = (snapshots["cutoff"] == self.as_of).all()
        return self.published_vectors(snapshots["client_id"]) if is_today else self._embedded(self.model, snapshots)

    def _embedded(self, model: Model, snapshots: pl.DataFrame) -> np.ndarray:
        return model.embed(self.events, snapshots.select(*KEYS, "client_index"))["embedding"].to_numpy()

    def cached(self, name: str, question: object, write: Callable[[Path, Path | None], object]) -> Path:
        """It is made again whenever the question, the model or the data has changed: from a nightly fit, if any."""
        name = name if name.isidentifier() and len(name) < 100 else digest(name)
        attributes = self.data.attributes
        asked = digest(
            FITS_VERSION, repr(question), self.manifest["model_version"], attributes.feature_names, attributes.doubted
        )

        def is_usable(folder: Path) -> bool:
            origin = {} if damaged_files(folder) else read_json(folder / ORIGIN_FILE)
            return origin.get("asked") == asked and origin["as_of"] <= str(self.as_of)

        def fill(folder: Path) -> None:
            earlier = next(
                filter(is_usable, (each for fits in self.nightly_fits for each in fits.glob(f"{name}.*"))), None
            )
            hand_back_freed_memory()
            write(folder, earlier)
            origin = read_json(earlier / ORIGIN_FILE) if earlier else {"asked": asked, "as_of": str(self.as_of)}
            write_json(folder / ORIGIN_FILE, origin)

        stamps = [file_stamp(file)[1:] for file in files_of(self.events.locate("events"))]
        return cached(self.heads / f"{name}.{digest(asked, self.manifest.get('version'), self.as_of, stamps)}", fill)
