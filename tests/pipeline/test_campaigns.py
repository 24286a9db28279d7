import json
from datetime import UTC, date, datetime
from pathlib import Path

import polars as pl
import pytest
from support import LOG_END, PUBLISHED_AS_OF

import ubp_platform
from ubp_platform.errors import UbpError, UbpWarning
from ubp_platform.files import remove
from ubp_platform.schema import FINAL


def test_from_a_ranked_list_to_the_lift_of_a_planted_effect(shop, log):
    shop.ubp("predict", "churn", "--out", "churn.csv")
    create = ["campaign", "create", "spring", "churn.csv", "--top", 250, "--horizon-days", 7]
    assert "200 customers are mailed, and 50 are held out" in (said := shop.ubp(*create).out) and "can detect" in said
    mailing, churn = pl.read_csv("spring_mailing.csv"), pl.read_csv("churn.csv")
    assert len(mailing) == 200 and mailing["probability"].min() >= churn["probability"].top_k(250).min()
    assert shop.ubp(*create).out == said and pl.read_csv("spring_mailing.csv").equals(mailing)
    assert "already a campaign spring" in shop.ubp(*create, "--seed", 1, expect=1).err
    assert f"starts on {PUBLISHED_AS_OF}" in shop.ubp("campaign", "report", "spring", expect=1).err
    assert "spring" in shop.ubp("campaign", "list").out

    shop.export(log, LOG_END)
    moved = mailing.head(90).select("client_id", timestamp=pl.lit("2024-04-10 12:00:00"))
    shop.edit(
        lambda name, rows: (
            pl.concat([rows, moved.with_columns(sku=rows["sku"][-1]).cast(rows.schema)])
            if name == "product_buy"
            else rows
        )
    )
    shop.build(refresh=True).ensure([FINAL])
    found = json.loads(shop.ubp("campaign", "report", "spring", "--json").out)
    buyers = pl.read_parquet(shop.log / "product_buy.parquet").filter(pl.col("timestamp") >= PUBLISHED_AS_OF)
    assert found["purchase_rate"]["mailed"] == len(mailing.join(buyers, "client_id", "semi")) / 200
    assert found["purchase_rate"]["verdict"] == "higher" and found["days_seen"] == 7
    assert "raised it, beyond noise" in shop.ubp("campaign", "report", "spring").out

    (other := shop.workspace / "campaigns/other").mkdir()
    (other / "campaign.json").write_text("{")
    assert "other is damaged" in json.loads(shop.ubp("campaign", "report", "spring", "--json").out)["warnings"][0]
    remove(other)

    shop.ubp("forget", mailing["client_id"][0])
    assert json.loads(shop.ubp("campaign", "report", "spring", "--json").out)["mailed"] == 199
    shop.ubp(*create)
    assert pl.read_csv("spring_mailing.csv").equals(mailing.slice(1))


def test_a_list_keeps_its_columns_and_a_wrong_one_is_named(shop):
    ids = list(shop.vectors())[:60]
    Path("list.csv").write_text("Spring list\n\nOffer;Customer No\n" + "".join(f"=5% off;{each}\n" for each in ids))
    assert "already runs past" in shop.ubp("campaign", "create", "early", "list.csv", "--start", "2024-04-01").out
    assert pl.read_csv("early_mailing.csv")["Offer"].to_list() == ["'=5% off"] * 48
    assert "only 7 of the 14 days" in shop.ubp("campaign", "report", "early").out

    profiles = ubp_platform.open(shop.workspace, shop.config)
    with pytest.warns(UbpWarning, match="1 of the 61 listed customers are not in the data"):
        assert profiles.create_campaign("b", [*ids, "nobody"], start=date(2024, 5, 1)).facts["start"] == "2024-05-01"
    as_floats = profiles.create_campaign(
        "b", [*(f"{each}.0" for each in ids), "nobody"], exclude=pl.DataFrame({"client_id": ids[:30]})
    )
    assert set(ids[30:]) >= set(as_floats.mailing["client_id"].cast(int, strict=False).drop_nulls()) != set()
    with pytest.raises(UbpError, match="None of the listed customers"):
        profiles.create_campaign("c", [f"x{each}" for each in ids])
    with pytest.raises(UbpError, match="name is up to 60 letters"):
        profiles.create_campaign("../c", ids)
    with pytest.raises(UbpError, match="campaigns are: early, b"):
        profiles.campaign_report("c")


def test_a_campaign_counts_from_the_day_on_which_it_is_made(shop, monkeypatch):
    def set_clock(day):
        monkeypatch.setattr("ubp_platform.history.timeline.now", lambda: datetime(2024, 4, day, 9, tzinfo=UTC))

    ids = list(shop.vectors())[:60]
    set_clock(8)
    shop.edit(lambda name, rows: rows.slice(1))
    shop.build(refresh=True).ensure([FINAL])
    for day in (8, 12):  # on the second, the published version is four days old
        set_clock(day)
        facts = ubp_platform.open(shop.workspace, shop.config).create_campaign(f"day{day}", ids).facts
        assert facts["start"] == f"2024-04-{day:02}"
