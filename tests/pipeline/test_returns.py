"""Returns and lines that are no products, from an export through to what a model serves."""

from datetime import date
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from support import PUBLISHED_AS_OF, TINY, Build, as_orders, ubp

import ubp_platform
from ubp_platform.config.loader import load_config
from ubp_platform.features.dataset import Dataset
from ubp_platform.features.vocabulary import Vocabulary
from ubp_platform.schema import FINAL
from ubp_platform.sources.events import read_events
from ubp_platform.store.version_data import open_events
from ubp_platform.tasks.shop import Shop
from ubp_platform.workspace import Workspace


def lines_of(client, *lines):
    rows = [(client, when, "P1", "=aisle <b>0</b>", "=thing 1", quantity, 100.0) for when, quantity in lines]
    return pl.DataFrame(
        rows, ["Customer ID", "Order Date", "SKU", "Category", "Description", "Qty", "Unit Price"], orient="row"
    )


@pytest.fixture
def orders(log):
    """One customer kept a huge order, and one sent the same back. Every order has postage."""
    rows = as_orders(log).filter(pl.col("Order Date") < PUBLISHED_AS_OF)
    postage = rows.unique(["Customer ID", "Order Date"]).with_columns(SKU=pl.lit("POST"), Description=pl.lit("POSTAGE"))
    kept = lines_of("Kept", ("2024-04-01 10:00:00", 700))
    undone = lines_of("Undone", ("2024-04-01 10:00:00", 700)).vstack(lines_of("UNDONE", ("2024-04-01 10:20:00", -700)))
    early = rows.gather_every(40).with_columns(Qty=-1)
    pl.concat([rows, postage, kept, undone, early], how="vertical_relaxed").write_csv("orders.csv")
    ubp("init", "orders.csv")
    Path("ubp.toml").write_text(TINY.read_text() + Path("ubp.toml").read_text().partition("[checks]")[0])


def test_value_is_net_of_returns_and_postage_is_never_recommended(orders):
    Build(Path.cwd() / "workspace", load_config().changed(refit=False)).ensure([FINAL])
    profiles, events = ubp_platform.open(), open_events(Workspace(Path("workspace").resolve()), load_config())
    pair = pl.col("client_id").str.to_uppercase().is_in(["KEPT", "UNDONE"])
    assert events.read("activity_features").filter(pair).sort("client_id")["purchase_amount"].to_list() == [70_000, 0]
    kept, undone = profiles.predict("spend").filter(pair).sort("client_id")["value"]
    assert undone < kept / 10
    assert profiles.explain("undone").recent_events["event_type"].sort().to_list() == ["purchase", "return"]

    assert (
        "POST" not in profiles.recommend()["product_id"] and "POST" not in profiles.predict("propensity_sku")["label"]
    )
    ubp("forget", "Undone")
    assert len(ubp_platform.open().embeddings().filter(pair)) == 1


def test_a_return_is_no_sign_of_interest(orders):
    settings, as_of = load_config(), date.fromisoformat(PUBLISHED_AS_OF)
    events = read_events(settings, Path("scratch").resolve())
    without = events.replacing({"events": events.read("events").filter(pl.col("event_type") != "return")})
    vocabulary, older = (Vocabulary.fit(each, as_of, settings) for each in (events, without))
    assert np.allclose(vocabulary.item_vectors.factors["product"], older.item_vectors.factors["product"], atol=1e-4)
    seen, unseen = (Shop(vocabulary.dataset(each, settings), as_of).visits for each in (events, without))
    assert len(seen.kind) > len(unseen.kind) and seen.items.sum() == unseen.items.sum()

    # Networks that were trained before the log had returns are not shown them.
    assert len(older.dataset(events, settings).history.key) == len(Dataset(without, settings).history.key)
