"""A vector for each product: who buys it, what it is called, and its category."""

import numpy as np
import polars as pl

from ubp_platform.features.dataset import Dataset
from ubp_platform.features.linear import unit_rows

CATEGORY_WIDTH, CATEGORY_WEIGHT = 16, 0.5


def product_vectors(data: Dataset) -> pl.DataFrame:
    """`product_id`, `name`, `category` and `embedding`, of length 1. A product that is new to the model has only the
    last two parts, and one of which nothing is known has zeros."""
    vectors = data.item_vectors
    bought, category = (
        vectors.spread(field, data.item_places) @ vectors.factors[field] for field in ("product", "category")
    )
    parts = [
        unit_rows(bought),
        data.item_text,
        CATEGORY_WEIGHT * unit_rows(category[:, :CATEGORY_WIDTH]),
    ]
    embedding = unit_rows(np.hstack(parts)).astype(np.float16).astype(np.float32)  # rounded, they pack to half the size
    return data.products.drop("item_index").with_columns(embedding=embedding[data.products["item_index"].to_numpy()])
