"""Finding the products and categories that a user names."""

from difflib import get_close_matches

import numpy as np
import polars as pl

from ubp_platform.errors import UbpError
from ubp_platform.features.dataset import Dataset
from ubp_platform.sources.aliases import current_products
from ubp_platform.sources.ids import respell


def named_items(data: Dataset, products: list[str], categories: list[str]) -> np.ndarray:
    """For each item, whether it is one of the products or in one of the categories, all of which must exist."""
    items, products = data.items, respell(products, data.warehouse.config.source.product_ids)
    products = current_products(data.warehouse.read("products"), pl.Series(products, dtype=pl.String)).to_list()
    for kind, wanted in (("product", products), ("category", categories)):
        if unknown := set(wanted) - set(items[kind].filter(items[kind].is_in(wanted))):
            raise not_found(kind, sorted(unknown), items[kind])
    return (items["product"].is_in(products) | items["category"].is_in(categories)).fill_null(False).to_numpy()


def not_found(kind: str, unknown: list[str], known: pl.Series) -> UbpError:
    spellings = {name.casefold(): name for name in known.drop_nulls().unique()}
    near = get_close_matches(unknown[0].casefold(), spellings, n=1)
    hint = f"Did you mean {spellings[near[0]]!r}?" if near else "The table products lists them."
    if not spellings:
        hint = f"No column is set as {kind}."
    return UbpError(f"The data has no {kind} {', '.join(map(repr, unknown))}. {hint}")
