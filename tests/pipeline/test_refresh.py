"""A refresh does only the work that the night's changes call for, and arrives where one from nothing does."""

import shutil
from datetime import UTC, datetime

import polars as pl
import pytest
import torch
from support import LOG_END, PUBLISHED_AS_OF, TINY, Build, Shop, as_orders, built, order_lines, same_vectors

import ubp_platform
from ubp_platform.errors import UbpError
from ubp_platform.files import remove
from ubp_platform.schema import FINAL, PREDICTION_TABLES

SOURCE = """
[[source.events]]
path = "orders"
event_type = "purchase"
client_id = "Customer ID"
timestamp = "Order Date"
product_id = "SKU"
category = "Category"
quantity = "Qty"
price = "Unit Price"
"""
WEEK = pl.col("Order Date").str.to_datetime().dt.week()


def test_late_corrected_and_withdrawn_rows_give_what_a_refresh_from_nothing_does(log, tmp_path):
    shop, orders, folder = Shop(tmp_path), as_orders(log), tmp_path / "orders"
    shop.config.write_text(TINY.read_text() + SOURCE)
    folder.mkdir()
    late = orders.filter(WEEK == 9).head(15)
    new = orders.filter(pl.col("Order Date").str.starts_with(PUBLISHED_AS_OF))
    old = orders.filter(pl.col("Order Date") < PUBLISHED_AS_OF).join(late, late.columns, "anti")
    for (week,), rows in old.group_by(WEEK):
        rows.write_parquet(folder / f"week_{week}.parquet")
    shop.build(refit=False, checks={"metric_floors": False}).ensure([FINAL])
    before, redone = shop.vectors(), shop.build(refresh=True).ensure([FINAL])
    assert "model" in redone and not redone & {"history", "prediction_matrices", "stacked_embedding"}

    pl.concat([new, late, new.head(2).with_columns(pl.lit("a newcomer").alias("Customer ID"))]).write_parquet(
        folder / "night.parquet"
    )
    corrected = pl.when(pl.int_range(pl.len()) < 5).then(7).otherwise("Qty").alias("Qty")
    old.filter(WEEK == 12).with_columns(corrected).write_parquet(folder / "week_12.parquet")
    old.filter(WEEK == 3).slice(4).write_parquet(folder / "week_3.parquet")
    full = Shop(tmp_path / "full")
    shutil.copytree(shop.workspace / "published", full.workspace / "published", symlinks=True)
    full.config = shop.config

    builds = [each.build(refresh=True) for each in (shop, full)]
    for build in builds:
        build.ensure([FINAL])
    assert [build.record("stg_events").metadata["files_cleaned"] for build in builds] == [3, 15]
    assert same_vectors(shop.vectors(), full.vectors()) and shop.vectors().keys() - before.keys() >= {"a newcomer"}
    for table in ("events", "client_days", "aggregated_features", "activity_features", *PREDICTION_TABLES):
        ours, theirs = (build.warehouse.read(table).sort(pl.all()) for build in builds)
        assert ours.equals(theirs), table


