import csv
import gzip
import io
import json
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from pathlib import Path
from zoneinfo import ZoneInfo

import duckdb
import numpy as np
import polars as pl
import pyarrow.parquet as pq
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st
from support import accounted, built, ubp

from ubp_platform.errors import UbpError
from ubp_platform.store.entries import write_entry

HEADER = ["Customer ID", "When", "SKU", "Name", "Qty", "Price"]
ROWS = [
    ["007", "2024-03-14 09:30:00", "A1", 'Mug, 12" café', "2", "1234.5"],
    ["NA", "2024-03-15 18:05:00", "0042", "Tea; green", "1", "0.99"],
    ["12345678901234567890", "2024-04-02 00:00:00", "A1", "Mug", "3", "2.55"],
]
EXPECTED = [(row[0], datetime.fromisoformat(row[1]), row[2], row[3], Decimal(row[4]), Decimal(row[5])) for row in ROWS]
ROLES = ["client_id", "timestamp", "product_id", "name", "quantity", "price"]
MAPPING = "".join(f'{role} = "{column}"\n' for role, column in zip(ROLES, HEADER, strict=True))


def summary(build):
    return build.record("data_quality").metadata


def as_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n", **dialect}).writerows(rows)
    return text.getvalue()


def stage(file, options="", source="", goal="stg_events", mapping=MAPPING):
    return built(
        file.parent, f"[source]\n{source}\n[[source.events]]\npath = {json.dumps(file.name)}\n{mapping}{options}", goal
    )


def read(file, options=""):
    rows = stage(file, options).warehouse.read("stg_events").sort("source_row")
    assert rows["reject_reason"].count() == 0
    return rows.select("client_id", "occurred_at", "product_id", "name", "quantity", "price").rows()


def respelled(column, spell):
    return [HEADER, *([*row[:column], spell(row[column]), *row[column + 1 :]] for row in ROWS)]


def wide(text):
    return "".join(chr(ord(each) + 0xFEE0) if each != " " else each for each in text)


def dates(pattern):
    return as_csv(respelled(1, lambda text: datetime.fromisoformat(text).replace(tzinfo=UTC).strftime(pattern)))


CLEAN = as_csv([HEADER, *ROWS])
ORDINARY = {
    "clean": CLEAN,
    "bom_and_crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "tabs": as_csv([HEADER, *ROWS], delimiter="\t"),
    "semicolons_and_decimal_commas": as_csv(
        respelled(5, lambda text: text.replace("1234", "1.234").replace(".5", ",5").replace(".9", ",9")), delimiter=";"
    ),
    "currency_and_thousands": as_csv(respelled(5, lambda text: f"£{float(text):,.2f}")),
    "untidy_header": as_csv([[f" {name.upper()} " for name in HEADER], *ROWS]),
    "empty_rows": as_csv([[], HEADER, [], ROWS[0], [""] * 6, ["  "], *ROWS[1:], []]),
    "title": as_csv([["Orders, spring"], ["Exported", "today", "", "", "", ""], [], HEADER, *ROWS]),
    "reordered_and_extra": as_csv([["x", *row[::-1]] for row in (HEADER, *ROWS)]),
    "day_first": dates("%d/%m/%Y %H:%M"),
    "dotted_short_year": dates("%d.%m.%y %H:%M:%S"),
    "month_first_am_pm": dates("%m/%d/%Y %I:%M %p"),
    "month_names": dates("%b %d, %Y %H:%M"),
    "java_style": dates("%a %b %d %H:%M:%S UTC %Y"),
    "full_width_digits": as_csv([HEADER, *([row[0], wide(row[1]), *row[2:4], *map(wide, row[4:])] for row in ROWS)]),
    "mail_style": dates("%a, %d %b %Y %H:%M:%S GMT"),
    "offset_in_hours": dates("%Y-%m-%d %H:%M:%S+00"),
    "spaced_offset": dates("%Y-%m-%d %H:%M:%S +0000"),
}


