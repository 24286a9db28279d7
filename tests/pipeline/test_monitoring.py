"""The ledger of what came true, and the nights that must not be published."""

import json
import re
import shutil
from datetime import date

import polars as pl
import pytest
from sklearn.metrics import roc_auc_score
from support import ORDERS_SOURCE, TINY, Shop, as_orders

import ubp_platform
from ubp_platform.schema import FINAL
from ubp_platform.store import ledger
from ubp_platform.store.result_shifts import prediction_shifts, vector_shifts
from ubp_platform.workspace import Workspace

SOURCE = ORDERS_SOURCE + 'quantity = "Qty"\n'
FIRST_AS_OF, NEXT_AS_OF = "2024-04-01", "2024-04-08"
DAY, PRICE = pl.col("Order Date").str.head(10), pl.col("Unit Price")


@pytest.fixture(scope="module")
def orders(log):
    return as_orders(log)


@pytest.fixture(scope="module")
def first_night(orders, published, tmp_path_factory):
    shop = Shop(tmp_path_factory.mktemp("first_night"))
    shop.config.write_text(TINY.read_text() + SOURCE)
    exported(shop, orders.filter(DAY < FIRST_AS_OF)).build().ensure([FINAL])
    shutil.copy(published.workspace / "mlflow.db", shop.workspace)
    return shop


@pytest.fixture
def store(first_night, tmp_path):
    return first_night.copy(tmp_path / "store")


def exported(shop, rows):
    rows.write_parquet(shop.folder / "orders.parquet")
    return shop


def objections(shop, rows):
    build = exported(shop, rows).build(refresh=True)
    build.ensure(["data_changes"])
    return " ".join(verdict.message for verdict in build.verdicts("data_changes").values() if not verdict.passed)


def on_new_days(column, value):
    return lambda rows: rows.with_columns(pl.when(DAY >= FIRST_AS_OF).then(value).otherwise(column).alias(column))


BAD_NIGHTS = {
    "have another price": lambda rows: rows.with_columns(PRICE * 100),
    "have another quantity": lambda rows: rows.with_columns(pl.col("Qty") * 12),
    "client_id that is gone": lambda rows: rows.with_columns(pl.col("Customer ID").str.strip_chars_start("0")),
    "have another product_id": lambda rows: rows.with_columns(pl.col("SKU").str.to_lowercase()),
    "lost past days": lambda rows: rows.filter(~DAY.is_between(pl.lit("2024-02-01"), pl.lit("2024-03-11"))),
    "between 2024-01-15 and 2024-02-09": lambda rows: rows.filter(DAY >= "2024-02-10"),
    "come twice": lambda rows: pl.concat([rows, rows.filter(DAY >= "2024-03-20")]),
    "recent price": on_new_days("Unit Price", PRICE * 100),
    "product's recent price": on_new_days(
        "Unit Price", PRICE * pl.when(pl.int_range(pl.len()) % 5 == 0).then(100).fill_null(1)
    ),
    "recent quantity": on_new_days("Qty", pl.lit(50)),
    "product_id that was seen before": on_new_days("SKU", pl.col("SKU") + "-EU"),
    "client_id that was seen before": on_new_days("Customer ID", "C" + pl.col("Customer ID")),
    "have a price": on_new_days("Unit Price", pl.lit(None)),
}
GOOD_NIGHTS = {
    "a plain week": lambda rows: rows,
    "a rolling window": lambda rows: rows.filter(DAY >= "2024-01-08"),
    "a few cancellations": lambda rows: rows.filter(pl.int_range(pl.len()) % 50 > 0),
    "all at 70% off": on_new_days("Unit Price", PRICE * 0.3),
    "two in three buyers are new": on_new_days(
        "Customer ID",
        pl.col("Customer ID") + pl.when(pl.col("Customer ID").hash() % 3 > 0).then(pl.lit("n")).fill_null(""),
    ),
    "a peak with new customers": lambda rows: pl.concat(
        [rows, rows.filter(DAY >= FIRST_AS_OF).with_columns(pl.col("Customer ID") + "n")]
    ),
}


@pytest.mark.parametrize("cause", BAD_NIGHTS)
def test_a_bad_night_is_stopped_with_its_cause(store, orders, cause):
    assert cause in objections(store, BAD_NIGHTS[cause](orders.filter(DAY < NEXT_AS_OF)))


@pytest.mark.parametrize("night", GOOD_NIGHTS)
def test_a_good_night_passes(store, orders, night):
    assert not objections(store, GOOD_NIGHTS[night](orders.filter(DAY < NEXT_AS_OF)))


def test_one_bad_day_is_stopped_among_good_ones_and_when_it_comes_late(store, orders):
    week, bad_day = orders.filter(DAY < NEXT_AS_OF), DAY == "2024-04-03"
    in_cents = week.with_columns(pl.when(bad_day).then(PRICE * 100).otherwise(PRICE))
    assert "of 2024-04-03 are near their product's recent price" in objections(store, in_cents)
    exported(store, week.filter(~bad_day)).build(refresh=True).ensure([FINAL])
    assert "of 2024-04-03 are near their product's recent price" in objections(store, in_cents)


