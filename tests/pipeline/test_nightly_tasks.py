"""Declared tasks from night to night: fitted once, published, delivered, followed by the ledger, and challenged."""

import json
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn.metrics import roc_auc_score
from support import ORDERS_SOURCE, TINY, Shop, as_orders, mlflow_of, shown

import ubp_platform
from ubp_platform.config.loader import load_config
from ubp_platform.errors import UbpError
from ubp_platform.schema import FINAL

FIRST_AS_OF, NEXT_AS_OF, LAST_AS_OF = "2024-04-01", "2024-04-08", "2024-04-15"
WHO, DAY = pl.col("Customer ID"), pl.col("Order Date").str.head(10)
SOURCE = ORDERS_SOURCE + 'attributes = ["Shop floor"]\n'
TASKS = """
[tasks.dear]
target = "max(price) > 15"
among = "orders >= 2"

[tasks."Basket size"]
target = "case when count(*) > 3 then 'large' when count(*) > 0 then 'small' end"
horizon_days = 7

[tasks.complained]
labels = "labels.csv"

[tasks.broken]
target = "max(prize) > 15"

[nightly]
tables = ["spend_predictions", "net_spend_predictions", "dear_reasons", "reasons", "next_order", "recommendations"]
value_horizon_days = 14
segments = 3
forecast_horizon_days = 14
forecast_by = ["week", "segment"]

[outputs.shop]
path = "sqlite:///shop.db"
tables = ["dear_predictions", "segments", "attributes", "next_order", "dear_reasons"]
"""


@pytest.fixture(scope="module")
def orders(log):
    return as_orders(log).with_columns(pl.format("floor {}", WHO.cast(int) % 2).alias("Shop floor"))


def exported(shop, orders, before, labelled=("2024-02-01", "2024-02-15", "2024-03-05")):
    orders.filter(before > DAY).write_parquet(shop.folder / "orders.parquet")
    labels = [
        orders.filter(day > DAY).group_by(client_id=WHO).agg(as_of=pl.lit(day), label=pl.len() % 7 + pl.len() > 9)
        for day in labelled
    ]
    pl.concat(labels).write_csv(shop.folder / "labels.csv")
    return shop


@pytest.fixture(scope="module")
def first_night(orders, published, tmp_path_factory):
    """The tasks are added after the model was trained."""
    shop = exported(Shop(tmp_path_factory.mktemp("tasks")), orders, FIRST_AS_OF)
    shop.config.write_text(TINY.read_text() + SOURCE)
    shop.build().ensure([FINAL])
    shutil.copy(published.workspace / "mlflow.db", shop.workspace)
    shop.configure(TASKS)
    shop.said = shop.ubp("refresh")
    return shop


@pytest.fixture
def store(first_night, tmp_path):
    return first_night.copy(tmp_path / "store")


def table(shop, name):
    return pl.read_parquet(shop.current / f"{name}.parquet")


def test_what_is_published_is_what_the_api_answers(first_night):
    profiles = ubp_platform.open(first_night.workspace, first_night.config)
    answers = {
        "dear_predictions": profiles.predict("dear"),
        "basket_size_predictions": profiles.predict("Basket size"),
        "complained_predictions": profiles.predict("complained"),
        "net_spend_predictions": profiles.predict("net_spend", horizon_days=14),
        "dear_reasons": profiles.reasons(task="dear"),
        "revenue_forecast": profiles.forecast(14, ["week", "segment"]),
        "next_order": profiles.next_order(),
        "recommendations": profiles.recommend(),
        "attributes": profiles.attributes(),
        "segments": (found := profiles.segments(3)).clients.join(found.summary["segment", "name"], "segment"),
    }
    for name, rows in answers.items():
        assert len(rows) > 5
        assert_frame_equal(table(first_night, name), rows, check_row_order=False)
    assert_frame_equal(profiles.ask("max(price) > 15", among="orders >= 2").predictions, answers["dear_predictions"])
    with closing(sqlite3.connect(first_night.folder / "shop.db")) as database:
        delivered = database.execute('select client_id, "Shop floor" from ubp_attributes').fetchall()
        assert sorted(delivered) == sorted(answers["attributes"].rows())
        assert database.execute("select count(*) from ubp_dear_predictions").fetchone() == (
            len(answers["dear_predictions"]),
        )


