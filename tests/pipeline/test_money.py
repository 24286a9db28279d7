"""Discounts, refunds, units and rows that are not lines: the revenue is the shop's own, or there is one question."""

import json
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from exports import (
    IS_FIRST,
    ITEMS,
    LINES,
    ORDER,
    ORDER_TOTAL,
    ORDERS,
    ROW,
    TOTAL,
    TRUTH,
    configure,
    every,
    export,
    initialised,
    nested,
    rewrite,
    stacked,
)
from support import LINES_MAPPING, accounted, built, busy_shop, figures_of, ubp, validated

MONEY = TRUTH["revenue"]
SHARE = (pl.col("order_id") + pl.col("price").cast(int)).mod(5).replace_strict({0: 0.2, 1: 0.1}, default=0)  # of a line
ORDER_SHARE = pl.when(every(3)).then(0.2).when(every(7)).then(0.1).otherwise(0)
LATER = pl.col("ordered_at") + timedelta(minutes=20)
HEADS = LINES.group_by(ORDER, maintain_order=True).agg(total=TOTAL.sum())
FIRSTS = LINES.filter(IS_FIRST)


def worth(amount, rows=LINES):
    return rows.select(amount.sum()).item()


def first(value):
    return pl.when(IS_FIRST).then(value)


def line(rows, sku, name, price, quantity=1, **more):
    return rows.with_columns(sku=pl.lit(sku), product_name=pl.lit(name), price=price, quantity=quantity, **more)


def calls(refund):
    """A web log, in which every fourth order is refunded."""

    def call(event, order, **fields):
        return {"userId": order["customer_id"], "timestamp": order["ordered_at"], "event": event, "properties": fields}

    def both(order):
        total = sum(item["price"] * item["quantity"] for item in order["items"])
        made = [call("Order Completed", order, order_id=order["order_id"], total=total, products=order["items"])]
        back = [call("Order Refunded", order, order_id=order["order_id"], **each) for each in refund(order, total)]
        return made + back * (order["order_id"] % 4 == 0)

    return [each for pair in nested(both) for each in pair]


