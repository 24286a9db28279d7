"""One customer under many ids, and one product under two."""

from dataclasses import replace
from datetime import date, datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from exports import LINES, ORDERS, TRUTH, every, export, initialised, source, stacked
from polars.testing import assert_frame_equal
from support import LINES_MAPPING, LOG_END, PUBLISHED_AS_OF, TINY, Build, as_orders, built, ubp

import ubp_platform
from ubp_platform.config.loader import load_config
from ubp_platform.errors import UbpError
from ubp_platform.features.vocabulary import Vocabulary, sql_to_keep
from ubp_platform.schema import FINAL
from ubp_platform.sources.events import read_events
from ubp_platform.tasks.shop import Cutoff, Shop

EMAIL, COOKIE = pl.format("{}@example.com", "customer_id"), pl.format("ck-{}", "customer_id")
AS_A_GUEST = pl.when(every(3)).then(pl.format("g{}", "order_id")).otherwise("customer_id")
VIEWS = ORDERS.select(cookie_id=COOKIE, ordered_at=pl.col("ordered_at") - timedelta(days=1), page_url=pl.lit("/"))
GUESTS = {
    "new_ids": {"a.csv": LINES.with_columns(email=EMAIL, customer_id=AS_A_GUEST)},
    "letter_case": {
        "a.csv": LINES.with_columns(
            email=pl.when(every(2)).then(EMAIL.str.to_uppercase()).otherwise(EMAIL), customer_id=AS_A_GUEST
        )
    },
    "a_tills_id": {
        "a.csv": LINES.with_columns(
            email=EMAIL, customer_id=pl.when(every(3)).then(pl.lit("POS")).otherwise("customer_id")
        )
    },
    **{
        address: {"a.csv": LINES.with_columns(email=pl.when(every(5)).then(pl.lit(address)).otherwise(EMAIL))}
        for address in ("noreply@example.com", "shop@example.com")
    },
    "a_table_of_customers": {
        "orders.csv": LINES.with_columns(customer_id=AS_A_GUEST),
        "customers.csv": ORDERS.select(id=AS_A_GUEST, email=EMAIL).unique(),
    },
    "a_table_of_aliases": {
        "orders.csv": LINES.with_columns(customer_id=AS_A_GUEST),
        "merges.csv": ORDERS.filter(every(3)).select(old_id=AS_A_GUEST, new_id="customer_id"),
    },
    "a_familys_cookie": {"orders.csv": LINES.with_columns(cookie_id=COOKIE.str.head(5)), "views.csv": VIEWS},
}


@pytest.mark.parametrize("shape", GUESTS)
def test_the_buyers_are_counted_rightly_straight_after_init(shape):
    figures, said = initialised(GUESTS[shape])
    assert figures == TRUTH, said


def test_segments_page_calls_are_views_of_whoever_then_logs_in():
    def calls(order):
        common = {"anonymousId": f"ck-{order['customer_id']}", "timestamp": order["ordered_at"]}
        known = common | {"userId": order["customer_id"]}
        return [
            common | {"type": "page", "properties": {"url": "/"}},
            common | {"type": "page", "anonymousId": "passer-by", "properties": {"url": "/"}},
            known | {"type": "identify"},
            known | {"type": "track", "event": "Order Completed", "properties": {"order_id": order["order_id"]}},
        ]

    ubp("init", *export({"a.jsonl": [call for order in ORDERS.to_dicts() for call in calls(order)]}))
    build = built(Path.cwd(), Path("ubp.toml").read_text() + "[time]\nas_of = 2024-03-12", "data_quality")
    assert build.record("data_quality").metadata["events"] == {"purchase": 240, "view": 480}
    totals = build.warehouse.read("clients").select("client_id", "events").sort("client_id")
    assert totals.rows() == ORDERS.group_by("customer_id").agg(2 * pl.len()).sort("customer_id").rows()


