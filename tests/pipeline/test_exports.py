"""One shop, exported in many shapes. `ubp init` must arrive at the shop's own figures."""

import json
from pathlib import Path

import duckdb
import polars as pl
import pytest
from exports import (
    IS_FIRST,
    ITEMS,
    LINES,
    ORDER,
    ORDERS,
    ROW,
    TOTAL,
    TRUTH,
    configure,
    export,
    initialised,
    nested,
    source,
)
from support import accounted, built, figures_of, ubp, validated

CUSTOMERS = LINES.select("customer_id").unique(maintain_order=True)


def pairs(**values):
    return [{"key": key, "value": {"int_value": None, "string_value": value}} for key, value in values.items()]


SHAPES = {
    "two_tables": {"orders.csv": ORDERS, "order_lines.csv": ITEMS},
    "bare_ids_and_a_catalogue": {
        "orders.csv": ORDERS.rename({"order_id": "id", "ordered_at": "created_at"}),
        "line_items.csv": ITEMS.drop("product_name").with_columns(id=ROW, created_at=pl.date(2025, 1, 1)),
        "products.csv": ITEMS.select("sku", title="product_name").unique(),
        "customers.csv": CUSTOMERS.select(id="customer_id", created_at=pl.date(2023, 5, 1)),
        "payments.csv": ORDERS.with_columns(amount=1),
    },
    "a_customer_row_for_each_order": {
        "orders.csv": ORDERS.with_columns(customer_id=pl.format("k{}", "order_id")),
        "items.parquet": ITEMS.with_columns(pl.col("order_id").cast(pl.Float64)),
        "customers.csv": ORDERS.select(customer_id=pl.format("k{}", "order_id"), customer_unique_id="customer_id"),
    },
    "first_line_only": {"a.csv": LINES.with_columns(pl.when(IS_FIRST).then(pl.col("customer_id", "ordered_at")))},
    "even_the_order_id_on_the_first_line_only": {"a.csv": LINES.with_columns(pl.when(IS_FIRST).then(pl.col(ORDER)))},
    "orders_with_a_list_of_lines": {
        "a.json": nested(
            lambda order: {
                "id": order["order_id"],
                "created_at": order["ordered_at"],
                "customer": {"id": order["customer_id"], "state": "enabled"},
                "total_price": 99,
                "shipping_lines": [{"price": 5, "title": "Post"}, {"price": 1, "title": "Box"}],
                "line_items": [item | {"id": f"{order['order_id']}{item['sku']}"} for item in order["items"]],
            }
        )
    },
    "analytics_events": {
        "a.parquet": pl.DataFrame(
            nested(
                lambda order: {
                    "event_name": "purchase",
                    "event_date": f"{order['ordered_at']:%Y%m%d}",
                    "event_timestamp": int(order["ordered_at"].timestamp() * 1e6),
                    "event_params": pairs(user_id=order["customer_id"], value="99"),
                    "device": {"category": "mobile"},
                    "items": order["items"],
                }
            )
        )
    },
    "json_in_a_cell": {
        "a.csv": pl.DataFrame(nested(lambda order: order | {"items": json.dumps(order["items"])})),
    },
    "a_lines_total_called_price": {"a.csv": LINES.with_columns(price=TOTAL)},
    "a_unit_price_called_amount": {"a.csv": LINES.rename({"price": "amount"})},
    "a_short_month_and_year": {"a.csv": LINES.with_columns(pl.col("ordered_at").dt.strftime("%b-%d-%y"))},
    "several_prices": {"a.csv": LINES.with_columns(list_price=99).rename({"price": "sold_price"}).reverse()},
    "a_lines_transaction": {"a.csv": LINES.select(ROW.alias("transaction_id"), pl.all())},
    "a_lines_own_id": {"a.csv": LINES.with_columns(item_id=ROW)},
    "a_lines_number": {"a.csv": LINES.with_columns(item_no=ROW.over("order_id") + 1)},
    "blank_skus": {"a.csv": LINES.with_columns(pl.when(ROW % 3 > 0, pl.col("sku") != "P3").then("sku"))},
    "guests_with_an_email": {
        "a.csv": LINES.with_columns(
            email=pl.format("{}@example.com", "customer_id"),
            customer_id=pl.when(pl.col("customer_id") < "c3").then(pl.lit("0")).otherwise("customer_id"),
        )
    },
    "letter_case": {
        "a.csv": LINES.with_columns(
            pl.when(pl.col("order_id") % 4 == 0)
            .then(pl.col("customer_id").str.to_uppercase())
            .otherwise("customer_id"),
            pl.when(ROW % 5 == 0).then(pl.col("sku").str.to_lowercase()).otherwise("sku"),
        )
    },
    "zeros_and_floats": {
        "a.csv": LINES.with_columns(
            customer_id=pl.format(
                "{}{}{}",
                pl.when(pl.col("order_id") % 3 == 0).then(pl.lit("00")).otherwise(pl.lit("")),
                pl.col("customer_id").str.replace("c", "1"),
                pl.when(pl.col("order_id") % 4 == 0).then(pl.lit(".0")).otherwise(pl.lit("")),
            )
        )
    },
    "prices_in_the_catalogue": {
        "orders.csv": LINES.drop("price", "product_name"),
        "products.csv": LINES.select("sku", "price", name="product_name").unique(),
    },
    "headers_with_a_path": {
        "a.csv": LINES.with_columns(pl.when(IS_FIRST).then(pl.col(ORDER)))
        .drop("product_name")
        .rename(
            {
                "order_id": "Order Reference",
                "sku": "Lines/Product",
                "quantity": "Lines/Quantity",
                "price": "Lines/Unit Price",
            }
        )
    },
    "headers_in_an_unknown_language": {
        "a.csv": LINES.with_columns(
            pl.format("{}@example.com", "customer_id").alias("customer_id"), pl.col("ordered_at").dt.epoch("s")
        ).rename(
            dict(zip(LINES.columns, ["tilaus", "asiakas", "aika", "tuote", "nimi", "määrä", "hinta"], strict=True))
        )
    },
    "rows_that_have_a_headers_words": {
        "a.csv": LINES.select(
            pl.all().name.replace("_", " "), sale_kind=pl.lit("order"), kind=pl.lit("product"), of=pl.lit("item")
        ).rename(
            {
                "order id": "Order name",
                "customer id": "Buyer",
                "sku": "Variant SKU",
                "quantity": "Qty",
                "price": "Sold for",
            }
        )
    },
    "a_ledgers_account": {
        "a.csv": LINES.with_columns(account_code=200 + ROW % 3).rename({"customer_id": "customer", "order_id": "Num"})
    },
    "headers_with_a_prefix": {"a.csv": LINES.rename({"price": "ti_price", "quantity": "ti_qty"})},
    "two_ids_of_an_order": {  # each is a number that the lines have
        "orders.csv": LINES.group_by(ORDER, maintain_order=True)
        .agg(total=TOTAL.sum())
        .select(
            pl.col("order_id").reverse().alias("order_number"),
            pl.col("order_id").alias("entity_id"),
            pl.exclude("order_id"),
        ),
        "lines.csv": ITEMS,
    },
    "postage": {
        "a.csv": pl.concat(
            [LINES, LINES.filter(IS_FIRST).with_columns(sku=pl.lit("S"), product_name=pl.lit("Shipping fee"))]
        )
    },
}


