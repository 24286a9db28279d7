from datetime import date

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from support import built

from ubp_platform.features.dataset import Dataset
from ubp_platform.features.linear import weighted_sums
from ubp_platform.features.text import TextEncoder
from ubp_platform.schema import CHALLENGE_TABLES
from ubp_platform.sources.simulator import simulate


def codes(first):
    return "[" + " ".join(f"{first + index:3d}" for index in range(16)) + "]"


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """Client 1 does a little of everything, client 2 only buys, and client 3 does nothing."""
    folder = tmp_path_factory.mktemp("small")
    (folder / "input").mkdir()
    np.save(folder / "input/relevant_clients.npy", [1, 2, 3])
    properties = {"sku": [10, 11, 20], "category": [7, 7, 8], "price": [10, 60, 99], "name": [codes(0)] * 3}
    pl.DataFrame(properties).write_parquet(folder / "product_properties.parquet")
    tables = {  # product 30 has no properties, and the hold-out starts on 01-19
        "product_buy": (
            "sku",
            [
                (1, "01-02", 10),
                (1, "01-02", 10),
                (1, "01-05", 11),
                (1, "02-10", 20),
                (1, "02-11", 30),
                (2, "01-03", 20),
                (2, "02-15", 20),
            ],
        ),
        "add_to_cart": ("sku", [(1, "01-01", 20)] * 5 + [(1, "01-02", 10)] * 3),
        "remove_from_cart": ("sku", [(1, "01-04", 11)]),
        "page_visit": ("url", [(1, "01-01", 500), (1, "01-02", 501), (1, "01-03", 501), (1, "02-12", 502)]),
        "search_query": ("query", [(1, "01-01", codes(0)), (1, "01-06", codes(100)), (1, "01-07", codes(200))]),
    }
    for name, (column, rows) in tables.items():
        table = pl.DataFrame(rows, ["client_id", "timestamp", column], orient="row")
        table.with_columns(timestamp=pl.format("2024-{} 12:00:00", "timestamp")).write_parquet(
            folder / f"{name}.parquet"
        )
    return built(
        folder,
        '[source]\nchallenge = "."\nread_targets = true',
        "aggregated_features",
        "activity_features",
        "holdout_labels",
    )


def nonzero(row):
    return {name: value for name, value in row.items() if value and name not in ("client_id", "cutoff")}


def category(prefix, count, lowest, highest, mean):
    return {
        f"{prefix}_count": count,
        f"{prefix}_min_price": lowest,
        f"{prefix}_max_price": highest,
        f"{prefix}_mean_price": mean,
    }


def test_the_166_values_worked_out_on_paper(small):
    table = small.warehouse.read("aggregated_features")
    assert table.width == 2 + 166
    first, second, third = map(nonzero, table.rows(named=True))
    assert first == pytest.approx(
        {f"search_query_mean_{index + 1}": 100 + index for index in range(16)}
        | {"view_url_1_count": 2, "view_url_2_count": 1, "view_distinct_urls": 3}  # 502 came too late to be ranked
        | category("cart_category_1", 5, 99, 99, 99)
        | category("cart_category_2", 3, 10, 10, 10)
        | {"cart_distinct_categories": 2, "cart_price_quartile_1_count": 3, "cart_price_quartile_4_count": 5}
        | category("purchase_category_1", 3, 10, 60, 80 / 3)
        | category("purchase_category_2", 1, 99, 99, 99)
        | {"purchase_distinct_categories": 2, "purchase_price_quartile_1_count": 2}
        | {"purchase_price_quartile_3_count": 1, "purchase_price_quartile_4_count": 1}
        | category("remove_category_1", 1, 60, 60, 60)
        | {"remove_distinct_categories": 1, "remove_price_quartile_3_count": 1}
        | {"purchase_count": 5, "view_count": 4, "cart_abandonment_rate": 3 / 8, "purchase_mean_price": 179 / 4}
    )
    assert second == category("purchase_category_2", 2, 99, 99, 99) | {
        "purchase_distinct_categories": 1,
        "purchase_price_quartile_4_count": 2,
        "purchase_count": 2,
        "purchase_mean_price": 99,
    }
    assert third == {}


def test_features_at_a_past_date_see_only_what_came_before(small):
    data = Dataset(small.warehouse, small.run.settings)
    snapshots = data.snapshots_at(small.warehouse.read("clients").head(1), date(2024, 1, 5))
    activity = data.sql_features("activity_features", snapshots).row(0, named=True)
    assert (activity["purchase_events"], activity["purchase_days_since_last"], activity["view_active_days"]) == (
        2,
        3,
        3,
    )
    assert activity["purchase_events_half_life_3d"] == pytest.approx(1)
    assert data.sql_features("aggregated_features", snapshots)["search_query_mean_1"][0] == 0


def test_labels_cover_their_own_window_only(small):
    bought = small.warehouse.read("holdout_labels").filter(task="any")
    assert bought.select("client_id", "cutoff").rows() == [(1, date(2024, 2, 2)), (2, date(2024, 2, 2))]


def test_texts_that_share_words_or_positioned_codes_are_close():
    texts = pl.Series(["red wool sock", "blue wool sock", "steel pan", "steel pot", "[1 2 3]", "[ 1  2  9]", "[3 1 2]"])
    vectors = TextEncoder.fit(texts, 7, None, 0).encode(texts.append(pl.Series(["RED Wool sock", None])))
    alike = vectors @ vectors.T
    assert alike[0, 1] > 0.3 > alike[0, 2] and alike[4, 5] > 0.3 > alike[4, 6]
    assert alike[0, 7] == pytest.approx(1) and not vectors[8].any()


@given(st.integers(0, 6), st.integers(1, 6), st.sampled_from([np.float32, np.float64]), st.sampled_from("CF"))
def test_weighted_sums_are_the_product_of_the_matrices(rows, items, kind, order):
    weights = sparse.random_array((rows, items), density=0.3, format="csr", dtype=kind, rng=rows)
    table = np.random.default_rng(items).random((items, 3)).astype(kind, order)
    table.flags.writeable = False
    np.testing.assert_allclose(weighted_sums(weights, table), weights @ table, rtol=1e-5)


def test_the_simulator_repeats_and_plants_a_funnel(tmp_path, log):
    rows = simulate(tmp_path / "again", clients=700, days=105, products=64, seed=1)
    tables = {name: pl.read_parquet(log / f"{name}.parquet") for name in CHALLENGE_TABLES}
    assert all(table.equals(pl.read_parquet(tmp_path / f"again/{name}.parquet")) for name, table in tables.items())
    assert rows["page_visit"] > rows["add_to_cart"] > rows["product_buy"] > rows["remove_from_cart"] > 0
    assert tables["product_buy"].join(tables["add_to_cart"], ["client_id", "sku"], "anti").is_empty()