LINE_OFF, ORDER_OFF = worth(TOTAL * SHARE), worth(TOTAL * ORDER_SHARE)
FOURTHS, FOURTHS_HEADS = worth(TOTAL, LINES.filter(every(4))), HEADS.filter(every(4))
PAID = ORDER_TOTAL * (1 - ORDER_SHARE)
# Each has the lines of the whole shop. The number is what comes off their worth.
NET = {
    "a_lines_discount": ({"a.csv": LINES.with_columns(discount=TOTAL * SHARE)}, LINE_OFF),
    "a_negative_discount": ({"a.csv": LINES.with_columns(Rabatt=-TOTAL * SHARE)}, LINE_OFF),
    "a_units_discount": ({"a.csv": LINES.with_columns(discount=pl.col("price") * SHARE)}, LINE_OFF),
    "a_percentage": ({"a.csv": LINES.with_columns((SHARE * 100).alias("Disc. %"))}, LINE_OFF),
    "a_percent_sign": ({"a.csv": LINES.with_columns(discount=pl.format("{}%", SHARE * 100))}, LINE_OFF),
    "a_fraction": ({"a.csv": LINES.with_columns(discount=SHARE)}, LINE_OFF),
    "both_of_them": (
        {"a.csv": LINES.with_columns(discount_percent=SHARE * 100, discount_amount=TOTAL * SHARE)},
        LINE_OFF,
    ),
    "one_that_the_amount_has": (
        {"a.csv": LINES.with_columns(sales=TOTAL * (1 - SHARE), discount=SHARE).drop("price")},
        LINE_OFF,
    ),
    "one_that_the_price_has": (
        {"a.csv": LINES.with_columns(price=pl.col("price") * (1 - SHARE), discount=TOTAL * SHARE)},
        LINE_OFF,
    ),
    "one_that_the_total_tells": (
        {"a.csv": LINES.with_columns(discount=SHARE * 100, total=(TOTAL * (1 - SHARE)).sum().over("order_id"))},
        LINE_OFF,
    ),
    "one_of_any_name": (
        {
            "a.csv": LINES.with_columns(
                alennus=(TOTAL * SHARE).round(2), total=(TOTAL * (1 - SHARE)).sum().over("order_id")
            )
        },
        LINE_OFF,
    ),
    "an_orders_on_each_line": ({"a.csv": LINES.with_columns(discount_amount=ORDER_TOTAL * ORDER_SHARE)}, ORDER_OFF),
    "an_orders_with_postage_and_tax": (
        {
            "orders.csv": HEADS.with_columns(
                subtotal="total",
                total=pl.col("total") * (1 - ORDER_SHARE) * 1.2 + 4.95,
                coupon_amount=pl.col("total") * ORDER_SHARE,
                tax=pl.col("total") * (1 - ORDER_SHARE) * 0.2,
                shipping=4.95,
            ),
            "lines.csv": ITEMS,
        },
        ORDER_OFF,
    ),
    "an_orders_that_sums_its_lines": (
        {
            "a.csv": LINES.with_columns(
                line_discount=TOTAL * SHARE, total_discounts=first((TOTAL * SHARE).sum().over("order_id"))
            )
        },
        LINE_OFF,
    ),
    "a_total_with_postage_that_no_column_has": ({"a.csv": LINES.with_columns(total=ORDER_TOTAL * 1.2 + 4.95)}, 0),
    "only_the_orders_total": ({"a.csv": LINES.with_columns(total=ORDER_TOTAL).drop("price")}, 0),
    "a_refund_column": (
        {"a.csv": LINES.with_columns(refunded_amount=first(pl.when(every(4)).then(ORDER_TOTAL / 2).otherwise(0)))},
        FOURTHS / 2,
    ),
    "a_refunded_quantity": (
        {"a.csv": LINES.with_columns(qty_refunded=pl.when(every(4)).then("quantity").otherwise(0))},
        FOURTHS,
    ),
    "a_refund_with_only_its_order": ({"a.jsonl": calls(lambda order, total: [{}])}, FOURTHS),
    "a_refund_with_an_amount": ({"a.jsonl": calls(lambda order, total: [{"amount": total / 2}])}, FOURTHS / 2),
    "a_refund_that_is_sent_twice": ({"a.jsonl": calls(lambda order, total: [{"total": total}] * 2)}, FOURTHS),
    "a_refund_of_unpriced_products": (
        {"a.jsonl": calls(lambda order, total: [{"products": [{"sku": order["items"][0]["sku"], "quantity": 1}]}])},
        worth(pl.col("price"), FIRSTS.filter(every(4))),
    ),
    "a_table_of_refunds_and_a_column": (
        {
            "orders.csv": LINES.with_columns(refunded=first(pl.when(every(4)).then(ORDER_TOTAL / 2))),
            "refunds.csv": FOURTHS_HEADS.select("order_id", refunded_at=LATER, amount=pl.col("total") / 2),
        },
        FOURTHS / 2,
    ),
    "refunds_of_which_some_were_denied": (
        {
            "orders.csv": LINES,
            "refunds.csv": HEADS.filter(every(2)).select(
                "order_id",
                date=LATER,
                refund_amount="total",
                status=pl.when(every(4)).then(pl.lit("succeeded")).otherwise(pl.lit("denied")),
            ),
        },
        FOURTHS,
    ),
    "a_refund_on_a_manual_line": (
        {
            "a.csv": stacked(
                LINES,
                line(FOURTHS_HEADS, "M", "Manual", "total", -1, order_id=pl.col("order_id") + 9_000).drop("total"),
            )
        },
        FOURTHS,
    ),
    "a_coupon_line": ({"a.csv": stacked(LINES, line(FIRSTS.filter(every(4)), "X9", "Spring", -1))}, 60),
    "a_coupon_line_with_a_positive_price": (
        {"a.csv": stacked(LINES, line(FIRSTS.filter(every(4)), "X9", "Discount", 1))},
        60,
    ),
    "a_refund_line_with_a_positive_price": (
        {"a.csv": stacked(LINES, line(FIRSTS.filter(every(4)), "R", "Refund", 1))},
        60,
    ),
    "a_refund_that_the_lines_have_already": (
        {"a.csv": LINES.with_columns(refund=first(every(4) * 2.5), subtotal=first(ORDER_TOTAL + every(4) * 2.5))},
        0,
    ),
    "prices_with_and_without_tax": (
        {"a.csv": LINES.select(pl.exclude("price"), price_inc_tax=pl.col("price") * 1.2, price_ex_tax="price")},
        0,
    ),
    "amounts_with_and_without_tax": (
        {"a.csv": LINES.with_columns(line_total=TOTAL * 1.2, vat=TOTAL * 0.2, net_amount=TOTAL).drop("price")},
        0,
    ),
    "an_amount_with_tax_and_postage": (
        {
            "a.csv": LINES.with_columns(
                gross=TOTAL * 1.2 + (ROW % 3) * 2.5, tax=TOTAL * 0.2, shipping=(ROW % 3) * 2.5
            ).drop("price")
        },
        0,
    ),
    "columns_that_only_sound_like_it": (
        {"a.csv": LINES.with_columns(returning_customer=ROW % 2, ship_discount=1.25, storniert=pl.lit("Nein"))},
        0,
    ),
    "a_carriers_line": ({"a.csv": stacked(LINES, line(FIRSTS, "V1", "DHL Paket", 5))}, 0),
    "cents": ({"a.csv": LINES.with_columns(price_cents=(pl.col("price") * 100).cast(int)).drop("price")}, 0),
    "a_payment_services_cents": (
        {"a.csv": LINES.with_columns((pl.col("price") * 100).cast(int), currency=pl.lit("eur"))},
        0,
    ),
    "a_currency_in_three_spellings": (
        {"a.csv": LINES.with_columns(currency=(ROW % 3).replace_strict({0: "Euro", 1: "eur", 2: "978"}))},
        0,
    ),
    "bundles": (
        {
            "a.csv": stacked(
                LINES.with_columns(line_id=ROW + 1),
                LINES.with_columns(line_id=ROW + 1_001, parent_line_id=ROW + 1, sku=pl.lit("PART"), price=1).filter(
                    ROW % 4 == 0
                ),
            )
        },
        0,
    ),
    "bundles_that_only_the_total_tells": (
        {
            "a.csv": stacked(
                LINES.with_columns(total=ORDER_TOTAL, level=pl.lit("A")),
                line(LINES.with_columns(total=ORDER_TOTAL).filter(ROW % 4 == 0), "PART", "Part", 3, level=pl.lit("B")),
            )
        },
        0,
    ),
    "a_summary_row_for_each_order": ({"a.csv": stacked(LINES, HEADS.rename({"total": "price"}))}, 0),
    "a_row_called_total": ({"a.csv": stacked(LINES, line(HEADS, "TOTAL", "Total", "total").drop("total"))}, 0),
    "a_footer": ({"a.csv": pl.concat([LINES, pl.DataFrame({"price": [MONEY]})], how="diagonal")}, 0),
    "earlier_versions": (
        {"a.csv": stacked(LINES.filter(every(5)).with_columns(quantity=9, version=1), LINES.with_columns(version=2))},
        0,
    ),
    "earlier_versions_of_joined_orders": (
        {
            "orders.csv": stacked(
                ORDERS.filter(every(5)).with_columns(status=pl.lit("failed"), updated_at="ordered_at"),
                ORDERS.with_columns(status=pl.lit("paid"), updated_at=LATER),
            ),
            "lines.csv": ITEMS,
        },
        0,
    ),
    "gift_cards_in_the_total": (
        {
            "a.csv": stacked(LINES, line(FIRSTS.filter(every(5)), "G1", "E-Gift Card (25)", 25)).with_columns(
                total=ORDER_TOTAL
            )
        },
        0,
    ),
    "free_gifts": ({"a.csv": stacked(LINES, line(FIRSTS.filter(every(2)), "BAG", "Tote bag", 0))}, 0),
    "kinds_of_line": (
        {
            "a.csv": stacked(
                LINES.with_columns(kind=pl.lit("product")), line(FIRSTS, "D", "DHL", 5, kind=pl.lit("shipping"))
            )
        },
        0,
    ),
}


