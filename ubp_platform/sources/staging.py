"""Writing the `stg_` tables from the source files."""

import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import duckdb
import polars as pl

from ubp_platform.config.source import ClientTable, EventTable, FeatureTable, Source, Table
from ubp_platform.errors import UbpError
from ubp_platform.files import digest
from ubp_platform.schema import EVENT_NAMES
from ubp_platform.sources.layouts import challenge_lists, given_candidates, id_type, layout, relevant_clients
from ubp_platform.sources.mapping import ID_ROLES, open_source
from ubp_platform.sources.readers import find_files
from ubp_platform.warehouse.engine import Warehouse, copy_to
from ubp_platform.warehouse.models import identifier, render_text
from ubp_platform.warehouse.tables import TABLE_FILE

READERS_VERSION = "1"  # raise it when the same file would be read otherwise, so that it is cleaned again


class Stage(NamedTuple):
    description: str
    tables: Sequence[Table | None]  # that it reads
    write: Callable[[Warehouse, list[str], Path], dict[str, int] | None]  # given the forgotten clients and a folder


def stages(source: Source) -> dict[str, Stage]:
    """Each `stg_` table, and how it is written."""

    def saved(read: Callable[[Warehouse, list[str]], pl.DataFrame]) -> Callable[[Warehouse, list[str], Path], None]:
        return lambda warehouse, forgotten, folder: read(warehouse, forgotten).write_parquet(folder / TABLE_FILE)

    def about_clients(description: str, table: ClientTable | None) -> Stage:
        return Stage(
            description, [table], saved(lambda warehouse, forgotten: read_clients(warehouse, table, forgotten))
        )

    return {
        "stg_events": Stage(
            "Each row of the source files: typed, and with the reason if it is no event.", [], stage_events
        ),
        "stg_products": Stage("The products table, if there is one.", [], stage_products),
        "stg_clients": about_clients("The clients table, if there is one.", source.clients),
        "stg_requested_clients": Stage(
            "The clients to embed, if they are listed. Otherwise every client is embedded.",
            [source.embed],
            saved(read_requested_clients),
        ),
        "stg_candidates": Stage(
            "The tasks' candidate lists, where a challenge folder gives them.",
            [],
            saved(lambda warehouse, _: given_candidates(warehouse.config.source)),
        ),
    } | {
        f"stg_{name}": about_clients(f"The file of source.features.{name}.", table)
        for name, table in source.features.items()
    }


def source_files(name: str, source: Source) -> list[Path]:
    """The files that a `stg_` table is written from."""
    logs: dict[str, Sequence[Table | None]] = {
        "stg_events": layout(source).events,
        "stg_products": [layout(source).products],
    }
    tables = logs.get(name) or stages(source)[name].tables
    return [file for table in tables if table for file in find_files(table.path)] + challenge_lists(source)


def file_stamp(file: Path) -> tuple[str, int, int]:
    """What tells that a source file has changed."""
    return str(file), file.stat().st_size, file.stat().st_mtime_ns


def stage_events(
    warehouse: Warehouse, forgotten: list[str], folder: Path, tables: list[EventTable] | None = None
) -> dict[str, int]:
    """Clean each file into a part of its own, taking over the warehouse's parts whose file is unchanged."""
    source, sql = warehouse.config.source, warehouse.models["stg_events"].sql
    previous = warehouse.tables.get("stg_events")
    own = {_event_key(name): EVENT_NAMES.get(_event_key(to), to.lower()) for name, to in source.event_names.items()}
    names = pl.DataFrame(list((EVENT_NAMES | own).items()), ["name", "event_type"], orient="row")
    counts = {"files_cleaned": 0, "files_unchanged": 0}
    for table in tables or layout(source).events:
        for file in find_files(table.path):
            key = digest(file_stamp(file), table.model_dump(), sql, own, source.timezone, forgotten, READERS_VERSION)
            part = folder / f"{key}.parquet"
            if part.exists():
                raise UbpError(f"{file} is listed twice under [[source.events]].")
            if previous and (previous / part.name).exists():
                shutil.copyfile(previous / part.name, part)
                counts["files_unchanged"] += 1
                continue
            with _source(warehouse, file, table, forgotten) as (connection, _):
                connection.from_arrow(names.to_arrow()).create("event_names")
                copy_to(connection, sql, part)
            counts["files_cleaned"] += 1
    return counts


