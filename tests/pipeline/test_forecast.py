"""The revenue forecast and the levels that follow it, on generated shops whose future is known."""

from dataclasses import dataclass
from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest
from support import built

from ubp_platform.config.loader import load_config
from ubp_platform.config.tasks import OwnTask
from ubp_platform.errors import UbpError
from ubp_platform.features.vocabulary import Vocabulary
from ubp_platform.forecasting.outlook import Outlook
from ubp_platform.forecasting.totals import Totals, rolling_backtest
from ubp_platform.methods.network_scores import Networks
from ubp_platform.tasks.declared import DeclaredTask
from ubp_platform.tasks.engine import fit_task
from ubp_platform.tasks.predictor import Predictor
from ubp_platform.tasks.shop import Shop
from ubp_platform.tasks.value import Value, valued

TODAY, AHEAD = date(2024, 11, 1), 120
SOURCE = """
[[source.events]]
path = "orders*.parquet"
client_id = "who"
timestamp = "day"
product_id = "sku"
price = "price"
"""


def steady(days):
    return np.ones(len(days))


def between(days, start, end):
    return (days >= np.datetime64(start)) & (days <= np.datetime64(end))


def is_advent(days):
    return days.astype("datetime64[M]").astype(int) % 12 >= 10


@dataclass
class Made:
    orders: pl.DataFrame  # with those of the days ahead
    events: object

    @classmethod
    def of(cls, folder, past=800, pace=steady, price=steady, arrivals=0.3, settings="", seed=0, today=TODAY):
        """600 customers, and some who come later, each at a rate of their own. A tenth more is sold anonymously."""
        rng, days = np.random.default_rng(seed), np.datetime64(today) + np.arange(-past, AHEAD)
        born = np.r_[np.full(600, -1), np.repeat(np.arange(len(days)), rng.poisson(arrivals, len(days)))]
        chances = rng.gamma(2, 0.02, (len(born), 1)) * pace(days).astype(float) * (np.arange(len(days)) > born[:, None])
        who, day = np.nonzero((rng.random(chances.shape) < chances) | (np.arange(len(days)) == born[:, None]))
        is_tree = rng.random(len(day)) < np.where(is_advent(days[day]), 0.3, 0.03)
        orders = pl.DataFrame(
            {
                "who": who.astype(str),
                "day": days[day],
                "sku": np.where(is_tree, "tree", rng.integers(20, size=len(day)).astype(str)),
                "price": (rng.lognormal(3, 0.4, len(day)) * price(days).astype(float)[day]).round(2),
            }
        )
        orders = pl.concat([orders, orders.gather_every(10).with_columns(who=None)])
        orders.filter(pl.col("day") < today).write_parquet(folder / "orders.parquet")
        return cls(orders, built(folder, SOURCE + settings + f"\n[time]\nas_of = {today}", "history").warehouse)

    @property
    def today(self):
        return self.events.timeline.as_of

    def totals(self, days):
        return Totals(Outlook(self.events, self.today), days)

    def coming(self, days, start=0):
        first = self.today + timedelta(start)
        return self.orders.filter(pl.col("day").is_between(first, first + timedelta(days), "left"))

    def shop(self):
        return Shop(
            Vocabulary.fit(self.events, self.today, self.events.config).dataset(self.events, self.events.config),
            self.today,
        )


SHOPS = {
    "steady": {},
    "christmas seen twice": {"pace": lambda days: 1 + 3 * is_advent(days)},
    "just after christmas": {"pace": lambda days: 1 + 3 * is_advent(days), "today": date(2025, 1, 1)},
    "prices rise 4% a month": {"price": lambda days: 1.04 ** (np.arange(len(days)) / 30.4), "past": 400},
    "it lives on new customers": {"arrivals": 15, "past": 300},
    "a sale has just ended": {"pace": lambda days: 1 + 2 * between(days, "2024-10-14", "2024-10-27"), "past": 200},
    "it fell by half three weeks ago": {"pace": lambda days: 1 - 0.5 * (days >= np.datetime64("2024-10-11"))},
    "shut at weekends": {"pace": lambda days: np.is_busday(days) * 1.4},
}


