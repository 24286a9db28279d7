"""From the source files to the warehouse's tables."""

from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import polars as pl

from ubp_platform.config import Config
from ubp_platform.errors import UbpError
from ubp_platform.features.history import History
from ubp_platform.files import write_json
from ubp_platform.pipeline import data_checks
from ubp_platform.pipeline.shards import for_each_shard
from ubp_platform.pipeline.step import Build, Metadata, Step, code_digest, write_table
from ubp_platform.pipeline.vector_tables import checked
from ubp_platform.schema import AGGREGATED_WIDTH
from ubp_platform.sources import staging
from ubp_platform.sources.layouts import challenge_lists, given_candidates, layout
from ubp_platform.sources.quality import ACCOUNTED_TABLES, examples_of, summarise
from ubp_platform.sources.readers import find_files
from ubp_platform.timeline import Timeline
from ubp_platform.warehouse.models import SqlModel

STAGING_MODELS = ("stg_events", "stg_products")


def sql_step(model: SqlModel) -> Step:
    def run(build: Build, folder: Path) -> None:
        if model.shards == "each":
            for_each_shard(build, model.name, lambda build, shard: build.warehouse.write(model.name, folder, shard))
        else:
            build.warehouse.write(model.name, folder)

    return Step(
        model.name,
        model.group,
        model.description,
        run,
        deps=tuple(dict.fromkeys([*model.refs, "sharding"] if model.shards else model.refs)),
        # A client's shard is DuckDB's hash of their id, which another release may change.
        outside=lambda build: (model.sql, build.config.source.timezone, duckdb.__version__),
        fitted=model.fitted,
        kind="duckdb",
    )


def data_steps(config: Config, models: dict[str, SqlModel]) -> list[Step]:
    def staged(name: str, description: str, run: Any, tables: Any) -> Step:
        def stamps(build: Build) -> Any:
            files = [file for table in tables(build.config.source) if table for file in find_files(table.path)]
            files += challenge_lists(build.config.source)
            sql = models[name].sql if name in models else None
            return list(map(staging.file_stamp, files)), sql, build.workspace.forgotten()

        return Step(name, "sources", description, run, settings=("source",), outside=stamps, kind="duckdb")

    def block(name: str) -> Step:
        def numbers(table: pl.DataFrame) -> np.ndarray:
            return table.cast(pl.Float32).fill_null(0).to_numpy()

        width = AGGREGATED_WIDTH if name == "aggregated_features" else None
        return checked(
            replace(sql_step(models[name]), group="blocks"), numbers, width, must_vary=False, may_skip=not width
        )

    return [
        *(block(name) for name in models if name in ("aggregated_features", *config.stack.extra_blocks)),
        staged("stg_events", models["stg_events"].description, _stage_events, lambda source: layout(source).events),
        staged(
            "stg_products",
            models["stg_products"].description,
            lambda build, folder: staging.stage_products(build.warehouse, folder),
            lambda source: [layout(source).products],
        ),
        staged(
            "stg_clients",
            "The clients table, if there is one.",
            lambda build, folder: _stage_clients(build.config.source.clients, build, folder),
            lambda source: [source.clients],
        ),
        staged(
            "stg_requested_clients",
            "The clients to embed, if they are listed. Otherwise every client is embedded.",
            lambda build, folder: write_table(
                staging.read_requested_clients(build.warehouse, _forgotten(build)), folder
            ),
            lambda source: [source.embed],
        ),
        staged(
            "stg_candidates",
            "The tasks' candidate lists, where a challenge folder gives them.",
            lambda build, folder: write_table(given_candidates(build.config.source), folder),
            lambda source: [],
        ),
        *(
            staged(
                f"stg_{name}",
                f"The file of source.features.{name}.",
                partial(_stage_clients, table),
                lambda source, table=table: [table],
            )
            for name, table in config.source.features.items()
        ),
        Step(
            "timeline",
            "warehouse",
            "One row: the span of the data, the as-of date and the hold-out.",
            _timeline,
            deps=("daily_counts", "stg_events"),
            settings=("time", "refit"),
        ),
        Step(
            "data_quality",
            "warehouse",
            "What became of every source row, and what looks wrong with the log.",
            _data_quality,
            deps=(*ACCOUNTED_TABLES, "timeline"),
            settings=("source",),
            checks=data_checks.CHECKS,
        ),
        Step(
            "history",
            "warehouse",
            "The sequences as memory-mapped arrays, to be sliced at any cut-off.",
            _history,
            deps=("sequences", "event_counts", "data_quality"),
        ),
    ]


def _forgotten(build: Build) -> pl.DataFrame:
    return pl.DataFrame({"client_id": build.workspace.forgotten()}, {"client_id": pl.String})


def _stage_events(build: Build, folder: Path) -> Metadata:
    return staging.stage_events(build.warehouse, _forgotten(build), folder, build.folder("stg_events"), code_digest())


def _stage_clients(table: Any, build: Build, folder: Path) -> None:
    write_table(staging.read_clients(build.warehouse, table, _forgotten(build)), folder)


def _timeline(build: Build, folder: Path) -> Metadata:
    counts = build.warehouse.read("daily_counts")
    if counts.is_empty():
        rejects = build.warehouse.scan("stg_events").rename({"reject_reason": "reason", "reject_value": "value"})
        raise UbpError("\n".join(["The source has no usable event.", *examples_of(rejects)]))
    rows_by_day = dict(counts.group_by("day").agg(pl.col("events").sum()).rows())
    purchase_days = counts.filter(event_type="purchase")["day"].to_list()
    timeline = Timeline.of(rows_by_day, purchase_days, build.config.time, build.config.refit)
    write_table(pl.DataFrame([asdict(timeline)]), folder)
    return {name: str(day) for name, day in asdict(timeline).items()}


def _history(build: Build, folder: Path) -> None:
    warehouse = build.warehouse
    event_types = warehouse.read("event_counts")["event_type"].unique().sort().to_list()
    History.write((warehouse.read("sequences", shard) for shard in warehouse.shards), event_types, folder)


def _data_quality(build: Build, folder: Path) -> Metadata:
    summary = summarise(build.warehouse, build.dataset().timeline)
    write_json(folder / "summary.json", summary)
    return summary