def stage_products(warehouse: Warehouse, forgotten: list[str], folder: Path) -> None:
    tables = layout(warehouse.config.source)
    sql = warehouse.models["stg_products"].sql
    if not tables.products:
        with warehouse.connect() as connection:
            ids = ", ".join(f"{role} {id_type(warehouse.config.source)}" for role in ID_ROLES)
            connection.sql(
                f"create table source ({ids}, category varchar, name varchar, price varchar, decimal varchar)"
            )
            copy_to(connection, sql, folder / TABLE_FILE)
        return
    for index, file in enumerate(find_files(tables.products.path)):
        with _source(warehouse, file, tables.products) as (connection, _):
            _refuse_broken_lines(connection, file)
            copy_to(connection, sql, folder / f"{index}.parquet")


def read_requested_clients(warehouse: Warehouse, forgotten: list[str]) -> pl.DataFrame:
    relevant = relevant_clients(warehouse.config.source)
    if relevant is None:
        return read_clients(warehouse, warehouse.config.source.embed, forgotten).select("client_id")
    return relevant.filter(~is_forgotten(pl.col("client_id"), forgotten))


def read_clients(warehouse: Warehouse, table: ClientTable | None, forgotten: list[str]) -> pl.DataFrame:
    """A table about clients, with its other columns as text. A feature table's are numbers, with `known_at`."""
    if table is None:
        return pl.DataFrame(
            schema={"client_id": pl.Int64 if id_type(warehouse.config.source) == "bigint" else pl.String}
        )
    parts = []
    for file in find_files(table.path):
        with _source(warehouse, file, table, other_columns=True) as (connection, others):
            _refuse_broken_lines(connection, file)
            if isinstance(table, FeatureTable):
                parts.append(_features(connection, file, table, others))
            else:
                columns = "".join(f", {identifier('other:' + name)} as {identifier(name)}" for name in others)
                parts.append(connection.sql(f"select client_id {columns} from source").pl())
    return (
        pl.concat(parts, how="diagonal").drop_nulls("client_id").filter(~is_forgotten(pl.col("client_id"), forgotten))
    )


def is_forgotten(ids: pl.Expr, forgotten: list[str]) -> pl.Expr:
    return ids.cast(pl.String).is_in(forgotten)


def _features(connection: duckdb.DuckDBPyConnection, file: Path, table: FeatureTable, names: list[str]) -> pl.DataFrame:
    template = """
        {% from 'macros/parsing.sql' import local_time, number %}
        select source_row, client_id, source.timestamp as written_at,
            {{ local_time('source.timestamp', 'source.date_order') }} as known_at,
        {% for text, name in columns %}
            {{ text }}, coalesce(if(source.decimal = '.', try_cast({{ text }} as double), null),
                ({{ number(text, 'source.decimal') }})::double) as {{ name }},
        {% endfor %}
        from source order by source_row
    """
    columns = [(identifier("other:" + name), identifier(name)) for name in names]
    rows = connection.sql(render_text(template, columns=columns)).pl()
    checked = {name: pl.col(f"other:{name}").is_not_null() for name in names}
    for name, is_written in (checked | ({"known_at": pl.lit(True)} if table.timestamp else {})).items():
        if len(wrong := rows.filter(is_written & pl.col(name).is_null())):
            text, kind = ("written_at", "a date") if name == "known_at" else (f"other:{name}", "a number")
            raise UbpError(
                f"{file}, row {wrong['source_row'][0]}: {wrong[text][0]!r} is not {kind}. "
                "A feature table holds only the id, the optional timestamp and numbers."
            )
    return rows.select("client_id", "known_at", *(pl.col(name).fill_nan(None) for name in names))


@contextmanager
def _source(
    warehouse: Warehouse, file: Path, table: Table, forgotten: list[str] | None = None, other_columns: bool = False
) -> Iterator[tuple[duckdb.DuckDBPyConnection, list[str]]]:
    ids_as = id_type(warehouse.config.source)
    with warehouse.connect() as connection, open_source(connection, file, table, ids_as, other_columns) as others:
        if forgotten is not None:
            ids = connection.from_arrow(pl.DataFrame({"client_id": forgotten}, {"client_id": pl.String}).to_arrow())
            ids.select(f"try_cast(client_id as {ids_as}) as client_id").create("forgotten")
        yield connection, others


def _refuse_broken_lines(connection: duckdb.DuckDBPyConnection, file: Path) -> None:
    broken = connection.sql("select source_row, broken_line from source where broken_line is not null order by 1")
    for line, text in broken.limit(1).fetchall():
        raise UbpError(f"{file}, line {line}: its cells do not match the header: {text!r}")


def _event_key(name: str) -> str:
    """As `stg_events.sql` spells a name to look it up."""
    return re.sub(r"[\s_.-]", "", name.lower())