@pytest.mark.parametrize("shape", NET)
def test_the_revenue_is_net_straight_after_init(shape):
    files, taken_off = NET[shape]
    figures, said = initialised(files)
    assert figures == pytest.approx(TRUTH | {"revenue": MONEY - taken_off}, abs=0.02), said


ASKED = {  # the files, the question, an answer and what then comes off
    "money_or_percent": (
        LINES.filter(TOTAL > 20).with_columns(discount=SHARE * 100),
        'Is that money ("discount"), or a percentage ("discount_percent")?',
        ('"discount" = "?"', '"discount" = "discount_percent"'),
        TOTAL * (1 - SHARE),
    ),
    "unknown_money": (
        LINES.with_columns(alennus=(TOTAL * SHARE).round(2)),
        "alennus looks like money",
        ('"alennus" = "?"', '"alennus" = "discount"'),
        TOTAL * (1 - SHARE),
    ),
    "a_discount_that_no_column_has": (
        LINES.with_columns(total=PAID),
        "total adds up to",
        ('"total" = "?"', '"total" = "order_amount"'),
        TOTAL * (1 - ORDER_SHARE),
    ),
    "whole_numbers": (
        LINES.with_columns((pl.col("price") * 100).cast(int)),
        "in cents",
        ('minor_units = "?"', "minor_units = true"),
        TOTAL / 100,
    ),
    "a_status_in_numbers": (
        LINES.with_columns(status=900),
        "if its status is '900'",
        ('"900" = "?"', '"900" = "purchase"'),
        TOTAL,
    ),
}


