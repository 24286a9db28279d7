"""The small files that commands take: lists of ids, and labels."""

import re
from pathlib import Path

import polars as pl

from ubp_platform.config.source import EventTable, Source, Table
from ubp_platform.config.tasks import Challenger
from ubp_platform.errors import UbpError
from ubp_platform.sources.column_names import HEADER_WORDS, named_as
from ubp_platform.sources.layouts import layout
from ubp_platform.sources.mapping import create_source
from ubp_platform.sources.pieces import pieces_of
from ubp_platform.sources.readers import file_format, open_sheet
from ubp_platform.sources.readers.sheet import plain_name
from ubp_platform.warehouse.engine import connect
from ubp_platform.warehouse.models import identifier, render_text

TRUTH = dict.fromkeys(["1", "1.0", "true", "t", "yes", "y"], 1.0) | dict.fromkeys(
    ["0", "0.0", "false", "f", "no", "n"], 0.0
)
_DATED = {"client_id": "client_id", "timestamp": "as_of"}
_ARM_COLUMNS = {  # the surest names come first
    "name": ["arm", "offer|treatment|variant|variation", r"\w*(arm|group|cell|segment|offer|variant|treatment)(name)?"],
    "timestamp": ["date|start|asof", r"\w*(date|start|sent|mailed|assigned|time|timestamp|day)(at|on)?"],
}
_STOCK_LEVEL = (
    r"(is)?(in)?(stock(level|count)?|inventory|available|availability|onhand|(stock)?(quantity|qty|units)\w*)"
)


def read_ids(table: Table, role: str) -> list[str]:
    return read_list(table, role)[role].to_list()


def read_in_stock(table: Table) -> list[str]:
    """The listed products, less those that a column such as `stock` or `quantity` says are sold out."""
    ids, rows = [], read_list(table, "product_id")
    column = next((name for name in rows.columns if re.fullmatch(_STOCK_LEVEL, plain_name(name))), None)
    for product, level in rows.select(
        "product_id", pl.nth(rows.columns.index(column)).fill_null("0") if column else pl.lit("yes")
    ).rows():
        number = TRUTH.get(level.lower(), level.replace(",", "."))
        if not re.fullmatch(r"-?\d[\d.]*", str(number)):
            raise UbpError(f"{table.path}: the stock of {product} is {level!r}. It must be a number, or yes or no.")
        if re.match(r"[0.]*[1-9]", str(number)):
            ids.append(product)
    return ids


def read_list(table: Table, role: str) -> pl.DataFrame:
    """As text: the column `client_id` or `product_id`, by any usual name, and the others. Or ids, one to a line."""
    parts = [pl.DataFrame(schema={role: pl.String})]
    for piece in pieces_of(table):
        with connect() as connection, open_sheet(connection, piece, table, [role, *HEADER_WORDS]) as sheet:
            if not (names := sheet.names):
                continue
            named = [name for name in names if plain_name(name) == plain_name(role)] or named_as(role, names)
            named = named or [name for name in names if plain_name(name) == "id"]
            if len(named) != 1 and len(names) > 1:
                raise UbpError(
                    f"{piece.name} needs one column named {role}. Its columns are {', '.join(map(repr, names[:30]))}."
                )
            sheet.refuse_broken_lines()
            cells = dict(zip(names, sheet.texts.values(), strict=True))
            cells = {role: cells.pop((named or names)[0])} | {name: cell for name, cell in cells.items() if name}
            rows = connection.sql(f"select {', '.join(cells.values())} from file_rows order by source_row").fetchall()
            header = [] if named or file_format(piece.name) == "parquet" else [(names[0],)]  # a bare list has none
            parts.append(pl.DataFrame(header + rows, dict.fromkeys(cells, pl.String), orient="row"))
    return pl.concat(parts, how="diagonal").drop_nulls(role)


def read_labels(table: Table, source: Source) -> pl.DataFrame:
    """`client_id` and `label` as text, `number` where the label is one, and `cutoff`: the day of `as_of`."""
    rows = _dated_rows(table, source, _DATED | {"amount": "label"}, needs_label=True)
    labels = rows.drop("name").rename({"as_of": "cutoff"}).unique()
    if labels.is_empty() or labels.select("client_id", "cutoff").is_duplicated().any():
        raise UbpError(f"{table.path} must have labels, and only one for each customer and date.")
    return labels


def label_values(labels: pl.DataFrame, kind: str) -> pl.Series:
    """As numbers, or as they are written if they are classes."""
    if kind == "multiclass":
        return labels["label"]
    truth = labels["label"].str.to_lowercase().replace_strict(TRUTH, default=None, return_dtype=pl.Float64)
    if (values := truth if kind == "binary" else labels["number"]).has_nulls():
        raise UbpError(f"The task is {kind}, but has the label {labels['label'].filter(values.is_null())[0]!r}.")
    return values


