"""From an order export, with a model and a feature table of the user's own, to answers."""

import contextlib
import json
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from support import TINY, Shop, as_orders, ubp

import ubp_platform
from ubp_platform.errors import UbpError
from ubp_platform.schema import FINAL
from ubp_platform.serving.frames import FrameEmbedder
from ubp_platform.tasks.engine import FittedTask

OWN = """
[source.features.loyalty]
path = "loyalty.csv"
client_id = "member"
timestamp = "since"

[sql]
folder = "sql"

[tasks.aisle_one]
categories = ["=aisle <b>1</b>"]
active_within_days = 60
"""
WEEKENDS = """-- Purchases made at weekends.
select client_id, cutoff, count(*) as weekend_purchases
from {{ ref('snapshots') }} join {{ ref('events') }} using (client_id)
where occurred_at < cutoff and isodow(occurred_at) > 5
group by all"""


@pytest.fixture(scope="module")
def orders(log):
    return as_orders(log)


@pytest.fixture(scope="module")
def own(orders, tmp_path_factory):
    shop = Shop(tmp_path_factory.mktemp("own"))
    with contextlib.chdir(shop.folder):
        wishes = orders.gather_every(9).with_columns(Event=pl.lit("<i>wishlist</i>"))
        pl.concat([orders.with_columns(Event=pl.lit("order")), wishes]).write_csv("orders.csv")
        ubp("init", "orders.csv")
        members = orders.group_by(member="Customer ID").agg(
            since=pl.col("Order Date").min(), points=pl.col("Unit Price").first()
        )
        members.write_csv("loyalty.csv")
        Path("sql").mkdir()
        Path("sql/weekends.sql").write_text(WEEKENDS)
        Path("sql/busy_days.sql").write_text("select day from {{ ref('daily_counts') }} where events > 40")
        tiny = TINY.read_text().replace("[stack]", '[stack]\nextra_blocks = ["weekends"]')
        shop.config.write_text(shop.config.read_text() + OWN + tiny)
        shop.build().ensure([FINAL])
    return shop


@pytest.fixture(scope="module")
def profiles(own):
    return ubp_platform.open(own.workspace, own.config)


def test_the_users_ids_blocks_models_and_event_types_all_arrive(own, orders):
    assert set(own.vectors()) == set(orders["Customer ID"])
    assert own.json("manifest")["blocks"][-2:] == ["loyalty", "weekends"] and "loyalty" in own.json("scores")
    build = own.build()
    assert (
        len(build.warehouse.read("busy_days")) and "<i>wishlist</i>" in own.model().vocabulary.item_vectors.event_types
    )
    page = (own.current / "report.html").read_text()
    assert "&lt;i&gt;wishlist" in page and "<i>wishlist" not in page


def test_a_feature_table_is_read_as_of_each_date(own):
    from ubp_platform.embedding.feature_blocks import FileFeatures

    data = own.model().dataset(own.build().warehouse)
    client = data.warehouse.read("clients").head(1)
    day = client["first_purchase_at"][0].date()
    snapshots = pl.concat([data.snapshots_at(client, day + timedelta(1)), data.snapshots_at(client, day)])
    assert FileFeatures("loyalty").table(data, snapshots)["points"].is_null().to_list() == [False, True]


def test_predictions_belong_to_the_right_clients_and_labels(profiles, orders):
    lately = orders.filter(pl.col("Order Date") > "2024-03-01").group_by(client_id="Customer ID", label="SKU").len()
    rows = profiles.predict("propensity_sku").join(lately, ["client_id", "label"], "left")
    assert (
        rows.filter(pl.col("len") > 1)["probability"].mean()
        > 4 * rows.filter(pl.col("len").is_null())["probability"].mean()
    )
    churn = profiles.predict("churn").with_columns(lately=pl.col("client_id").is_in(lately["client_id"].implode()))
    assert churn.filter(~pl.col("lately"))["probability"].mean() > churn.filter("lately")["probability"].mean() + 0.1


def test_csv_holds_no_formula_and_parquet_is_exact(own):
    for name in ("out.csv", "out.parquet"):
        own.ubp("predict", "propensity_category", "--out", name)
    exact, safe = pl.read_parquet("out.parquet"), pl.read_csv("out.csv", infer_schema=False)
    assert exact.columns == ["client_id", "label", "probability"] and exact["label"].str.starts_with("=aisle").all()
    assert safe["label"].equals("'" + exact["label"], check_names=False) and safe["client_id"].equals(
        exact["client_id"]
    )
    assert "must end in .csv or .parquet" in own.ubp("predict", "churn", "--out", "out.txt", expect=1).err


def test_a_declared_task_is_backtested_and_records_its_model(own, profiles):
    facts = json.loads(own.ubp("backtest", "aisle_one", "--json").out)
    assert facts["scores"]["profile"]["auroc"] > max(0.7, facts["scores"]["rfm_lightgbm"]["auroc"])
    assert facts["scores"]["profile"] == facts["scores"]["without_vectors"] != facts["scores"]["with_vectors"]
    assert facts["vector_gain"]["low"] < facts["vector_gain"]["gain"] < facts["vector_gain"]["high"]
    assert facts["model_version"] == profiles.manifest["model_version"] and not facts["warnings"]
    rows = profiles.predict("aisle_one")
    assert 100 < len(rows) < len(profiles.embeddings()) and rows["probability"].is_between(0, 1).all()


