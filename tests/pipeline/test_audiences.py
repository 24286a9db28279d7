"""Audiences by filters, and the saved ones that every night works out again."""

from datetime import timedelta

import polars as pl
import pytest
from marketers import END, LINES, ODD_NAME, ODD_REGION, START, opt_out, publish
from support import overwrite

import ubp_platform
from ubp_platform.errors import UbpError

KNOWN = LINES.filter(pl.col("ordered_at") < START)


def ids(rows, column="client_id"):
    return set(rows[column])


@pytest.fixture(scope="module")
def profiles(retailer):
    return ubp_platform.open(retailer.workspace, retailer.config)


@pytest.fixture
def store(retailer, tmp_path):
    return retailer.copy(tmp_path / "store")


def test_the_table_of_customers_agrees_with_each_answer(profiles):
    table = profiles.customers()
    answers = {
        "churn": profiles.predict("churn")["client_id", "probability"],
        "big_order": profiles.predict("big_order")["client_id", "probability"],
        "value": profiles.predict("net_spend")["client_id", "value"],
        "days_to_next_order": profiles.next_order()["client_id", "days"],
        "segment": profiles.segments().clients,
        "spend": KNOWN.group_by("customer_id").agg((pl.col("price") * pl.col("quantity")).sum()),
    }
    for name, rows in answers.items():
        assert dict(table["client_id", name].drop_nulls().rows()) == pytest.approx(dict(rows.drop_nulls().rows())), name
    assert profiles.orders("person3@example.com")["amount"].sum() == pytest.approx(
        table.filter(client_id="c3")["spend"][0]
    )


def test_filters_combine_and_leave_out_the_opt_outs(profiles):
    lately = KNOWN.filter(pl.col("ordered_at") >= START - timedelta(30))
    wanted = (
        ids(lately.filter(product_name=ODD_NAME, region=ODD_REGION), "customer_id")
        & ids(profiles.predict("churn").filter(pl.col("probability") <= 0.6))
    ) - ids(lately.filter(sku="P7"), "customer_id")
    where = {"region": ODD_REGION, "churn": {"max": 0.6}}
    found = profiles.select_audience(where=where, bought=[ODD_NAME.upper()], not_bought="P7", within_days=30)
    assert ids(found.clients) == wanted - {"c2"} and len(wanted) > 3
    assert ids(profiles.select_audience().clients) == ids(KNOWN, "customer_id") - {"c2"}


def test_look_alikes_are_taken_from_those_who_meet_the_filters(profiles):
    found = profiles.select_audience(["person3@example.com", "c4", "nobody"], where={"region": "north"}, size=5)
    everyone = profiles.audience(["c3", "c4"], 10_000).clients.join(
        profiles.attributes(), "client_id", maintain_order="left"
    )
    assert found.clients["client_id"].to_list() == everyone.filter(region="north")["client_id"].head(5).to_list()
    assert found.seeds_not_found == ["nobody"]


@pytest.mark.parametrize(
    ("filters", "message"),
    [
        ({"where": {"age": {"min": 3}}}, "cannot be filtered by 'age'"),
        ({"where": {"region": {"min": 3}}}, "region is not a number"),
        ({"where": {"churn": {"min": 0.9, "max": 0.1}}}, "above the highest"),
        ({"bought": ["' or 1=1 --"]}, "No product has"),
        ({"within_days": 0}, "Cannot use within days"),
        ({"like": ["nobody"]}, "Nobody on the list"),
    ],
)
def test_a_filter_that_cannot_be_meant_is_refused(profiles, filters, message):
    with pytest.raises(UbpError, match=message):
        profiles.select_audience(**filters)


def test_a_saved_audience_is_delivered_each_night_and_forget_and_opt_outs_reach_it(store):
    profiles = ubp_platform.open(store.workspace, store.config)
    profiles.save_audience(
        "Lapsing, north", where={"region": "north", "days_since_last": {"min": 10}, "value": {"min": 1}}
    )
    profiles.save_audience("Alike", like=["c3", "c4"], where={"segment": [1, 2, 3]}, size=20)
    with pytest.raises(UbpError, match="already an audience"):
        profiles.save_audience("alike")
    store.configure('[outputs.crm]\npath = "crm"\ntables = ["lapsing_north_audience", "audiences"]')
    before = ids(profiles.saved_audience("Lapsing, north"))

    publish(store, END)
    store.ubp("deliver")
    profiles, delivered = (
        ubp_platform.open(store.workspace, store.config),
        store.folder / "crm/ubp_lapsing_north_audience.parquet",
    )
    members, nightly = ids(pl.read_parquet(delivered)), pl.read_parquet(store.current / "audiences.parquet")
    assert before != members == ids(profiles.saved_audience("Lapsing, north"))
    assert ids(nightly.filter(audience="Alike")) == ids(profiles.saved_audience("Alike"))
    with pytest.raises(UbpError, match="is delivered each night"):
        profiles.delete_audience("Lapsing, north")

    leaver, gone = sorted(members - {"c3"})[:2]
    opt_out(store, leaver)
    store.ubp("forget", gone)
    store.ubp("forget", "c3")
    profiles = ubp_platform.open(store.workspace, store.config)
    assert ids(pl.read_parquet(delivered)) == members - {leaver, gone, "c3"}
    assert gone not in ids(pl.read_parquet(store.current / "audiences.parquet"))
    assert profiles.audience_filters("Alike")["like"] == ["c4"]
    store.ubp("verify")
    profiles.delete_audience("Alike")
    assert [each["name"] for each in profiles.audiences()] == ["Lapsing, north"]
    assert "delivered empty" in store.ubp("rollback", expect=1).err and pl.read_parquet(delivered).is_empty()


def test_an_audience_that_fails_stops_neither_the_night_nor_the_others(store):
    profiles = ubp_platform.open(store.workspace, store.config)
    profiles.save_audience("big", where={"big_order": {"min": 0.1}})
    profiles.save_audience("north", where={"region": "north"})
    profiles.save_audience("torn", like=["c3"])
    overwrite(store.workspace / "saved_audiences/torn_audience/seeds.parquet")
    store.config.write_text(store.config.read_text().replace("tasks.big_order", "tasks.large_order"))
    publish(store, END)
    assert ids(pl.read_parquet(store.current / "audiences.parquet"), "audience") == {"north"}
    said = store.build(refresh=True).verdicts("audiences")["complete"]
    assert not said.passed and "big_order" in said.message and "damaged" in said.message
    assert "torn_audience" in "".join(vars(store.ubp("verify", expect=1))[each] for each in ("out", "err"))
