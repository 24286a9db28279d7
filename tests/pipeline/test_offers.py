"""A win-back with two offers, in which the letter moves the north and the voucher moves the south."""

import json
from datetime import date, datetime

import numpy as np
import polars as pl
import pytest
from support import LINES_MAPPING, TINY, Shop, busy_shop

import ubp_platform
from ubp_platform.errors import UbpError, UbpWarning
from ubp_platform.schema import FINAL

START, END, PRICE = date(2024, 3, 4), date(2024, 3, 18), 150
NUMBER = pl.col("customer_id").str.slice(1).cast(int)
LINES = busy_shop(days=77, orders_a_day=160).with_columns(
    region=NUMBER.mod(3).replace_strict({0: "north", 1: "south", 2: "west"})
)
CREATE = [
    "campaign",
    "create",
    "spring",
    "list.csv",
    "--offer",
    "letter=1",
    "--offer",
    "voucher=2+10%",
    "--margin",
    0.4,
]


def published(shop, lines, until):
    lines.filter(pl.col("ordered_at") < until).write_csv(shop.folder / "orders.csv")
    shop.build(refresh=True, time={"as_of": until}, checks={"accept_changes": True}).ensure([FINAL])


@pytest.fixture(scope="module")
def before(tmp_path_factory):
    shop = Shop(tmp_path_factory.mktemp("before"))
    source = f'[[source.events]]\npath = "orders.csv"\nattributes = ["region"]\n{LINES_MAPPING}'
    shop.config.write_text(f"refit = false\n{TINY.read_text()}\n{source}")
    published(shop, LINES, START)
    return shop


@pytest.fixture(scope="module")
def after(before, tmp_path_factory):
    shop = before.copy(tmp_path_factory.mktemp("after") / "shop")
    profiles, offers = ubp_platform.open(shop.workspace, shop.config), {"letter": 1, "voucher": "2+10%"}
    made = profiles.create_campaign("spring", profiles.attributes(), offers=offers, margin=0.4, among="orders < 6")
    moved = made.mailing.filter(pl.col("offer") == pl.col("region").replace({"north": "letter", "south": "voucher"}))
    orders = moved.sample(fraction=0.6, seed=0).select(
        "region", customer_id="client_id", price=float(PRICE), quantity=1
    )
    orders = orders.with_columns(ordered_at=datetime(2024, 3, 12, 12), sku=pl.lit("P1"), product_name=pl.lit("Thing 1"))
    published(shop, lines := pl.concat([LINES, orders], how="diagonal_relaxed"), END)
    return shop, made, lines.filter(pl.col("ordered_at").is_between(START, END))


@pytest.fixture
def store(before, tmp_path):
    shop = before.copy(tmp_path / "store")
    ubp_platform.open(shop.workspace).attributes().write_csv("list.csv")
    return shop


def test_the_report_gives_each_offers_profit(after):
    shop, made, lines = after
    spent = lines.group_by(client_id="customer_id").agg(spend=(pl.col("price") * pl.col("quantity")).sum())
    means = dict(
        made.members.join(spent, "client_id", "left").group_by("offer").agg(pl.col("spend").fill_null(0).mean()).rows()
    )
    letter, voucher, between = json.loads(shop.ubp("campaign", "report", "spring", "--json").out)["comparisons"]
    assert letter["profit"]["mailed"] == pytest.approx(0.4 * means["letter"] - 1)
    assert voucher["profit"]["mailed"] == pytest.approx(0.3 * means["voucher"] - 2)
    assert voucher["profit"]["control"] == pytest.approx(0.4 * means[None])
    added = 0.6 / 3 * PRICE
    assert 0 < letter["profit"]["low"] < 0.4 * added - 1 < letter["profit"]["high"]
    assert voucher["profit"]["low"] < 0.3 * added - 0.1 * means[None] - 2 < voucher["profit"]["high"]
    assert (between["offer"], between["against"], between["profit"]["verdict"]) == ("voucher", "letter", "lower")
    assert "letter against control\n  Profit for each customer" in shop.ubp("campaign", "report", "spring").out

    results = pl.read_parquet(shop.current / "campaign_results.parquet")
    assert results.filter(offer="letter", measure="profit")["low"].item() == letter["profit"]["low"]
    arms = pl.read_parquet(shop.current / "campaigns.parquet")
    assert arms["share"].to_list() == [None, 0, 0.1] and arms["customers"].sum() == len(made.members)


