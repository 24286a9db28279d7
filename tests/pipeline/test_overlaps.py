"""Rows that several files have count once, and rows that only look alike all count."""

import os
from pathlib import Path

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import LINES_MAPPING, built, busy_shop, figures_of, validated

from ubp_platform.files import remove

LINES = busy_shop(days=12, orders_a_day=15)
LINES = pl.concat([LINES, LINES.gather_every(9)]).sort("ordered_at")  # a second unit as a second line
TRUTH = figures_of(LINES)
DAY, WITH_IDS = pl.col("ordered_at").dt.day(), 'order_id = "order_id"'


def staged(files, mapping="", source=""):
    """Only the files that differ are written again."""
    Path("drops").mkdir(exist_ok=True)
    for file in Path("drops").iterdir():
        if file.stem not in files or not pl.read_parquet(file).equals(files[file.stem]):
            file.unlink()
    for name, rows in files.items():
        if not (file := Path(f"drops/{name}.parquet")).exists():
            rows.write_parquet(file)
    text = f'[source]\n{source}\n[[source.events]]\npath = "drops"{LINES_MAPPING}{mapping}'
    return built(Path.cwd(), text, "stg_events").warehouse.read("stg_events")


def kept(rows):
    return rows.filter(pl.col("reject_reason").is_null()).select("client_id", "occurred_at", "amount").sort(pl.all())


@pytest.mark.parametrize("mapping", ["", WITH_IDS])
@pytest.mark.parametrize("days_back", [1, 3])
def test_daily_files_that_reach_back_give_the_shops_own_figures(mapping, days_back):
    staged({f"day {day}": LINES.filter(DAY.is_between(day - days_back, day)) for day in range(1, 13)}, mapping)
    assert validated() == TRUTH


def test_a_log_that_is_compared_a_few_days_at_a_time_gives_the_same_figures(monkeypatch):
    monkeypatch.setattr("ubp_platform.sources.overlaps.ROWS_PER_GB", len(LINES) // 5)
    staged({f"day {day}": LINES.filter(DAY.is_between(day - 2, day)) for day in range(1, 13)})
    assert validated() == TRUTH


def test_files_that_overlap_by_a_few_orders_or_have_only_dates():
    cut = pl.col("order_id")
    files = {"a": LINES.filter(cut <= 5100), "b": LINES.filter(cut >= 5100), "c": LINES.filter(cut >= 5170)}
    assert len(kept(staged(files))) == len(LINES)
    dated = {name: rows.with_columns(pl.col("ordered_at").dt.date()) for name, rows in files.items()}
    assert len(kept(staged(dated, WITH_IDS))) == len(LINES)


def test_a_log_that_is_split_anywhere_loses_no_second_unit():
    between_equal_lines = LINES.is_duplicated().arg_true()[40] + 1
    assert len(kept(staged({"a": LINES[:between_equal_lines], "b": LINES[between_equal_lines:]}))) == len(LINES)
    assert len(kept(staged({f"part-{n}": LINES.gather_every(3, n) for n in range(3)}))) == len(LINES)


def test_the_later_file_corrects_and_cancels():
    lines, order = LINES.with_columns(status=pl.lit("paid")), pl.col("order_id")
    today = lines.with_columns(
        status=pl.when(order == 5080).then(pl.lit("cancelled")).otherwise("status"),
        quantity=pl.when(order == 5081).then(50).otherwise("quantity"),
    )
    staged({"old": lines.filter(DAY <= 8), "new": today.filter(DAY >= 4)}, f'{WITH_IDS}\nstatus = "status"')
    assert validated() == figures_of(today.filter(status="paid"))


@pytest.mark.parametrize("rows", [DAY == 5, pl.int_range(pl.len()) == 160], ids=["a day", "a line"])
def test_a_correction_that_is_saved_later_counts_whatever_its_name(rows):
    lines = LINES.unique(maintain_order=True)
    corrected = lines.with_columns(quantity=pl.when(rows).then(12).otherwise("quantity"))
    staged({"b": lines}, WITH_IDS)
    os.utime("drops/b.parquet", (0, 0))
    staged({"b": lines, "a": corrected.filter(rows)}, WITH_IDS)
    assert validated() == figures_of(corrected)


def test_overlaps_can_be_kept():
    assert len(kept(staged({"a": LINES, "b": LINES}, source='duplicates = "keep"'))) == 2 * len(LINES)


@settings(max_examples=4)
@given(st.lists(st.sets(st.tuples(st.integers(1, 12), st.integers(0, 4)), min_size=1, max_size=4), min_size=3))
def test_as_files_come_and_go_each_row_counts_once(nights):
    remove(Path("workspace"))
    for spans in nights[:4]:
        files = {f"{end}-{back}": LINES.filter(DAY.is_between(end - back, end)) for end, back in spans}
        covered = pl.any_horizontal(DAY.is_between(end - back, end) for end, back in spans)
        assert kept(staged(files))["occurred_at"].sort().equals(LINES.filter(covered)["ordered_at"], check_names=False)
