"""The predictor, own tasks and recommender on generated shops, each of a kind that is easy to get wrong."""

from dataclasses import dataclass
from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

from ubp_platform.config.loader import load_config
from ubp_platform.config.tasks import OwnTask
from ubp_platform.embedding.contrastive.encoder import ContrastiveEncoder
from ubp_platform.embedding.examples import Examples
from ubp_platform.embedding.training import Trainer
from ubp_platform.evaluation.metrics import auroc
from ubp_platform.features.dataset import Dataset
from ubp_platform.features.vocabulary import Vocabulary
from ubp_platform.methods.network_scores import Networks
from ubp_platform.sources.events import read_events
from ubp_platform.tasks import shop as sampling
from ubp_platform.tasks.declared import DeclaredTask
from ubp_platform.tasks.engine import fit_task
from ubp_platform.tasks.predictor import Predictor
from ubp_platform.tasks.reasons import Reasons
from ubp_platform.tasks.recommendation_scores import Recommendations
from ubp_platform.tasks.shop import Shop

START, DAYS, HORIZON = date(2024, 1, 1), 140, 14
TODAY = START + timedelta(DAYS)
SETTINGS = """
[[source.events]]
path = "orders.parquet"
client_id = "client_id"
timestamp = "at"
product_id = "label"
price = "price"
"""


def orders_of(clients, days, products):
    at = pl.lit(START).cast(pl.Datetime) + pl.duration(days="day", hours=12)
    rows = pl.DataFrame({"client_id": clients, "day": days, "label": products})
    return rows.with_columns(pl.format("c{}", "client_id"), pl.format("p{}", "label").alias("label"), at=at, price=10.0)


def steady_orders(pace=1.0, clients=800):
    """Each client has a rate of their own, and buys from one of five groups of products. `pace` is by day."""
    rng = np.random.default_rng(0)
    rates = rng.gamma(2, 0.04, (clients, 1))
    who, days = np.nonzero(rng.random((clients, DAYS + HORIZON)) < rates * pace)
    return orders_of(who, days, who % 5 * 20 + rng.integers(20, size=len(who)))


def pace(start, end, factor):
    return np.where((np.arange(DAYS + HORIZON) >= start) & (np.arange(DAYS + HORIZON) < end), factor, 1)


def predicted(predictor, data, snapshots, task):
    return predictor.probabilities(data, snapshots, [task])[task].rows()


@dataclass
class Case:
    """A log of which the predictor is shown the days before `TODAY`."""

    orders: pl.DataFrame
    data: Dataset

    @classmethod
    def of(cls, orders, folder, fitted_until=TODAY, shown=DAYS, **settings):
        folder.mkdir(exist_ok=True)
        orders.filter(pl.col("day") < shown).write_parquet(folder / "orders.parquet")
        (folder / "ubp.toml").write_text(SETTINGS)
        config = load_config(folder / "ubp.toml", settings)
        events = read_events(config, folder / "scratch")
        return cls(orders, Vocabulary.fit(events, fitted_until, config).dataset(events, config))

    @property
    def snapshots(self):
        return self.data.snapshots_at(self.data.clients.filter(pl.col("first_event_at") < TODAY), TODAY)

    def scored(self, predictor, task):
        """The predictions, with what then `happened`."""
        rows, future = predicted(predictor, self.data, self.snapshots, task), self.orders.filter(pl.col("day") >= DAYS)
        if task == "churn":
            return rows.with_columns(happened=~pl.col("client_id").is_in(future["client_id"].implode()))
        bought = future.select("client_id", "label", happened=True).unique()
        return rows.join(bought, ["client_id", "label"], "left", maintain_order="left").fill_null(False)


@pytest.fixture(scope="module")
def steady(tmp_path_factory):
    case = Case.of(steady_orders(), tmp_path_factory.mktemp("steady"))
    return case, Predictor.fit(case.data, TODAY, Networks())


def test_it_finds_who_will_buy_a_product_that_they_never_had(steady):
    case, predictor = steady
    rows = case.scored(predictor, "propensity_sku")
    new = rows.join(case.orders.filter(pl.col("day") < DAYS), ["client_id", "label"], "anti")
    assert auroc(new["probability"].to_numpy()[:, None], new["happened"].to_numpy()[:, None]) > 0.88
    assert rows["probability"].sum() == pytest.approx(rows["happened"].sum(), rel=0.2)
    assert not predictor.notes


def test_nothing_from_the_cutoff_on_is_read_and_the_shards_do_not_matter(steady, tmp_path):
    case, predictor = steady
    later = Case.of(case.orders.reverse(), tmp_path / "later", shown=DAYS + HORIZON, compute={"shards": 3})
    Predictor.fit(later.data, TODAY, Networks()).save(tmp_path)
    loaded = Predictor.load(tmp_path, Networks())
    for task in ("churn", "propensity_sku"):
        parts = [predicted(loaded, later.data, part, task) for part in later.snapshots.iter_slices(300)]
        assert pl.concat(parts).equals(predicted(predictor, case.data, case.snapshots, task))


def test_the_network_is_read_only_where_it_is_out_of_sample(tmp_path):
    case = Case.of(steady_orders(clients=300), tmp_path, contrastive={"max_steps": 8}, time={"stack_cutoffs": 2})
    encoder, shop = ContrastiveEncoder(), Shop(case.data, TODAY)
    encoder.fit(case.data, Examples.draw(case.data, TODAY), Trainer("contrastive", 0))
    latest, oldest = (
        Networks(encoder).purchase(case.data, shop.calendar.date(cutoff), shop.panel)
        for cutoff in shop.calendar.cutoffs(HORIZON, 3)[::2]
    )
    assert np.isfinite(latest).all() and np.isnan(oldest).all()
    assert "network_label" in Predictor.fit(case.data, TODAY, Networks(encoder)).fitted["buyers"].trees.feature_name()