def test_each_id_is_known_from_the_first_day_on_which_a_chain_of_links_reaches_it():
    rng, start = np.random.default_rng(0), datetime(2024, 1, 1)
    rows = [(f"c{rng.integers(90)}", f"e{rng.integers(120)}", start + timedelta(day)) for day in range(110)]
    export({"a.csv": pl.DataFrame(rows, ["id", "other", "at"], orient="row")})
    table = 'path = "a.csv"\nclient_id = "id"\nother_client_ids = "other"\ntimestamp = "at"'
    found = built(Path.cwd(), f"[[source.events]]\n{table}", "client_aliases").warehouse.read("client_aliases")

    groups, expected = [], {}  # each group's first id comes first
    for *ids, at in rows:
        joined = [group for group in groups if set(ids) & set(group)]
        merged = list(dict.fromkeys([*(each for group in joined for each in group), *ids]))
        expected.setdefault(merged[0], (merged[0], None))
        expected |= {each: (merged[0], at) for each in merged if expected.get(each, [None])[0] != merged[0]}
        place = groups.index(joined[0]) if joined else len(groups)
        groups = [*groups[:place], merged, *(group for group in groups[place:] if group not in joined)]
    assert {alias: (client_id, at) for alias, client_id, at, _ in found.rows()} == expected


def test_no_cutoff_sees_a_link_that_was_learned_later(log):
    """Every third order is under a second id, which a table of aliases ties to the first on `learned`."""
    learned, orders = date(2024, 3, 20), as_orders(log).filter(pl.col("Order Date") < PUBLISHED_AS_OF)
    customer, turn = pl.col("Customer ID"), pl.col("Order Date").rank("dense").over("Customer ID")
    orders.with_columns(pl.when(turn % 3 == 0).then(customer + "b").otherwise(customer)).write_csv("orders.csv")
    ubp("init", "orders.csv")
    orders.select(id=customer, alias=customer + "b", at=learned).unique().write_csv("aliases.csv")
    Path("sql").mkdir()
    Path("sql/own.sql").write_text(
        "select client_id, cutoff, count(*) as events from {{ ref('snapshots') }} join {{ ref('events') }} "
        "using (client_id) where occurred_at < cutoff group by all"
    )
    Path("ubp.toml").write_text(TINY.read_text() + Path("ubp.toml").read_text() + '[sql]\nfolder = "sql"')
    apart = load_config()
    table = {"path": Path("aliases.csv").resolve(), "client_id": "id", "alias": "alias", "timestamp": "at"}
    linked = apart.changed(source={"client_aliases": table})
    read = {each is linked: read_events(each, Path("scratch").resolve()) for each in (apart, linked)}
    vocabulary = Vocabulary.fit(read[False], learned, apart)
    with pytest.raises(UbpError, match="ids are now linked"):
        vocabulary.dataset(read[True], linked)

    def seen(settings, day):
        warehouse = read[settings is linked]
        data = replace(vocabulary, sql=sql_to_keep(warehouse.models)).dataset(warehouse, settings)
        customers = data.clients.filter(~pl.col("client_id").str.ends_with("b"), pl.col("first_event_at") < learned)
        snapshots, shop = data.snapshots_at(customers, day), Shop(data, data.timeline.as_of)
        past = Cutoff(shop, shop.calendar.day(day), 14).past_of(shop.read(customers))
        events = data.history.of(snapshots).events()
        features = [data.sql_features(name, snapshots) for name in ("aggregated_features", "activity_features", "own")]
        spent = pl.DataFrame({"spent": events.totals(events.amount), "ages": events.totals(events.age_seconds)})
        parts = [*features, spent, pl.DataFrame(past.activity)]
        return pl.DataFrame({f"{at}_{column.name}": column for at, part in enumerate(parts) for column in part})

    assert_frame_equal(seen(linked, learned), seen(apart, learned))
    after = seen(linked, learned + timedelta(1))
    counted = orders.filter(
        pl.col("Order Date") < "2024-03-21", pl.col("Order Date").min().over(customer) < str(learned)
    )
    assert after["2_events"].sum() == after["4_purchase_events"].sum() == len(counted)
    assert after["3_spent"].sum() == pytest.approx(counted["Unit Price"].sum())


