"""What a task's three SQL expressions mean, and what its attributes may know."""

import tomllib
from datetime import date, datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import built, busy_shop, ubp

from ubp_platform.config.tasks import OwnTask
from ubp_platform.errors import UbpError
from ubp_platform.evaluation.outcome import Lines, Outcome
from ubp_platform.features.vocabulary import Vocabulary
from ubp_platform.tasks.backtest import backtest
from ubp_platform.tasks.declared import DeclaredTask
from ubp_platform.tasks.engine import fit_task
from ubp_platform.tasks.labelled import LabelFile, LabelledTask
from ubp_platform.tasks.population import is_among
from ubp_platform.tasks.shop import Cutoff, Shop

START, MOVED, END = date(2024, 1, 1), date(2024, 3, 1), date(2024, 4, 29)
WHO, DAY, NUMBER = pl.col("customer_id"), pl.col("ordered_at").dt.date(), pl.col("customer_id").str.slice(1).cast(int)
AMOUNT = pl.col("price") * pl.col("quantity")
SETTINGS = """
[[source.events]]
path = "orders.csv"
client_id = "customer_id"
timestamp = "ordered_at"
order_id = "order_id"
product_id = "sku"
name = "product_name"
quantity = "quantity"
price = "price"
attributes = ["Ship Country"]

[source.clients]
path = "customers.csv"
client_id = "customer_id"
attributes = ["age", "region", "plan", "lifetime_spend", "churned", "language"]
vouched = ["region", "language"]
"""


@pytest.fixture(scope="module")
def lines():
    """Every fifth customer is in France, and c1 moves there. Some lines are returns."""
    is_french = (NUMBER % 5 == 0) | ((WHO == "c1") & (DAY >= MOVED))
    rows = busy_shop(days=119, orders_a_day=30).with_columns(
        pl.when(is_french).then(pl.lit("France")).otherwise(pl.lit("UK")).alias("Ship Country")
    )
    returns = rows.gather_every(37).with_columns(
        -pl.col("quantity"), order_id=pl.col("order_id") + 10**6, ordered_at=pl.col("ordered_at") + timedelta(minutes=1)
    )
    return pl.concat([rows, returns.filter(DAY < END)])