def test_clients_outside_the_sample_are_predicted_as_well(steady, monkeypatch):
    case, _ = steady
    monkeypatch.setattr(sampling, "MAX_CLIENTS", 400)
    rows = case.scored(Predictor.fit(case.data, TODAY, Networks()), "propensity_sku")
    rows = rows.join(Shop(case.data, TODAY).panel, "client_id", "anti")
    assert auroc(rows["probability"].to_numpy()[:, None], rows["happened"].to_numpy()[:, None]) > 0.88


@pytest.mark.parametrize(
    ("daily_pace", "note"),
    [
        (pace(DAYS - 17, DAYS - 3, 0), "sold almost nothing from 2024-05-03 to 2024-05-16"),
        (pace(DAYS - 14, DAYS - 7, 3), "The week from 2024-05-06 had"),
        (pace(DAYS - 21, DAYS + HORIZON, 0.5), None),
    ],
    ids=["just reopened", "a promotion", "a lasting fall"],
)
def test_the_level_is_the_shops_current_one(daily_pace, note, tmp_path):
    case = Case.of(steady_orders(daily_pace, clients=1200), tmp_path)
    predictor, shop, spend = (
        Predictor.fit(case.data, TODAY, Networks()),
        Shop(case.data, TODAY),
        DeclaredTask.of(OwnTask(measure="amount"), HORIZON, case.data),
    )
    churn, products = (case.scored(predictor, task) for task in ("churn", "propensity_sku"))
    assert churn["probability"].mean() == pytest.approx(churn["happened"].mean(), abs=0.05)
    assert products["probability"].sum() == pytest.approx(products["happened"].sum(), rel=0.2)
    values = spend.predict(fit_task(spend, shop), shop, case.snapshots)["value"]
    assert values.sum() == pytest.approx(case.orders.filter(pl.col("day") >= DAYS)["price"].sum(), rel=0.15)
    assert [note in each for each in predictor.notes] == ([True] if note else [])


def test_a_refresh_follows_a_fall_that_the_model_never_saw(steady, tmp_path):
    fallen = Case.of(steady_orders(pace(DAYS - 14, DAYS + HORIZON, 0.4)), tmp_path)
    churn = fallen.scored(steady[1], "churn")
    assert churn["probability"].mean() == pytest.approx(churn["happened"].mean(), abs=0.05)


def test_subscribers_churn_unless_they_are_due(tmp_path):
    rng, subscribers = np.random.default_rng(0), np.arange(700)
    renewals = np.arange(6) < rng.geometric(0.05, (len(subscribers), 1))
    who, number = np.nonzero(renewals)
    days = rng.integers(60, size=len(subscribers))[who] + 30 * number
    case = Case.of(orders_of(who, days, who % 3).filter(pl.col("day") < DAYS + HORIZON), tmp_path)
    predictor = Predictor.fit(case.data, TODAY, Networks())
    due = case.orders.filter(pl.col("day").is_between(DAYS - 30, DAYS + HORIZON - 30, "left"))["client_id"]
    churn = case.scored(predictor, "churn").with_columns(is_due=pl.col("client_id").is_in(due.implode()))
    assert churn.filter("is_due")["probability"].mean() == pytest.approx(0.05, abs=0.03)
    assert churn.filter(~pl.col("is_due"))["probability"].mean() > 0.98
    assert "30 days after the one before" in predictor.notes[-1]


def test_products_on_sale_are_scored_and_withdrawn_ones_are_not(tmp_path):
    """Four products come out each week, and stay for three weeks. The model is a fortnight old."""
    rng, steady, fitted_until = np.random.default_rng(0), steady_orders(), TODAY - timedelta(14)
    days = steady["day"].to_numpy()
    products = (days // 7 + rng.integers(3, size=len(days))) * 4 + rng.integers(4, size=len(days))
    case = Case.of(orders_of(steady["client_id"].str.slice(1), days, products), tmp_path, fitted_until)
    rows = case.scored(Predictor.fit(case.data, fitted_until, Networks()), "propensity_sku")
    sales = rows.group_by("label").agg(pl.col("probability", "happened").sum())
    on_sale, withdrawn = sales.filter(pl.col("happened") > 0), sales.filter(happened=0)
    assert len(on_sale) == 8 and on_sale["probability"].sum() == pytest.approx(on_sale["happened"].sum(), rel=0.3)
    assert len(withdrawn) > 50 and withdrawn["probability"].sum() < 0.1 * on_sale["probability"].sum()


def test_a_frequent_buyers_churn_is_explained_by_their_frequency(steady):
    case, predictor = steady
    client = case.orders["client_id"].mode().sort()[0]
    [reason] = (
        Reasons.of_churn(predictor.at(case.data, TODAY), case.data.warehouse.config.source)
        .of(case.snapshots.filter(client_id=client), 1)
        .to_dicts()
    )
    assert reason["theme"] in ("loyalty", "recent_orders", "products", "order_size") and reason["effect"] < 0


def test_recommendations_of_new_products_beat_popularity(steady):
    scores = Recommendations({}).table(Shop(steady[0].data, TODAY))
    ndcg = dict(scores.filter(products="new").select("method", "ndcg").rows())
    assert ndcg["ubp"] > 3 * ndcg["popularity"]