def test_each_customer_gets_the_offer_that_moves_their_kind(after, tmp_path):
    shop = after[0].copy(tmp_path / "shop")
    said = shop.ubp("campaign", "target", "spring", "--out", "targets.csv").out
    assert "Targeting beats" in said and "the highest churn first" in said and "unlike any in the campaign" in said
    profiles = ubp_platform.open(shop.workspace, shop.config)
    targets = pl.read_csv("targets.csv").join(profiles.attributes(), "client_id")
    assert len(targets) == len(profiles.embeddings())
    orders = LINES.filter(pl.col("ordered_at") < END).group_by(client_id="customer_id").agg(pl.n_unique("order_id"))
    targets = targets.join(orders, "client_id")
    assert targets.filter(pl.col("order_id") > 12)["offer"].count() == 0  # none so loyal was in the test
    shares = targets.filter(pl.col("order_id") < 4).group_by("region").agg(pl.col("offer").mode().first())
    assert dict(shares.rows()) == {"north": "letter", "south": "voucher", "west": None}

    first = targets["client_id"][0]
    plan = profiles.campaign_plan("spring", budget=200, exclude=[first])
    assert 190 < plan.cost <= 200.001 and plan.targets.filter(client_id=first)["offer"].item() is None
    assert plan.targets["offer"].drop_nulls().mode().item() == "letter"

    assert "Give its cost" in shop.ubp("campaign", "create", "summer", "targets.csv", expect=1).err
    again = profiles.create_campaign(
        "summer", pl.read_csv("targets.csv"), offers={"letter": 1, "voucher": 3}, margin=0.4
    )
    assert again.facts["offers"]["targets"]["cost"] == pytest.approx(1 + 2 * (targets["offer"] == "voucher").mean())
    assert again.mailing.join(targets, ["client_id", "offer"], "anti").is_empty()
    assert set(again.members["client_id"]) == set(targets.drop_nulls("offer")["client_id"])
    controls = again.members.filter(group="control")["client_id"].implode()
    assert profiles.campaign_targets("spring").filter(pl.col("client_id").is_in(controls))["offer"].count() == 0


def test_a_past_test_is_imported_and_judged_only_if_its_arms_were_alike(after, tmp_path):
    shop, made = after[0].copy(tmp_path / "shop"), after[1]
    table = made.members.select(pl.col("client_id").alias("Customer No"), Variant=pl.col("offer").fill_null("Holdout"))
    table.with_columns(pl.lit("04/03/2024").alias("Sent on")).write_csv("test.csv", separator=";")
    costs = ["--offer", "Letter=1", "--offer", "voucher=2+10%", "--margin", 0.4]
    assert "Give --date-order" in shop.ubp("campaign", "import", "past", "test.csv", *costs, expect=1).err
    costs += ["--date-order", "day_first"]
    assert "were alike" in shop.ubp("campaign", "import", "past", "test.csv", *costs).out
    profiles = ubp_platform.open(shop.workspace, shop.config)
    ours, theirs = (profiles.campaign_report(name)["comparisons"][0]["profit"] for name in ("spring", "past"))
    assert theirs.pop("verdict") == ours.pop("verdict") and theirs == pytest.approx(ours, rel=0.05)

    orders = LINES.filter(pl.col("ordered_at") < START).group_by(client_id="customer_id").len().sort("client_id")
    chosen = orders.select("client_id", arm=pl.when(pl.col("len") > 3).then(pl.lit("gift")), date=START)
    with pytest.warns(UbpWarning, match="differed before it began, in their number of orders"):
        profiles.import_campaign("chosen", chosen)
    assert profiles.campaign_report("chosen")["spend"]["verdict"] == "not comparable"
    assert "beyond noise" not in shop.ubp("campaign", "report", "chosen").out
    assert "not drawn at random" in shop.ubp("campaign", "target", "chosen", expect=1).err

    arms = np.random.default_rng(0).choice(["control", "placebo"], len(orders))
    profiles.import_campaign("idle", chosen.with_columns(arm=arms), offers={"placebo": 5}, margin=0.4)
    with pytest.warns(UbpWarning, match="could not be shown .* sending nothing"):
        assert profiles.campaign_targets("idle")["offer"].count() == 0
    profiles.import_campaign("small", chosen.with_columns(arm=arms).sort("client_id").head(60))
    with pytest.raises(UbpError, match="too small to tell whom to send what"):
        profiles.campaign_targets("small")


