"""Random events in the numbers, skews and formats of the challenge's log. They serve for time and memory only."""

from pathlib import Path

import numpy as np

from ubp_platform.warehouse.engine import connect

CLIENTS, RELEVANT_CLIENTS, PRODUCTS, PAGES = 18_900_000, 1_000_000, 1_200_000, 14_800_000
TEXTS, CATEGORIES, DAYS = 50_000, 6_900, 141
# For each table: its rows, the share of them that are relevant clients', and what the event is about.
TABLES = {
    "page_visit": (150_713_186, 0.28, "pick(n, 'page', {pages}, 5) as url"),
    "search_query": (9_571_258, 0.44, "codes(pick(n, 'text', {texts}, 2)) as query"),
    "add_to_cart": (5_235_882, 0.51, "pick(n, 'product', {products}, 2.2) as sku"),
    "remove_from_cart": (1_697_891, 0.67, "pick(n, 'product', {products}, 2.2) as sku"),
    "product_buy": (1_682_296, 0.72, "pick(n, 'product', {products}, 2.2) as sku"),
}
MACROS = """
create macro chance(n, purpose) as hash(hash(n, purpose)) / 2 ^ 64;
create macro pick(n, purpose, among, skew) as floor(among * chance(n, purpose) ^ skew)::bigint;
create macro codes(n) as
    '[' || array_to_string([format('{:3d}', hash(n * 16 + i) % 256) for i in range(16)], ' ') || ']';
create macro scattered(client, among) as client * 1000003 % among;
"""


ORDERS = """
with orders as (
    select
        n,
        if(n < {customers}, n, pick(n, 'customer', {customers}, 1.5)) as customer,
        timestamp '2023-01-01' + to_seconds(pick(n, 'time', 365 * 86400, 1)) as placed
    from range(4 * {customers}) as numbers(n)
),
lines as (
    select *, pick(n * 4 + line, 'product', 20_000, 2.2) as product
    from orders, range(4) as lines(line)
    where line <= pick(n, 'lines', 4, 1)
)
select
    'C' || customer as client_id, placed as timestamp, 'purchase' as event, 'P' || product as item,
    'Aisle ' || product % 60 as category, 1 + product % 40 as price, 'Product ' || product as name,
    'Region ' || pick(customer, 'region', 12, 2) as region
from lines
order by placed
"""


def generate_orders(file: Path, customers: int) -> None:
    """A year of a shop's order lines, about ten for each customer, with prices and a region."""
    with connect() as connection:
        connection.execute(MACROS)
        connection.sql(ORDERS.format(customers=customers)).write_parquet(str(file))


def generate(folder: Path, scale: float) -> None:
    """At scale 1 there are 169M events, and a million of the 19M clients are relevant."""
    clients, relevant, products, pages = (round(scale * n) for n in (CLIENTS, RELEVANT_CLIENTS, PRODUCTS, PAGES))
    queries = {
        "product_properties": f"""
            select n as sku, pick(n, 'category', {CATEGORIES}, 3) as category, pick(n, 'price', 100, 1) as price,
                codes(pick(n, 'name', {TEXTS}, 1)) as name
            from range({products}) as numbers(n)"""
    }
    first = 0
    for name, (rows, relevant_share, subject) in TABLES.items():
        first, numbers = first + rows, f"range({first}, {first + round(scale * rows)})"
        queries[name] = f"""
            select
                scattered(if(
                    chance(n, 'relevant') < {relevant_share},
                    pick(n, 'client', {relevant}, 1.8),
                    {relevant} + pick(n, 'client', {clients - relevant}, 2)
                ), {clients}) as client_id,
                (timestamp '2022-05-23' + to_seconds(5 * pick(n, 'time', {DAYS * 17_280}, 1)))::text as timestamp,
                {subject.format(pages=pages, texts=TEXTS, products=products)}
            from {numbers} as numbers(n)"""
    (folder / "input").mkdir(parents=True, exist_ok=True)
    with connect() as connection:
        connection.execute(MACROS)
        for name, query in queries.items():
            connection.sql(query).write_parquet(str(folder / f"{name}.parquet"), row_group_size=2**20)
        requested = connection.sql(f"select scattered(range, {clients}) as id from range({relevant})")
        np.save(folder / "input/relevant_clients.npy", requested.fetchnumpy()["id"])
