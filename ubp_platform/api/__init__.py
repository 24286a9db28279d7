"""The Python API. Ids go in and come out as the user wrote them, but for the rules under `[source]`."""

import warnings
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import polars as pl

from ubp_platform.api.audiences import Audiences
from ubp_platform.api.campaigns import Campaign
from ubp_platform.api.published import Id, positive, texts
from ubp_platform.api.targeting import Plan, Targeting
from ubp_platform.api.tasks import Asked, forecast_days
from ubp_platform.api.vectors import Audience, Segments
from ubp_platform.config.loader import load_config
from ubp_platform.errors import UbpWarning
from ubp_platform.schema import EXPLAINED_REASONS, EXPLANATIONS, PREDICTED_TASKS
from ubp_platform.sources.id_lists import matched, to_exclude
from ubp_platform.store.last_run import last_run

if TYPE_CHECKING:
    from ubp_platform.serving.explanation import Explanation

__all__ = ["Asked", "Audience", "Campaign", "Plan", "Profiles", "Segments"]


class Profiles(Audiences, Targeting):
    """One published version: a later publish does not change what this object reads."""

    def forecast(self, horizon_days: int | None = None, by: Iterable[str] | str = ()) -> pl.DataFrame:
        """The shop's net revenue ahead: the groups, `customers`, `value`, and an 80% interval from `low` to `high`."""
        from ubp_platform.serving.revenue import Revenue

        def segments() -> pl.DataFrame:
            return self.segments(load_config(self._config_file).nightly.segments).clients

        calendar = load_config(self._config_file).calendar
        if calendar.model_fields_set and calendar != self._settings().calendar:
            warnings.warn(
                "[calendar] has changed since this version. `ubp refresh` takes that in.", UbpWarning, stacklevel=2
            )
        with self._serving() as version:
            return Revenue(version).forecast(forecast_days(horizon_days), texts(by), segments)

    def forecast_total(self, horizon_days: int | None = None) -> dict[str, Any]:
        """Its sum, as `value`, with an interval of its own; and what the plain rules say."""
        from ubp_platform.serving.revenue import Revenue

        with self._serving() as version:
            return Revenue(version).totals(forecast_days(horizon_days)).summary()

    def revenue_by_week(self, horizon_days: int | None = None) -> pl.DataFrame:
        """`week`; and the `actual` revenue of each past one, or the `value`, `low` and `high` of each one ahead."""
        from ubp_platform.serving.revenue import Revenue

        with self._serving() as version:
            return Revenue(version).weeks(forecast_days(horizon_days))

    def last_run(self) -> dict[str, Any] | None:
        """Of the latest that was to publish: its `outcome`, the time `at` which it came to that, and any `cause`."""
        return last_run(self._workspace)

    def recommend(
        self,
        k: int = 10,
        repeats: bool = True,
        in_stock: Iterable[Id] | None = None,
        exclude: Iterable[Id] = (),
        client_ids: Iterable[Id] | None = None,
        model: str | None = None,
    ) -> pl.DataFrame:
        """`client_id`, `rank`, `product_id`, `name` and `score`. `in_stock` and `exclude` are product ids."""
        from ubp_platform.methods.top_products import Wish

        customers, stocked = self._chosen(client_ids), None
        with self._answering() as answers:
            products = answers.version.data.items["product"]
            if in_stock is not None:
                stocked = matched(self._spelt_products(in_stock), products, "products in stock")
            excluded = to_exclude(self._spelt_products(exclude), products, "products to exclude")
            return answers.recommend(customers, Wish(positive(k), repeats, answers.offered(stocked, excluded)), model)

    def recommendation_scores(self) -> pl.DataFrame:
        """NDCG@10 and Recall@10 on the hold-out, beside the baselines."""
        with self._answering() as answers:
            return answers.recommendation_scores()

    def explain(self, client_id: Id) -> "Explanation":
        from ubp_platform.serving.explanation import explain

        client = self._clients["client_id"][self._rows([client_id])]
        predictions = {
            task: self._table(f"{task}_predictions").filter(client_id=client[0]).collect() for task in PREDICTED_TASKS
        }
        reasons = self._table(EXPLANATIONS).collect() if self._has_table(EXPLANATIONS) else pl.DataFrame()
        if reasons.is_empty():
            with self._answering() as answers:
                reasons = answers.reasons(client, EXPLAINED_REASONS)
        with self._reading() as events:
            return explain(events, client[0], predictions, reasons.filter(client_id=client[0]))
