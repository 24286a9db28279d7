"""A vector for each product: who buys it, what it is called, and its category."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from ubp_platform.features.dataset import Dataset
from ubp_platform.features.linear import unit_rows

CATEGORY_WIDTH, CATEGORY_WEIGHT = 16, 0.5
AT_ONCE = 50_000


def product_vectors(data: Dataset) -> Iterator[pl.DataFrame]:
    """`product_id`, `name`, `category` and `embedding`, of length 1, a slice at a time. A product that is new to the
    model has only the last two parts, and one of which nothing is known has zeros."""
    vectors = data.item_vectors

    def described(products: pl.DataFrame) -> pl.DataFrame:
        items = products["item_index"].to_numpy()
        places = {field: each[items] for field, each in data.item_places.items()}
        bought, category = (vectors.spread(field, places) @ vectors.factors[field] for field in ("product", "category"))
        parts = [unit_rows(bought), data.item_text[items], CATEGORY_WEIGHT * unit_rows(category[:, :CATEGORY_WIDTH])]
        embedding = unit_rows(np.hstack(parts))
        rounded = embedding.astype(np.float16).astype(np.float32)  # they then pack to half the size
        return products.drop("item_index").with_columns(embedding=rounded)

    return (described(data.products.slice(first, AT_ONCE)) for first in range(0, max(1, len(data.products)), AT_ONCE))