def test_an_order_that_is_dated_ahead_hides_no_later_night_from_the_checks(store, orders):
    ahead = orders.head(10).with_columns(pl.lit("2024-04-05 10:00:00").alias("Order Date"), pl.first("Customer ID"))
    exported(store, pl.concat([orders.filter(DAY < "2024-04-02"), ahead])).build(refresh=True).ensure([FINAL])
    assert store.json("manifest")["as_of"] == "2024-04-02"
    in_cents = orders.filter(DAY == "2024-04-02").with_columns(PRICE * 100)
    assert "recent price" in objections(store, pl.concat([orders.filter(DAY < "2024-04-02"), in_cents, ahead]))


def test_all_that_is_served_comes_from_the_current_versions_data(store, orders):
    def answers():
        profiles = ubp_platform.open(store.workspace, store.config)
        client = orders["Customer ID"][0]
        found = profiles.predict("spend"), profiles.segments(3).summary, profiles.explain(client).recent_events
        return [rows.to_dicts() for rows in found]

    before = answers()
    exported(store, orders.filter(DAY < NEXT_AS_OF).with_columns(PRICE * 100))
    said = store.ubp("refresh", expect=1).err
    assert "same_history" in said and "price" in said and "--accept-changes" in said
    assert store.json("manifest")["version"] == "000001" and answers() == before

    said = store.ubp("refresh", "--accept-changes").out
    assert re.search("Accepted: .* price", said) and "changes accepted" in store.ubp("versions").out
    assert sum(row["value"] for row in answers()[0]) > 30 * sum(row["value"] for row in before[0])
    assert not objections(store, orders.with_columns(PRICE * 100))  # the next night needs no flag
    store.ubp("rollback")
    assert answers() == before


def test_a_row_from_the_future_is_rejected_and_moves_no_date(store, orders):
    rows = orders.filter(DAY < NEXT_AS_OF)
    build = exported(
        store, pl.concat([rows, rows.tail(1).with_columns(pl.lit("2024-06-01 10:00:00").alias("Order Date"))])
    ).build(refresh=True)
    build.ensure(["data_quality"])
    assert str(build.warehouse.timeline.as_of) == NEXT_AS_OF
    assert build.warehouse.read("rejects")["reason"].to_list() == ["stray_date"]


def test_vectors_or_predictions_that_jump_are_noticed(store, orders):
    build = exported(store, orders.filter(DAY < NEXT_AS_OF)).build(refresh=True)
    build.ensure(["result_changes"])
    old, today = build.run.published, build.warehouse
    assert not vector_shifts(old, today) + prediction_shifts(old, today)
    jumped = {
        "stacked_embedding": today.read("stacked_embedding").with_columns(pl.col("client_id").reverse()),
        "churn_predictions": today.read("churn_predictions").with_columns(probability=0.999),
    }
    assert "vectors have jumped" in vector_shifts(old, today.replacing(jumped))[0]
    assert "churn expects" in prediction_shifts(old, today.replacing(jumped))[0]


def test_the_ledger_scores_what_was_published_once_its_horizon_has_passed(store, orders):
    churn = ubp_platform.open(store.workspace, store.config).predict("churn")
    exported(store, orders.filter(DAY < NEXT_AS_OF)).build(refresh=True).ensure([FINAL])
    assert store.ubp("monitor", "--json").out == "[]\n" and "Nothing is scored yet" in store.ubp("monitor").out

    with_a_hole = orders.filter(~DAY.is_between(pl.lit("2024-04-09"), pl.lit("2024-04-11")))
    exported(store, with_a_hole).build(refresh=True).ensure([FINAL])
    ubp_platform.open(store.workspace, store.config).create_campaign("a", churn, start=date(2024, 4, 8))
    assert "no event on 2024-04-09, 2024-04-10, 2024-04-11." in store.ubp("campaign", "report", "a").out

    exported(store, orders).build(refresh=True, publish={"keep_versions": 1}).ensure([FINAL])  # it is scored again
    rows = {row["task"]: row for row in json.loads(store.ubp("monitor", "--json").out)}
    assert {row["as_of"] for row in rows.values()} == {FIRST_AS_OF} and len(rows) == 3
    bought = churn["client_id"].is_in(orders.filter(DAY >= FIRST_AS_OF)["Customer ID"].implode())
    assert rows["churn"]["auroc"] == pytest.approx(roc_auc_score(~bought, churn["probability"]), abs=1e-3)
    assert rows["churn"]["expected"] == pytest.approx((1 - churn["probability"]).sum(), abs=0.1)
    assert rows["churn"]["actual"] == bought.sum() and rows["churn"]["baseline_auroc"] > 0.7
    assert f"{rows['churn']['auroc']:.4f}" in store.ubp("monitor").out
    page = (store.current / "report.html").read_text()
    assert f"<td>{rows['churn']['auroc']:.3f}</td>" in page and "In what has since come true" in page.split("<h2")[0]

    store.ubp("forget", client := churn["client_id"][0])
    for file in (store.workspace / "published").rglob("*.parquet"):
        assert client not in pl.read_parquet(file).get_column("client_id", default=pl.Series([""])), file
    assert len(ubp_platform.open(store.workspace, store.config).predict("spend")) > 100

    store.build(refresh=True, publish={"keep_ledger_days": 1}).ensure([FINAL])
    assert [name for name in ledger.entries(Workspace(store.workspace)) if "forecast" not in name] == [
        NEXT_AS_OF,
        "2024-04-15",
    ]
    assert len(json.loads(store.ubp("monitor", "--json").out)) == 3
