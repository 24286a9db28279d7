"""What a model knows of a shop's products, pages, prices and labels before any network trains."""

from dataclasses import asdict, dataclass, replace
from datetime import date
from pathlib import Path

import polars as pl

from ubp_platform.config import Config
from ubp_platform.features.dataset import Dataset
from ubp_platform.features.items import ItemVectors
from ubp_platform.files import read_json, write_json
from ubp_platform.history.events import seconds_of
from ubp_platform.warehouse.engine import Warehouse
from ubp_platform.warehouse.models import SqlModel, load_models, upstream


@dataclass(frozen=True)
class Vocabulary:
    tables: dict[str, pl.DataFrame]  # of the fitted SQL models, such as the price buckets
    own_sql: dict[str, SqlModel]  # the user's models, as they were written then
    candidates: pl.DataFrame  # the labels that the networks learn
    item_vectors: ItemVectors

    @classmethod
    def fit(cls, events: Warehouse, until: date, settings: Config) -> "Vocabulary":
        data = Dataset(events, settings)
        first_cutoff = events.timeline.training_cutoffs(until, settings.time)[0][0]
        ends = seconds_of(pl.Series([first_cutoff, until]))
        return cls(
            tables={name: events.read(name) for name, model in events.models.items() if model.fitted},
            own_sql={name: model for name, model in events.models.items() if model.is_own},
            candidates=events.run("candidates", timeline=events.read("timeline").with_columns(as_of=until)),
            item_vectors=ItemVectors.fit(data.items, data.history, data.seen_before(until), ends[0], ends[1], settings),
        )

    def dataset(self, events: Warehouse, settings: Config) -> Dataset:
        """How the events were cleaned is their own affair. All that is derived from them is as in training."""
        cleaning = upstream({"events", "products", "snapshots"}, events.models)
        trained_with = self.sql(settings) if any(model.is_own for model in events.models.values()) else self.own_sql
        features = {name: model for name, model in trained_with.items() if name not in cleaning}
        if "return" in events.read("event_counts")["event_type"] and "return" not in self.item_vectors.event_types:
            # Networks that never met a return would take one for a sign of interest.
            sequences = features.get("sequences", events.models["sequences"])
            sql = f"from (\n{sequences.sql}\n) where event_type != 'return' order by all"
            features["sequences"] = replace(sequences, sql=sql)
        data = Dataset(events.replacing(self.tables, features), settings)
        data.item_vectors, data.candidates = self.item_vectors, self.candidates
        return data

    def sql(self, settings: Config) -> dict[str, SqlModel]:
        """The built-in SQL models, and the user's as they were."""
        return load_models(settings.changed(sql={"folder": None})) | self.own_sql

    def save(self, folder: Path) -> None:
        self.item_vectors.save(folder)
        self.candidates.write_ipc(folder / "candidates.arrow")
        write_json(folder / "own_sql.json", list(map(asdict, self.own_sql.values())))
        (folder / "tables").mkdir()
        for name, rows in self.tables.items():
            rows.write_parquet(folder / "tables" / f"{name}.parquet")

    @classmethod
    def load(cls, folder: Path) -> "Vocabulary":
        own = [SqlModel(**each | {"refs": tuple(each["refs"])}) for each in read_json(folder / "own_sql.json")]
        return cls(
            tables={file.stem: pl.read_parquet(file.read_bytes()) for file in sorted((folder / "tables").iterdir())},
            own_sql={model.name: model for model in own},
            candidates=pl.read_ipc((folder / "candidates.arrow").read_bytes()),
            item_vectors=ItemVectors.load(folder),
        )