def test_opt_outs_and_other_campaigns_controls_are_not_mailed(store):
    ids = pl.read_csv("list.csv")["client_id"]
    ids[:30].to_frame().write_csv(store.folder / "opt_outs.csv")
    ids[30:50].to_frame().write_csv("bounced.csv")
    store.configure('[marketing]\nopt_outs = "opt_outs.csv"')
    said = store.ubp(*CREATE, "--exclude", "bounced.csv", "--among", "region <> 'west'").out
    mailing, profiles = pl.read_csv("spring_mailing.csv"), ubp_platform.open(store.workspace, store.config)
    assert "Left out: 30 who opted out, 20 who were excluded" in said and set(mailing["offer"]) == {"letter", "voucher"}
    assert set(mailing["client_id"]).isdisjoint(ids[:50]) and "west" not in mailing["region"]
    for audience in (profiles.similar(ids[-1], 9_999), profiles.likely_buyers("P1"), profiles.launch_audience("Thing")):
        assert set(ids) - set(audience["client_id"]) - {ids[-1]} == set(ids[:30])

    controls = pl.read_parquet(store.workspace / "campaigns/spring/members.parquet").filter(group="control")[
        "client_id"
    ]
    assert f"{len(controls)} who are controls of spring" in store.ubp("campaign", "create", "second", "list.csv").out
    assert set(pl.read_csv("second_mailing.csv")["client_id"]).isdisjoint(controls)
    assert "controls of" not in store.ubp("campaign", "create", "later", "list.csv", "--start", END).out
    assert "has not ended" in store.ubp("campaign", "target", "spring", expect=1).err

    # Whoever opts out after the draw stays in their group, and gets no mail.
    mailing.head(1).write_csv(store.folder / "opt_outs.csv")
    store.ubp(*CREATE[:-2], "--among", "region <> 'west'")
    assert pl.read_csv("spring_mailing.csv").equals(mailing.slice(1))
    assert "with other offers" in store.ubp(*CREATE, "--among", "region <> 'west'", "--offer", "a=0", expect=1).err

    published(store, LINES, date(2024, 3, 7))
    said = store.ubp("campaign", "report", "spring").out
    assert "second mailed" in said and "only 3 of the 14 days" in said and "lowered" not in said
    (store.folder / "opt_outs.csv").unlink()
    assert "opt_outs.csv" in store.ubp("similar", ids[0], expect=1).err


def test_a_changed_campaign_is_noticed_and_holds_up_no_night(store):
    store.ubp(*CREATE)
    facts = store.workspace / "campaigns/spring/campaign.json"
    facts.write_text(facts.read_text().replace("0.4", "0.9"))
    for command in (["verify"], ["campaign", "report", "spring"]):
        assert "spring/campaign.json is damaged" in store.ubp(*command, expect=1).err
    published(store, LINES, date(2024, 3, 7))
    assert store.json("manifest")["as_of"] == "2024-03-07" and "campaigns" not in store.json("manifest")["answers"]
