"""A model is a value: `fit` makes one from events, and it reads nothing but itself and the events that it is given."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Protocol

import numpy as np
import polars as pl

from ubp_platform.config import Config
from ubp_platform.embedding.alignment import Alignment
from ubp_platform.embedding.block import Block, Encoder, Tables
from ubp_platform.embedding.contrastive.encoder import ContrastiveEncoder
from ubp_platform.embedding.examples import Examples
from ubp_platform.embedding.feature_blocks import BehaviourFeatures, FileFeatures, SqlFeatures
from ubp_platform.embedding.loading import choose_device
from ubp_platform.embedding.multitask.encoder import MultitaskEncoder
from ubp_platform.embedding.names import block_names
from ubp_platform.embedding.propensity.encoder import PropensityEncoder
from ubp_platform.embedding.stack.stack import Stack
from ubp_platform.embedding.training import Trainer
from ubp_platform.errors import UbpError
from ubp_platform.features.dataset import Dataset
from ubp_platform.features.vocabulary import Vocabulary
from ubp_platform.files import read_json, write_json
from ubp_platform.methods.buhs.encoder import BuhsEncoder
from ubp_platform.methods.ecr.encoder import EcrEncoder
from ubp_platform.methods.jepa4rec.encoder import Jepa4RecEncoder
from ubp_platform.methods.network_scores import Networks
from ubp_platform.methods.pisa.encoder import PisaEncoder
from ubp_platform.methods.velf.encoder import VelfEncoder
from ubp_platform.schema import KEYS
from ubp_platform.tasks.engine import FittedTask
from ubp_platform.tasks.predictor import DayPredictor, Predictor
from ubp_platform.tasks.probabilities import Probabilities
from ubp_platform.warehouse.engine import Warehouse
from ubp_platform.warehouse.models import SqlModel

AsOf = date | pl.DataFrame  # a date for every requested customer, or snapshots that each have their own


_ENCODERS = (
    ContrastiveEncoder,
    MultitaskEncoder,
    PropensityEncoder,
    PisaEncoder,
    BuhsEncoder,
    Jepa4RecEncoder,
    VelfEncoder,
)
ENCODERS: dict[str, type[Encoder]] = {encoder.section: encoder for encoder in (*_ENCODERS, EcrEncoder)}


class Merges(Protocol):
    def aligned(self, alignment: Alignment) -> Callable[[Tables], np.ndarray]: ...


class Predicts(Protocol):
    networks: Networks

    def probabilities(
        self, data: Dataset, snapshots: pl.DataFrame, tasks: Sequence[str]
    ) -> dict[str, Probabilities]: ...

    def at(self, data: Dataset, as_of: date) -> DayPredictor: ...


@dataclass(frozen=True)
class Model:
    settings: Config
    fitted_until: date  # it has seen no event from this day on
    vocabulary: Vocabulary
    blocks: dict[str, Block]
    stack: Merges
    predictor: Predicts
    alignment: Alignment = field(default_factory=Alignment.identity)
    recommender: FittedTask | None = None  # a model that has none gets one when it is asked to recommend
    _datasets: dict[Warehouse, Dataset] = field(default_factory=dict, init=False, repr=False, compare=False)

    def embed(self, events: Warehouse, as_of: AsOf) -> pl.DataFrame:
        """`client_id`, `cutoff` and `embedding`. Each vector depends on that customer's earlier events alone."""
        snapshots = _snapshots(events, as_of)
        return snapshots.select(*KEYS, embedding=self._merge(self.block_tables(events, snapshots)))

    @cached_property
    def _merge(self) -> Callable[[Tables], np.ndarray]:
        return self.stack.aligned(self.alignment)

    def predict(self, events: Warehouse, as_of: AsOf, task: str) -> pl.DataFrame:
        """`client_id`, `label` and `probability` for the horizon from one date. Churn is of past buyers only."""
        return self.probabilities(events, as_of, [task])[task].rows()

    def probabilities(self, events: Warehouse, as_of: AsOf, tasks: Sequence[str]) -> dict[str, Probabilities]:
        """Several tasks, for little more than the cost of their trees."""
        snapshots = _snapshots(events, as_of)
        found = dict.fromkeys(tasks, Probabilities.none(snapshots["client_id"]))
        found |= self.predictor.probabilities(self.dataset(events), snapshots, tasks)
        if "churn" in found:
            buyers = snapshots.lazy().select(KEYS).join(events.scan("clients"), "client_id")
            buyers = buyers.filter(pl.col("first_purchase_at") < pl.col("cutoff"))
            found["churn"] = found["churn"].among(buyers.collect()["client_id"])
        return found

    def block_tables(self, events: Warehouse, snapshots: pl.DataFrame) -> Tables:
        return {name: self.block_table(name, events, snapshots) for name in self.blocks}

    def block_table(self, name: str, events: Warehouse, snapshots: pl.DataFrame) -> pl.DataFrame:
        data = self.dataset(events)
        return data.cached_table(name, snapshots, lambda: self.blocks[name].table(data, snapshots))

    def dataset(self, events: Warehouse) -> Dataset:
        """The events as this model sees them. It is kept for the next call, which is often for the next shard."""
        if events not in self._datasets:
            settings = self.settings.model_copy(update={"compute": events.config.compute})
            self._datasets.clear()
            self._datasets[events] = self.vocabulary.dataset(events, settings)
        return self._datasets[events]

    @classmethod
    def load(cls, folder: Path) -> "Model":
        """The folder has `model.json`, and a folder for each part under the name of the part's asset."""
        model = cls.of_parts(Description.load(folder), folder.joinpath)
        recommender = FittedTask.load(folder / "recommender") if (folder / "recommender/trees.json").exists() else None
        return replace(model, alignment=Alignment.load(folder / "alignment"), recommender=recommender)

    @classmethod
    def of_parts(cls, described: "Description", folder_of: Callable[[str], Path]) -> "Model":
        vocabulary = Vocabulary.load(folder_of("vocabulary"))
        blocks = load_blocks(described.blocks, vocabulary.sql, folder_of)
        stack = Stack(blocks).load(folder_of("stack_model"))
        predictor = Predictor.load(folder_of("predictor"), Networks.of(blocks.values()))
        return cls(described.settings, described.fitted_until, vocabulary, blocks, stack, predictor)