def read_scores(table: Challenger, source: Source) -> pl.DataFrame:
    """`client_id` as text, `as_of`, `label` and `score`. A customer with a blank score has none."""
    columns = {"client_id": table.client_id, "timestamp": table.timestamp, "amount": table.score}
    rows = _dated_rows(table, source, columns | ({"name": table.label_column} if table.label_column else {}))
    if len(wrong := rows.filter(pl.col("label").is_not_null(), pl.col("number").is_null())):
        raise UbpError(f"{table.label} has the score {wrong['label'][0]!r}, which is not a number.")
    score = pl.col("number") * (-1 if table.lower_is_likelier else 1)
    rows = rows.select("client_id", "as_of", label="name", score=score).filter(pl.col("score").is_finite()).unique()
    if rows.is_empty() or rows.drop("score").is_duplicated().any():
        raise UbpError(f"{table.label} must have scores, and only one for each customer and date, or label.")
    return rows


def read_arms(table: Table, source: Source) -> pl.DataFrame:
    """`client_id` as text, `arm` and `start`, from columns of any usual names."""
    with connect() as connection, open_sheet(connection, next(iter(pieces_of(table))), table, HEADER_WORDS) as sheet:
        names = [name for name in sheet.names if name]
    columns = {"client_id": named_as("client_id", names) or [name for name in names if plain_name(name) == "id"]}
    for role, patterns in _ARM_COLUMNS.items():
        matches = ([name for name in names if re.fullmatch(each, plain_name(name))] for each in patterns)
        columns[role] = next(filter(None, matches), [])
    if any(len(each) != 1 for each in columns.values()):
        raise UbpError(
            f"{table.label} needs one column each named client_id, arm and date. Its columns are "
            f"{', '.join(map(repr, names[:30]))}."
        )
    rows = _dated_rows(table, source, {role: name for role, [name] in columns.items()}, needs_date=False)
    return rows.select("client_id", arm="name", start="as_of")


def read_dated_ids(table: Table, source: Source) -> pl.DataFrame:
    """`client_id` as text and `as_of` as a day, in the file's order."""
    return _dated_rows(table, source, _DATED).select("client_id", "as_of")


def read_dialogue(file: Path) -> list[tuple[str | None, str | None]]:
    """The columns `speaker` and `text`, in the file's order."""
    table, names, turns = Table(path=file), ("speaker", "text"), []
    for piece in pieces_of(table):
        with connect() as connection, open_sheet(connection, piece, table, names) as sheet:
            if sheet.names:
                sheet.refuse_broken_lines()
                if not all(map(sheet.matches, names)):
                    raise UbpError(f"{piece.name} must be one dialogue, with columns named speaker and text.")
                cells = ", ".join(sheet.texts[sheet.matches(name)[0]] for name in names)
                turns += connection.sql(f"select {cells} from {sheet.view} order by source_row").fetchall()
    return [turn for turn in turns if any(turn)]


def read_like_the_source(file: Path, source: Source) -> pl.DataFrame:
    """A file's own columns, where it is written as the source's events are."""
    like = layout(source).events[0]
    table, parts = Table(path=file, encoding=like.encoding), []
    for piece in pieces_of(table):
        with connect() as connection, open_sheet(connection, piece, table, like.columns().values()) as sheet:
            sheet.refuse_broken_lines()
            cells = [
                f"{cell} as {identifier(name)}" for cell, name in zip(sheet.types, sheet.names, strict=True) if name
            ]
            parts.append(
                connection.sql(
                    f"select {', '.join(cells or ['source_row'])} from {sheet.view} order by source_row"
                ).pl()
            )
    return pl.concat(parts, how="diagonal_relaxed")


def _dated_rows(
    table: Table, source: Source, columns: dict[str, str], needs_label: bool = False, needs_date: bool = True
) -> pl.DataFrame:
    """`columns` map it as if it were a table of events, whose amount is its label."""
    mapped = EventTable.model_validate(table.model_dump(include=set(Table.model_fields)) | columns)
    as_text = Source(client_ids=source.client_ids, timezone=source.timezone)  # even where the log's ids are numbers
    sql = render_text("""
        {% from 'macros/parsing.sql' import local_time, number %}
        select source_row, client_id, source.timestamp is not null as is_dated,
            ({{ local_time('source.timestamp', 'source.date_order') }})::date as as_of,
            amount as label, name, coalesce(
                try_cast(if(source.decimal = '.', amount, replace(replace(amount, '.', ''), ',', '.')) as double),
                ({{ number('source.amount', 'source.decimal') }})::double
            ) as number
        from source where left_out is null order by source_row
    """)
    parts, needed = [], ["client_id", *["label"] * needs_label]
    for piece in pieces_of(table):
        with connect(source.timezone) as connection, open_sheet(connection, piece, mapped, columns.values()) as sheet:
            create_source(sheet, mapped, as_text)
            parts.append(connection.sql(sql).pl())
        lacks_date = pl.col("as_of").is_null() & (pl.col("is_dated") | needs_date)
        if len(wrong := parts[-1].filter(lacks_date | pl.any_horizontal(pl.col(needed).is_null()))):
            dated = f"a date as {columns['timestamp']}"
            needs = f"a client_id, {dated}, and a label" if needs_label else f"a client_id, and {dated}"
            raise UbpError(f"{piece.name}, row {wrong['source_row'][0]}: it needs {needs}.")
    return pl.concat(parts).drop("source_row", "is_dated")