@pytest.mark.parametrize("name", ORDINARY)
def test_an_ordinary_file_reads_as_the_clean_one(name, tmp_path):
    (tmp_path / "it's [new].csv").write_bytes(ORDINARY[name].encode())
    assert read(tmp_path / "it's [new].csv") == EXPECTED


def test_every_format_reads_alike(tmp_path):
    typed = pl.DataFrame(EXPECTED, HEADER, orient="row").cast({"Qty": pl.Float64, "Price": pl.Float64})
    typed.write_parquet(tmp_path / "a.parquet")
    typed.write_ndjson(tmp_path / "a.jsonl")
    (tmp_path / "a.TSV.gz").write_bytes(gzip.compress(ORDINARY["tabs"].encode()))
    with duckdb.connect(tmp_path / "a.duckdb") as connection:
        connection.from_arrow(typed.to_arrow()).create("orders")
    typed.write_json(tmp_path / "a.json")
    typed.write_ndjson(tmp_path / "a.lines.json")
    (tmp_path / "a.wrapped.json").write_text(json.dumps({"orders": typed.to_dicts()}, default=str, indent=1))
    with closing(sqlite3.connect(tmp_path / "a.db")) as connection, connection:
        connection.execute(f"create table orders ({', '.join(map(json.dumps, HEADER))})")
        connection.executemany("insert into orders values (?, ?, ?, ?, ?, ?)", ROWS)
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
        book.add_worksheet("About").write(0, 0, "Notes")
        typed.write_excel(book, "Orders", position="B3")
    for file in sorted(tmp_path.glob("a.*")):
        assert read(file) == EXPECTED, file


def test_a_column_may_change_type_after_30000_rows(tmp_path):
    (tmp_path / "a.csv").write_text(as_csv([HEADER, *[["1", "2024-03-14", "2", "x", "1", "3"]] * 30_000, *ROWS]))
    assert read(tmp_path / "a.csv")[-3:] == EXPECTED


@pytest.mark.parametrize(
    ("content", "message", "setting"),
    [
        (CLEAN.encode("cp1252"), "Name its encoding", 'encoding = "cp1252"'),
        (CLEAN.encode("utf-16"), "Name its encoding", 'encoding = "utf-16"'),
        (
            as_csv([HEADER, ["1", "03/04/2024", "A", "x", "1", "1"]]).encode(),
            "may be day-first or month-first",
            'date_order = "day_first"',
        ),
        (
            as_csv([HEADER, ["1", "2024-03-04", "A", "x", "1", "1,234"]]).encode(),
            "decimals or thousands",
            'decimal = ","',
        ),
    ],
)
def test_an_ambiguous_file_names_the_setting_that_resolves_it(content, message, setting, tmp_path):
    (tmp_path / "a.csv").write_bytes(content)
    with pytest.raises(UbpError, match=f"{message}.*{setting.split()[0]} ="):
        read(tmp_path / "a.csv")
    resolved = {"enc": EXPECTED[0][3], "dat": datetime(2024, 4, 3), "dec": Decimal("1.234")}[setting[:3]]
    assert resolved in read(tmp_path / "a.csv", setting)[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "x" * 1_000_001, "line 5: longer than the limit"),
        (as_csv([HEADER + ["c"] * 2_000]), "2,006 columns"),
        (CLEAN.replace("SKU", "Article"), "no column 'SKU', which is set as product_id"),
        (CLEAN + '1,2024-03-14,A,"open,1,1\n2,2024-03-14,A,x,1,1\n', "line 5: a quote is not closed"),
    ],
    ids=["long", "wide", "column", "quote"],
)
def test_a_file_that_cannot_be_read_is_refused(text, message, tmp_path):
    (tmp_path / "a.csv").write_text(text, "utf-8")
    with pytest.raises(UbpError, match=message):
        read(tmp_path / "a.csv")


