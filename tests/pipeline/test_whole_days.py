"""Part of a day is never taken for a whole one, and an export that stops is noticed."""

import json
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import polars as pl
import pytest
from support import (
    LINES_MAPPING,
    LOG_END,
    PUBLISHED_AS_OF,
    accounted,
    built,
    busy_shop,
    figures_of,
    overwrite,
    same_vectors,
    shown,
    validated,
)

from ubp_platform.errors import UbpError
from ubp_platform.history.timeline import DAY, days_between
from ubp_platform.schema import FINAL
from ubp_platform.sources.growth import growth_of, has_stopped

LINES, TIME = busy_shop(), pl.col("ordered_at")
AS_OF = date(2024, 3, 5)
WHOLE, NEXT_DAY = LINES.filter(TIME < AS_OF), LINES.filter(TIME.dt.date() == AS_OF)
SOURCE = f'[[source.events]]\npath = "lines.parquet"\norder_id = "order_id"{LINES_MAPPING}'
AHEAD = NEXT_DAY.head(10).with_columns(order_id=1, customer_id=pl.lit("c1"), ordered_at=datetime(2024, 3, 8, 15))
UNFINISHED = {
    "one line after midnight": NEXT_DAY.head(1),
    "two lines of any hour": NEXT_DAY.gather([0, -1]),
    "an export at noon": NEXT_DAY.filter(TIME.dt.hour() < 12),
    "an order dated ahead": AHEAD,
    "both": pl.concat([NEXT_DAY.head(3), AHEAD], how="vertical_relaxed"),
}


@pytest.fixture
def set_clock(monkeypatch):
    return lambda *time: monkeypatch.setattr("ubp_platform.history.timeline.now", lambda: datetime(*time, tzinfo=UTC))


def read(*parts, settings=""):
    pl.concat(parts, how="vertical_relaxed").write_parquet("lines.parquet")
    return built(Path.cwd(), f"{settings}\n{SOURCE}", "data_quality").warehouse


@pytest.mark.parametrize("rows", UNFINISHED.values(), ids=UNFINISHED)
def test_the_rows_of_an_unfinished_day_wait_and_are_accounted_for(rows):
    events = read(WHOLE, rows)
    assert events.timeline.as_of == AS_OF and len(events.read("events")) == len(WHOLE)
    assert len(events.read("waiting_events")) == len(rows) and events.read("rejects").is_empty()
    assert validated() == figures_of(pl.concat([WHOLE, rows], how="vertical_relaxed"))
    assert f"wait until their day is whole: {len(rows)}, of 2024-03-0" in accounted().out


def test_a_thin_day_waits_where_there_are_only_dates():
    whole, thin = (rows.with_columns(TIME.dt.date()) for rows in (WHOLE, NEXT_DAY.head(2)))
    assert read(whole, thin).timeline.as_of == AS_OF


def test_a_quiet_day_counts_once_the_export_has_gone_past_it():
    quiet, later = NEXT_DAY.gather_every(12), LINES.filter(TIME.dt.date() == AS_OF + DAY)
    assert read(WHOLE, quiet).timeline.as_of == AS_OF
    assert read(WHOLE, quiet, later).timeline.as_of == AS_OF + 2 * DAY


def test_a_shops_usual_short_saturday_is_whole():
    lines = LINES.filter(date(2024, 3, 3) > TIME, (TIME.dt.weekday() < 6) | (TIME.dt.hour() < 5))
    assert read(lines).timeline.as_of == date(2024, 3, 3)


def test_an_order_with_lines_on_both_sides_of_midnight_counts_once():
    last_line = WHOLE.tail(1).with_columns(ordered_at=datetime(2024, 3, 5, 0, 1))
    read(WHOLE, last_line)
    assert validated()["orders"] == figures_of(WHOLE)["orders"]


