"""Shards: how the work is divided must not change the result."""

import shutil

import duckdb
import numpy as np
import polars as pl
from support import features, same_vectors

import ubp_platform
from ubp_platform.files import remove
from ubp_platform.schema import FINAL
from ubp_platform.store import warehouse_export
from ubp_platform.store.warehouse_export import export_warehouse


def test_training_on_three_shards_gives_what_one_does(fresh, published):
    fresh.build(compute={"shards": 3}).ensure([FINAL])
    assert len(list((fresh.workspace / "build/stacked_embedding").glob("*.parquet"))) == 3
    assert all(map(pl.DataFrame.equals, features(fresh), features(published)))
    assert fresh.json("manifest")["data"] == published.json("manifest")["data"]
    assert same_vectors(fresh.vectors(), published.vectors(), tolerance=0.01)
    ours, theirs = (ubp_platform.open(shop.workspace, shop.config) for shop in (fresh, published))
    joined = ours.predict("propensity_sku").join(theirs.predict("propensity_sku"), ["client_id", "label"], "full")
    np.testing.assert_allclose(joined["probability"], joined["probability_right"], atol=1e-4)
    buyer = ours.predict("churn")["client_id"][-1]
    assert (reasons := ours.reasons([buyer]))["reason"].equals(theirs.reasons([buyer])["reason"])

    remove(fresh.workspace / "derived")  # another version of the same number has its customers in other places
    shutil.copytree(published.workspace / "derived", fresh.workspace / "derived")
    assert ubp_platform.open(fresh.workspace, fresh.config).reasons([buyer]).equals(reasons)


def test_less_memory_means_more_shards_and_some_may_be_empty(shop, published):
    build = shop.build(compute={"memory_gb": 0.0035})
    assert duckdb.sql(_with_tables(build, "sharding")).fetchall() == [(4,)]  # 350 clients, at 25,000 for each GB

    np.save(shop.log / "input/relevant_clients.npy", list(published.vectors())[:2])
    shop.build(refresh=True, compute={"shards": 6}).ensure([FINAL])
    assert same_vectors(shop.vectors(), {key: published.vectors()[key] for key in shop.vectors()}, tolerance=0.01)


def _with_tables(build, name):
    model = build.warehouse.models[name]
    views = "".join(
        f"create or replace temp view {ref} as from '{build.warehouse.locate(ref)}/*.parquet';" for ref in model.refs
    )
    return views + model.sql


def test_a_large_warehouse_is_shown_as_views(shop, monkeypatch):
    monkeypatch.setattr(warehouse_export, "MAX_COPIED_BYTES", 0)
    export_warehouse(shop.build().run.workspace, shop.build().run.settings)
    with duckdb.connect(shop.workspace / "warehouse.duckdb", read_only=True) as connection:
        assert not connection.sql("from duckdb_tables()").fetchall()
        assert len(connection.sql("from aggregated_features join final_embedding using (client_id)")) == len(
            shop.vectors()
        )