ids = (
    st.text(st.characters(exclude_categories=["Cs", "Cc", "Zs", "Cf"]) | st.sampled_from("0,;\"' "), min_size=1)
    .map(str.strip)
    .filter(bool)
)


@settings(max_examples=6)
@given(
    st.lists(ids | st.uuids().map(str) | st.integers(0, 10**22).map(str), min_size=8, unique=True),
    st.sampled_from(["csv", "jsonl"]),
)
def test_ids_come_back_exactly(client_ids, suffix):
    with tempfile.TemporaryDirectory() as name:
        file, rows = Path(name, f"a.{suffix}"), [[client_id, *ROWS[0][1:]] for client_id in client_ids]
        lines = "".join(json.dumps(dict(zip(HEADER, row, strict=True))) + "\n" for row in rows)
        file.write_text(as_csv([HEADER, *rows]) if suffix == "csv" else lines, "utf-8")
        found = pl.Series("client_id", [row[0] for row in read(file)])
        write_entry(
            file.parent, [found.to_frame().with_columns(embedding=np.zeros((len(found), 512)), has_history=True)]
        )
        assert np.load(file.with_name("client_ids.npy")).astype(str).tolist() == client_ids


@settings(max_examples=6)
@given(
    st.lists(st.tuples(st.integers(10**9, 2 * 10**9), st.integers(-44, 52)), min_size=5, max_size=20),
    st.sampled_from(["UTC", "Europe/Berlin", "America/St_Johns"]),
)
def test_times_come_back_as_the_same_moments(moments, zone):
    written, expected = [], []
    for second, quarters in moments:
        utc, local = (
            datetime.fromtimestamp(second, UTC),
            datetime.fromtimestamp(second, ZoneInfo(zone)).replace(tzinfo=None),
        )
        elsewhere = utc.astimezone(timezone(timedelta(minutes=15 * quarters)))
        forms = [second, second * 1000, elsewhere.isoformat(), f"{elsewhere:%Y-%m-%d %H:%M:%S %z}", local.isoformat()]
        forms += [f"{utc:%Y-%m-%d %H:%M:%S} UTC", f"{utc:%Y-%m-%dT%H:%M:%S}.000Z"]
        written += forms
        expected += [local] * len(forms)
    with tempfile.TemporaryDirectory() as name:
        Path(name, "a.csv").write_text(as_csv([HEADER, *(["1", time, "A", "x", "1", "1"] for time in written)]))
        rows = stage(Path(name, "a.csv"), source=f'timezone = "{zone}"').warehouse.read("stg_events")
        assert rows.sort("source_row")["occurred_at"].to_list() == expected


def test_every_row_is_accounted_for(tmp_path):
    lines = [
        "Shop export",
        "who,at,what,qty",
        "1,2024-03-01,Add To Cart,",
        "1,2024-03-01,paid,1",
        "1,2024-03-01,paid,1",
        "",
        ",2024-03-02,paid,1",
        "2,2024-03-02,paid,-1",
        "2,2024-03-02,refund,2",
        "2,2024-03-02,paid,0",
        "2,yesterday,paid,1",
        "2,2024-03-02,paid",
        "2,2024-03-02,paid,many",
        "2,2099-01-01,paid,1",
        "2,2024-03-02,ping,",
        "3,2024-03-09T01:00:00+02:00,Wishlist,",
    ]
    (tmp_path / "a.csv").write_text("\n".join(lines))
    mapping = 'client_id = "who"\ntimestamp = "at"\nevent = "what"\nquantity = "qty"\n'
    mapping += '[source.event_names]\npaid = "purchase"\nping = "ignore"\n'
    build = stage(tmp_path / "a.csv", source='duplicates = "drop"', goal="data_quality", mapping=mapping)
    reasons = [
        "zero_quantity",
        "bad_timestamp",
        "malformed_line",
        "bad_number",
        "stray_date",
        "ignored_event",
    ]
    assert build.warehouse.read("rejects").select("source_row", "reason").rows() == [
        (5, "duplicate"),
        (7, "anonymous"),
        *enumerate(reasons, 10),
    ]
    assert ": 1. Those rows are rejected" in str(summary(build)["warnings"]) and "names: wishlist" in str(
        summary(build)["warnings"]
    )

    assert "a.csv, row 11: bad_timestamp 'yesterday'" in ubp("validate", expect=1).err
    stage(tmp_path / "a.csv", source="max_malformed_share = 0.5", mapping=mapping)
    found = json.loads(accounted("--json").out)
    assert (found["events"], found["clients"], found["duplicates_kept"]) == (
        {"cart": 1, "purchase": 2, "return": 2, "wishlist": 1},
        3,
        1,
    )
    assert (found["first_event"], found["last_event"]) == ("2024-03-01T00:00:00Z", "2024-03-08T23:00:00Z")
    assert "Too little history" in found["warnings"][-1]


