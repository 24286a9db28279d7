"""A shop's own questions, on an order export."""

import contextlib
import re
import warnings
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import LOG_END, PUBLISHED_AS_OF, TINY, Shop, as_orders, ubp

import ubp_platform
from ubp_platform.errors import UbpError
from ubp_platform.schema import FINAL
from ubp_platform.transformer import CustomerVectors
from ubp_platform.workspace import Workspace

AS_OF, EARLIER = date.fromisoformat(PUBLISHED_AS_OF), date(2024, 3, 1)
WHO, WHEN, CATEGORY = "Customer ID", "Order Date", "=aisle <b>1</b>"


def shopper(name, days_ago, sku="P1", quantity=1):
    times = [f"{AS_OF - timedelta(days)} 12:00:00" for days in days_ago]
    return pl.DataFrame({WHO: name, WHEN: times, "SKU": sku, "Qty": quantity, "Unit Price": 10.0})


@pytest.fixture(scope="module")
def orders(log):
    """With some customers of known habits, two products that go together, and launches."""
    rows = as_orders(log)
    is_late = pl.col("SKU").is_in(["P5", "P17", "P29", "P41"]) & (pl.col(WHEN) < "2024-03-12")
    partner = rows.filter(SKU="P62").with_columns(SKU=pl.lit("P62b"), Description=pl.lit("=lid"))
    habits = [shopper(f"weekly{n}", range(1 + n % 7, 95, 7)) for n in range(40)]
    habits += [shopper("gone", range(60, 95, 7)), shopper("kept", [9], quantity=500)]
    habits += [shopper("returned", [9], quantity=500), shopper("returned", [8], quantity=-500)]
    return pl.concat([rows.filter(~is_late), partner, *habits], how="diagonal_relaxed")


@pytest.fixture(scope="module")
def store(orders, tmp_path_factory):
    shop = Shop(tmp_path_factory.mktemp("questions"))
    with contextlib.chdir(shop.folder):
        orders.filter(pl.col(WHEN) < PUBLISHED_AS_OF).write_csv("orders.csv")
        ubp("init", "orders.csv")
    shop.configure(TINY.read_text())
    shop.build().ensure([FINAL])
    return shop


@pytest.fixture(scope="module")
def profiles(store):
    return ubp_platform.open(store.workspace, store.config)


def of(rows, client):
    return rows.filter(client_id=client).row(0, named=True)


def test_value_is_net_extrapolates_and_says_so(profiles):
    with pytest.warns(UserWarning, match="This extrapolates"):
        year, half = (profiles.predict("net_spend", horizon_days=days) for days in (365, 180))
    assert half["value"].sum() < year["value"].sum() <= 365 / 180 * half["value"].sum()
    assert of(half, "weekly3")["value"] == pytest.approx(10 * 180 / 7, rel=0.5)
    assert of(half, "returned")["value"] < of(half, "kept")["value"] / 5
    assert (half["low"] <= half["high"]).all() and of(half, "weekly3")["low"] > 0
    with warnings.catch_warnings(action="error", category=UserWarning):
        profiles.predict("net_spend", horizon_days=14)
    facts = profiles.backtest("net_spend")
    assert "so this is a test of" in facts["warnings"][0] and 0.65 < facts["scores"]["profile"]["coverage"] < 0.92


def test_the_next_order_follows_a_customers_rhythm(profiles):
    rows = profiles.next_order()
    for name, due_in in {"weekly0": 6, "weekly5": 1}.items():
        found = of(rows, name)
        assert abs(found["days"] - due_in) <= 2 and found["date"] == AS_OF + timedelta(found["days"])
        assert (found["usual_gap_days"], found["days_since_last"], found["is_overdue"]) == (7, 7 - due_in, False)
    assert of(rows, "gone")["is_overdue"] and not of(rows, "kept")["is_overdue"]
    again = profiles.next_order(["weekly5", "gone"], product_id="P1")
    assert again["product_id"].to_list() == ["P1", "P1"] and of(again, "weekly5")["days"] <= 4


def test_any_product_or_category_has_its_buyers(profiles):
    published = profiles.predict("propensity_sku").filter(label="P1")
    asked = profiles.likely_buyers("P1")
    assert (
        asked["probability"].is_sorted(descending=True)
        and asked["client_id"].head(20).str.starts_with("weekly").sum() > 10
    )
    both = asked.join(published, "client_id")
    assert both.select(pl.corr("probability", "probability_right", method="spearman")).item() > 0.98
    either = profiles.likely_buyers(["P1", "P3"], [CATEGORY])
    assert either["probability"].mean() > asked["probability"].mean()


def test_a_launch_goes_to_those_who_buy_its_like(profiles, orders):
    ranked = profiles.launch_audience("=thing 99 of kind 1", CATEGORY, price=5)
    has_bought = ranked["client_id"].is_in(orders.filter(Category=CATEGORY)[WHO].implode())
    assert has_bought.head(50).mean() > has_bought.mean() + 0.2 and ranked["lift"].mean() == pytest.approx(1)