def test_a_customer_keeps_their_id_any_id_works_and_forget_reaches_them_all(log):
    """Every order is a guest's, and a product is renamed in the week between the two nights."""
    orders = as_orders(log).with_columns(
        pl.format("{}@example.com", "Customer ID").alias("Email"),
        pl.format("g{}", pl.struct("Customer ID", "Order Date").rank("dense")).alias("Customer ID"),
    )
    old_id, time = orders["SKU"].mode()[0], pl.col("Order Date")
    orders = orders.with_columns(SKU=pl.when(time >= PUBLISHED_AS_OF, SKU=old_id).then(pl.lit("NEW")).otherwise("SKU"))
    orders.filter(time < PUBLISHED_AS_OF).write_csv("orders.csv")
    ubp("init", "orders.csv")
    assert source()["events"][0]["other_client_ids"] == "Email"
    Path("ubp.toml").write_text(TINY.read_text() + Path("ubp.toml").read_text())
    Build(Path.cwd() / "workspace", load_config().changed(refit=False)).ensure([FINAL])
    email = orders.filter(time < "2024-01-03")["Email"].mode().min()
    theirs = orders.filter(Email=email)
    first, *_, last = theirs["Customer ID"]
    before = ubp_platform.open()
    before.create_campaign("spring", orders.filter(time < "2024-02-01")["Email"].unique(), start=date(2024, 4, 8))

    orders.filter(time.is_between(pl.lit("2024-01-03"), pl.lit(LOG_END))).write_csv("orders.csv")  # a rolling window
    Build(Path.cwd() / "workspace", load_config(), refresh=True).ensure([FINAL])
    profiles = ubp_platform.open()
    ids, as_of = profiles.embeddings()["client_id"], profiles.manifest["as_of"]
    orders = orders.filter(time < as_of)
    assert first in ids and last not in ids and len(ids) == orders.filter(time >= "2024-01-03")["Email"].n_unique()
    assert len(np.unique(profiles.vectors([first, last, email.upper()]), axis=0)) == 1
    embedded = profiles.embed(theirs.filter(time >= "2024-01-03"), as_of=as_of)
    assert embedded["client_id"].to_list() == [first]
    np.testing.assert_allclose(embedded["embedding"].to_numpy(), profiles.vectors([first]), atol=0.01)
    assert profiles.campaign_report("spring")["purchase_rate"]["mailed"] > 0

    offered = profiles.recommend(3)["product_id"]
    assert (
        "NEW" in offered and old_id not in offered and "NEW" not in profiles.recommend(exclude=[old_id])["product_id"]
    )

    ubp("forget", last)
    ubp("validate")
    own = [email, *theirs["Customer ID"]]
    for file in Path("workspace").rglob("*.parquet"):
        texts = pl.read_parquet(file).select(pl.col(pl.String), pl.col(pl.List(pl.String)).list.first())
        assert not any(column.is_in(own).any() for column in texts), file


def test_a_product_is_renamed_only_where_one_id_stops_as_another_begins():
    is_late = pl.col("ordered_at") > datetime(2024, 2, 15)
    changes = {"P1": is_late, "P2": every(2), "P3": is_late}  # renamed; in two sizes; another thing of the same name
    lines = LINES.with_columns(
        sku=pl.when(pl.any_horizontal((pl.col("sku") == sku) & when for sku, when in changes.items()))
        .then(pl.col("sku") + "n")
        .otherwise("sku")
    ).with_columns(price=pl.when(sku="P3n").then(99).otherwise("price"))
    export({"a.csv": stacked(lines), "b.csv": pl.DataFrame({"sku": ["P5"], "was": ["P4"]})})
    settings = f"""
        [source]
        product_aliases = {{ path = "b.csv", product_id = "sku", alias = "was" }}
        [[source.events]]
        path = "a.csv"
        {LINES_MAPPING}
    """
    warehouse = built(Path.cwd(), settings, "products").warehouse
    assert warehouse.read("product_aliases").rows() == [("P1", "P1n"), ("P4", "P5")]
    assert len(warehouse.read("products")) == 21