def test_only_changed_and_late_files_are_cleaned_again(tmp_path):
    drops = tmp_path / "drops"
    drops.mkdir()
    for day in "abc":
        (drops / f"{day}.csv").write_text(CLEAN, "utf-8")
    stage(drops)
    (drops / "b.csv").write_text(as_csv([HEADER, ROWS[0]]), "utf-8")
    (drops / "late.csv").write_text(CLEAN, "utf-8")
    (drops / "c.csv").unlink()
    counts = stage(drops).record("stg_events").metadata
    assert (counts["files_cleaned"], counts["files_unchanged"], counts["rows"]) == (2, 1, 7)


def test_missing_days_bots_and_too_few_buyers_are_named(tmp_path):
    days = [datetime(2024, 1, 1) + timedelta(day) for day in range(80) if day != 40]
    rows = [[f"c{index}", day, "buy"] for day in days for index in range(5)] + [["bot", days[3], "view"]] * 1_001
    (tmp_path / "a.csv").write_text(as_csv([["who", "at", "what"], *rows]))
    build = stage(
        tmp_path / "a.csv", goal="data_quality", mapping='client_id = "who"\ntimestamp = "at"\nevent = "what"\n'
    )
    missing, repeated, bots = summary(build)["warnings"]
    assert repeated.startswith("Repeated days")
    assert "2024-02-10" in missing and "bots or shared accounts: 1." in bots
    with pytest.raises(UbpError, match=r"Too few buyers.*has 5, and needs at least 30"):
        build.ensure(["contrastive_model"])


def test_tab_separated_text_that_quotes_nothing_keeps_its_quotes(tmp_path):
    names = ['"Best Dad" mug', '"Unclosed', 'Ruler, 12"']
    lines = [HEADER, *([*row[:3], name, *row[4:]] for row, name in zip(ROWS, names, strict=True))]
    (tmp_path / "a.txt").write_text("".join("\t".join(line) + "\n" for line in lines))
    assert [row[3] for row in read(tmp_path / "a.txt")] == names


@pytest.mark.parametrize(
    ("written", "zone", "expected"),
    [
        ("2024-07-01 09:00:00 PDT", "UTC", datetime(2024, 7, 1, 16)),
        ("Jan 5, 2024 1:30:00 PM PST", "America/Los_Angeles", datetime(2024, 1, 5, 13, 30)),
        ("2024-07-01 09:00 PT", "America/Los_Angeles", datetime(2024, 7, 1, 9)),
        ("2024-01-05 09:00:00 CST", "Asia/Shanghai", datetime(2024, 1, 5, 9)),
        ("Fri Jan 05 09:00:00 CET 2024", "Europe/London", datetime(2024, 1, 5, 8)),
    ],
)
def test_a_zones_abbreviation_is_read(written, zone, expected, tmp_path):
    (tmp_path / "a.csv").write_text(as_csv(respelled(1, lambda _: written)), "utf-8")
    rows = stage(tmp_path / "a.csv", source=f'timezone = "{zone}"').warehouse.read("stg_events")
    assert set(rows["occurred_at"]) == {expected}


