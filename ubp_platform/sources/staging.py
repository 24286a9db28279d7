"""Writing the `stg_` tables from the source files."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import duckdb
import polars as pl

from ubp_platform.config.source import (
    ClientAliases,
    ClientTable,
    EventTable,
    FeatureTable,
    ProductAliases,
    Source,
    Table,
)
from ubp_platform.errors import UbpError
from ubp_platform.exports import unescaped
from ubp_platform.files import digest
from ubp_platform.progress import log
from ubp_platform.remote.piece import Piece
from ubp_platform.schema import CONVERSATION_TABLES, EVENT_NAMES, MAX_ID_LENGTH
from ubp_platform.sources.aliases import published_customers, read_aliases
from ubp_platform.sources.ids import mention_pattern, respell, respelt
from ubp_platform.sources.joins import Lookup, read_lookup
from ubp_platform.sources.layouts import challenge_lists, given_candidates, id_type, layout, relevant_clients
from ubp_platform.sources.mapping import ID_ROLES, columns_wanted, create_source, source_sql
from ubp_platform.sources.overlaps import Part, mark_overlaps
from ubp_platform.sources.pieces import file_stamp, is_live, pieces_of
from ubp_platform.sources.readers import open_sheet
from ubp_platform.temporary import temporary_folder
from ubp_platform.warehouse.engine import Warehouse, copy_to, scan
from ubp_platform.warehouse.models import identifier, render_text
from ubp_platform.warehouse.tables import TABLE_FILE, files_of

READERS_VERSION = "5"  # raise it when the same file would be read otherwise, so that it is cleaned again
_KNOWN_AT = (
    "{% from 'macros/parsing.sql' import local_time %}({{ local_time('source.timestamp', 'source.date_order') }})"
)


class Stage(NamedTuple):
    description: str
    tables: Sequence[Table | None]  # that it reads
    write: Callable[[Warehouse, list[str], Path], dict[str, int] | None]  # given the forgotten customers and a folder
    reads: tuple[str, ...] = ()  # other staged tables


def stages(source: Source) -> dict[str, Stage]:
    """Each `stg_` table, and how it is written."""

    def saved(read: Callable[[Warehouse, list[str]], pl.DataFrame]) -> Callable[[Warehouse, list[str], Path], None]:
        return lambda warehouse, forgotten, folder: read(warehouse, forgotten).write_parquet(folder / TABLE_FILE)

    def about_clients(description: str, table: ClientTable | None) -> Stage:
        write = saved(lambda warehouse, forgotten: read_clients(warehouse, table, forgotten))
        return Stage(description, [table], write, spelt_by(table))

    def spelt_by(table: ClientTable | None) -> tuple[str, ...]:
        return ("stg_events", *linked_by) if table and not source.has_only_conversations else ()

    def aliases(name: str, table: ClientAliases | ProductAliases) -> Stage:
        write = saved(lambda warehouse, forgotten: read_aliases(warehouse, table, forgotten))
        return Stage(f"The table of source.{name}.", [table], write)

    linked_by = ("client_aliases",) if source.links_customers else ()
    tables = {"client_aliases": source.client_aliases, "product_aliases": source.product_aliases}

    conversations = {
        f"stg_{name}": Stage(
            f"Each row of source.{name}: typed, and with the reason if it is rejected.",
            [table],
            partial(stage_whole, f"stg_{name}", table),
            {"feedback": ("stg_conversations",), "conversations": linked_by}.get(name, ()),
        )
        for name, table in source.conversation_tables.items()
    }
    return (
        {f"stg_{name}": aliases(name, table) for name, table in tables.items() if table}
        | {
            "stg_events": Stage(
                "Each row of the source files: typed, and with the reason if it is no event.", [], stage_events
            ),
            "stg_products": Stage("The products table, if there is one.", [], stage_products),
            "stg_clients": about_clients("The clients table, if there is one.", source.clients),
            "stg_requested_clients": Stage(
                "The customers to embed, if they are listed. Otherwise every customer is embedded.",
                [source.embed],
                saved(read_requested_clients),
                spelt_by(source.embed),
            ),
            "stg_candidates": Stage(
                "The tasks' candidate lists, where a challenge folder gives them.",
                [],
                saved(lambda warehouse, _: given_candidates(warehouse.config.source)),
            ),
        }
        | {
            f"stg_{name}": about_clients(f"The file of source.features.{name}.", table)
            for name, table in source.features.items()
        }
        | conversations
    )


def source_stamps(name: str, source: Source, run_id: str) -> list[Any]:
    """What tells that a `stg_` table's source has changed. A live one is looked at once in every run."""
    logs: dict[str, Sequence[Table | None]] = {
        "stg_events": [each for table in layout(source).events for each in (table, *table.join)],
        "stg_products": [layout(source).products],
    }
    tables = filter(None, logs.get(name) or stages(source)[name].tables)
    stamps = [run_id if is_live(table) else [piece.stamp for piece in pieces_of(table)] for table in tables]
    return [*stamps, *map(file_stamp, challenge_lists(source))]


