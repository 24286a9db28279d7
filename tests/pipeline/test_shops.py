"""Whole runs on kinds of shop that are unlike the usual one."""

from datetime import date, timedelta
from pathlib import Path

import numpy as np
import polars as pl
from support import TINY, Shop, ubp

from ubp_platform.schema import FINAL

START = date(2024, 1, 1)


def shop_of(orders):
    """`orders` are a customer, a day's number and a product."""
    rows = [(f"c{customer}", START + timedelta(int(day)), f"p{product}") for customer, day, product in orders]
    pl.DataFrame(rows, ["customer_id", "date", "product_id"], orient="row").write_csv("orders.csv")
    ubp("init", "orders.csv")
    shop = Shop(Path.cwd())
    shop.configure(TINY.read_text())
    return shop


def test_where_nobody_buys_twice_both_validate_and_run_say_so():
    shop = shop_of((customer, customer % 120, customer % 7) for customer in range(900))
    assert "Nobody buys twice" in shop.ubp("validate", expect=1).err
    assert shop.ubp("run", expect=1).err.startswith("Error: Nobody buys twice")


def test_a_subscription_publishes_and_the_report_names_its_cycle():
    rng = np.random.default_rng(0)
    starts, renewals = rng.integers(0, 60, 300), rng.geometric(0.05, 300)
    days = (range(start, min(start + 28 * count, 200), 28) for start, count in zip(starts, renewals, strict=True))
    shop = shop_of((customer, day, customer % 3) for customer, own in enumerate(days) for day in own)
    shop.build(refit=False).ensure([FINAL])
    assert shop.json("scores")[FINAL]["churn"]["auroc"] > 0.7
    assert "time.horizon_days to 28" in (shop.current / "report.html").read_text()


def test_35_days_of_history_run_with_a_warning_and_34_do_not(log):
    shop = Shop.create(Path.cwd(), log, before="2024-02-05")
    build = shop.build(checks={"metric_floors": False})
    build.ensure([FINAL])
    assert "tested on windows of 7 days" in build.verdicts("data_quality")["nothing_odd"].message
    assert (shop.json("manifest")["horizon_days"], shop.json("manifest")["fitted_until"]) == (14, "2024-02-05")
    assert shop.json("scores")[FINAL]["propensity_category"]["auroc"] > 0.55
    assert "34 days after the first event, and a run needs 35" in shop.ubp("run", "--as-of", "2024-02-04", expect=1).err