@pytest.mark.parametrize(
    ("column", "written", "message"),
    [
        (1, "45365.4", "Excel's day numbers"),
        (1, "2024-01-05 09:00:00 CST", "Set source.timezone"),
        (0, "6.10234E+12", "A spreadsheet has rounded these ids"),
        (2, "4,0063E+12", "A spreadsheet has rounded these ids"),
        (5, "-", "bad_number 'Price: -'"),
    ],
)
def test_a_value_that_cannot_be_read_has_its_cause_named(column, written, message, tmp_path):
    (tmp_path / "a.csv").write_text(as_csv(respelled(column, lambda _: written)), "utf-8")
    with pytest.raises(UbpError, match=message):
        stage(tmp_path / "a.csv", goal="data_quality")


def test_sparks_output_is_read_without_its_leftovers_and_in_utc(tmp_path):
    rows = pl.DataFrame(EXPECTED, HEADER, orient="row").to_arrow()
    for name in ("day=1/part-0.parquet", "_temporary/0/part-0.parquet", ".staging/part-0.parquet"):
        (file := tmp_path / "out" / name).parent.mkdir(parents=True)
        pq.write_table(rows, file, use_deprecated_int96_timestamps=True)
    (tmp_path / "out/manifest.json").write_text('{"files": 1}')
    found = stage(tmp_path / "out", source='timezone = "Asia/Tokyo"').warehouse.read("stg_events").sort("source_row")
    assert found["occurred_at"].to_list() == [row[1] + timedelta(hours=9) for row in EXPECTED]


def test_a_duckdb_source_is_never_stale(tmp_path):
    def in_another_program(sql, then="os._exit(0)"):
        code = f"import duckdb, os; c = duckdb.connect('a.duckdb'); c.sql({sql!r}); {then}"
        return subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    (tmp_path / "more.csv").write_text(CLEAN, "utf-8")
    more = "from read_csv('more.csv', all_varchar = true)"
    in_another_program(f"create table t as {more}; create view v as from t union all {more}; checkpoint").communicate()
    assert len(read(tmp_path / "a.duckdb", 'table = "v"')) == 6
    in_another_program("insert into t from t limit 1").communicate()
    assert (tmp_path / "a.duckdb.wal").exists() and len(read(tmp_path / "a.duckdb", 'table = "v"')) == 7
    (tmp_path / "more.csv").write_text(as_csv([HEADER, ROWS[0]]), "utf-8")
    assert len(read(tmp_path / "a.duckdb", 'table = "v"')) == 5

    with in_another_program("select 1", then="print(flush=True); input()") as holder:
        holder.stdout.readline()
        with pytest.raises(UbpError, match="locked: another program has it open"):
            read(tmp_path / "a.duckdb", 'table = "v"')
        holder.communicate(b"\n")


@pytest.mark.parametrize("kind", ["gzip", "far_cell", "long_text"])
def test_a_small_file_that_expands_enormously_is_refused(kind, tmp_path):
    file = tmp_path / ("a.csv.gz" if kind == "gzip" else "a.xlsx")
    if kind == "gzip":
        file.write_bytes(gzip.compress(CLEAN.encode() + b"\n" * 20_000_000))
    else:
        with xlsxwriter.Workbook(file) as book:
            sheet = book.add_worksheet()
            sheet.write_row(0, 0, HEADER)
            if kind == "far_cell":
                sheet.write(1_000_000, 16_000, 1)
            else:
                sheet.write_column(1, 0, ["x" * 32_000] * 10_000)
    with pytest.raises(UbpError, match="expands to more than"):
        read(file)