@dataclass(frozen=True)
class Description:
    """What `model.json` holds."""

    settings: Config
    fitted_until: date
    blocks: list[str]

    def save(self, folder: Path) -> None:
        """Settings that do not shape a model are left out, since some may hold a password."""
        shaping = {"preset", "seed", "refit", "time", "training", "features", "stack", *ENCODERS}
        settings = self.settings.model_dump(mode="json", include=shaping)
        write_json(folder / "model.json", vars(self) | {"settings": settings})

    @classmethod
    def load(cls, folder: Path) -> "Description":
        found = read_json(folder / "model.json")
        return cls(Config.model_validate(found["settings"]), date.fromisoformat(found["fitted_until"]), found["blocks"])


def fit(events: Warehouse, until: date, settings: Config) -> Model:
    """Train on the events before `until`. The assets call the same functions in the same order, one each."""
    if until < events.timeline.holdout_start:
        raise UbpError(f"These events' price buckets and top lists have seen {until}. Read them with that time.as_of.")
    vocabulary, device = Vocabulary.fit(events, until, settings), choose_device(settings.compute.device)
    data = vocabulary.dataset(events, settings)
    blocks = {name: new_block(name, vocabulary.sql) for name in block_names(settings, events.models)}
    examples = Examples.draw(data, until)
    data.precomputed = examples.precomputed()
    for block in blocks.values():
        if isinstance(block, Encoder):
            block.fit(data, examples, Trainer(block.model_name, settings.seed, device))
    stack = Stack(blocks)
    stack.fit(data, examples, Trainer("stack_model", settings.seed, device))
    return Model(settings, until, vocabulary, blocks, stack, Predictor.fit(data, until, Networks.of(blocks.values())))


def new_block(name: str, sql: dict[str, SqlModel]) -> Block:
    if name in sql:
        return SqlFeatures(sql[name])
    if name == BehaviourFeatures.name:
        return BehaviourFeatures()
    return next((kind() for kind in ENCODERS.values() if kind.name == name), FileFeatures(name))


def load_blocks(names: list[str], sql: dict[str, SqlModel], folder_of: Callable[[str], Path]) -> dict[str, Block]:
    blocks = {name: new_block(name, sql) for name in names}
    for block in blocks.values():
        if isinstance(block, Encoder):
            block.load(folder_of(block.model_name))
    return blocks


def _snapshots(events: Warehouse, as_of: AsOf) -> pl.DataFrame:
    return as_of if isinstance(as_of, pl.DataFrame) else events.read("snapshots").with_columns(cutoff=as_of)