def table_stamp(table: Table, run_id: str) -> object:
    """The same for a table that a night can do without, and which may well be missing."""
    try:
        return run_id if is_live(table) else [piece.stamp for piece in pieces_of(table)]
    except UbpError:
        return None


def stage_events(warehouse: Warehouse, forgotten: list[str], folder: Path) -> dict[str, int]:
    """Clean each piece into a part of its own, taking over the warehouse's parts whose piece is unchanged."""
    source, sql = warehouse.config.source, warehouse.models["stg_events"].sql
    if source.has_only_conversations:
        raise UbpError(
            "Vectors need orders or events, and the source has only conversations. To train on those alone, use "
            "`ubp run --select ecr_model`."
        )
    previous = warehouse.tables.get("stg_events")
    tables = {
        "events",
        "products",
        "clients",
        "embed",
        "features",
        "client_aliases",
        "product_aliases",
        *CONVERSATION_TABLES,
    }
    rules = source.model_dump(exclude={*tables, "max_malformed_share", "max_unreconciled_share"})
    rules["attributes"] = source.order_attributes
    counts = {"files_cleaned": 0, "files_unchanged": 0, "rows_cleaned": 0}
    parts, unchanged = [], set()
    for number, table in enumerate(layout(source).events):
        joined_stamps = [piece.stamp for join in table.join for piece in pieces_of(join)]
        with temporary_folder() as scratch:
            lookups: list[Lookup] = []
            for piece in pieces_of(table):
                key = digest(piece[:2], joined_stamps, table.model_dump(), sql, rules, READERS_VERSION)
                if (part := folder / (key + part_suffix(forgotten))).exists():
                    raise UbpError(f"{piece.name} is listed twice under [[source.events]].")
                parts.append(Part(part, f"table {number}" if piece.is_slice else piece.name, piece.modified))
                if previous and (previous / part.name).exists() and None not in (piece.stamp, *joined_stamps):
                    part.hardlink_to(previous / part.name)
                    unchanged.add(part.name)
                    counts["files_unchanged"] += 1
                    continue
                lookups = lookups or _lookups(warehouse, table, scratch)
                with (
                    warehouse.connect() as connection,
                    open_sheet(connection, piece, table, columns_wanted(table)) as sheet,
                ):
                    create_source(sheet, table, source, lookups)
                    create_lists(connection, source, forgotten)
                    copy_to(connection, sql, part)
                counts["files_cleaned"] += 1
                counts["rows_cleaned"] += pl.scan_parquet(part, glob=False).select(pl.len()).collect().item()
    if not parts:
        raise UbpError("The source has no rows.")
    every = [*folder.glob("*.parquet"), *(previous.glob("*.parquet") if previous else ())]
    if source.duplicates != "keep" and (changed := [part for part in every if part.name not in unchanged]):
        mark_overlaps(warehouse, parts, changed)
    if counts["files_unchanged"]:
        news = "Source files: {files_cleaned:,} new or changed ({rows_cleaned:,} rows), {files_unchanged:,} unchanged."
        log.info(news.format(**counts), extra={"is_news": True})
    return counts


def part_suffix(forgotten: list[str]) -> str:
    """The end of a part's name tells who was left out of it."""
    return f".{digest(sorted(forgotten))[:8]}.parquet"