def test_today_waits_until_it_ends_in_the_shops_zone(set_clock):
    zone = '[source]\ntimezone = "America/Los_Angeles"'
    set_clock(2024, 3, 6, 7, 59)
    assert read(WHOLE, NEXT_DAY, settings=zone).timeline.as_of == AS_OF
    set_clock(2024, 3, 6, 8)
    assert built(Path.cwd(), f"{zone}\n{SOURCE}", "timeline").warehouse.timeline.as_of == AS_OF + DAY
    set_clock(2023, 1, 1)
    with pytest.raises(UbpError, match="no whole day: it begins on 2024-01-01"):
        read(WHOLE)


def test_an_as_of_date_has_the_last_word():
    assert len(read(WHOLE, NEXT_DAY.head(2), settings="[time]\nas_of = 2024-03-06").read("events")) == len(WHOLE) + 2
    events = read(WHOLE, NEXT_DAY, settings="[time]\nas_of = 2024-03-05")
    assert events.read("rejects")["reason"].to_list() == ["after_as_of"] * len(NEXT_DAY)
    assert json.loads(accounted("--json").out)["waiting"] == {}


def test_a_night_with_part_of_a_day_gives_the_results_of_the_whole_days(shop, published, log):
    shop.export(log, f"{PUBLISHED_AS_OF} 02:00:00")
    assert "Rows that wait until their day is whole" in shop.ubp("refresh").out
    assert shop.json("manifest")["as_of"] == PUBLISHED_AS_OF and same_vectors(shop.vectors(), published.vectors())
    assert pl.DataFrame.equals(
        *(pl.read_parquet(each.current / "churn_predictions.parquet") for each in (shop, published))
    )
    assert shown(shop, "stacked_embedding")["reused"] and shown(shop, "prediction_matrices")["reused"]


def test_a_day_whose_purchases_have_not_come_waits_with_its_other_events(shop, log):
    shop.export(log, LOG_END)
    shop.edit(lambda name, rows: rows.filter(pl.col("timestamp") < "2024-04-14") if name == "product_buy" else rows)
    build = shop.build(refresh=True)
    build.ensure(["timeline"])
    assert build.warehouse.timeline.as_of == date(2024, 4, 14)


def test_an_export_that_used_to_grow_and_stops_fails_the_night(shop, log, set_clock):
    for day in (9, 10, 11):
        set_clock(2024, 4, day, 2)
        shop.export(log, f"2024-04-{day:02}")
        shop.build(refresh=True).ensure([FINAL])
    assert not shop.build(refresh=True).ensure([FINAL]) - {
        "timeline",
        "data_changes",
        "result_changes",
        "ledger_scores",
        "challenger_scores",
    }
    growth = shop.json("manifest")["growth"]
    overwrite(shop.current / "embeddings.npy")  # replacing a damaged version must not start the count again
    set_clock(2024, 4, 11, 9)
    shop.build(refresh=True).ensure([FINAL])
    assert shop.json("manifest")["growth"] == growth
    set_clock(2024, 4, 12, 2)
    assert "has stopped growing. Its last whole day has been 2024-04-10" in shop.ubp("refresh", expect=1).err
    assert shop.build(refresh=True, checks={"max_age_days": 5}).verdicts("data_quality")["fresh"].passed


@pytest.mark.parametrize(
    ("grew_on", "closed_on", "first_failure"),
    [([1, 2, 3], (), 4), ([1, 8, 15], (), 22), ([4, 5, 6], (5, 6), 9), ([1], (), 4)],
)
def test_an_export_may_rest_as_long_as_it_usually_does(set_clock, grew_on, closed_on, first_failure):
    growth = None
    for day in grew_on:
        set_clock(2024, 4, day, 2, 30)
        growth = growth_of(as_of := date(2024, 4, day), {"waiting": {}}, growth)
    open_days = [day for day in days_between(as_of - timedelta(60), as_of) if day.weekday() not in closed_on]
    for day in (first_failure - 1, first_failure):
        set_clock(2024, 4, day, 2)
        assert has_stopped(growth, open_days) == (day == first_failure)


def test_an_old_export_that_never_grew_is_not_stale(set_clock):
    set_clock(2026, 1, 1)
    growth = growth_of(AS_OF, {"waiting": {}}, None)
    set_clock(2027, 1, 1)
    assert not has_stopped(growth, [AS_OF - DAY])
