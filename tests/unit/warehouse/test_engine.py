import json

import duckdb
import polars as pl

from ubp_platform.warehouse.engine import scan


def test_a_nights_small_file_does_not_make_duckdb_expect_a_small_table(tmp_path):
    files = [tmp_path / "a_night.parquet", tmp_path / "history.parquet"]
    for file, rows in zip(files, (10, 10_000), strict=True):
        pl.select(client_id=pl.int_range(rows)).write_parquet(file)
    [plan] = json.loads(duckdb.sql(f"explain (format json) {scan(files)}").fetchall()[0][1])
    assert int(plan["extra_info"]["Estimated Cardinality"]) >= 10_010
