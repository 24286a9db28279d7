"""A customer's or a product's other ids: reading a table of them, and finding the id that is published."""

import polars as pl

from ubp_platform.config.source import ClientAliases, ProductAliases
from ubp_platform.errors import UbpError
from ubp_platform.sources.ids import respell, respelt
from ubp_platform.sources.mapping import columns_wanted, create_source
from ubp_platform.sources.pieces import pieces_of
from ubp_platform.sources.readers import open_sheet
from ubp_platform.warehouse.engine import Warehouse
from ubp_platform.warehouse.models import render_text

PUBLISHED_IDS = pl.Schema({"alias": pl.String, "client_id": pl.String})
ALIAS_COLUMNS = pl.Schema({"alias": pl.String(), "learned_at": pl.Datetime("us")})
_READING = """
    {% from 'macros/parsing.sql' import local_time %}
    select source_row, source.timestamp, {{ role }}, if(contains(alias, '@'), lower(alias), {{ alias }}) as alias,
        {{ local_time('source.timestamp', 'source.date_order') }} as learned_at
    from source
    where left_out is null and {{ role }} is not null and alias is not null
"""


def read_aliases(warehouse: Warehouse, table: ClientAliases | ProductAliases, forgotten: list[str]) -> pl.DataFrame:
    """`client_id` or `product_id`, `alias` and `learned_at`."""
    source, parts = warehouse.config.source, []
    is_of_customers = isinstance(table, ClientAliases)
    role, rules = ("client_id", source.client_ids) if is_of_customers else ("product_id", source.product_ids)
    for piece in pieces_of(table):
        with warehouse.connect() as connection, open_sheet(connection, piece, table, columns_wanted(table)) as sheet:
            sheet.refuse_broken_lines()
            create_source(sheet, table, source)
            rows = connection.sql(render_text(_READING, role=role, alias=respelt("alias", rules))).pl()
        if len(wrong := rows.filter(pl.col("timestamp").is_not_null(), pl.col("learned_at").is_null())):
            raise UbpError(f"{piece.name}, row {wrong['source_row'][0]}: {wrong['timestamp'][0]!r} is not a date.")
        parts.append(rows.select(role, "alias", "learned_at"))
    nobody = respell([*forgotten, *(source.anonymous_ids or [])], rules) if is_of_customers else []
    return pl.concat(parts).filter(~pl.any_horizontal(pl.col(role, "alias").is_in(nobody))).sort(pl.all())


def published_customers(warehouse: Warehouse, ids: pl.Series) -> pl.Series:
    """Each id, or the one that its customer is published under."""
    if "client_aliases" not in warehouse.models:
        return ids
    return ids.replace(*_pairs(customers_aliases(warehouse.scan("client_aliases"), ids), "client_id"))


def under_todays_ids(warehouse: Warehouse, rows: pl.DataFrame, product_column: str | None) -> pl.DataFrame:
    """Rows of an earlier version, whose customers may since have been merged, and whose products renamed."""
    rows = rows.with_columns(published_customers(warehouse, rows["client_id"]))
    if product_column:
        return rows.with_columns(current_products(warehouse.read("products"), rows[product_column]))
    return rows


def customers_aliases(aliases: pl.LazyFrame, ids: pl.Series) -> pl.DataFrame:
    """`given` and `client_id`, for those of the ids that are a customer's further ones."""
    given = ids.unique().cast(pl.String).to_frame("given").lazy()
    alias = (
        pl.when(pl.first().str.contains("@", literal=True)).then(pl.first().str.to_lowercase()).otherwise(pl.first())
    )
    return given.with_columns(alias=alias).join(aliases, "alias").select("given", "client_id").collect()


def current_products(products: pl.DataFrame, ids: pl.Series) -> pl.Series:
    """Each id, or the one that its product is now sold under."""
    aliases = product_aliases(products).rename({"alias": "given"})
    return ids.replace(*_pairs(aliases, "product_id")) if len(aliases) else ids


def product_aliases(products: pl.DataFrame) -> pl.DataFrame:
    """The table of that name, from `products`, which travels with every model."""
    listed = pl.col("aliases") if "aliases" in products.columns else pl.lit(None, pl.List(pl.String))
    return products.select("product_id", alias=listed).explode("alias").drop_nulls().select("alias", "product_id")


def _pairs(aliases: pl.DataFrame, column: str) -> tuple[pl.Series, pl.Series]:
    return aliases["given"], aliases[column]