def test_a_task_has_a_run_and_checks_and_one_that_fails_holds_up_nothing(first_night):
    manifest = first_night.json("manifest")
    assert manifest["version"] == "000002" and "broken_predictions" not in manifest["answers"]
    assert "broken_predictions failed" in first_night.said.err and "no column 'prize'" in first_night.said.err
    run = mlflow_of(first_night).get_run(shown(first_night, "dear_predictions")["mlflow_run_id"]).data
    assert run.params["target"] == "max(price) > 15" and run.tags["model_version"] == manifest["model_version"]
    assert run.metrics["auroc"] == shown(first_night, "dear_predictions")["auroc"] > 0.6 and "loss/own" in run.metrics
    assert all(verdict.passed for verdict in first_night.build(refresh=True).verdicts("dear_predictions").values())


def test_ask_prints_its_base_rate_and_the_lines_of_the_same_task(first_night, tmp_path):
    where = """name ilike '%thing 1%' and name != '"\\'"""
    said = first_night.ubp(
        "ask", "count(*) > 0", "--where", where, "--horizon-days", 7, "--attributes", "--out", "a.csv"
    ).out
    assert "Base rate: it came true for" in said and "rfm_lightgbm" in said
    (tmp_path / "pasted.toml").write_text(said[said.index("[tasks.") :])
    assert load_config(tmp_path / "pasted.toml").tasks["my_task"].where == where
    assert pl.read_csv("a.csv").columns == ["client_id", "label", "probability", "Shop floor"]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_forecast_adds_up_whichever_way_it_is_grouped(first_night):
    profiles = ubp_platform.open(first_night.workspace, first_night.config)
    groups = ["week", "month", "cohort", "category", "segment", "Shop floor"]
    finest, total = profiles.forecast(45, groups), profiles.forecast_total(45)
    for by in ([], *([each] for each in groups), ["category", "month"]):
        rows, keys = profiles.forecast(45, by), [*by, "customers"]
        summed = finest.group_by(keys).agg(pl.sum("value"))
        assert_frame_equal(rows.select(summed.columns), summed, check_row_order=False, rel_tol=1e-4)
        assert (
            rows["value"].sum() == pytest.approx(total["value"])
            and rows.select(pl.col("value").is_between("low", "high").all()).item()
        )
    values = profiles.predict("net_spend", horizon_days=45).join(profiles.attributes(), "client_id")
    own = profiles.forecast(45, "shop FLOOR").filter(customers="existing")
    assert own["value"].to_list() == pytest.approx(
        values.group_by("Shop floor").agg(pl.sum("value")).sort("Shop floor")["value"].to_list()
    )
    assert_frame_equal(profiles.predict("spend", horizon_days=45), values.drop("Shop floor"))
    said = first_night.ubp("forecast", "--horizon-days", 14, "--by", "week")
    assert f"{profiles.forecast_total(14)['value']:,.0f}, with an 80%" in said.out and "knows no season" in said.err
    assert "cannot be grouped by 'weak'" in first_night.ubp("forecast", "--by", "weak", expect=1).err
    assert "up to 366 days" in first_night.ubp("forecast", "--horizon-days", 400, expect=1).err


def test_churn_takes_any_horizon(first_night):
    profiles = ubp_platform.open(first_night.workspace, first_night.config)
    week, usual, month = (profiles.predict("churn", horizon_days=days) for days in (7, 14, 28))
    assert week["probability"].mean() > usual["probability"].mean() > month["probability"].mean()
    assert set(month["client_id"]) == set(usual["client_id"])


def test_a_refresh_keeps_the_trees_until_the_task_changes_and_an_output_tells_what_it_lacks(store, orders):
    before = table(store, "dear_predictions")
    store.config.write_text(store.config.read_text().replace("> 3 then", "> 4 then"))
    exported(store, orders, NEXT_AS_OF).build(refresh=True).ensure([FINAL])
    fitted_on = {name: each.get("fitted_on") for name, each in store.json("manifest")["answers"].items()}
    assert (fitted_on["dear_predictions"], fitted_on["basket_size_predictions"]) == (FIRST_AS_OF, NEXT_AS_OF)
    assert len(table(store, "dear_predictions")) > len(before)

    store.config.write_text(store.config.read_text().replace('"max(price) > 15"', '"max(price) > 1e9"'))
    assert "has no table dear_predictions, dear_reasons" in store.ubp("refresh", expect=1).err
    with closing(sqlite3.connect(store.folder / "shop.db")) as database:
        assert database.execute("select distinct as_of from ubp_segments").fetchall() == [(NEXT_AS_OF,)]