def stage_products(warehouse: Warehouse, forgotten: list[str], folder: Path) -> None:
    tables = layout(warehouse.config.source)
    sql = warehouse.models["stg_products"].sql
    if not tables.products:
        with warehouse.connect() as connection:
            ids = ", ".join(f"{role} {id_type(warehouse.config.source)}" for role in ID_ROLES)
            connection.sql(
                f"create table source ({ids}, category varchar, name varchar, price varchar, decimal varchar)"
            )
            create_lists(connection, warehouse.config.source, forgotten)
            copy_to(connection, sql, folder / TABLE_FILE)
        return
    for index, piece in enumerate(pieces_of(tables.products)):
        with _open_whole(warehouse, piece, tables.products) as (connection, _):
            create_lists(connection, warehouse.config.source, forgotten)
            copy_to(connection, sql, folder / f"{index}.parquet")


def stage_whole(name: str, table: Table, warehouse: Warehouse, forgotten: list[str], folder: Path) -> None:
    """Clean all the pieces as one table, since a conversation may go on in the next file."""
    source, model = warehouse.config.source, warehouse.models[name]
    with temporary_folder() as scratch:
        parts = []
        for number, piece in enumerate(pieces_of(table)):
            with (
                warehouse.connect() as connection,
                open_sheet(connection, piece, table, columns_wanted(table)) as sheet,
            ):
                create_source(sheet, table, source)
                parts.append(scratch / f"{number}.parquet")
                copy_to(connection, "from source", parts[-1])
        if not parts:
            raise UbpError(f"{table.label} has no rows.")
        with warehouse.connect() as connection:
            for view, files in {
                "source": parts,
                **{ref: files_of(warehouse.locate(ref)) for ref in model.refs},
            }.items():
                connection.sql(f"create temp view {identifier(view)} as {scan(files)}")
            if source.links_customers and name == "conversations":
                rows = connection.sql("from source").pl()
                rows = rows.with_columns(published_customers(warehouse, rows["client_id"]))
                connection.from_arrow(rows.to_arrow()).create_view("source")
            create_lists(connection, source, forgotten)
            connection.sql(f"create temp macro product_id_of(id) as {respelt('id', source.product_ids)}")
            copy_to(connection, model.sql, folder / TABLE_FILE)


def read_requested_clients(warehouse: Warehouse, forgotten: list[str]) -> pl.DataFrame:
    relevant = relevant_clients(warehouse.config.source)
    if relevant is None:
        return read_clients(warehouse, warehouse.config.source.embed, forgotten).select("client_id")
    return relevant.filter(~_is_among(forgotten))


def read_clients(warehouse: Warehouse, table: ClientTable | None, forgotten: list[str]) -> pl.DataFrame:
    """A table about customers, with its other columns as text. A feature table's are numbers, with `known_at`."""
    if table is None:
        return pl.DataFrame(
            schema={"client_id": pl.Int64 if id_type(warehouse.config.source) == "bigint" else pl.String}
        )
    parts = []
    for piece in pieces_of(table):
        with _open_whole(warehouse, piece, table, other_columns=True) as (connection, others):
            if isinstance(table, FeatureTable):
                parts.append(_features(connection, piece.name, table, others))
            else:
                parts.append(_customers(connection, piece.name, table, others))
    source = warehouse.config.source
    left_out = respell([*forgotten, *(source.anonymous_ids or [])], source.client_ids)
    rows = pl.concat(parts, how="diagonal").drop_nulls("client_id")
    if not source.has_only_conversations:  # the list may be one that we wrote
        in_log = warehouse.scan("stg_events").select(pl.col("client_id").unique())
        rows = rows.with_columns(unescaped(rows["client_id"], lambda: in_log.collect().to_series()))
    rows = _under_published_ids(warehouse, rows.filter(~_is_among(left_out)))
    if len(too_long := rows.filter(pl.col("client_id").cast(pl.String).str.len_chars() > MAX_ID_LENGTH)):
        raise UbpError(
            f"{table.label} has a customer id that is longer than the limit of {MAX_ID_LENGTH} characters. "
            f"It begins {too_long['client_id'][0][:40]!r}."
        )
    return rows


