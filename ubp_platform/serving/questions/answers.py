"""The questions, put to one published version. What is fitted for them is kept with the heads."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse

from ubp_platform.errors import UbpError, UbpWarning
from ubp_platform.features.text import tokens
from ubp_platform.files import read_json, write_json
from ubp_platform.serving.loaded_version import LoadedVersion
from ubp_platform.tasks.bought_together import Baskets, backtest_baskets
from ubp_platform.tasks.buyers import backtest_buyers, probabilities
from ubp_platform.tasks.declared import named_items
from ubp_platform.tasks.launch import Launch, backtest_launch
from ubp_platform.tasks.learner import Learner
from ubp_platform.tasks.network_scores import Networks
from ubp_platform.tasks.next_order import Timing, backtest_timing
from ubp_platform.tasks.predictor import Predictor
from ubp_platform.tasks.value import ValueModel, backtest_value


@dataclass(frozen=True)
class Answers:
    server: LoadedVersion

    def net_spend(self, client_ids: pl.Series, horizon_days: int) -> pl.DataFrame:
        self.server.require_amounts()
        kept = self._kept(
            f"net_spend_{horizon_days}", lambda folder: ValueModel.fit(self.server.shop, horizon_days).save(folder)
        )
        model, clients = ValueModel.load(kept), self.server.snapshots(client_ids)
        rows = self.server.for_clients(clients, lambda server, some: model.predict(server.shop, some))
        if rows.is_empty():
            raise UbpError("None of these customers has bought anything.")
        for caveat in model.caveats():
            warnings.warn(caveat, UbpWarning, stacklevel=3)
        return rows.select("client_id", "value", "low", "high")

    def next_order(self, client_ids: pl.Series, product_id: str | None, by_product: bool) -> pl.DataFrame:
        server, by_product = self.server, by_product or product_id is not None
        item = None if product_id is None else int(named_items(server.data, [product_id], []).argmax())
        kept = self._kept(
            "next_product" if by_product else "next_order",
            lambda folder: Timing.fit(server.shop, by_product).save(folder),
        )
        timing = Timing.load(kept)
        rows = server.for_clients(
            server.snapshots(client_ids), lambda there, some: timing.predict(there.shop, some, item)
        )
        rows = rows.with_columns(date=pl.lit(server.as_of) + pl.duration(days="days"))
        rows = rows.select(
            "client_id", "item_index", "days", "date", pl.exclude("client_id", "item_index", "days", "date")
        )
        if not by_product:
            return rows.drop("item_index")
        return self._with_products(rows).select("client_id", "product_id", "name", *rows.columns[2:])

    def buyers(self, client_ids: pl.Series, products: list[str], categories: list[str]) -> pl.DataFrame:
        server, items = self.server, named_items(self.server.data, products, categories)
        if not self._has_sold(items):
            raise UbpError(
                "None of these has ever sold. `ubp launch`, or launch_audience(), ranks customers for a new product."
            )
        members = sparse.csr_array(items[:, None].astype(np.float32))

        def chances(there: LoadedVersion, some: pl.DataFrame) -> pl.DataFrame:
            return some.select("client_id", probability=probabilities(there.forecast(), some, members)[:, 0])

        return server.for_clients(server.snapshots(client_ids), chances)

    def launch(
        self, client_ids: pl.Series, name: str | None, category: str | None, price: float | None
    ) -> pl.DataFrame:
        server = self.server
        if category is not None:
            named_items(server.data, [], [category])
        elif not set(tokens(name or "")) & {
            word for text in server.data.items["text"].drop_nulls() for word in tokens(text)
        }:
            message = f"No product's name shares a word with {name!r}, so this ranks customers for any new product."
            warnings.warn(message, UbpWarning, stacklevel=3)
        bucket = None if price is None else self._price_bucket(price)
        new = pl.DataFrame(
            [[name], [category], [bucket]], {"text": pl.String, "category": pl.String, "price": pl.Int64}, orient="col"
        )
        shop, networks = server.shop, server.networks
        kept = self._kept("launch", lambda folder: Launch.fit(shop, networks).trees.save(folder / "trees.json"))
        launch = Launch(Learner.load(kept / "trees.json"))

        def odds(there: LoadedVersion, some: pl.DataFrame) -> pl.DataFrame:
            return some.select("client_id", lift=np.exp(launch.scores(there.shop, there.networks, some, new)[:, 0]))

        return server.for_clients(server.snapshots(client_ids), odds).with_columns(pl.col("lift") / pl.mean("lift"))

    def bought_together(self, products: list[str], count: int) -> pl.DataFrame:
        data = self.server.data
        given = sparse.csr_array(named_items(data, products, [])[None].astype(np.float32))
        baskets = Baskets.between(data, data.timeline.first_day, self.server.as_of)
        having = (baskets.contents @ given.T).toarray()[:, 0] > 0
        orders, shares, scores = (
            (having @ baskets.contents).astype(int),
            baskets.shares(given)[0],
            baskets.scores(given)[0],
        )
        items = np.flatnonzero(scores * orders)
        items = items[np.argsort(-scores[items], kind="stable")[:count]]
        lifts = shares[items] / baskets.popularity()[items]
        best = pl.DataFrame({"item_index": items, "orders": orders[items], "share": shares[items], "lift": lifts})
        return self._with_products(best).select("product_id", "name", "orders", "share", "lift")

    def backtest(self, question: str, horizon_days: int) -> dict[str, Any]:
        """Only the predictor and the price buckets are the model's. All else is fitted on the earlier events alone."""
        server = self.server

        def of_buyers(attribute: str) -> dict[str, Any]:
            model = server.blind_model()
            data = model.dataset(server.events)
            if isinstance(model.predictor, Predictor):
                return backtest_buyers(data, model.predictor, attribute) | {"uses_vectors": True}
            return backtest_buyers(data, Predictor.fit(data, model.fitted_until, Networks()), attribute)

        def of_launches() -> dict[str, Any]:
            model = server.blind_model()
            return backtest_launch(model.dataset(server.events), Networks.of(model.blocks.values()))

        tests: dict[str, Callable[[], dict[str, Any]]] = {
            "net_spend": lambda: backtest_value(server.data, horizon_days),
            "next_order": lambda: backtest_timing(server.data, by_product=False),
            "next_order_of_product": lambda: backtest_timing(server.data, by_product=True),
            "product_buyers": lambda: of_buyers("product"),
            "category_buyers": lambda: of_buyers("category"),
            "launch": of_launches,
            "bought_together": lambda: backtest_baskets(server.data),
        }
        if question == "net_spend":
            server.require_amounts()
        kept = self._kept(
            f"backtest_{question}_{horizon_days}", lambda folder: write_json(folder / "facts.json", tests[question]())
        )
        return dict(read_json(kept / "facts.json")) | {"model_version": server.manifest["model_version"]}

    def _price_bucket(self, price: float) -> int:
        buckets = self.server.data.warehouse.read("price_buckets")
        return int(max(buckets.filter(pl.col("lowest_price").cast(pl.Float64) <= price)["price_bucket"], default=0))

    def _has_sold(self, items: np.ndarray) -> bool:
        history = self.server.data.history
        return bool((items[history.item] & np.equal(history.event_types, "purchase")[history.kind]).any())

    def _with_products(self, rows: pl.DataFrame) -> pl.DataFrame:
        return rows.join(self.server.data.products, "item_index", maintain_order="left")

    def _kept(self, name: str, fit: Callable[[Path], None]) -> Path:
        return self.server.kept(f"__{name}", [self.server.events_digest, str(self.server.as_of)], fit)