@pytest.mark.parametrize("shape", ASKED)
def test_what_is_in_doubt_is_one_question_that_must_be_answered(shape):
    rows, question, answer, amount = ASKED[shape]
    said = ubp("init", *export({"a.csv": rows}), expect=1).err
    assert question in said and Path("ubp.toml").read_text().count('= "?"') == 1
    assert "needs your answer" in ubp("validate", expect=1).err
    rewrite(*answer)
    assert validated()["revenue"] == pytest.approx(worth(amount, rows), abs=0.02)


def test_a_night_whose_lines_do_not_add_up_is_stopped():
    lines = LINES.with_columns(total=first(ORDER_TOTAL))
    assert "240 of the 240 orders that state a total agree" in initialised({"a.csv": lines})[1]
    export({"a.csv": lines.filter(IS_FIRST | ~every(10))})
    said = ubp("validate", expect=1).err
    assert "orders_reconcile failed" in said and "a.csv, row" in said and "its lines come to" in said


def test_a_new_status_is_a_question_and_one_that_is_to_come_is_mapped():
    def exported(status, cancelled_at=None):
        paid = pl.when(every(4)).then(pl.lit(status)).otherwise(pl.lit("paid"))
        at = pl.when(every(5)).then(pl.lit(cancelled_at, pl.String))
        return {
            "a.csv": LINES.with_columns(fulfillment_status=pl.lit("fulfilled"), financial_status=paid, cancelled_at=at)
        }

    assert initialised(exported("paid"))[0] == TRUTH
    export(exported("voided", "2024-05-01"))
    assert validated() == figures_of(LINES.filter(~every(4), ~every(5)))
    export(exported("in limbo"))
    assert "if its status is 'in limbo'" in ubp("validate", expect=1).err


def test_a_status_is_told_by_its_values():
    lines = LINES.with_columns(vaihe=pl.when(every(4)).then(pl.lit("Cancelled")).otherwise(pl.lit("Delivered")))
    assert initialised({"a.csv": lines})[0] == figures_of(LINES.filter(~every(4)))


def test_an_order_that_is_marked_as_refunded_and_has_a_refund_loses_its_worth_once():
    status = pl.when(every(4)).then(pl.lit("refunded")).otherwise(pl.lit("paid"))
    rows = stacked(
        LINES, line(FIRSTS, "X9", "Spring", -1), LINES.filter(every(4)).with_columns(-pl.col("quantity"), LATER)
    )
    figures, said = initialised({"a.csv": rows.with_columns(status=status)})
    assert figures["revenue"] == MONEY - FOURTHS - 180 and "rejected: already_refunded" in said


@pytest.mark.parametrize("names", [("1", "2"), ("Swedish krona", "Danish krone")])
def test_currencies_by_name_or_number_are_not_added_up(names):
    currency = pl.when(every(4)).then(pl.lit(names[0])).otherwise(pl.lit(names[1]))
    assert (
        "several currencies" in ubp("init", *export({"a.csv": LINES.with_columns(id_currency=currency)}), expect=1).err
    )
    configure(f'exchange_rates = {{ "{names[0]}" = 2 }}')
    assert validated()["revenue"] == MONEY + FOURTHS


@pytest.mark.parametrize(("column", "answer"), [("quantity", "blank_quantity = 1"), ("price", "blank_price = 0")])
def test_a_file_that_lacks_what_the_other_has_stops_until_that_is_meant(column, answer):
    files = export({"a.csv": LINES.head(300), "b.csv": LINES.slice(300).drop(column)})
    assert f"b.csv, row 2. Does its table name the right column as {column}?" in ubp("init", *files, expect=1).err
    rewrite('path = "b.csv"', f'path = "b.csv"\n{answer}')
    rest = worth(pl.col("price"), LINES.slice(300)) * (column == "quantity")
    assert validated()["revenue"] == worth(TOTAL, LINES.head(300)) + rest


