"""Vectors for a frame of events in the export's own columns, with no workspace."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any

import polars as pl

from ubp_platform.config.operations import Compute
from ubp_platform.config.source import EventTable, Source
from ubp_platform.errors import UbpError
from ubp_platform.files import digest, read_json
from ubp_platform.history.timeline import DAY, Timeline, present_day, today
from ubp_platform.legacy.migration import upgraded_copy
from ubp_platform.model import Model
from ubp_platform.opening import open_model
from ubp_platform.schema import CHALLENGE_TABLES, MALFORMED_REASONS
from ubp_platform.sources.aliases import ALIAS_COLUMNS, PUBLISHED_IDS, current_products, product_aliases
from ubp_platform.sources.events import timeline_table
from ubp_platform.sources.layouts import challenge_table, id_type, layout
from ubp_platform.sources.mapping import source_sql
from ubp_platform.sources.quality import examples_of
from ubp_platform.sources.readers.sheet import Sheet
from ubp_platform.sources.staging import create_lists
from ubp_platform.store.entries import as_published
from ubp_platform.temporary import lasting_folder, temporary_folder
from ubp_platform.warehouse.in_memory import InMemoryWarehouse, Session
from ubp_platform.warehouse.models import load_models
from ubp_platform.warehouse.tables import TABLE_FILE

TABLE_COLUMN = "source_table"
FRAMES_PRODUCTS = "products of the frame"
FEW_ROWS = 5_000


@dataclass
class FrameEmbedder:
    model: Model
    products: pl.DataFrame | None  # the catalogue that the batch had, if the model kept it
    first_day: date  # of the log: anything earlier is a stray date
    manifest: dict[str, Any]
    published_ids: Callable[[pl.Series], pl.Series] = pl.Series.clone  # only a workspace knows the customers' other ids

    def __post_init__(self) -> None:
        source = Source.model_validate(self.manifest["settings"]["source"])
        self.settings = self.model.settings.model_copy(update={"source": source, "compute": Compute(shards=1)})
        self._lock = threading.Lock()
        self._sql = load_models(self.settings) | self.model.vocabulary.sql
        self._sql[FRAMES_PRODUCTS] = self._sql["products"]
        ids = pl.Int64 if id_type(source) == "bigint" else pl.String
        columns = {"product_id": ids, "category": pl.String, "name": pl.String, "price": pl.Decimal(18, 4)}
        self._constant = self.model.vocabulary.tables | {
            "stg_clients": pl.DataFrame(schema={"client_id": ids}),
            "stg_requested_clients": pl.DataFrame(schema={"client_id": ids}),
            "stg_products": pl.DataFrame(schema=columns),
            "sharding": pl.DataFrame({"shards": [1]}),
            "published_ids": PUBLISHED_IDS.to_frame(),
            "stg_client_aliases": pl.DataFrame(schema={"client_id": ids, **ALIAS_COLUMNS}),
            "stg_product_aliases": pl.DataFrame(schema={"product_id": ids, **ALIAS_COLUMNS}),
        }
        if self.products is not None and source.links_products:
            self._constant["product_aliases"] = product_aliases(self.products)
        self._for_few_rows = self._session(is_for_few_rows=True)

    @classmethod
    def load(cls, folder: Path, manifest_file: Path) -> "FrameEmbedder":
        """MLflow's registered models call this, so it keeps its name and its place."""
        manifest, catalogue = read_json(manifest_file), folder / "products" / TABLE_FILE
        model = open_model(upgraded_copy(folder, manifest, lasting_folder(cls)))
        products = pl.read_parquet(catalogue.read_bytes()) if catalogue.exists() else None
        first_day = date.fromisoformat(manifest["data"]["first_event"][:10]) - DAY  # that is in UTC
        return cls(model, products, first_day, manifest)

    def embed(self, rows: pl.DataFrame, as_of: date | None = None) -> pl.DataFrame:
        """`client_id` and `embedding`, for each customer with an event before `as_of`.

        By default that is today, or the day after the frame's last event if that is later.
        """
        if features := list(self.settings.source.features):
            raise UbpError(f"This model also reads source.features.{features[0]}, which a frame of events lacks.")
        if "ecr_embedding" in self.model.blocks:
            raise UbpError("This model also reads source.conversations, which a frame of events lacks.")
        session = self._for_few_rows if len(rows) <= FEW_ROWS else self._session(is_for_few_rows=False)
        with self._lock, temporary_folder() as scratch:
            events = InMemoryWarehouse(
                self.settings, self._sql, {}, scratch, session=session, frames=dict(self._constant)
            )
            events.fill("stg_events", self._staging_sql(session, rows))
            staged = events.read("stg_events")
            if self.settings.source.links_customers:
                self._link(events, staged)
            events.add("timeline", timeline_table(self._timeline(staged, as_of)))
            if self.products is not None:
                # A vector reads only its own customer's products, so the rest of the catalogue can stay out.
                ids = staged.filter(pl.col("reject_reason").is_null())["product_id"].drop_nulls().unique()
                ids = current_products(self.products, ids).unique()
                known = self.products.filter(pl.col("product_id").is_in(ids.implode()))
                if len(known) < len(ids):
                    new = events.read(FRAMES_PRODUCTS).join(known, "product_id", "anti")
                    known = known.vstack(new.select(known.columns))
                events.add("products", known)
            vectors = self.model.embed(events, events.timeline.as_of)
        vectors = vectors.with_columns(self.published_ids(vectors["client_id"]))
        return vectors.select("client_id", as_published(pl.col("embedding"))).sort("client_id")

    def _link(self, events: InMemoryWarehouse, staged: pl.DataFrame) -> None:
        """With what the batch knew: the ids that are shared, and those that are one customer's."""
        ids = staged.select(pl.concat_list("client_ids", "device_id").explode().drop_nulls().unique()).to_series()
        shared = [each for each in ids if digest(each) in self.manifest["shared_ids"]]
        events.add("shared_ids", pl.DataFrame({"id": shared}, {"id": pl.String}))
        known = pl.col("client_id").replace(ids, self.published_ids(ids))
        linked = pl.when(known != pl.col("client_id")).then(pl.concat_list("client_ids", known)).otherwise("client_ids")
        events.add("stg_events", staged.with_columns(client_ids=linked))

    def _session(self, is_for_few_rows: bool) -> Session:
        session = Session(self.settings.source.timezone, is_for_few_rows)
        create_lists(session.connection, self.settings.source, [])
        for name, rows in self._constant.items():
            session.put(name, rows)
        return session

    def _staging_sql(self, session: Session, rows: pl.DataFrame) -> str:
        sources = []
        for number, (table, part) in enumerate(_parts(rows, self.settings.source)):
            cells = part.select(pl.nth(index).alias(f"c{index}") for index in range(part.width))
            numbered = cells.with_row_index("source_row", 1).with_columns(broken_line=pl.lit(None, pl.String))
            session.put(view := f"frame_{number}", numbered)
            sheet = Sheet(session.connection, "The table of events", part.columns, view)
            sources.append(f"({source_sql(sheet, table, self.settings.source)[0]})")
        return f"with source as ({' union all by name '.join(sources)}) from (\n{self._sql['stg_events'].sql}\n)"

    def _timeline(self, staged: pl.DataFrame, as_of: date | None) -> Timeline:
        malformed = staged.filter(pl.col("reject_reason").is_in(MALFORMED_REASONS))
        if len(malformed) > len(staged) * self.settings.source.max_malformed_share:
            examples = examples_of(malformed.lazy().rename({"reject_reason": "reason", "reject_value": "value"}))
            raise UbpError("\n".join([f"{len(malformed):,} of the {len(staged):,} rows are malformed.", *examples]))
        days = staged.filter(pl.col("reject_reason").is_null())["occurred_at"].dt.date()
        days = days.filter(days.is_between(self.first_day, as_of or today(self.settings.source.timezone) + DAY, "left"))
        if days.is_empty():
            raise UbpError("There is no usable event" + (f" before {as_of}." if as_of else "."))
        last_day = max(days.unique())
        as_of = as_of or max(present_day(self.manifest), last_day + DAY)
        holdout_start = as_of - 2 * self.settings.time.horizon_days * DAY
        return Timeline(self.first_day, last_day, as_of, holdout_start, holdout_start, as_of)


def _parts(rows: pl.DataFrame, source: Source) -> list[tuple[EventTable, pl.DataFrame]]:
    """The frame's rows, with the mapping of the source table that they are from. Joined columns are in the frame."""
    if rows.is_empty():
        raise UbpError("The frame has no rows.")
    if source.challenge:
        tables = [challenge_table(Path(f"{name}.parquet"), kind) for name, kind in CHALLENGE_TABLES.items()]
    else:
        tables = layout(source).events
    named = {
        table.label if isinstance(table.path, str) and table.table else Path(table.path).stem: table for table in tables
    }
    if len({table.model_dump_json(exclude={"path"}) for table in tables}) == 1:
        return [(tables[0], rows)]
    if TABLE_COLUMN in rows.columns and set(rows[TABLE_COLUMN]) <= set(named):
        return [
            (named[name], part)
            for (name,), part in rows.sort(TABLE_COLUMN, maintain_order=True).group_by(
                TABLE_COLUMN, maintain_order=True
            )
        ]
    raise UbpError(f"The source has several tables. Name each row's in a column {TABLE_COLUMN}: {', '.join(named)}.")