@pytest.fixture(scope="module")
def customers(lines):
    totals = lines.group_by("customer_id").agg(
        lifetime_spend=AMOUNT.sum().round(2), churned=DAY.max() < END - timedelta(30)
    )
    return totals.sort("customer_id").with_columns(
        age=pl.format("{},5", 20 + NUMBER * 7 % 41),
        region=pl.when(NUMBER % 7 > 0).then(pl.lit("region ")).otherwise(pl.lit("REGION ")) + (NUMBER % 3).cast(str),
        language=pl.when(~pl.col("churned")).then(pl.format("language {}", NUMBER % 2)),  # wiped for those who left
        plan=pl.format("plan {}", NUMBER // 3 % 2),
    )


@pytest.fixture(scope="module")
def build(lines, customers, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sql_tasks")
    lines.write_csv(folder / "orders.csv")
    customers.write_csv(folder / "customers.csv")
    return built(folder, SETTINGS + f"[time]\nas_of = {END}", "history")


@pytest.fixture(scope="module")
def store(build):
    events = build.warehouse
    return Shop(Vocabulary.fit(events, END, events.config).dataset(events, events.config), END)


def task_of(store, **definition):
    return DeclaredTask.of(OwnTask(**definition), 14, store.data)


BOUGHT = pl.col("quantity") > 0
MEANINGS = [
    ("max(order_amount) > 90", None, AMOUNT.sum().over("order_id"), lambda each: each.filter(BOUGHT).max() > 90),
    ("count(*) = 0", None, BOUGHT, lambda each: each.sum() == 0),
    ("sum(amount) < 50", None, AMOUNT, lambda each: BOUGHT.any() & (each.filter(BOUGHT).sum() < 50)),
    ("sum(amount)", "event in ('purchase', 'return')", AMOUNT, lambda each: each.sum()),
    ("sum(quantity)", "EVENT = 'return' -- only these", pl.col("quantity"), lambda each: each.filter(~BOUGHT).sum()),
    (
        "count(distinct order_id)",
        "name ilike 'THING 1%' and days < 5",
        pl.col("order_id"),
        lambda each: each.filter(BOUGHT, pl.col("sku").str.starts_with("P1"), pl.col("days") < 5).n_unique(),
    ),
    (
        "max(product_id)",
        "price > 9",
        pl.col("sku"),
        lambda each: each.filter(BOUGHT, pl.col("price") > 9).max().fill_null("none"),
    ),
]


@pytest.mark.parametrize(("target", "where", "column", "summed"), MEANINGS, ids=[each[0] for each in MEANINGS])
def test_a_target_is_worked_out_over_the_horizon_and_over_earlier_periods(store, lines, target, where, column, summed):
    people, outcome = store.sample.customers, Outcome(target, where)
    found = Lines(store.data.warehouse, outcome, people, store.calendar)

    @given(st.integers(20, 90), st.integers(1, 20))
    def holds(day, horizon):
        window = lines.with_columns(days=(DAY - START).dt.total_days() - day, own=column)
        window = window.filter(pl.col("days").is_between(0, horizon, "left"))
        expected = dict(window.group_by("customer_id").agg(summed(pl.col("own")).fill_null(False)).rows())
        values = found.following(day, horizon)
        assert values.tolist() == [expected.get(each, outcome.of_nothing) for each in people["client_id"]]
        latest = found.before(day + horizon, horizon, 3).filter(period=0)
        assert latest["value"].to_list() == values[latest["row"]].tolist()

    holds()
    assert outcome.of_nothing == {"count(*) = 0": True, "max(product_id)": "none"}.get(target, 0)


def test_among_sees_what_was_known_at_the_cutoff(store, lines):
    def chosen(among, day):
        snapshots = store.data.snapshots_at(store.sample.customers, day)
        return set(snapshots.filter(is_among(store.data, among, snapshots))["client_id"])

    before = lines.filter(DAY < MOVED).group_by("customer_id")
    totals = before.agg(
        orders=pl.col("order_id").filter(BOUGHT).n_unique(), spend=AMOUNT.sum(), last=DAY.filter(BOUGHT).max()
    )
    expected = totals.filter(pl.col("orders") >= 2, pl.col("spend") > 150, pl.col("last") >= MOVED - timedelta(10))
    assert chosen("orders >= 2 and spend > 150 and days_since_last <= 10", MOVED) == set(expected["customer_id"])
    french = """"ship country" = 'France'"""
    assert "c1" not in chosen(french, MOVED) and "c1" in chosen(french, END)
    assert chosen(french, MOVED) == set(totals.filter(NUMBER % 5 == 0)["customer_id"])
    assert chosen("age = 27.5", END) == set(lines.filter(NUMBER % 41 == 1)["customer_id"])


def test_no_feature_changes_with_what_comes_after_the_cutoff(store):
    task = task_of(store, target="max(order_amount) > 90", where="name ilike 'thing 1%'")
    earlier = store.on(MOVED)
    then, now = (Cutoff(each, earlier.today, 14) for each in (earlier, store))
    features = [task.features(at, at.shop.sample.customers, at.past)[1] for at in (then, now)]
    for name in [name for name in features[0] if name.startswith(("past_", "counted_", "attribute_"))]:
        np.testing.assert_array_equal(features[0][name], features[1][name], name)


@pytest.mark.parametrize(
    ("definition", "message"),
    [
        ({"target": "max(order_value) > 5"}, "no column 'order_value'. The columns are event, product_id"),
        ({"target": "amount > 5"}, "must sum up the customer's events"),
        ({"target": "max(amount) >"}, "is not SQL"),
        ({"target": "list(name)"}, "must give true or false, a number or text"),
        ({"target": "max(amount) > 1e9"}, "never varies: it is false in all"),
        ({"where": "name = 'nothing we sell'"}, "never varies"),
        ({"target": "count(distinct order_id) >= 8"}, "too few positives"),
        ({"where": "sum(amount) > 5"}, "Cannot use where"),
        ({"where": "price"}, "where must be a condition"),
        ({"where": "product_id = 7"}, "Cannot use where"),
        ({"where": "true); select (1"}, "must be one expression"),
        ({"among": "exists (from 'orders.csv')"}, "with no query in it"),
        ({"among": "Country = 'UK'"}, "no column 'Country'. The columns are orders, spend.*\"Ship Country\""),
        ({"among": "max(orders) > 1"}, "Cannot use among"),
        ({"among": """"Ship Country" = 'U.K.'"""}, "Nobody meets.* is most often 'UK', 'France'"),
        ({"among": "lifetime_spend > 500"}, "lifetime_spend has no dates"),
    ],
)
def test_a_wrong_task_gets_one_clear_message(store, definition, message):
    with pytest.raises(UbpError, match=message) as raised:
        fit_task(task_of(store, **definition), store)
    assert "\n" not in str(raised.value)


def test_each_kind_of_target_gives_its_kind_of_answer_for_its_population_alone(store, lines):
    def answer(**definition):
        task = task_of(store, **definition)
        return task.predict(fit_task(task, store), store, store.sample.customers), backtest(task, store)

    rows, tested = answer(target="sum(amount)", among=""""Ship Country" = 'UK' and orders >= 2""")
    repeat = lines.filter(BOUGHT).group_by("customer_id").agg(pl.n_unique("order_id")).filter(pl.col("order_id") > 1)
    assert set(rows["client_id"]) == set(repeat.filter(NUMBER % 5 > 0, WHO != "c1")["customer_id"])
    assert (rows["low"] <= rows["high"]).all() and 0.72 < tested.scores["profile"]["coverage"] < 0.88

    rows, tested = answer(target="case when sum(amount) > 60 then 'much' when count(*) > 0 then 'little' end")
    assert set(rows["label"]) == set(tested.base_rate) == {"much", "little", "none"}
    assert rows.group_by("client_id").agg(pl.sum("probability"))["probability"].to_numpy() == pytest.approx(1)

    rows, tested = answer(target="count(*) > 0")
    known, buyers = (
        lines.filter(BOUGHT, side)["customer_id"].unique()
        for side in (END - timedelta(14) > DAY, END - timedelta(14) <= DAY)
    )
    assert tested.base_rate == pytest.approx(known.is_in(buyers.implode()).mean())


def test_a_column_that_gives_the_future_away_is_kept_out(build, store):
    assert store.data.attributes.kept_out == ["churned", "language", "lifetime_spend"]
    assert "No task reads churned, language, lifetime_spend" in build.verdicts("attribute_history")["no_leak"].message
    assert set(store.data.attributes.feature_names) == {"Ship Country", "age", "region", "plan"}


@pytest.mark.parametrize(
    ("label", "is_read"),
    [(NUMBER % 5 == 0, True), (NUMBER % 3 == 0, True), (NUMBER // 3 % 2 == 0, False)],
    ids=["of the orders", "vouched for", "undated"],
)
def test_an_attribute_decides_a_task_only_if_it_is_dated_or_vouched_for(store, lines, label, is_read):
    known = lines.filter(date(2024, 2, 10) > DAY, WHO != "c1").unique("customer_id")
    dates = pl.DataFrame({"as_of": [date(2024, 2, 10), date(2024, 4, 1)]})
    known.select(client_id=WHO, label=label).join(dates, how="cross").write_csv("labels.csv")
    definition = OwnTask(labels="labels.csv", among="age > 22")
    task = LabelledTask(14, definition, labels=LabelFile.read(store, definition, 14))
    fitted = fit_task(task, store)
    assert (backtest(task, store).scores["profile"]["auroc"] > 0.99) == is_read == (task.caveat(fitted) is None)
    scored = task.predict(fitted, store, store.sample.customers).rename({"client_id": "customer_id"})
    assert scored.select((NUMBER * 7 % 41).min()).item() == 2


def test_a_customers_table_with_a_history_is_read_as_of_each_date(lines, tmp_path):
    lines.write_csv("orders.csv")
    first = lines.select(WHO.unique(), since=pl.lit("01.01.2023"), tier=pl.lit("plain"))
    later = first.filter(NUMBER < 50).with_columns(since=pl.lit("15.03.2024"), tier=pl.lit("gold"))
    pl.concat([later, first]).write_csv("tiers.csv", separator=";")
    tiers = (
        '[source.clients]\npath = "tiers.csv"\nclient_id = "customer_id"\ntimestamp = "since"\nattributes = ["Tier"]'
    )
    build = built(tmp_path, SETTINGS.partition("[source.clients]")[0] + tiers, "attribute_history")
    own = build.warehouse.read("attribute_history").filter(client_id="c0").unique("Tier", keep="first").sort("known_on")
    assert own.select("known_on", "Tier").rows() == [(date(2023, 1, 1), "plain"), (date(2024, 3, 15), "gold")]


def test_init_proposes_attributes_and_no_personal_detail(lines, customers):
    personal = {
        "First Name": pl.format("name {}", NUMBER % 9),
        "Given": pl.format("name {}", NUMBER % 9),
        "Looked after by": pl.format("Some Body{}", (NUMBER % 2).replace_strict({0: "a", 1: "b"})),
        "Vorname": pl.format("name {}", NUMBER % 9),
        "Reach": pl.format("{}@example.com", WHO),
        "Billing City": pl.format("town {}", NUMBER % 9),
        "Postcode": pl.format("AB{} 1CD", NUMBER % 9),
        "Phone": NUMBER + 7_000_000,
        "Date of birth": pl.lit(datetime(1980, 1, 1)) + pl.duration(days=NUMBER % 9),
        "Known as": pl.format("somebody {}", WHO),
    }
    lines.with_columns(**personal).write_csv("orders.csv")
    customers.drop("language").with_columns(**personal).write_csv("customers.csv")
    said = ubp("init", "orders.csv", "customers.csv").out
    source = tomllib.loads(Path("ubp.toml").read_text())["source"]
    assert source["events"][0]["attributes"] == ["Ship Country"]
    assert (source["clients"]["attributes"], source["clients"]["vouched"]) == (
        ["age", "region", "plan"],
        ["age", "region"],
    )
    assert "not among the attributes: lifetime_spend, churned" in said
