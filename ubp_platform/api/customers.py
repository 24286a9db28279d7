"""The customers as a marketer looks at them: all in one table, and each one's orders."""

from functools import cached_property
from typing import TYPE_CHECKING

import polars as pl

from ubp_platform.api.published import Id
from ubp_platform.api.questions import Questions
from ubp_platform.api.vectors import Vectors
from ubp_platform.config.tasks import table_name
from ubp_platform.schema import MAX_CLIENTS, ORDER_EVENTS

if TYPE_CHECKING:
    from ubp_platform.marketing.audiences.customers import CustomerTable

NAMED_PRODUCTS = 3


class Customers(Vectors, Questions):
    def customers(self) -> pl.DataFrame:
        """A row for each customer: scores, orders so far, attributes and segment. It fits what is not nightly."""
        return self._customer_table(None).rows

    def orders(self, client_id: Id) -> pl.DataFrame:
        """Each `day` with an order or a return, the latest first: `orders`, net `amount` and top `products`."""
        ids = self._clients["client_id"][self._rows([client_id])]
        with self._reading() as events:
            index = events.scan("snapshots").filter(client_id=ids[0]).select("client_index").collect().item()
            lines = events.scan("events", index // (MAX_CLIENTS // len(events.shards)))
            lines = lines.filter(pl.col("event_type").is_in(ORDER_EVENTS), client_id=ids[0]).drop("name")
            lines = lines.join(events.scan("products").select("product_id", "name"), "product_id", "left")
            is_bought = pl.col("event_type") == "purchase"
            order = pl.coalesce("^order_id$", pl.col("occurred_at").cast(pl.String))  # format 2 may lack the column
            product = pl.coalesce("name", pl.col("product_id").cast(pl.String)).filter(is_bought).drop_nulls()
            days = lines.sort("amount", "product_id", descending=True).group_by(day=pl.col("occurred_at").dt.date())
            found = days.agg(
                orders=order.filter(is_bought).n_unique(),
                amount=pl.col("amount").cast(pl.Float64).sum() if events.config.source.has_amounts else None,
                products=product.unique(maintain_order=True).head(NAMED_PRODUCTS),
                product_count=product.n_unique(),
            )
            return found.sort("day", descending=True).collect()

    def _customer_table(self, columns: set[str] | None) -> "CustomerTable":
        """With at least those columns; by default, with all that the log allows."""
        from ubp_platform.marketing.audiences.customers import FITTED

        table = self._unfitted_table()
        if columns is None or "segment" in columns:
            segments = self.segments(self._settings().nightly.segments)
            table = table.with_segments(segments.clients)
        for name in self._fitted_names:
            if columns is None or columns & FITTED[name].keys():
                table = table.with_fitted(name, self._fitted_table(name))
        return table

    def _unfitted_table(self) -> "CustomerTable":
        from ubp_platform.marketing.audiences.customers import CustomerTable

        tasks = {task: self._table(table_name(task)).collect() for task in self._nightly_tasks}
        with self._serving() as version:
            snapshots = version.snapshots(self._clients["client_id"])
            return CustomerTable.of(version.data, snapshots, self._table("churn_predictions").collect(), tasks)

    @property
    def _nightly_tasks(self) -> list[str]:
        return [task for task in self._settings().own_tasks if self._has_table(table_name(task))]

    @cached_property
    def _fitted_names(self) -> list[str]:
        from ubp_platform.marketing.audiences.customers import NEXT_ORDER, VALUE

        return [VALUE, NEXT_ORDER] if self._source.has_amounts else [NEXT_ORDER]

    def _is_nightly(self, table: str) -> bool:
        """A task of the user's own may have taken its name."""
        return self._has_table(table) and table not in map(table_name, self._nightly_tasks)

    def _fitted_table(self, name: str) -> pl.DataFrame:
        if self._is_nightly(name):
            return self._table(name).collect()
        from ubp_platform.serving.nightly import fitted_table

        with self._answering() as answers:
            return fitted_table(answers, name, self._settings())
