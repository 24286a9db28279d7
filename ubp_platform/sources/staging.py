"""Writing the `stg_` tables from the source files."""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb
import polars as pl

from ubp_platform.config import ClientTable, FeatureTable, Table
from ubp_platform.errors import UbpError
from ubp_platform.files import digest
from ubp_platform.schema import EVENT_NAMES
from ubp_platform.sources.layouts import layout, relevant_clients
from ubp_platform.sources.mapping import ID_ROLES, open_source
from ubp_platform.sources.readers import find_files
from ubp_platform.warehouse.engine import Warehouse, copy_to
from ubp_platform.warehouse.models import identifier, render_text
from ubp_platform.warehouse.tables import TABLE_FILE


def file_stamp(file: Path) -> tuple[str, int, int]:
    """What tells that a source file has changed."""
    return str(file), file.stat().st_size, file.stat().st_mtime_ns


def stage_events(
    warehouse: Warehouse, forgotten: pl.DataFrame, folder: Path, previous: Path, code: str
) -> dict[str, int]:
    """Clean each file into a part of its own, taking over the parts in `previous` whose file is unchanged."""
    source, sql = warehouse.config.source, warehouse.models["stg_events"].sql
    tables = layout(source)
    own = {_event_key(name): EVENT_NAMES.get(_event_key(to), to.lower()) for name, to in source.event_names.items()}
    names = pl.DataFrame(list((EVENT_NAMES | own).items()), ["name", "event_type"], orient="row")
    counts = {"files_cleaned": 0, "files_unchanged": 0}
    for table in tables.events:
        for file in find_files(table.path):
            key = digest(file_stamp(file), table.model_dump(), sql, own, source.timezone, forgotten.rows(), code)
            part = folder / f"{key}.parquet"
            if part.exists():
                raise UbpError(f"{file} is listed twice under [[source.events]].")
            if (previous / part.name).exists():
                shutil.copyfile(previous / part.name, part)
                counts["files_unchanged"] += 1
                continue
            with _source(warehouse, file, table, forgotten) as (connection, _):
                connection.from_arrow(names.to_arrow()).create("event_names")
                copy_to(connection, sql, part)
            counts["files_cleaned"] += 1
    return counts


def stage_products(warehouse: Warehouse, folder: Path) -> None:
    tables = layout(warehouse.config.source)
    sql = warehouse.models["stg_products"].sql
    if not tables.products:
        with warehouse.connect() as connection:
            ids = ", ".join(f"{role} {tables.id_type}" for role in ID_ROLES)
            connection.sql(
                f"create table source ({ids}, category varchar, name varchar, price varchar, decimal varchar)"
            )
            copy_to(connection, sql, folder / TABLE_FILE)
        return
    for index, file in enumerate(find_files(tables.products.path)):
        with _source(warehouse, file, tables.products) as (connection, _):
            _refuse_broken_lines(connection, file)
            copy_to(connection, sql, folder / f"{index}.parquet")


def read_requested_clients(warehouse: Warehouse, forgotten: pl.DataFrame) -> pl.DataFrame:
    relevant = relevant_clients(warehouse.config.source)
    if relevant is None:
        return read_clients(warehouse, warehouse.config.source.embed, forgotten).select("client_id")
    return relevant.filter(~is_forgotten(pl.col("client_id"), forgotten))


def read_clients(warehouse: Warehouse, table: ClientTable | None, forgotten: pl.DataFrame) -> pl.DataFrame:
    """A table about clients, with its other columns as text. A feature table's are numbers, with `known_at`."""
    if table is None:
        id_type = pl.Int64 if layout(warehouse.config.source).id_type == "bigint" else pl.String
        return pl.DataFrame(schema={"client_id": id_type})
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


def is_forgotten(ids: pl.Expr, forgotten: pl.DataFrame) -> pl.Expr:
    return ids.cast(pl.String).is_in(forgotten["client_id"].to_list())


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
    warehouse: Warehouse, file: Path, table: Table, forgotten: pl.DataFrame | None = None, other_columns: bool = False
) -> Iterator[tuple[duckdb.DuckDBPyConnection, list[str]]]:
    id_type = layout(warehouse.config.source).id_type
    with warehouse.connect() as connection, open_source(connection, file, table, id_type, other_columns) as others:
        if forgotten is not None:
            ids = connection.from_arrow(forgotten.to_arrow())
            ids.select(f"try_cast(client_id as {id_type}) as client_id").create("forgotten")
        yield connection, others


def _refuse_broken_lines(connection: duckdb.DuckDBPyConnection, file: Path) -> None:
    broken = connection.sql("select source_row, broken_line from source where broken_line is not null order by 1")
    for line, text in broken.limit(1).fetchall():
        raise UbpError(f"{file}, line {line}: its cells do not match the header: {text!r}")


def _event_key(name: str) -> str:
    """As `stg_events.sql` spells a name to look it up."""
    return re.sub(r"[\s_.-]", "", name.lower())