@pytest.mark.parametrize("task", ["churn", "propensity_price"])
def test_a_built_in_task_is_backtested_with_and_without_the_network(own, profiles, task):
    said, facts = own.ubp("backtest", task).out, profiles.backtest(task)
    aurocs = {name: scores["auroc"] for name, scores in facts["scores"].items()}
    assert set(aurocs) == {"profile", "with_vectors", "without_vectors", "baseline_trees"}
    assert min(aurocs.values()) > 0.6 and aurocs["with_vectors"] != aurocs["without_vectors"]
    assert f"{aurocs['with_vectors'] - aurocs['without_vectors']:+.4f}" in said
    if task == "churn":
        assert aurocs["profile"] == pytest.approx(own.json("model/prediction_evaluation/evaluation")[task]["auroc"])


def test_spend_is_of_the_right_size(profiles, orders, published):
    last_period = orders.filter(pl.col("Order Date") >= "2024-04-01")["Unit Price"].sum()
    assert 0.6 < profiles.predict("spend")["value"].sum() / last_period < 1.6
    assert profiles.backtest("spend")["scores"]["profile"]["top_decile_capture"] > 0.25
    with pytest.raises(UbpError, match="needs real prices"):
        ubp_platform.open(published.workspace).predict("spend")


def labels_file(orders, label, days=("2024-02-01", "2024-02-15", "2024-03-01")):
    """Labels that are a function of the client's purchases in the 28 days before each date."""
    counts = [
        orders.group_by(client_id="Customer ID").agg(
            as_of=pl.lit(day),
            n=pl.col("Order Date").is_between(pl.lit(str(date.fromisoformat(day) - timedelta(28))), pl.lit(day)).sum(),
        )
        for day in days
    ]
    pl.concat(counts).select("client_id", "as_of", label=label).write_csv("labels.csv")
    return "labels.csv"


@pytest.mark.parametrize(
    ("kind", "label"),
    [
        ("binary", pl.col("n") > 1),
        (
            "multiclass",
            pl.when(pl.col("n") > 3)
            .then(pl.lit("high"))
            .when(pl.col("n") > 0)
            .then(pl.lit("low"))
            .otherwise(pl.lit("none")),
        ),
        ("numeric", pl.col("n") - 0.5),
    ],
)
def test_each_label_in_a_file_meets_the_client_as_of_its_date(profiles, orders, kind, label):
    file = labels_file(orders, label)
    facts = profiles.backtest("mine", file)
    assert facts["kind"] == kind and "overlaps the encoders' training" in facts["warnings"][0]
    assert not facts["uses_vectors"] and facts["scores"]["profile"] == facts["scores"]["without_vectors"]
    assert facts["scores"]["profile"]["mae"] < 0.8 if kind == "numeric" else facts["scores"]["profile"]["auroc"] > 0.95
    assert len(profiles.predict("mine", file)) == len(profiles.embeddings()) * (3 if kind == "multiclass" else 1)


@pytest.mark.parametrize(("last", "uses_vectors"), [("2024-03-01", False), ("2024-03-25", True)])
def test_a_label_file_is_served_with_the_vectors_only_if_it_was_tested_with_them(
    own, profiles, orders, last, uses_vectors
):
    file = labels_file(orders, pl.col("n") > 1, ("2024-02-01", "2024-02-15", last))
    facts = profiles.backtest("served", file)
    assert facts["uses_vectors"] == uses_vectors == ("with_vectors" in facts["scores"])
    assert facts["scores"]["profile"] == facts["scores"]["with_vectors" if uses_vectors else "without_vectors"]
    profiles.predict("served", file)
    [served] = own.workspace.glob("heads/own_served.*")
    assert ("component_0" in FittedTask.load(served).trees.feature_name()) == uses_vectors


def test_an_unfinished_label_window_is_refused(profiles, orders):
    with pytest.raises(UbpError, match="window from 2024-04-02 has not finished"):
        profiles.predict("mine", labels_file(orders, pl.col("n") > 1, ("2024-03-01", "2024-04-02")))


def test_neighbours_are_the_nearest_by_cosine(profiles):
    ids, vectors = profiles.embeddings()["client_id"].to_list(), profiles.vectors()
    centred = vectors - vectors.mean(0)
    cosines = centred @ centred[3] / np.linalg.norm(centred, axis=1)
    assert profiles.similar(ids[3], 5)["client_id"].to_list() == [ids[row] for row in np.argsort(-cosines)[1:6]]
    assert np.array_equal(profiles.vectors([ids[9], ids[2]]), vectors[[9, 2]])
    with pytest.raises(UbpError, match="no customer '7'"):
        profiles.similar("7")


