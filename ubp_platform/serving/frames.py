"""Vectors for a frame of events in the export's own columns, with no workspace."""

import tempfile
from dataclasses import dataclass
from datetime import date
from functools import partial
from pathlib import Path

import polars as pl

from ubp_platform.config import Config
from ubp_platform.config.source import EventTable, Source
from ubp_platform.errors import UbpError
from ubp_platform.files import read_json
from ubp_platform.models.model import Model
from ubp_platform.schema import CHALLENGE_TABLES, MALFORMED_REASONS
from ubp_platform.sources import staging
from ubp_platform.sources.events import timeline_table
from ubp_platform.sources.layouts import challenge_table, id_type, layout
from ubp_platform.sources.quality import examples_of
from ubp_platform.store.entries import as_published
from ubp_platform.store.opening import open_model
from ubp_platform.timeline import DAY, Timeline
from ubp_platform.warehouse.engine import Warehouse
from ubp_platform.warehouse.tables import TABLE_FILE

TABLE_COLUMN = "source_table"


@dataclass(frozen=True)
class FrameEmbedder:
    model: Model
    products: pl.DataFrame | None  # the catalogue on the day of the training, which format 1 did not keep
    first_day: date  # of the log: anything earlier is a stray date

    @classmethod
    def load(cls, folder: Path, manifest_file: Path) -> "FrameEmbedder":
        manifest, catalogue = read_json(manifest_file), folder / "products" / TABLE_FILE
        model = open_model(folder, manifest, Config.model_validate(manifest["settings"]))
        products = pl.read_parquet(catalogue.read_bytes()) if catalogue.exists() else None
        return cls(model, products, date.fromisoformat(manifest["data"]["first_event"][:10]) - DAY)  # that is in UTC

    def embed(self, rows: pl.DataFrame, as_of: date | None = None) -> pl.DataFrame:
        """`client_id` and `embedding`, for each client with an event before `as_of`: by default, after the last."""
        with tempfile.TemporaryDirectory() as scratch:
            events = self._events(rows, as_of, Path(scratch))
            vectors = self.model.embed(events, events.timeline.as_of)
        return vectors.select("client_id", as_published(pl.col("embedding"))).sort("client_id")

    def _events(self, rows: pl.DataFrame, as_of: date | None, scratch: Path) -> Warehouse:
        settings = self.model.settings.changed(compute={"shards": 1})
        if features := list(settings.source.features):
            raise UbpError(f"This model also reads source.features.{features[0]}, which a frame of events lacks.")
        events = Warehouse(settings, self.model.vocabulary.sql(settings), {}, scratch)
        tables = _written(rows, settings.source, scratch)
        events.derive("stg_events", partial(staging.stage_events, events, [], tables=tables))
        events.add("timeline", timeline_table(self._timeline(events, as_of)))
        ids = pl.Int64 if id_type(settings.source) == "bigint" else pl.String
        for name in ("stg_clients", "stg_requested_clients"):
            events.add(name, pl.DataFrame(schema={"client_id": ids}))
        columns = {"product_id": ids, "category": pl.String, "name": pl.String, "price": pl.Decimal(18, 4)}
        events.add("stg_products", pl.DataFrame(schema=columns))
        if self.products is not None:
            events.add(
                "products", self.products.vstack(events.run("products").join(self.products, "product_id", "anti"))
            )
        return events

    def _timeline(self, events: Warehouse, as_of: date | None) -> Timeline:
        staged = events.scan("stg_events").rename({"reject_reason": "reason", "reject_value": "value"})
        malformed = staged.filter(pl.col("reason").is_in(MALFORMED_REASONS))
        bad, read = (rows.select(pl.len()).collect().item() for rows in (malformed, staged))
        if bad > read * events.config.source.max_malformed_share:
            raise UbpError("\n".join([f"{bad:,} of the frame's {read:,} rows are malformed.", *examples_of(malformed)]))
        days = events.read("daily_counts").filter(pl.col("day").is_between(self.first_day, as_of or date.max, "left"))
        if days.is_empty():
            raise UbpError("The frame has no usable event" + (f" before {as_of}." if as_of else "."))
        last_day = max(days["day"])
        as_of = as_of or last_day + DAY
        holdout_start = as_of - 2 * events.config.time.horizon_days * DAY
        return Timeline(self.first_day, last_day, as_of, holdout_start, holdout_start, as_of)


def _written(rows: pl.DataFrame, source: Source, folder: Path) -> list[EventTable]:
    """The frame as files, each with the mapping of the source table that its rows are from."""
    if source.challenge:
        tables = [challenge_table(Path(f"{name}.parquet"), kind) for name, kind in CHALLENGE_TABLES.items()]
    else:
        tables = layout(source).events
    named = {
        table.table if isinstance(table.path, str) and table.table else Path(table.path).stem: table for table in tables
    }
    if len({table.model_copy(update={"path": folder}) for table in tables}) == 1:
        parts = {next(iter(named)): rows}
    elif TABLE_COLUMN in rows.columns and set(rows[TABLE_COLUMN]) <= set(named):
        parts = {name: part for (name,), part in rows.group_by(TABLE_COLUMN)}
    else:
        raise UbpError(
            f"The source has several tables. Name each row's in a column {TABLE_COLUMN}: {', '.join(named)}."
        )
    written, alone = [], {"table": None, "sql": None, "new_rows_by": None, "join": ()}  # a frame is joined already
    for number, (name, part) in enumerate(parts.items()):
        part.write_parquet(file := folder / f"frame_{number}.parquet")
        written.append(named[name].model_copy(update={"path": file} | alone))
    return written