@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_gives_the_shops_own_figures(shape):
    figures, said = initialised(SHAPES[shape])
    assert figures == TRUTH, said


def test_a_folder_of_tables_is_read_as_the_files_are(tmp_path):
    Path("drop").mkdir()
    export({f"drop/{name}": rows for name, rows in SHAPES["bare_ids_and_a_catalogue"].items()})
    assert "Not used, as neither events, orders, lines, customers nor products: payments.csv" in ubp("init", "drop").out
    assert validated() == TRUTH and source()["clients"]["client_id"] == "id"


def test_orders_that_did_not_stand_are_not_purchases():
    statuses = ["Paid", "wc-cancelled", "VOIDED", "payment failed", "refunded", "partially_refunded", "on hold", "Paid"]
    status = pl.col("order_id").mod(8).replace_strict(dict(enumerate(statuses)))
    cancelled = pl.when(pl.col("order_id") % 8 == 7).then("ordered_at")
    lines = LINES.with_columns(status=pl.when(IS_FIRST).then(status), cancelled_at=pl.when(IS_FIRST).then(cancelled))
    assert "count as purchases: Paid, on hold, partially_refunded." in ubp("init", *export({"a.csv": lines})).out
    assert validated() == figures_of(LINES.filter(pl.col("order_id").mod(8).is_in([0, 5, 6])))
    configure('statuses = { "On Hold" = "cancelled", refunded = "purchase" }')
    assert validated() == figures_of(LINES.filter(pl.col("order_id").mod(8).is_in([0, 4, 5])))