def _under_published_ids(warehouse: Warehouse, rows: pl.DataFrame) -> pl.DataFrame:
    """Where several of a customer's ids have a row, that of the published one counts."""
    if not warehouse.config.source.links_customers:
        return rows
    published = published_customers(warehouse, rows["client_id"])
    rows = rows.with_columns(published).sort(published != rows["client_id"], maintain_order=True)
    return rows.unique(
        [name for name in ("client_id", "known_at") if name in rows.columns], keep="first", maintain_order=True
    )


def _is_among(ids: list[str]) -> pl.Expr:
    return pl.col("client_id").cast(pl.String).is_in(ids)


def _customers(connection: duckdb.DuckDBPyConnection, file: str, table: ClientTable, names: list[str]) -> pl.DataFrame:
    columns = ["client_id", *(f"{identifier('other:' + name)} as {identifier(name)}" for name in names)]
    if "timestamp" in table.columns():
        known_at = render_text(_KNOWN_AT)
        undated = (
            f"select source_row, source.timestamp from source where {known_at} is null and source.timestamp is not null"
        )
        for row, written in connection.sql(f"{undated} order by all limit 1").fetchall():
            raise UbpError(f"{file}, row {row}: {written!r} is not a date.")
        columns.append(f"{known_at} as known_at")
    return connection.sql(f"select {', '.join(columns)} from source").pl()


def _features(connection: duckdb.DuckDBPyConnection, file: str, table: FeatureTable, names: list[str]) -> pl.DataFrame:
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
def _open_whole(
    warehouse: Warehouse, piece: Piece, table: Table, other_columns: bool = False
) -> Iterator[tuple[duckdb.DuckDBPyConnection, list[str]]]:
    """`source`, of a table whose rows have no `rejects` to go to; and the names of its other columns."""
    with warehouse.connect() as connection, open_sheet(connection, piece, table, columns_wanted(table)) as sheet:
        sheet.refuse_broken_lines()
        sql, others = source_sql(sheet, table, warehouse.config.source, other_columns=other_columns)
        connection.sql(f"create temp view source as from ({sql}) where left_out is null")
        if table.leave_out:
            counts = connection.sql(f"select left_out, count(*) from ({sql}) where left_out is not null group by all")
            for reason, rows in counts.fetchall():
                log.info(f"{piece.name}: {rows:,} rows are left out as {reason}.", extra={"is_news": True})
        yield connection, others


def _lookups(warehouse: Warehouse, table: EventTable, folder: Path) -> list[Lookup]:
    wanted = list(dict.fromkeys(columns_wanted(table)))
    return [read_lookup(warehouse, join, wanted, folder / str(number)) for number, join in enumerate(table.join)]


def create_lists(connection: duckdb.DuckDBPyConnection, source: Source, forgotten: list[str]) -> None:
    """The small tables that the staging models look values up in."""
    own = {_event_key(name): EVENT_NAMES.get(_event_key(to), to.lower()) for name, to in source.event_names.items()}
    names, as_id = EVENT_NAMES | own, f"try_cast(unnest($1::varchar[]) as {id_type(source)})"
    lists = {"not_product": source.not_products, "adjustment": source.adjustments, "discount": source.discounts}
    kinds = {
        product.lower(): kind
        for kind, listed in lists.items()
        for product in (*(listed or []), *respell(listed or [], source.product_ids))
    }
    for table, columns, *values in [
        ("event_names", "unnest($1) as name, unnest($2) as event_type", list(names), list(names.values())),
        ("forgotten", f"{as_id} as client_id", respell(forgotten, source.client_ids)),
        ("forgotten_mentions", "$1::varchar as pattern", mention_pattern(forgotten) if forgotten else None),
        ("anonymous", f"{as_id} as client_id", respell(source.anonymous_ids or [], source.client_ids)),
        ("other_lines", "unnest($1::varchar[]) as product, unnest($2::varchar[]) as kind", [*kinds], [*kinds.values()]),
    ]:
        connection.execute(f"create temp table {table} as select {columns}", values)


def _event_key(name: str) -> str:
    """As `stg_events.sql` spells a name to look it up."""
    return re.sub(r"[\s_.-]", "", name.lower())
