"""A shop's own questions, about its customers and its products."""

from collections.abc import Iterable
from numbers import Real

import polars as pl

from ubp_platform.api.published import Id, Published, positive, texts
from ubp_platform.errors import UbpError
from ubp_platform.schema import PRODUCT_VECTORS


class Questions(Published):
    def next_order(
        self, client_ids: Iterable[Id] | None = None, product_id: Id | None = None, by_product: bool = False
    ) -> pl.DataFrame:
        """For each past buyer: the `days` and `date` by which an order is as likely as not, and `is_overdue`.

        With `product_id`, it is their next purchase of that product; with `by_product`, of each of their products.
        """
        if (clients := self._chosen(client_ids)).is_empty():
            raise UbpError("The list of customers is empty.")
        with self._answering() as answers:
            return answers.next_order(clients, None if product_id is None else str(product_id), by_product)

    def likely_buyers(self, products: Iterable[Id] | Id = (), categories: Iterable[Id] | Id = ()) -> pl.DataFrame:
        """`client_id` and the `probability` of buying any of these in the next horizon, the likeliest first."""
        products, categories = texts(products), texts(categories)
        if not (products or categories):
            raise UbpError("Name at least one product or category.")
        with self._answering() as answers:
            return _best_first(answers.buyers(self._reachable(), products, categories), "probability")

    def launch_audience(
        self, name: str | None = None, category: Id | None = None, price: float | None = None
    ) -> pl.DataFrame:
        """For a product that has never sold: `client_id` and `lift` over the average customer, the likeliest first."""
        if not (name or category is not None) or not (price is None or (isinstance(price, Real) and price >= 0)):
            raise UbpError("Give the new product's name or its category, and if you like a price as a number.")
        with self._answering() as answers:
            rows = answers.launch(self._reachable(), name, None if category is None else str(category), price)
        return _best_first(rows, "lift")

    def product_vectors(self) -> pl.DataFrame:
        """`product_id`, `name`, `category` and `embedding`."""
        if self._has_table(PRODUCT_VECTORS):
            return self._table(PRODUCT_VECTORS).collect()
        from ubp_platform.features.product_vectors import product_vectors

        with self._serving() as version:
            return pl.concat(product_vectors(version.data))

    def similar_products(self, product_id: Id, k: int = 10) -> pl.DataFrame:
        """`product_id`, `name` and `similarity` of the k nearest other products."""
        from ubp_platform.features.named_items import not_found

        products, [wanted] = self.product_vectors(), self._spelt_products([product_id])
        ids, vectors = products["product_id"].cast(pl.String), products["embedding"].to_numpy()
        if (row := ids.index_of(wanted)) is None:
            raise not_found("product", [wanted], ids)
        if not vectors[row].any():
            raise UbpError(
                f"Nothing is known of the product {wanted!r}: the model saw no sale, name or category of it."
            )
        others = products.select("product_id", "name", similarity=(vectors @ vectors[row]).clip(-1, 1)).filter(
            ids != wanted
        )
        return _best_first(others, "similarity").head(positive(k))

    def bought_together(self, product_ids: Iterable[Id] | Id, k: int = 10) -> pl.DataFrame:
        """`product_id`, `name`, the `orders` that had it with these, their `share`, and its `lift`."""
        if not (products := texts(product_ids)):
            raise UbpError("Name at least one product.")
        with self._answering() as answers:
            return answers.bought_together(products, positive(k))

    def _reachable(self) -> pl.Series:
        return self._chosen(None).filter(~self._ids.is_in(self._opted_out()))


def _best_first(rows: pl.DataFrame, column: str) -> pl.DataFrame:
    return rows.sort(column, descending=True, maintain_order=True)
