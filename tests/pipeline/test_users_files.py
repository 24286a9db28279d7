"""We replace only what we made, and skip no file that may hold rows."""

import bz2
import json
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import polars as pl
import pytest
import xlsxwriter
from support import accounted, figures_of, order_lines, ubp, validated

from ubp_platform.temporary import sweep, temporary_folder

LINES = order_lines()
FIRST, REST = LINES.head(300), LINES.slice(300)


def contents(folder):
    return {file: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


@pytest.mark.parametrize(
    "command",
    [
        ["segments", "--page", "reports"],
        ["segments", "--page", "reports/page.html"],
        ["segments", "--page", "reports/notes.txt"],
        ["predict", "churn", "--out", "reports/x.parquet"],
    ],
)
def test_a_result_replaces_no_folder_and_no_file_of_another_kind(published, command):
    for file in ("reports/notes.txt", "reports/page.html/a.txt", "reports/x.parquet/part-0.parquet"):
        Path(file).parent.mkdir(exist_ok=True)
        Path(file).write_text("mine")
    before = contents("reports")
    published.ubp(*command, expect=1)
    assert contents("reports") == before


def test_a_result_is_not_written_over_the_workspace(shop):
    before = contents(shop.current)
    shop.ubp("segments", "--page", shop.folder, expect=1)
    assert "workspace's own" in shop.ubp("segments", "--page", shop.current / "report.html", expect=1).err
    assert "workspace's own" in shop.ubp("predict", "churn", "--out", shop.current / "embeddings.parquet", expect=1).err
    assert contents(shop.current) == before


def test_a_new_campaign_spares_a_file_that_has_its_lists_name(shop):
    shop.ubp("predict", "churn", "--out", "churn.csv")
    Path("spring_mailing.csv").write_text("mine")
    assert "is not this campaign's" in shop.ubp("campaign", "create", "spring", "churn.csv", expect=1).err
    assert Path("spring_mailing.csv").read_text() == "mine" and "spring" not in shop.ubp("campaign", "list").out


def test_a_folder_with_the_users_own_build_is_not_made_a_workspace():
    LINES.write_csv("orders.csv")
    ubp("init", "orders.csv")
    Path("build").mkdir()
    Path("build/events").write_text("mine")
    assert "is not a workspace" in ubp("validate", "--workspace", ".", expect=1).err
    assert contents("build") == {Path("build/events"): b"mine"}


def test_the_temporary_files_of_a_killed_process_are_deleted_and_no_others(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", None)
    script = "import os, ubp_platform.temporary as t\nwith t.temporary_folder() as f: (f / 'rows').touch(); os._exit(0)"
    with temporary_folder() as in_use:
        subprocess.run([sys.executable, "-c", script], check=True)
        assert len(list(tmp_path.iterdir())) == 2
        sweep()
        assert list(tmp_path.iterdir()) == [in_use]


def zipped(file):
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("b.csv", REST.write_csv())


@pytest.mark.parametrize(
    ("name", "write", "is_read"),
    [
        ("b.json", REST.write_json, True),
        ("b.json", lambda file: file.write_text(json.dumps({"orders": [{"buyer": n} for n in range(9)]})), False),
        ("b.CSV", REST.write_csv, True),
        ("b.csv.zip", zipped, False),
        ("b.csv.bz2", lambda file: file.write_bytes(bz2.compress(REST.write_csv().encode())), False),
        ("b.xls", REST.write_csv, False),
    ],
)
def test_every_file_of_a_folder_is_read_or_stops_the_run(name, write, is_read):
    Path("drops").mkdir()
    FIRST.write_csv("drops/a.csv")
    ubp("init", "drops")
    write(Path("drops", name))
    if is_read:
        assert validated() == figures_of(LINES)
    else:
        assert name in ubp("validate", expect=1).err


def test_notes_and_links_beside_the_data_add_no_rows(tmp_path):
    for folder in ("drops", "elsewhere"):
        Path(folder).mkdir()
    FIRST.write_csv("drops/a.csv")
    REST.write_csv("elsewhere/b.csv")
    Path("drops/latest.csv").symlink_to("a.csv")
    Path("drops/more").symlink_to(tmp_path / "elsewhere")
    Path("drops/README.md").write_text("Our orders")
    Path("drops/export.json").write_text(json.dumps({"files": 2}))
    ubp("init", "drops")
    assert validated() == figures_of(LINES) and json.loads(accounted("--json").out)["rows_read"] == len(LINES)


def test_a_sheet_is_not_dropped_for_having_a_column_less():
    with xlsxwriter.Workbook("orders.xlsx") as book:
        FIRST.write_excel(book, "January")
        REST.with_columns(category=pl.lit("tea")).write_excel(book, "February")
    assert "January, February" in ubp("init", "orders.xlsx", expect=1).err
    ubp("init", "orders.xlsx", "--table", "January", "--table", "February")
    assert validated() == figures_of(LINES)