def test_the_ledger_follows_own_tasks_and_referees_challengers(store, orders):
    ours, spend, rng = table(store, "dear_predictions"), table(store, "spend_predictions"), np.random.default_rng(0)
    later = orders.filter(DAY >= FIRST_AS_OF)
    came_true = ours["client_id"].is_in(later.filter(pl.col("Unit Price") > 15)["Customer ID"].implode()).to_numpy()
    theirs = ours.select(member="client_id", day=pl.lit(FIRST_AS_OF), risk=came_true + rng.normal(size=len(ours)))[20:]
    theirs.write_csv(store.folder / "vendor.csv")
    theirs.with_columns(day=pl.lit("2024-04-02")).write_csv(store.folder / "late.csv")
    table(store, "churn_predictions").select(
        "client_id", as_of=pl.lit(FIRST_AS_OF), score=-pl.col("probability")
    ).write_csv(store.folder / "own.csv")
    columns = 'task = "dear"\nclient_id = "member"\ntimestamp = "day"\nscore = "risk"'
    store.configure(
        "".join(f'[challengers.{name}]\npath = "{name}.csv"\n{columns}\n' for name in ("vendor", "late", "gone"))
    )
    spend.select("client_id", as_of=pl.lit(FIRST_AS_OF), score=0).write_csv(store.folder / "zero.csv")
    store.configure('[challengers.zero]\npath = "zero.csv"\ntask = "spend"')
    store.configure('[challengers.own]\npath = "own.csv"\ntask = "churn"\nlower_is_likelier = true')
    store.config.write_text(
        store.config.read_text().replace("max(price) > 15", "max(price) > 16")
    )  # it is scored as it was
    build = exported(store, orders, LAST_AS_OF, ("2024-02-01", "2024-02-15", FIRST_AS_OF)).build(refresh=True)
    build.ensure([FINAL])

    rows = {row["task"]: row for row in json.loads(store.ubp("monitor", "--json").out)}
    assert rows.keys() >= {"dear", "Basket size", "complained", "spend", "net_spend"}
    assert rows["dear"]["auroc"] == pytest.approx(roc_auc_score(came_true, ours["probability"]), abs=1e-4)
    assert rows["dear"]["actual"] == came_true.sum() and rows["complained"]["auroc"] > 0.7
    spent = spend.join(later.group_by(client_id=WHO).agg(pl.sum("Unit Price")), "client_id", "left").fill_null(0)
    assert rows["spend"]["mae"] == pytest.approx((spent["value"] - spent["Unit Price"]).abs().mean(), rel=1e-4)

    forecast = rows["revenue_forecast"]
    assert (
        forecast["actual"] == pytest.approx(later["Unit Price"].sum()) == pytest.approx(forecast["expected"], rel=0.2)
    )
    assert "the revenue forecast was off by" in (store.current / "report.html").read_text()

    contests = {row["challenger"]: row for row in json.loads(store.ubp("monitor", "--challengers", "--json").out)}
    assert contests.keys() == {"vendor", "own", "zero"} and contests["zero"]["lead_low"] > 0
    assert contests["own"]["lead_high"] == pytest.approx(0, abs=1e-3)
    assert contests["vendor"]["theirs"] == pytest.approx(roc_auc_score(came_true[20:], theirs["risk"]))
    assert contests["vendor"]["ours"] == pytest.approx(
        roc_auc_score(came_true[20:], ours["probability"][20:]), abs=1e-4
    )
    said = store.ubp("monitor", "--challengers").out
    assert (
        said.count("A blend of the two would have beaten both") == 1
        and "vendor" in (store.current / "report.html").read_text()
    )
    problems = build.verdicts("challenger_scores")["compared"].message
    assert "late was not scored" in problems and "Its dates run from 2024-04-02" in problems and "gone" in problems

    store.ubp("forget", client := ours["client_id"][0])
    for file in store.workspace.rglob("*.parquet"):
        assert client not in pl.read_parquet(file).get_column("client_id", default=pl.Series([""])), file


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ('[nightly]\ntables = ["dear_predictions"]', "there is no table dear_predictions"),
        ('[challengers.a]\npath = "a.csv"\ntask = "dear"', "the tasks that the ledger follows are churn"),
        ('[tasks.a]\ntarget = "count(*)"\nmeasure = "amount"', "only one of target and measure"),
    ],
)
def test_settings_that_name_what_is_not_there_are_refused(tmp_path, lines, message):
    (tmp_path / "ubp.toml").write_text(lines)
    with pytest.raises(UbpError, match=message):
        load_config(tmp_path / "ubp.toml")