@pytest.mark.parametrize(("nobody", "is_proposed"), [("NA", True), ("0", True), ("Guest", True), ("till-1", False)])
def test_an_id_that_holds_too_many_orders_is_left_out_or_pointed_out(nobody, is_proposed):
    is_guest = pl.col("order_id") % 3 == 0
    lines = LINES.with_columns(customer_id=pl.when(is_guest).then(pl.lit(nobody)).otherwise("customer_id"))
    said = ubp("init", *export({"a.csv": lines})).out
    assert (f"{nobody!r} seems to mean nobody" if is_proposed else f"{nobody!r} holds 33% of all orders") in said
    assert validated() == figures_of(lines.filter(~is_guest) if is_proposed else lines)

    Path("ubp.toml").write_text(Path("ubp.toml").read_text().replace(f'["{nobody}"]', "[]"))
    assert f"{nobody!r} holds 33% of all orders" in accounted().out


def test_a_catalogue_whose_ids_lost_their_zeros_is_matched_or_the_cause_is_named():
    number = pl.col("sku").str.replace("P", "77")
    catalogue = LINES.select(sku=number.cast(pl.Int64), product_group_name=pl.lit("tea")).unique()
    ubp("init", *export({"a.csv": LINES.with_columns(number.str.zfill(8)), "products.parquet": catalogue}))
    products = built(Path.cwd(), Path("ubp.toml").read_text(), "products").warehouse.read("products")
    assert products.select("product_id", "category").row(0) == ("00000770", "tea") and len(products) == 20

    Path("ubp.toml").write_text(Path("ubp.toml").read_text().replace("product_ids.", "# "))
    assert "differ only by leading zeros" in accounted().out
    configure('product_ids.leading_zeros = "keep"')
    assert "has only 0 of the 20 products that were sold" in accounted().out


@pytest.mark.parametrize("by_sign", [False, True])
def test_several_currencies_stop_until_a_rate_or_one_currency_is_given(by_sign):
    in_yen = pl.col("order_id") % 4 == 0
    price = pl.when(in_yen).then(pl.col("price") * 100).otherwise("price")
    code = pl.when(in_yen).then(pl.lit("¥" if by_sign else "jpy")).otherwise(pl.lit("€" if by_sign else "EUR"))
    lines = (
        LINES.with_columns(price=pl.format("{}{}", code, price))
        if by_sign
        else LINES.with_columns(price=price, currency=code)
    )
    assert 'exchange_rates = { "JPY" = RATE }' in ubp("init", *export({"a.csv": lines}), expect=1).err
    assert "several currencies" in ubp("validate", expect=1).err
    configure('currency = "EUR"')
    assert validated() == figures_of(LINES.filter(~in_yen))
    configure("exchange_rates = { JPY = 0.01 }")
    assert validated() == TRUTH