def test_products_have_vectors_neighbours_and_partners(store, profiles):
    assert profiles.product_vectors().equals(pl.read_parquet(store.current / "product_vectors.parquet"))
    near = profiles.similar_products("P62b", 3)
    assert near.columns == ["product_id", "name", "similarity"] and near["product_id"][0] == "P62" and len(near) == 3
    partner = profiles.bought_together("P62").row(0, named=True)
    assert partner["product_id"] == "P62b" and partner["share"] > 0.7 and partner["lift"] > 3


@pytest.mark.parametrize(
    ("question", "rule"),
    [
        ("next_order", "own_median_gap"),
        ("next_order_of_product", "own_median_gap"),
        ("product_buyers", "past_buyers_by_recency"),
        ("category_buyers", "past_buyers_by_recency"),
        ("launch", "most_active"),
        ("bought_together", "popularity"),
    ],
)
def test_each_question_beats_its_plain_rule_out_of_time(question, rule, store, profiles):
    lead = profiles.backtest(question)["leads"][rule]
    assert (-lead["lead"] if lead["score"] == "mae_days" else lead["lead"]) > 0
    assert f"Against {rule}" in store.ubp("backtest", question).out


def test_a_past_vector_is_that_of_the_history_until_then(store, profiles, orders):
    ids, before = ["weekly1", "gone", "weekly1"], (store.current / "embeddings.npy").read_bytes()
    with pytest.warns(UserWarning, match="has seen the future of 2024-03-01"):
        past = profiles.vectors(ids, as_of=EARLIER)
        mixed = profiles.vectors(pl.DataFrame({"client_id": ids, "as_of": [AS_OF, EARLIER, EARLIER]}).to_pandas())
    cut_short = profiles.embed(orders.filter(pl.col(WHO) == "gone", pl.col(WHEN) < str(EARLIER)), EARLIER)
    np.testing.assert_allclose(past[1], cut_short["embedding"][0], atol=2e-3)
    np.testing.assert_allclose(mixed, [profiles.vectors(["weekly1"])[0], past[1], past[0]], atol=2e-3)
    assert np.abs(past[0] - mixed[0]).max() > 0.01 and (store.current / "embeddings.npy").read_bytes() == before


def test_a_frames_vectors_are_the_batchs_whatever_was_embedded_before(profiles, orders):
    ids = profiles.embeddings()["client_id"]
    for chosen in (ids[:1], ids[40:45], ["returned"], ids, ids[7:8], ids[:1]):
        rows = orders.filter(pl.col(WHO).is_in(list(chosen)))
        rows = (
            rows.to_pandas()
            if len(chosen) == 5
            else rows.with_columns(pl.col(WHEN).str.to_datetime())
            if len(chosen) > 5
            else rows
        )
        found = profiles.embed(rows, as_of=PUBLISHED_AS_OF)
        assert sorted(found["client_id"]) == sorted(chosen)
        np.testing.assert_allclose(found["embedding"].to_numpy(), profiles.vectors(found["client_id"]), atol=2e-3)

    just_now = pl.concat(
        [orders.filter(pl.col(WHO) == "gone"), shopper("gone", [0], sku="brand new")], how="diagonal_relaxed"
    )
    assert np.abs(profiles.embed(just_now)["embedding"].to_numpy() - profiles.vectors(["gone"])).max() > 0.01


def test_reasons_are_the_customers_own_numbers(profiles):
    rows = profiles.reasons(["gone", "weekly6"], k=20)
    recency = rows.filter(theme="recency")
    assert of(recency, "gone")["reason"] == "Last order 60 days ago; usually every 7 days"
    assert of(recency, "gone")["effect"] > 0 > of(rows, "weekly6")["effect"]


@pytest.mark.parametrize(("task", "days", "sign"), [("churn", None, 1), ("churn", 28, 1), ("spend", None, -1)])
def test_no_reason_runs_against_what_it_says(profiles, task, days, sign):
    rows = profiles.reasons(k=20, task=task, horizon_days=days).with_columns(pl.col("effect") * sign)
    assert set(rows["client_id"]) == set(profiles.predict("churn")["client_id"])
    idle = rows.filter(pl.col("reason").str.contains("^(No orders|No products|Spent nothing)| returns?,"))
    assert len(idle) > 20 and idle["effect"].min() > 0
    orders = r"(?:^|ordered on )(\d+)(?: orders?.*| days?,) against (\d+) "
    figures = pl.col("reason").str.extract_groups(orders).struct.unnest().cast(int)
    compared = rows.with_columns(figures).drop_nulls()
    assert len(compared) > 50 and ((compared["1"] < compared["2"]) == (compared["effect"] > 0)).all()


