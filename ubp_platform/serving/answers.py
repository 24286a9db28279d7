"""Each question, put to one published version."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse

from ubp_platform.config.tasks import OwnTask
from ubp_platform.embedding.names import EXTRA_METHODS
from ubp_platform.errors import UbpError, UbpWarning
from ubp_platform.features.named_items import named_items
from ubp_platform.features.text import tokens
from ubp_platform.forecasting.totals import rolling_backtest
from ubp_platform.methods.ranker import Ranker
from ubp_platform.methods.top_products import Wish, block_scorer, top_products
from ubp_platform.model import Model
from ubp_platform.schema import PREDICTED_TASKS, VALUE_TASKS
from ubp_platform.serving.loaded_version import LoadedVersion
from ubp_platform.serving.revenue import Revenue
from ubp_platform.tasks.backtest import Question
from ubp_platform.tasks.bought_together import Baskets, BoughtTogether
from ubp_platform.tasks.built_in import BuiltIn, LikelyBuyers
from ubp_platform.tasks.custom import CustomTask
from ubp_platform.tasks.declared import DeclaredTask
from ubp_platform.tasks.labelled import LabelFile, LabelledTask
from ubp_platform.tasks.launch import Launch
from ubp_platform.tasks.next_order import NextOrder
from ubp_platform.tasks.reasons import Reasons
from ubp_platform.tasks.recommend import Recommend
from ubp_platform.tasks.recommendation_scores import Recommendations
from ubp_platform.tasks.shop import Shop
from ubp_platform.tasks.value import Value
from ubp_platform.warehouse.engine import Warehouse
from ubp_platform.warehouse.expressions import names_in


@dataclass(frozen=True)
class Answers:
    version: LoadedVersion

    def own_task(
        self, name: str, definition: OwnTask, client_ids: pl.Series, is_baseline: bool = False
    ) -> pl.DataFrame:
        """Its baseline is the same trees on recency, frequency and spend alone."""
        task = replace(self.custom(definition), inputs="rfm") if is_baseline else self.custom(definition)
        fitted = self.version.fitted(task, f"{'baseline' if is_baseline else 'own'}_{name}")
        if caveat := task.caveat(fitted):
            warnings.warn(caveat, UbpWarning, stacklevel=3)
        return self._for(client_ids, lambda version, some: task.predict(fitted, version.shop, some))

    def own_backtest(self, name: str, definition: OwnTask, compare_vectors: bool) -> dict[str, Any]:
        task, version = replace(self.custom(definition), compares_vectors=compare_vectors), self.version
        is_needed = compare_vectors or task.uses_vectors
        embed = version.embed_blind_to(task.tested_window(version.shop)[0]) if is_needed else None
        name = f"own_{name}_{'compared' if compare_vectors else 'alone'}"
        return version.backtest(
            task, name, lambda: Shop(version.data, version.as_of, embed=embed) if is_needed else version.shop
        )

    def backtest(self, name: str, horizon_days: int) -> dict[str, Any]:
        """Of a built-in task or question."""
        version = self.version
        of_the_model: dict[str, Callable[[], Question]] = {
            **dict.fromkeys(PREDICTED_TASKS, lambda: BuiltIn(version.tested_model(), name, version.events)),
            "product_buyers": lambda: LikelyBuyers(version.tested_model(), "product"),
            "category_buyers": lambda: LikelyBuyers(version.tested_model(), "category"),
            "launch": Launch,
        }
        if name in of_the_model:
            return version.backtest(of_the_model[name](), name, version.tested_shop)
        if name == "forecast":
            version.require_amounts()
            return rolling_backtest(version.outlook, horizon_days)
        if name in VALUE_TASKS:
            return Revenue(version).value_backtest(horizon_days)
        of_the_events: dict[str, Question] = {
            "next_order": NextOrder(),
            "next_order_of_product": NextOrder(by_product=True),
            "bought_together": BoughtTogether(),
        }
        return version.backtest(of_the_events[name], name, lambda: version.shop)

    def next_order(self, client_ids: pl.Series, product_id: str | None, by_product: bool) -> pl.DataFrame:
        task = NextOrder(by_product=by_product or product_id is not None)
        item = None if product_id is None else int(named_items(self.version.data, [product_id], []).argmax())
        fitted = self.version.fitted(task, "next_product" if task.by_product else "next_order")
        rows = self._for(client_ids, lambda version, some: task.predict(fitted, version.shop, some, item))
        if not task.by_product:
            return rows.drop("item_index")
        return self._with_products(rows).select("client_id", "product_id", "name", *rows.columns[2:])

    def buyers(self, client_ids: pl.Series, products: list[str], categories: list[str]) -> pl.DataFrame:
        items, history = named_items(self.version.data, products, categories), self.version.data.history
        if not (items[history.item] & history.is_type(slice(None), ["purchase"])).any():
            raise UbpError(
                "None of these has ever sold. `ubp launch`, or launch_audience(), ranks customers for a new product."
            )
        members = sparse.csr_array(items[:, None].astype(np.float32))

        def chances(version: LoadedVersion, some: pl.DataFrame) -> pl.DataFrame:
            return some.select("client_id", probability=version.predictor.of_buying(some, members)[:, 0])

        return self._for(client_ids, chances)

    def launch(
        self, client_ids: pl.Series, name: str | None, category: str | None, price: float | None
    ) -> pl.DataFrame:
        data = self.version.data
        if category is not None:
            named_items(data, [], [category])
        elif set(tokens(name or "")).isdisjoint(chain.from_iterable(map(tokens, data.items["text"].drop_nulls()))):
            message = f"No product's name shares a word with {name!r}, so this ranks customers for any new product."
            warnings.warn(message, UbpWarning, stacklevel=3)
        buckets = data.warehouse.read("price_buckets").filter(pl.col("lowest_price").cast(pl.Float64) <= (price or 0))
        bucket = None if price is None else max(buckets["price_bucket"], default=0)
        columns = {"text": pl.String, "category": pl.String, "price": pl.Int64}
        new = pl.DataFrame([(name, category, bucket)], columns, orient="row")
        fitted = self.version.fitted(Launch(), "launch")

        def odds(version: LoadedVersion, some: pl.DataFrame) -> pl.DataFrame:
            return some.select("client_id", lift=np.exp(Launch().scores(fitted, version.shop, some, new)[:, 0]))

        return self._for(client_ids, odds).with_columns(pl.col("lift") / pl.mean("lift"))

    def bought_together(self, products: list[str], count: int) -> pl.DataFrame:
        data = self.version.data
        given = named_items(data, products, [])
        best = Baskets.between(data, data.timeline.first_day, self.version.as_of).partners(given, count)
        return self._with_products(best).select("product_id", "name", "orders", "share", "lift")

    def reasons(
        self, client_ids: pl.Series, count: int, name: str = "churn", own: OwnTask | None = None, days: int = 0
    ) -> pl.DataFrame:
        """Of an `own` task; or else of churn, or of the value over so many `days`."""
        key = "reasons", name, repr(own), days
        explainer = self.version.shop.kept(key, lambda: self._explainer(name, own, days))
        return self._for(
            client_ids,
            lambda version, some: version.shop.kept((*key, "made"), partial(explainer, version)).of(some, count),
        )

    def _explainer(self, name: str, own: OwnTask | None, days: int) -> Callable[[LoadedVersion], Reasons]:
        """Any trees are fitted here, and travel with it."""
        if own:
            fitted = self.version.fitted(task := self.custom(own), f"own_{name}")
            return lambda version: Reasons.of_task(name, task, fitted, version.shop)
        if name in VALUE_TASKS:
            self.version.require_amounts()
            trees = self.version.fitted(Value(), "value")
            return lambda version: Reasons.of_value(trees, version.shop, days)
        return lambda version: Reasons.of_churn(version.predictor, version.events.config.source)

    def recommend(self, client_ids: pl.Series, wish: Wish, block: str | None) -> pl.DataFrame:
        """By the recommender, or by an extra block."""
        model, task = self.version.model, Recommend(self.version.model.settings.time.horizon_days)
        if block is not None and block not in _rankers(model):
            raise UbpError(
                f"The published version has no model '{block}'. Name one of {', '.join(EXTRA_METHODS)} in "
                "stack.extra_blocks, and `ubp run` trains it."
            )
        fitted = None if block else model.recommender or self.version.fitted(task, "recommender")

        def best(version: LoadedVersion, some: pl.DataFrame) -> pl.DataFrame:
            if fitted:
                return task.predict(fitted, version.shop, some, wish)
            scorer = block_scorer(version.data, _rankers(version.model)[str(block)], some, wish.repeats)
            return top_products(version.data, scorer, some, wish)

        ranked = self._with_products(self._for(client_ids, best)).join(self.version.data.clients, "client_index")
        return ranked.select("client_id", "rank", "product_id", "name", "score").sort("client_id", "rank")

    def offered(self, in_stock: list[str] | None, exclude: list[str]) -> np.ndarray:
        """For each item. With no list of the stock, a product is offered if it has sold. A free gift never is."""
        data, shop = self.version.data, self.version.shop
        if not data.is_product.any():
            raise UbpError("There is nothing to recommend, since the log names no product.")
        stocked, excluded = (
            data.items["product"].is_in(ids or []).fill_null(False).to_numpy()
            for ids in (in_stock, [*exclude, *shop.kept("gifts", lambda: _free_gifts(data.warehouse))])
        )
        has_sold = shop.kept("has sold", lambda: shop.visits.bought(-1, shop.today).sum(0) > 0)
        offered = (has_sold if in_stock is None else stocked) & ~excluded
        if not (offered & data.is_product).any():
            raise UbpError("No product is left to recommend. Do the ids in the in-stock list match those in the data?")
        return np.asarray(offered & data.is_product)

    def recommendation_scores(self) -> pl.DataFrame:
        return Recommendations(_rankers(self.version.tested_model())).table(self.version.tested_shop())

    def custom(self, definition: OwnTask) -> CustomTask:
        """A file's task reads the vectors only if it can also be tested with them."""
        days = definition.horizon_days or self.version.manifest["horizon_days"]
        definition = definition.model_copy(update={"horizon_days": days})
        if "spend" in names_in(definition.among, "among"):
            self.version.require_amounts()
        if not definition.labels:
            declared = DeclaredTask.of(definition, days, self.version.data)
            if declared.outcome.names & {"amount", "order_amount"}:
                self.version.require_amounts()
            return declared
        shop = self.version.shop
        task = LabelledTask(days, definition, labels=LabelFile.read(shop, definition, days))
        return replace(task, inputs="vectors") if self.version.embed_blind_to(task.tested_window(shop)[0]) else task

    def _for(
        self, client_ids: pl.Series, answer: Callable[[LoadedVersion, pl.DataFrame], pl.DataFrame]
    ) -> pl.DataFrame:
        return self.version.for_customers(self.version.snapshots(client_ids), answer)

    def _with_products(self, rows: pl.DataFrame) -> pl.DataFrame:
        return rows.join(self.version.data.products, "item_index", maintain_order="left")


def _rankers(model: Model) -> dict[str, Ranker]:
    return {block.section: block for block in model.blocks.values() if isinstance(block, Ranker)}


def _free_gifts(events: Warehouse) -> list[str]:
    """The products that have never cost anything, where others do."""
    prices = events.read("products")["product_id", "price"]
    unpriced = prices.filter(pl.col("price").fill_null(0) == 0)["product_id"]
    if len(unpriced) in (0, len(prices)):
        return []
    lines = events.scan("events").filter(pl.col("product_id").is_in(unpriced.implode()), event_type="purchase")
    free = lines.group_by("product_id").agg(pl.max("amount")).filter(amount=0).collect()
    return free["product_id"].cast(pl.String).to_list()