def test_returns_are_events_and_are_netted_from_a_table_of_their_own():
    returns = ITEMS.head(30).with_columns(return_date=pl.date(2024, 2, 1))
    ubp("init", *export(SHAPES["two_tables"] | {"order_returns.csv": returns}))
    assert validated() == TRUTH | {"revenue": TRUTH["revenue"] - figures_of(LINES.head(30))["revenue"]}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"orders.csv": ORDERS.drop("ordered_at"), "lines.csv": ITEMS}, "has no time column"),
        ({"customers.csv": CUSTOMERS.with_columns(created_at=pl.date(2024, 1, 1))}, "sign-ups are not purchases"),
        ({"a.csv": LINES.with_columns(ordered_at=45_000 + ROW)}, "Excel's day numbers"),
        ({"a.csv": LINES.with_columns(pl.col("ordered_at").dt.strftime("%F %T IST"))}, "several zones use"),
        ({"a.csv": LINES.with_columns(event=pl.lit("view"))}, "no purchase"),
        ({"orders.csv": ORDERS.head(100), "lines.csv": ITEMS}, "orders.csv has no order_id 5100"),
    ],
)
def test_init_does_not_pass_what_cannot_run(files, message):
    assert message in ubp("init", *export(files), expect=1).err


def test_a_join_that_would_multiply_lines_and_two_lists_at_once_are_refused():
    ubp("init", *export(SHAPES["two_tables"]))
    pl.concat([ORDERS, ORDERS.head(1).with_columns(customer_id=pl.lit("x"))]).write_csv("orders.csv")
    assert "several different rows for the order_id '5000'" in ubp("validate", expect=1).err

    ubp("init", "--force", *export(SHAPES["orders_with_a_list_of_lines"]))
    settings = Path("ubp.toml").read_text()
    Path("ubp.toml").write_text(settings.replace("line_items[].price", "shipping_lines[].price"))
    assert "the items of one list only" in ubp("validate", expect=1).err
    Path("ubp.toml").write_text(settings.replace("[].price", "[].prize"))
    assert "'line_items[].prize', which is set as price, is empty" in accounted().out


def test_a_flag_on_some_lines_is_not_the_whole_orders():
    ubp("init", *export({"a.csv": LINES.with_columns(is_void=pl.when(ROW % 7 == 0).then(1))}))
    assert validated() == figures_of(LINES.filter(ROW % 7 > 0))


@pytest.mark.parametrize(
    ("column", "sale", "back"), [("is_return", "False", "True"), ("Belegart", "Rechnung", "Gutschrift")]
)
def test_a_column_may_mark_the_returns(column, sale, back):
    parts = [rows.with_columns(pl.lit(mark).alias(column)) for rows, mark in ((LINES, sale), (LINES.head(30), back))]
    ubp("init", *export({"a.csv": pl.concat(parts)}))
    assert validated() == TRUTH | {"revenue": TRUTH["revenue"] - figures_of(LINES.head(30))["revenue"]}


def test_a_lines_total_is_told_with_no_product():
    ubp("init", *export({"a.csv": LINES.drop("sku", "product_name").with_columns(price=TOTAL)}))
    assert validated()["revenue"] == TRUTH["revenue"]


def test_an_order_is_a_basket():
    rows = ["1,a,2024-03-01 09:00:00,X", "1,a,2024-03-01 09:00:05,Y", "2,a,2024-03-02,X", "3,a,2024-03-02,Y"]
    Path("a.csv").write_text("\n".join(["order_id,customer_id,date,sku", *rows]))
    ubp("init", "a.csv")
    history = built(Path.cwd(), Path("ubp.toml").read_text(), "history").run.cache.folder("history")
    assert memoryview((history / "basket_start.bin").read_bytes()).cast("q").tolist() == [0, 2, 3, 4]


def test_a_line_is_not_given_to_another_customers_order_of_the_same_number():
    rows = ["1,a,2024-03-01,X", "1,,,Y", "1,,2024-03-02,Z", "1,b,2024-03-03,X", "1,,,W"]
    Path("a.csv").write_text("\n".join(["receipt,customer_id,date,sku", *rows]))
    mapping = 'path = "a.csv"\norder_id = "receipt"\nclient_id = "customer_id"\ntimestamp = "date"\nproduct_id = "sku"'
    Path("ubp.toml").write_text(f"[[source.events]]\n{mapping}")
    validated()
    with duckdb.connect("workspace/warehouse.duckdb") as database:
        bought = database.sql("select client_id || product_id from events order by all").fetchall()
    assert bought == [("aX",), ("aY",), ("bW",), ("bX",)]