def test_one_empty_price_is_named():
    assert "do: 1, as in a.csv, row 9" in initialised({"a.csv": LINES.with_columns(pl.when(ROW != 7).then("price"))})[1]


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ("prize = 0", "no column 'prize'"),
        ("price < 0", "write as_number"),
        ("sku ==== 1 1", "is not SQL"),
        ("sku in (from 'a.csv')", "no query in it"),
        ("true) from 'a.csv' where (true", "no query in it"),
    ],
)
def test_a_wrong_condition_is_named(condition, message):
    export({"a.csv": LINES})
    settings = f'[[source.events]]\npath = "a.csv"\n{LINES_MAPPING}leave_out.odd = {json.dumps(condition)}'
    Path("ubp.toml").write_text(settings)
    assert message in ubp("validate", expect=1).err


def test_every_table_can_leave_rows_out():
    export({"a.csv": ITEMS, "orders.csv": ORDERS, "products.csv": LINES.select("sku", "price").unique()})
    settings = f"""
        [[source.events]]
        path = "a.csv"
        order_id = "order_id"
        {LINES_MAPPING}
        leave_out.dear = "as_number(PRICE) > 20"
        join = [{{ path = "orders.csv", on = "order_id", leave_out.staff = "customer_id = 'c7'" }}]
        [source.products]
        path = "products.csv"
        product_id = "sku"
        leave_out.old = "sku != 'P1'"
    """
    build = built(Path.cwd(), settings, "data_quality")
    staff, dear = pl.col("customer_id") == "c7", pl.col("price") > 20
    assert build.record("data_quality").metadata["rejected"] == {"dear": worth(dear & ~staff), "staff": worth(staff)}
    assert build.warehouse.read("stg_products")["product_id"].to_list() == ["P1"]


def test_however_an_order_is_refunded_it_is_worth_what_was_paid_less_the_larger_account_of_that():
    rng = np.random.default_rng(0)
    orders = HEADS.with_columns(
        is_cancelled=rng.random(len(HEADS)) < 0.2,
        **{
            name: pl.col("total") * rng.choice([0, 0, 0.25, 0.5, 1.5], len(HEADS))
            for name in ("off", "column", "one", "two")
        },
    )
    events = pl.concat(orders.select("order_id", at=LATER, amount=name) for name in ("one", "two")).filter(
        pl.col("amount") > 0
    )
    export({"a.csv": LINES.join(orders.drop("customer_id", "ordered_at"), "order_id"), "b.csv": events})
    settings = f"""
        [[source.events]]
        path = "a.csv"
        order_id = "order_id"
        cancelled = "is_cancelled"
        money = {{ off = "order_discount", column = "order_refund" }}
        {LINES_MAPPING}
        [[source.events]]
        path = "b.csv"
        event_type = "return"
        order_id = "order_id"
        timestamp = "at"
        amount = "amount"
        [time]
        as_of = 2024-03-12
    """
    found = built(Path.cwd(), settings, "events").warehouse.read("events").group_by("order_id").agg(pl.sum("amount"))
    net = (pl.col("total") - pl.col("off") - pl.max_horizontal("column", pl.col("one") + pl.col("two"))).clip(0)
    expected = dict(orders.filter(~pl.col("is_cancelled")).select(pl.col("order_id").cast(str), net).rows())
    assert dict(found.cast({"amount": float}).rows()) == pytest.approx(expected, abs=0.001)


def test_a_shop_is_not_told_of_the_days_on_which_it_is_always_shut():
    day = pl.col("ordered_at").dt
    lines = busy_shop(days=420, orders_a_day=3, start=datetime(2023, 1, 1)).with_columns(
        ordered_at=pl.datetime(2023, 1, 1, 12) + pl.duration(days=(pl.col("order_id") - 5000) // 3)
    )
    is_shut = ((day.weekday() == 6) & (day.week() != 50)) | day.strftime("%m-%d").is_in(["01-16", "12-25"])
    said = initialised({"a.csv": lines.filter(~is_shut, day.date() != pl.date(2023, 6, 7))})[1]
    assert "Missing days: 1 have no event, the latest being 2023-06-07." in said


def test_validate_refuses_a_log_that_a_run_would():
    initialised({"a.csv": LINES.head(100)})
    said = accounted()
    assert said.code == 1 and "Too little history" in said.err and "revenue" in said.out
