"""What a model knows of a shop's products, pages, prices and labels before any network trains."""

from dataclasses import asdict, dataclass, field, replace
from datetime import date
from pathlib import Path

import polars as pl

from ubp_platform.config import Config
from ubp_platform.config.growth import Growth
from ubp_platform.errors import UbpError
from ubp_platform.features.dataset import Dataset
from ubp_platform.features.items import ItemVectors
from ubp_platform.files import read_json, write_json
from ubp_platform.schema import CORRECTIONS, ORDER_EVENTS
from ubp_platform.warehouse.engine import Warehouse
from ubp_platform.warehouse.models import SqlModel, cleaning, feature_models

MAX_SVD_CLIENTS = 100_000
SQL_FILE = "sql.json"


@dataclass(frozen=True)
class Vocabulary:
    tables: dict[str, pl.DataFrame]  # of the fitted SQL models, such as the price buckets
    sql: dict[str, SqlModel]  # that of the features, and all the user's own, as it was then
    candidates: pl.DataFrame  # the labels that the networks learn
    item_vectors: ItemVectors
    growth: Growth = field(default_factory=Growth)

    @classmethod
    def fit(cls, events: Warehouse, until: date, settings: Config) -> "Vocabulary":
        import torch  # slow to import, and the warehouse's steps have no use for it

        data = Dataset(events, settings)
        first_cutoff = events.timeline.training_cutoffs(until, settings.time)[0][0]
        known = data.seen_before(until)
        sample = known[:: len(known) // MAX_SVD_CLIENTS + 1]
        past, early = (data.history.before(sample, day) for day in (until, first_cutoff))
        item_vectors = ItemVectors.fit(data.items, past, early, settings)
        has_gpu = settings.compute.device != "cpu" and torch.cuda.is_available()
        has_browsing = not set(item_vectors.event_types) <= set(ORDER_EVENTS)
        rows = int(data.history.before(known, until).lengths.sum())
        return cls(
            tables={name: events.read(name) for name, model in events.models.items() if model.fitted},
            sql=sql_to_keep(events.models),
            candidates=events.run("candidates", timeline=events.read("timeline").with_columns(as_of=until)),
            item_vectors=item_vectors,
            growth=Growth.of(len(known), rows, has_browsing, settings.training.minutes, has_gpu),
        )

    def dataset(self, events: Warehouse, settings: Config) -> Dataset:
        """Uses today's cleaning SQL, and the feature SQL from training time."""
        features = {name: self.sql[name] for name in self.sql.keys() - cleaning(events.models)}
        if "client_aliases" in events.models and "known_on" not in features["sequences"].sql:
            raise UbpError(
                "The customers' ids are now linked, and this model would see each link before it was learned. "
                "`ubp run` trains one that does not. If sequences.sql is your own, give it the column known_on."
            )
        unmet = set(CORRECTIONS).intersection(events.read("event_counts")["event_type"]) - {
            *self.item_vectors.event_types
        }
        if unmet:
            # Networks that never met a return would take one for a sign of interest.
            sequences = features["sequences"]
            sql = f"from (\n{sequences.sql}\n) where event_type not in {sorted(unmet)} order by all"
            features["sequences"] = replace(sequences, sql=sql)
        data = Dataset(events.replacing(self.tables, features), settings)
        data.item_vectors, data.candidates, data.growth = self.item_vectors, self.candidates, self.growth
        return data

    def save(self, folder: Path) -> None:
        self.item_vectors.save(folder)
        self.candidates.write_ipc(folder / "candidates.arrow")
        save_sql(self.sql, folder)
        self.growth.save(folder)
        (folder / "tables").mkdir()
        for name, rows in self.tables.items():
            rows.write_parquet(folder / "tables" / f"{name}.parquet")

    @classmethod
    def load(cls, folder: Path) -> "Vocabulary":
        return cls(
            tables={file.stem: pl.read_parquet(file.read_bytes()) for file in sorted((folder / "tables").iterdir())},
            sql=load_sql(folder / SQL_FILE),
            candidates=pl.read_ipc((folder / "candidates.arrow").read_bytes()),
            item_vectors=ItemVectors.load(folder),
            growth=Growth.load(folder),
        )


def sql_to_keep(models: dict[str, SqlModel]) -> dict[str, SqlModel]:
    return feature_models(models) | {name: model for name, model in models.items() if model.is_own}


def save_sql(models: dict[str, SqlModel], folder: Path) -> None:
    write_json(folder / SQL_FILE, list(map(asdict, models.values())))


def load_sql(file: Path) -> dict[str, SqlModel]:
    return {each["name"]: SqlModel(**each | {"refs": tuple(each["refs"])}) for each in read_json(file)}