def test_an_audience_leaves_out_seeds_and_exclusions_and_counts_the_unknown(own, profiles):
    ids = profiles.embeddings()["client_id"].to_list()
    Path("seeds.txt").write_text("\n".join([*ids[:220], "nobody"]))
    Path("exclude.csv").write_text("Reason;Customer No\n" + "\n".join(f"opted out;{each}" for each in ids[220:300]))
    assert (
        "Seeds not found: 1,"
        in own.ubp("similar", "--seeds", "seeds.txt", "--exclude", "exclude.csv", "--out", "a.parquet").out
    )
    assert set(pl.read_parquet("a.parquet")["client_id"]) == set(ids[300:])


def test_ids_that_match_nothing_are_counted_and_one_text_is_one_id(own, profiles):
    ids = profiles.embeddings()["client_id"].to_list()
    Path("exclude.txt").write_text(f"{int(ids[1])}\n{ids[2]}\n")
    assert "1 of the 2 customers to exclude are not in" in own.ubp("similar", ids[0], "--exclude", "exclude.txt").err
    assert np.array_equal(profiles.vectors(ids[4]), profiles.vectors([ids[4]]))


def test_out_never_overwrites_an_input(own):
    Path("seeds.csv").write_text("00001\n")
    for command in (
        ["predict", "churn", "--out", own.folder / "orders.csv"],
        ["similar", "--seeds", "seeds.csv", "--out", "seeds.csv"],
    ):
        assert "among the files that are read" in own.ubp(*command, expect=1).err


def test_a_stock_list_is_read_with_its_levels(own):
    Path("stock.csv").write_text("SKU;Stock\nP1;0\nP2;0,5\nP3;-2\nP4;\nP5;yes\nP6;120\nP7;0,0\n")
    own.ubp("recommend", "--in-stock", "stock.csv", "--out", "offers.parquet")
    assert set(pl.read_parquet("offers.parquet")["product_id"]) == {"P2", "P5", "P6"}


def test_segments_cover_everyone_and_are_described_truly(own, profiles):
    found = profiles.segments(4)
    assert found.clients["segment"].value_counts().sort("segment")["count"].is_sorted(descending=True)
    activity = own.build().warehouse.read("activity_features").join(found.clients, "client_id")
    assert found.summary["orders"][0] == activity.filter(segment=1)["purchase_active_days"].median()


def test_recommendations_obey_stock_exclusions_and_repeats(profiles, orders):
    bought = orders.select(client_id="Customer ID", product_id="SKU")
    top = bought["product_id"].value_counts(sort=True)["product_id"].to_list()
    rows = profiles.recommend(5, repeats=False, in_stock=top[:40], exclude=top[:3])
    assert set(rows["product_id"]) <= set(top[3:40]) and rows.join(bought, bought.columns).is_empty()
    assert len(rows) == 5 * len(profiles.embeddings()) == len(rows.unique(bought.columns))
    assert len(profiles.recommend(5).join(bought, bought.columns)) > len(rows) / 4
    assert (
        len(profiles.recommend(5, repeats=False, in_stock=[orders["SKU"][0]], client_ids=[orders["Customer ID"][0]]))
        == 0
    )


def test_the_recommender_beats_popularity(profiles):
    ndcg = dict(profiles.recommendation_scores().filter(products="all").select("method", "ndcg").rows())
    assert set(ndcg) == {"ubp", "popularity", "own_most_bought", "als"} and ndcg["ubp"] > ndcg["popularity"] + 0.1


def test_explain_shows_the_clients_own_scores_and_events(own, profiles, orders):
    client = orders["Customer ID"][-1]
    found, theirs = profiles.explain(client), orders.filter(pl.col("Customer ID") == client)
    churn = found.scores.filter(task="churn").row(0, named=True)
    assert churn["probability"] == profiles.predict("churn").filter(client_id=client)["probability"][0]
    assert churn["times_bought"] is None and str(found.recent_events["occurred_at"][0]) == theirs["Order Date"].max()
    product, price = (found.scores.filter(task=f"propensity_{each}").row(0, named=True) for each in ("sku", "price"))
    assert product["times_bought"] == len(theirs.filter(SKU=product["label"]))
    assert product["meaning"] == orders.filter(SKU=product["label"])["Description"][0]
    assert float(price["meaning"].split()[1]) in orders["Unit Price"]
    assert found.reasons["effect"].abs().max() > 0 and found.reasons["reason"][0] in own.ubp("explain", client).out


def test_a_frame_in_the_exports_own_columns_needs_the_tables_that_its_model_reads(own, orders):
    embedder = FrameEmbedder.load(own.current / "model", own.current / "manifest.json")
    with pytest.raises(UbpError, match=r"also reads source\.features\.loyalty"):
        embedder.embed(orders)


def test_whole_numbers_that_pandas_made_floats_are_ids(published):
    profiles, (client_id, vector) = ubp_platform.open(published.workspace), next(iter(published.vectors().items()))
    assert np.array_equal(profiles.vectors(np.array([client_id], float))[0], vector)
