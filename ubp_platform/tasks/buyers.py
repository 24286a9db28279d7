"""Who will buy any product or category: the published predictor, asked about other labels than its top 100."""

from typing import Any

import numpy as np
import polars as pl
from scipy import sparse

from ubp_platform.errors import UbpError
from ubp_platform.features.dataset import Dataset
from ubp_platform.features.purchases import bought_next
from ubp_platform.history.visits import PURCHASE
from ubp_platform.serving.questions.facts import audience_facts
from ubp_platform.tasks.demand import draw
from ubp_platform.tasks.forecast import Forecast
from ubp_platform.tasks.predictor import Predictor

TESTED_LABELS, TESTED_CLIENTS, PUBLISHED_LABELS = 200, 3_000, 100


def probabilities(forecast: Forecast, clients: pl.DataFrame, members: sparse.csr_array) -> np.ndarray:
    """Clients by labels, which are given as items by labels."""
    if not forecast.propensity:
        raise UbpError("The purchases name no product, or only one, so there is nothing to choose between.")
    return forecast.probabilities(clients, [forecast.describe(members)])[0]


def backtest_buyers(data: Dataset, predictor: Predictor, attribute: str) -> dict[str, Any]:
    """The predictor has not seen the hold-out. Products are drawn from beyond the best sellers."""
    start, rng = data.timeline.holdout_start, np.random.default_rng(0)
    forecast = predictor.at(data, start)
    shop, labels = forecast.shop, forecast.shop.labels(attribute)
    sales = forecast.market.long_sales @ labels
    if attribute == "product" and np.count_nonzero(sales) > 2 * PUBLISHED_LABELS:
        sales[np.argsort(-sales)[:PUBLISHED_LABELS]] = 0
    if not sales.any():
        raise UbpError(f"There is nothing to test on: the purchases have no {attribute}.")
    members = labels[:, draw(sales, TESTED_LABELS, rng)]
    clients = shop.learners[0].sample(min(TESTED_CLIENTS, len(shop.learners[0])), seed=0).sort("client_id")
    visits = shop.read(clients)
    visits = visits.where((visits.kind == PURCHASE) & (visits.day < shop.today))
    visit, label = (visits.items @ members).nonzero()
    latest, any_order = np.zeros((len(clients), members.shape[1])), np.zeros(len(clients))
    np.maximum.at(latest, (visits.client[visit], label), visits.day[visit] + 2)
    np.maximum.at(any_order, visits.client, visits.day + 2)
    scores = {
        "profile": probabilities(forecast, clients, members),
        # Those who never bought it follow, by their latest order of anything.
        "past_buyers_by_recency": latest + any_order[:, None] / (shop.today + 3),
    }
    bought = bought_next(data, clients["client_index"].to_numpy(), start, predictor.horizon_days) @ members
    return audience_facts(start, predictor.horizon_days, scores, bought.toarray() > 0)
