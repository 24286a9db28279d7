"""A shop for the app's tests, with texts that would be code in HTML, in SQL or in a spreadsheet."""

from datetime import date

import polars as pl
from support import LINES_MAPPING, TINY, Shop, busy_shop

from ubp_platform.schema import FINAL

START, END = date(2024, 3, 4), date(2024, 3, 18)
ODD_ID, ODD_NAME, ODD_REGION = "=a/<i>b</i>'?&#%", "<script>alert(1)</script>", "we'st\"; --<u>"
_NUMBER = pl.col("customer_id").str.slice(1).cast(int)
LINES = busy_shop(days=77, orders_a_day=60).with_columns(
    pl.col("customer_id").replace("c1", ODD_ID),
    pl.col("product_name").replace(["Thing 1", "Thing 19"], ODD_NAME),  # the second is in c3's last order
    region=_NUMBER.mod(3).replace_strict({0: "north", 1: "south", 2: ODD_REGION}),
    email=pl.format("person{}@example.com", _NUMBER),
)
SETTINGS = f"""
[source]
currency = "EUR"

[[source.events]]
path = "orders.csv"
attributes = ["region"]
other_client_ids = ["email"]
{LINES_MAPPING}
[tasks.big_order]
target = "max(order_amount) > 60"

[checks]
metric_floors = false  # its orders are random

[marketing]
margin = 0.4
opt_outs = "opt_outs.csv"
"""


def publish(shop, until, lines=LINES):
    lines.filter(pl.col("ordered_at") < until).write_csv(shop.folder / "orders.csv")
    shop.build(refresh=True, time={"as_of": until}, checks={"accept_changes": True}).ensure([FINAL])


def opt_out(shop, *ids):
    pl.DataFrame({"client_id": ["c2", *ids]}).write_csv(shop.folder / "opt_outs.csv")


def create(folder):
    folder.mkdir()
    shop = Shop(folder)
    shop.config.write_text(f"refit = false\n{TINY.read_text()}\n{SETTINGS}")
    opt_out(shop)
    publish(shop, START)
