"""The backtests of a model's own predictor. The model has not seen the hold-out."""

from dataclasses import dataclass, field, replace
from datetime import date
from typing import TYPE_CHECKING

import numpy as np
import polars as pl
from scipy import sparse

from ubp_platform.errors import UbpError
from ubp_platform.evaluation.backtest import backtest_task
from ubp_platform.evaluation.intervals import Trial
from ubp_platform.features.purchases import bought_next
from ubp_platform.history.visits import PURCHASE
from ubp_platform.methods.network_scores import Networks
from ubp_platform.tasks.backtest import Question, audience_trial
from ubp_platform.tasks.demand import draw
from ubp_platform.tasks.predictor import Predictor
from ubp_platform.tasks.shop import Shop
from ubp_platform.warehouse.engine import Warehouse

if TYPE_CHECKING:
    from ubp_platform.model import Model

TESTED_LABELS, TESTED_CUSTOMERS, PUBLISHED_LABELS = 200, 3_000, 100


@dataclass(frozen=True)
class ModelQuestion(Question):
    model: "Model" = field(repr=False)

    def tested_window(self, shop: Shop) -> tuple[date, int]:
        return self.model.fitted_until, self.model.settings.time.horizon_days


@dataclass(frozen=True)
class BuiltIn(ModelQuestion):
    """Churn or a propensity. It is fitted once more with no network to read, to show what the networks add."""

    task: str
    events: Warehouse = field(repr=False)

    uses_vectors = True

    @property
    def kind(self) -> str:
        return "binary" if self.task == "churn" else "multilabel"

    def trial(self, before: Shop, today: Shop, days: int) -> Trial:
        outcomes = backtest_task(self.model, self.events, self.task)
        if not outcomes.can_be_scored:
            raise UbpError(f"{self.task} cannot be scored: it has no label that some customers had and others did not.")
        plain = replace(self.model, predictor=Predictor.fit(before.data, before.as_of, Networks()))
        without = backtest_task(plain, self.events, self.task).predicted
        return outcomes.trial(with_vectors=outcomes.predicted, without_vectors=without)


@dataclass(frozen=True)
class LikelyBuyers(ModelQuestion):
    """Who will buy any product or category. The products that are tested are from beyond the best sellers."""

    attribute: str

    @property
    def uses_vectors(self) -> bool:
        return self.model.predictor.networks.contrastive is not None

    def trial(self, before: Shop, today: Shop, days: int) -> Trial:
        predictor, labels = self.model.predictor.at(before.data, before.as_of), before.labels(self.attribute)
        sales = predictor.now.statistics.long_sales @ labels
        if self.attribute == "product" and np.count_nonzero(sales) > 2 * PUBLISHED_LABELS:
            sales[np.argsort(-sales)[:PUBLISHED_LABELS]] = 0
        if not sales.any():
            raise UbpError(f"There is nothing to test on: the purchases have no {self.attribute}.")
        members = labels[:, draw(sales, TESTED_LABELS, np.random.default_rng(before.seed))]
        customers = before.sample.some(TESTED_CUSTOMERS, before.seed)
        bought = bought_next(today.data, customers["client_index"].to_numpy(), before.as_of, days) @ members
        scores = {
            "profile": predictor.of_buying(customers, members),
            "past_buyers_by_recency": _by_recency(before, customers, members),
        }
        return audience_trial(scores, bought.toarray() > 0)


def _by_recency(shop: Shop, customers: pl.DataFrame, members: sparse.csr_array) -> np.ndarray:
    """Those who never bought a label follow its buyers, by their latest order of anything."""
    visits = shop.read(customers)
    orders = visits.where(visits.kind == PURCHASE)
    order, label = (orders.items @ members).nonzero()
    latest, any_order = np.zeros((len(customers), members.shape[1])), np.zeros(len(customers))
    np.maximum.at(latest, (orders.client[order], label), orders.day[order] + 2)
    np.maximum.at(any_order, orders.client, orders.day + 2)
    return latest + any_order[:, None] / (shop.today + 3)
