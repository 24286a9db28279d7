import json
import shutil

import duckdb
import numpy as np
import polars as pl
import pytest
from support import LOG_END, PUBLISHED_AS_OF, champion, same_vectors, shown

from ubp_platform.errors import UbpError
from ubp_platform.files import read_json
from ubp_platform.schema import FINAL


def test_a_refresh_trains_nothing_and_needs_only_the_published_folder(shop, published, log):
    shutil.rmtree(shop.workspace / "build")
    shop.build(refresh=True).ensure([FINAL])
    assert same_vectors(shop.vectors(), published.vectors())

    shop.export(log, LOG_END)
    with duckdb.connect(shop.workspace / "warehouse.duckdb"):  # an analyst has it open, and for writing
        shop.ubp("refresh")
    assert not list((shop.workspace / "build").glob("*_model"))
    with duckdb.connect(shop.workspace / "warehouse.duckdb") as connection:
        assert str(connection.sql("select as_of from timeline").fetchall()[0][0]) == LOG_END
    assert shop.json("manifest")["as_of"] == LOG_END
    assert shop.json("manifest")["model_version"] == published.json("manifest")["model_version"]
    assert not same_vectors(shop.vectors(), published.vectors(), tolerance=0.01)

    shop.build(refresh=True, time={"as_of": PUBLISHED_AS_OF}, publish={"keep_versions": 2}).ensure([FINAL])
    assert same_vectors(shop.vectors(), published.vectors())
    assert len(list((shop.workspace / "published/versions").iterdir())) == 2


def test_a_new_id_with_a_known_history_is_published_with_that_vector(shop, published):
    known = next(iter(published.vectors()))
    shop.edit(
        lambda name, rows: rows.vstack(rows.filter(client_id=known).with_columns(client_id=pl.lit(9_999, pl.Int64)))
    )
    shop.request(9_999)
    shop.build(refresh=True).ensure([FINAL])
    np.testing.assert_allclose(shop.vectors()[9_999], published.vectors()[known], atol=0.005)


def test_a_retrain_stays_in_the_published_space_and_can_be_rolled_back(shop, published, log):
    shop.export(log, LOG_END)
    shop.build(refresh=True).ensure([FINAL])
    old = np.array(list(shop.vectors().values()), float)
    build = shop.build(tracked=True, seed=7, checks={"max_drop_from_published": 1})
    build.ensure([FINAL])
    new = np.array(list(shop.vectors().values()), float)
    assert np.corrcoef((old - old.mean(0)).ravel(), (new - new.mean(0)).ravel())[0, 1] > 0.8
    for part in ("alignment", "backtest_model/alignment"):
        found = read_json(shop.current / "model" / part / "comparison.json")
        assert found["compatibility_loss"] < 0.02 and found["neighbour_overlap"] > 0.4 and found["drift"] < 0.2
    assert "the published model's backtest" in build.verdicts("evaluation")["not_worse"].message
    assert champion(shop) == shop.json("manifest")["model_version"] != published.json("manifest")["model_version"]

    assert "000002" in shop.ubp("rollback").out
    assert champion(shop) == published.json("manifest")["model_version"]
    assert shown(shop, FINAL)["version"] == "000002"
    assert [line.split()[1] for line in shop.ubp("versions").out.splitlines() if "*" in line] == ["000002"]
    assert "There is no version 9" in shop.ubp("rollback", "9", expect=1).err


def test_a_clearly_worse_candidate_does_not_replace_the_published_model(shop, published):
    crippled = {"without_blocks": published.json("manifest")["blocks"], "extra_blocks": ["noise"]}
    (shop.folder / "sql").mkdir()
    (shop.folder / "sql/noise.sql").write_text(
        "select client_id, cutoff, hash(client_id) % 99 as x from {{ ref('snapshots') }}"
    )
    build = shop.build(refit=False, stack=crippled, sql={"folder": shop.folder / "sql"})
    with pytest.raises(UbpError, match="Nothing was published"):
        build.ensure([FINAL])
    assert not build.verdicts("evaluation")["not_worse"].passed
    assert not any(build.verdicts(name)["compatible"].passed for name in ("backtest_alignment", "alignment"))
    shop.build(refresh=True).ensure([FINAL])
    assert same_vectors(shop.vectors(), published.vectors())


def test_a_forgotten_client_is_gone_and_stays_gone(shop, published, log):
    shop.export(log, LOG_END)
    shop.build(refresh=True).ensure([FINAL])
    before = shop.vectors()
    gone = next(iter(before))
    del before[gone]

    def traces():
        files = [file for file in shop.workspace.rglob("*.parquet") if "client_id" in pl.read_parquet_schema(file)]
        found = [file for file in files if gone in pl.read_parquet(file)["client_id"]]
        return found + [file for file in shop.workspace.rglob("client_ids.npy") if gone in np.load(file)]

    assert traces()
    assert "nothing was changed" in shop.ubp("forget", "999999", expect=1).err
    said = shop.ubp("forget", gone).out
    assert "2 published versions" in said and "source files" in said
    assert not traces() and same_vectors(shop.vectors(), before)
    with duckdb.connect(shop.workspace / "warehouse.duckdb") as connection:
        assert gone not in connection.sql("select client_id from events").pl()["client_id"]
    shop.build(refresh=True).ensure([FINAL])
    assert not traces() and same_vectors(shop.vectors(), before, tolerance=0.01)
    assert shop.json("manifest")["data"]["rejected"]["forgotten"] > 0


def test_a_newer_format_is_refused_by_name(shop):
    (shop.current / "manifest.json").write_text(json.dumps(shop.json("manifest") | {"format_version": 99}))
    for command in ("versions", "refresh", "run", "verify"):
        assert "format version 99" in shop.ubp(command, expect=1).err
