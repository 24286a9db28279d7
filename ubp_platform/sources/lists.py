"""The small files that commands take: lists of ids, and labels."""

import polars as pl

from ubp_platform.config import EventTable, Table
from ubp_platform.errors import UbpError
from ubp_platform.sources.mapping import as_text, cell_types, open_source
from ubp_platform.sources.readers import find_files, open_rows, plain_name
from ubp_platform.sources.recognition import HEADER_WORDS, names_role
from ubp_platform.warehouse.engine import Warehouse, connect
from ubp_platform.warehouse.models import render_text


def read_ids(table: Table, role: str) -> list[str]:
    """A file's `client_id` or `product_id` column, by any usual name; or a bare list, one id to a line."""
    ids = []
    for file in find_files(table.path):
        with connect() as connection, open_rows(connection, file, table, [role, *HEADER_WORDS]) as names:
            named = [index for index, name in enumerate(names) if names_role(name, role) or plain_name(name) == "id"]
            named = [index for index in named if plain_name(names[index]) == plain_name(role)] or named
            if len(named) != 1 and len(names) > 1:
                raise UbpError(
                    f"{file} needs one column named {role}. Its columns are {', '.join(map(repr, names[:30]))}."
                )
            if names:
                cell = list(cell_types(connection).items())[named[0] if named else 0]
                rows = connection.sql(
                    f"select {as_text(*cell)}, source_row, broken_line from file_rows order by 2"
                ).fetchall()
                if broken := [row for row in rows if row[2] is not None]:
                    raise UbpError(f"{file}, line {broken[0][1]}: its cells do not match the header: {broken[0][2]!r}")
                has_header = named or file.suffix == ".parquet"
                ids += ([] if has_header else names) + [row[0] for row in rows if row[0] is not None]
    return ids


def read_labels(warehouse: Warehouse, table: Table) -> pl.DataFrame:
    """`client_id` and `label` as text, `number` where the label is one, and `cutoff`: the day of `as_of`."""
    mapped = EventTable(**table.model_dump(), client_id="client_id", timestamp="as_of", amount="label")
    sql = render_text("""
        {% from 'macros/parsing.sql' import local_time, number %}
        select source_row, client_id, ({{ local_time('source.timestamp', 'source.date_order') }})::date as cutoff,
            amount as label, ({{ number('source.amount', 'source.decimal') }})::double as number
        from source order by source_row
    """)
    parts = []
    for file in find_files(table.path):
        with warehouse.connect() as connection, open_source(connection, file, mapped, "varchar"):
            rows = connection.sql(sql).pl()
        if len(wrong := rows.filter(pl.any_horizontal(pl.col("client_id", "cutoff", "label").is_null()))):
            raise UbpError(f"{file}, row {wrong['source_row'][0]}: it needs a client_id, a date as as_of, and a label.")
        parts.append(rows.drop("source_row"))
    labels = pl.concat(parts).unique()
    if labels.is_empty() or labels.select("client_id", "cutoff").is_duplicated().any():
        raise UbpError(f"{table.path} must have labels, and only one for each client and date.")
    return labels