@pytest.mark.parametrize("kind", SHOPS)
def test_the_total_and_its_parts_follow_the_shop(tmp_path, kind):
    made = Made.of(tmp_path, **SHOPS[kind])
    said, coming = made.totals(60).summary(), made.coming(60)
    is_existing = pl.col("who").is_in(made.orders.filter(pl.col("day") < made.today)["who"].drop_nulls().implode())
    assert said["value"] == pytest.approx(coming["price"].sum(), rel=0.12)
    assert said["existing"] == pytest.approx(coming.filter(is_existing)["price"].sum(), rel=0.12)
    assert said["anonymous"] == pytest.approx(coming.filter(pl.col("who").is_null())["price"].sum(), rel=0.25)
    assert said["low"] < said["value"] < said["high"] < 1.5 * said["value"]
    if kind == "shut at weekends":  # 1 November is a Friday
        assert made.totals(3).between(1, 3)["value"] < 0.02 * made.totals(3).between(0, 1)["value"]


def test_with_less_than_a_year_it_says_so_and_is_less_sure(tmp_path):
    widths = {}
    for past in (300, 800):
        (folder := tmp_path / str(past)).mkdir()
        totals = Made.of(folder, past).totals(91)
        assert ["knows no season" in each for each in totals.outlook.caveats(91)] == [True] * (past < 365)
        widths[past] = totals.summary()["high"] / totals.summary()["low"]
    assert widths[300] > 1.15 * widths[800]


def test_a_planned_sale_is_like_the_past_ones_and_holidays_and_closures_count(tmp_path):
    sales = [("2024-02-05", "2024-02-11"), ("2024-06-10", "2024-06-16"), ("2024-11-18", "2024-11-24")]
    calendar = "".join(f"[[calendar.sales]]\nstart = {start}\nend = {end}\n" for start, end in sales)
    calendar = f'[calendar]\ncountry = "de"\n{calendar}[[calendar.closures]]\nstart = 2024-12-02\nend = 2024-12-08'
    holidays = np.array(
        [
            "2023-12-25",
            "2023-12-26",
            "2024-01-01",
            "2024-03-29",
            "2024-04-01",
            "2024-05-01",
            "2024-05-09",
            "2024-05-20",
            "2024-10-03",
            "2024-12-25",
            "2024-12-26",
        ],
        "datetime64[D]",
    )

    def pace(days):
        return (1 + 2 * sum(between(days, *each) for each in sales)) * ~np.isin(days, holidays)

    made = Made.of(tmp_path, 320, pace, settings=calendar)
    totals, usual = made.totals(60), made.coming(14)["price"].sum() / 2
    assert totals.between(17, 24)["value"] == pytest.approx(3 * usual, rel=0.15)
    assert totals.between(31, 38)["value"] == 0 and totals.between(54, 56)["value"] < 0.08 * usual


@pytest.mark.parametrize("lines", ['country = "Narnia"', "[[calendar.sales]]\nstart = 2024-02-02\nend = 2024-02-01"])
def test_a_wrong_calendar_is_refused(tmp_path, lines):
    (tmp_path / "ubp.toml").write_text(f"[calendar]\n{lines}")
    with pytest.raises(UbpError, match=r"ISO codes|end is its last day"):
        load_config(tmp_path / "ubp.toml")


def test_anonymous_sales_are_net_and_count_once(tmp_path):
    header = "who,day,order,sku,price,status,off\n"
    known = "".join(f"c{each},2024-01-0{each},{each},a,5,paid,0\n" for each in range(1, 6))
    nobody = ",2024-01-02,10,a,20,paid,3\n,2024-01-02,10,b,10,paid,3\n,2024-01-02,11,a,99,cancelled,0\n"
    nobody += ",2024-01-02,12,POST,7,paid,0\n,2024-01-03,13,a,-4,paid,0\n"
    (tmp_path / "orders_1.csv").write_text(header + known + nobody)
    (tmp_path / "orders_2.csv").write_text(header + nobody)
    source = (
        SOURCE.replace("parquet", "csv") + 'order_id = "order"\nstatus = "status"\nmoney = { off = "order_discount" }'
    )
    build = built(tmp_path, '[source]\nnot_products = ["POST"]\n' + source, "anonymous_sales")
    assert build.warehouse.read("anonymous_sales").select("orders", "revenue").rows() == [(1, 27), (0, -4)]