def test_events_that_are_carried_over_equal_those_from_nothing_on_any_night(tmp_path, monkeypatch):
    """Each night brings a day, and some bring late rows, a correction, a withdrawn file or an earlier as-of date."""
    monkeypatch.setattr("ubp_platform.warehouse.carried.MIN_BATCH_ROWS", 5)
    lines = order_lines(400).rename({"customer_id": "Customer ID", "ordered_at": "Order Date", "sku": "SKU"})
    lines = lines.select(
        "Customer ID", "Order Date", "SKU", Category=pl.lit("a"), Qty="quantity", **{"Unit Price": "price"}
    )
    day, folder = pl.col("Order Date").dt.ordinal_day(), tmp_path / "orders"
    folder.mkdir()

    def save(name, rows):
        rows.write_parquet(folder / f"{name}.parquet")

    def night(settings=""):
        settings = f"{SOURCE}\n[compute]\nshards = 2\n{settings}"
        carried = built(tmp_path, settings, "event_counts")
        remove(tmp_path / "full")
        full = Build(tmp_path / "full", carried.run.settings)
        full.ensure(["event_counts"])
        for shard in (0, 1):
            assert pl.DataFrame.equals(
                *(each.warehouse.read("events", shard).sort(pl.all()) for each in (carried, full))
            )
        assert carried.record("event_counts").content == full.record("event_counts").content
        rows, days = carried.record("events").metadata, carried.record("event_counts").metadata
        return rows["rows_carried_over"], days["days_carried_over"]

    save("history", history := lines.filter(day <= 100))
    assert night() == (0, 0)
    save("101", first := lines.filter(day == 101))
    assert night() == (len(history), 100)
    save("102", lines.filter(day == 102).vstack(lines.filter(day == 40).head(1).with_columns(SKU=pl.lit("late"))))
    assert night() == (len(history) + len(first), 100)
    save("101", first.with_columns(Qty=pl.col("Qty") + 1))
    assert night() == (len(history), 99)
    (folder / "102.parquet").unlink()
    assert night() == (len(history), 99)
    assert night("[time]\nas_of = 2024-04-05")[0] == 0 and night()[0] < len(history)

    save("103", lines.filter(day == 103))
    max((tmp_path / "workspace/build/events").glob("*.parquet"), key=lambda file: file.stat().st_size).write_text("")
    assert night() == (0, 0)


def test_an_unchanged_refresh_builds_nothing_and_any_change_is_noticed(shop, monkeypatch):
    def built_by_a_refresh():
        return shop.build(refresh=True).ensure([FINAL])

    assert "stg_events" in built_by_a_refresh() and not built_by_a_refresh()  # the files had moved
    (shop.workspace / "build/catalogue/table.parquet").write_text("damaged")
    assert built_by_a_refresh() == {"catalogue"} and shop.json("manifest")["version"] == "000001"
    remove(shop.workspace / "warehouse.duckdb")
    changed = shop.log / "product_buy.parquet"
    (rows := pl.read_parquet(changed.read_bytes()).slice(1)).write_parquet(changed)
    assert f"Source files: 1 new or changed ({len(rows):,} rows), 4 unchanged." in shop.ubp("refresh").err
    assert shop.json("manifest")["version"] == "000002" and (shop.workspace / "warehouse.duckdb").exists()
    monkeypatch.setenv("UBP_CHECKS__MAX_AGE_DAYS", str(10**5))
    monkeypatch.setattr("ubp_platform.history.timeline.now", lambda: datetime(3000, 1, 1, tzinfo=UTC))
    with pytest.raises(UbpError, match="The export is stale"):
        built_by_a_refresh()


def test_threads_give_what_one_does(shop, published, four_cores, monkeypatch):
    monkeypatch.setattr("ubp_platform.history.events._ROWS_PER_CHUNK", 100)
    shutil.rmtree(shop.workspace / "build")
    build = shop.build(refresh=True)
    build.ensure([FINAL])
    assert torch.get_num_threads() == 4 and same_vectors(shop.vectors(), published.vectors(), tolerance=0.01)
    for table in PREDICTION_TABLES:
        ours, theirs = (each.read(table) for each in (build.warehouse, published.build().warehouse))
        assert ours.drop("probability").equals(theirs.drop("probability"))
        assert (ours["probability"] - theirs["probability"]).abs().mean() < 1e-5


def test_a_fault_in_the_reasons_does_not_hold_up_the_vectors(shop, log, monkeypatch):
    shop.export(log, LOG_END)
    with monkeypatch.context() as patched:
        patched.setattr("ubp_platform.tasks.reasons.Reasons.of", lambda *_: 1 / 0)
        shop.build(refresh=True).ensure([FINAL])
    assert shop.json("manifest")["as_of"] == LOG_END and not (shop.current / "explanations.parquet").exists()
    buyer = pl.read_parquet(shop.current / "churn_predictions.parquet")["client_id"][0]
    assert len(ubp_platform.open(shop.workspace).explain(buyer).reasons) > 0