def test_segments_are_readable_and_keep_their_numbers(store, orders, tmp_path):
    shop = store.copy(tmp_path / "shop")
    first = ubp_platform.open(shop.workspace, shop.config).segments(4)
    summary = first.summary
    assert summary["name"].n_unique() == 4 and first.moves.is_empty()
    bought = orders.filter(pl.col(WHEN) < PUBLISHED_AS_OF).rename({WHO: "client_id"})
    sku_of = dict(bought.select("Description", "SKU").drop_nulls().rows())
    typical = summary.select("segment", "typical_products").explode("typical_products").drop_nulls().rows()
    for segment, product in typical:
        has_it = first.clients["client_id"].is_in(
            bought.filter(pl.col("SKU") == sku_of[product])["client_id"].implode()
        )
        assert has_it.filter(first.clients["segment"] == segment).mean() > has_it.mean()
    assert typical
    assert (summary["share"].sum(), summary["revenue_share"].sum()) == pytest.approx((1, 1))
    worth = (pl.col("Qty") * pl.col("Unit Price")).sum()
    sold = orders.filter(pl.col(WHEN) < PUBLISHED_AS_OF)
    in_first = sold.filter(pl.col(WHO).is_in(first.clients.filter(segment=1)["client_id"].implode()))
    assert summary["revenue_share"][0] == pytest.approx(in_first.select(worth).item() / sold.select(worth).item())

    orders.filter(pl.col(WHEN) < LOG_END).write_csv(shop.folder / "orders.csv")
    shop.build(refresh=True, checks={"accept_changes": True}).ensure([FINAL])
    shop.ubp("segments", "-k", 4, "--out", "now.parquet", "--moves", "moves.parquet", "--page", "page.html")
    both = pl.read_parquet("now.parquet").join(
        first.clients.rename({"segment": "previous_segment"}), "client_id", "left"
    )
    moved = both.filter(pl.col("segment").ne_missing(pl.col("previous_segment")))
    assert 0 < len(moved) < len(both) / 3 and set(moved.rows()) == set(
        pl.read_parquet("moves.parquet").select(moved.columns).rows()
    )
    page = Path("page.html").read_text()
    assert page.count("<circle") == len(both) and "Who moved" in page and "<b>" not in page
    assert 'href="/' not in page and "src=" not in page and set(re.findall(r"\w+", page)).isdisjoint(both["client_id"])


@pytest.mark.filterwarnings("ignore:The model was trained")
def test_the_transformer_is_a_step_of_a_pipeline(store, profiles):
    ids = profiles.embeddings()["client_id"]
    rows, is_weekly = pl.DataFrame({"who": ids, "when": EARLIER}), ids.str.starts_with("weekly")
    pipeline = make_pipeline(CustomerVectors(store.workspace, store.config), StandardScaler(), LogisticRegression())
    fitted = clone(pipeline).fit(rows.to_pandas(), is_weekly)
    assert fitted.predict([("weekly2", "2024-03-08"), (ids[0], "2024-03-08")]).tolist() == [True, False]
    with Workspace(store.workspace).locked():  # as during a run
        scores = cross_val_score(pipeline, rows.to_pandas(), is_weekly, cv=2, n_jobs=2, error_score="raise")
    assert scores.min() > 0.9


def test_each_question_is_a_command(store, profiles, orders):
    orders.filter(pl.col(WHO) == "gone").write_csv("gone.csv", separator=";")
    Path("rows.csv").write_text("Client ID,As Of\ngone,13/03/2024\n")
    commands = {
        "predict net_spend --horizon-days 180": "low",
        "next-order --overdue": "usual_gap_days",
        "buyers --product P1 -k 5": "probability",
        "launch mug --price 3": "lift",
        "similar-products P62": "similarity",
        "bought-together P62 P1": "share",
        "reasons gone": "reason",
        "vectors rows.csv": "ubp_511",
        f"embed gone.csv --as-of {AS_OF}": "ubp_511",
    }
    for command, column in commands.items():
        store.ubp(*command.split(), "--out", "out.csv")
        assert pl.read_csv("out.csv", infer_schema=False)[column].count(), command
    np.testing.assert_allclose(pl.read_csv("out.csv").drop("client_id"), profiles.vectors(["gone"]), atol=2e-3)


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda profiles: profiles.similar_products("p62"), "no product 'p62'. Did you mean 'P62'?"),
        (lambda profiles: profiles.bought_together("nothing"), "no product 'nothing'"),
        (lambda profiles: profiles.next_order(product_id="nothing"), "no product 'nothing'"),
        (lambda profiles: profiles.likely_buyers(categories="tea"), "no category 'tea'"),
        (lambda profiles: profiles.launch_audience(price=3), "name or its category"),
        (
            lambda profiles: profiles.vectors(["gone"], as_of="2023-05-01"),
            "outside the data: choose one from 2024-01-02",
        ),
        (lambda profiles: profiles.vectors(["gone"], as_of="March"), "must be a date such as"),
        (lambda profiles: profiles.vectors(pl.DataFrame({"client_id": ["gone"]})), "a column as_of"),
        (
            lambda profiles: profiles.embed(pl.DataFrame({WHO: ["gone"]})),
            "The table of events has no column 'Order Date'",
        ),
        (lambda profiles: profiles.next_order([]), "is empty"),
        (lambda profiles: profiles.launch_audience("mug", price="3"), "a price as a number"),
        (lambda profiles: profiles.embed([1, 2]), "a Polars or pandas frame"),
    ],
)
def test_bad_input_gets_one_clear_message(ask, message, profiles):
    with pytest.raises(UbpError, match=re.escape(message)):
        ask(profiles)