def test_the_backtest_takes_in_the_season_of_last_year_and_warns_of_a_total_that_is_far_off(tmp_path):
    def pace(days):
        return (1 + 3 * is_advent(days)) * np.where(days >= np.datetime64("2024-10-04"), 2, 1)

    made = Made.of(tmp_path, 800, pace)
    tested = rolling_backtest(Outlook(made.events, TODAY), 28)
    last_year, *_, latest = tested["origins"]
    assert last_year["as_of"] == "2023-11-03" and last_year["last_period"] < 0.5 * last_year["actual"]
    assert latest["actual"] == pytest.approx(made.coming(28, -28)["price"].sum())
    assert latest["same_weeks_last_year"] == pytest.approx(made.coming(28, -28 - 364)["price"].sum())
    assert "from 2024-10-04, the total was" in tested["warnings"][-1] and "too low" in tested["warnings"][-1]


@pytest.fixture(scope="module", params=["christmas seen twice", "just after christmas", "a sale has just ended"])
def seasonal(request, tmp_path_factory):
    made = Made.of(tmp_path_factory.mktemp("seasonal"), **SHOPS[request.param])
    return made, made.shop(), request.param


def test_customers_values_add_up_to_the_forecast_and_never_fall_with_the_horizon(seasonal):
    made, shop, _ = seasonal
    fitted, before = fit_task(Value(), shop), 0
    for days in (1, 14, 30, 61, 120, 500):
        rows = valued(fitted, Value().weights(fitted, shop, shop.sample.customers, days), shop.outlook, days)
        assert rows["value"].sum() == pytest.approx(shop.outlook.existing_revenue[:days].sum())
        assert (rows["value"] >= before).all()
        before = rows["value"]
        if days == 61:
            spent = made.coming(days).group_by(client_id="who").agg(pl.sum("price"))
            both = rows.join(spent, "client_id", "left").fill_null(0)
            assert both.select(pl.col("price").is_between("low", "high").mean()).item() > 0.72


def test_churn_propensities_and_own_tasks_take_their_level_from_it(seasonal):
    made, shop, kind = seasonal
    snapshots = shop.data.snapshots_at(shop.sample.customers, made.today)
    coming = made.coming(14).filter(pl.col("who").is_in(snapshots["client_id"].implode()))
    found = Predictor.fit(shop.data, made.today, Networks()).probabilities(
        shop.data, snapshots, ["churn", "propensity_sku"]
    )
    assert (1 - found["churn"].values).sum() == pytest.approx(coming["who"].n_unique(), rel=0.12)
    assert found["propensity_sku"].values.sum() == pytest.approx(len(coming.unique(["who", "sku"])), rel=0.2)
    if kind != "a sale has just ended":  # which has not seen a tree's season
        trees, buyers = found["propensity_sku"].rows().filter(label="tree"), coming.filter(sku="tree")["who"].n_unique()
        task = DeclaredTask.of(OwnTask(where="product_id = 'tree'"), 14, shop.data)
        expected = [rows["probability"].sum() for rows in (trees, task.predict(fit_task(task, shop), shop, snapshots))]
        assert expected == pytest.approx([buyers, buyers], rel=0.25, abs=30)  # in December, they are some 350


def test_a_regular_who_has_paused_is_worth_no_more_than_before(tmp_path):
    """Most come nearly every day. Some of them pause for good, and a few come back."""
    rng, days = np.random.default_rng(0), np.datetime64(TODAY) - np.arange(1, 300)
    ago, pauses = np.arange(1, 300), rng.integers(0, 900, (400, 1))
    is_away = (ago < pauses) & (pauses < 250) & (ago > (pauses - 60) * (rng.random((400, 1)) < 0.3))
    who, day = np.nonzero((rng.random(is_away.shape) < 0.5) & ~is_away)
    pl.DataFrame({"who": who, "day": days[day], "sku": "a", "price": 10.0}).write_parquet(tmp_path / "orders.parquet")
    shop = Made(None, built(tmp_path, f"{SOURCE}\n[time]\nas_of = {TODAY}", "history").warehouse).shop()
    fitted = fit_task(Value(), shop)
    values = valued(fitted, Value().weights(fitted, shop, shop.sample.customers, 14), shop.outlook, 14)["value"]
    assert values.median() == pytest.approx(70, rel=0.1) and values.max() < 95
