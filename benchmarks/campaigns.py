"""Campaigns: on real customers with simulated offers, and on one real test."""

from collections.abc import Callable
from datetime import date, timedelta
from typing import Any

import numpy as np
import polars as pl
from lightgbm import LGBMClassifier, LGBMRegressor
from scipy.stats import rankdata
from sklearn.model_selection import StratifiedKFold

from benchmarks.logs import Log
from ubp_platform.features.codes import CODED, codes
from ubp_platform.features.customers import Features, take_rows
from ubp_platform.marketing.campaigns.draw import draw, group_sizes
from ubp_platform.marketing.campaigns.lift import Comparison, risk_on
from ubp_platform.marketing.campaigns.offers import Terms, stated
from ubp_platform.marketing.campaigns.targeting import Judgement
from ubp_platform.schema import ORDER_EVENTS
from ubp_platform.serving.campaigns import what_foretells
from ubp_platform.tasks.engine import fit_task
from ubp_platform.tasks.shop import Shop
from ubp_platform.tasks.uplift import Uplift, cross_predict
from ubp_platform.tasks.value import Value

REPORTED = [(date(2011, month, 1), days) for month in (3, 5, 7, 9, 11) for days in (14, 28)]
DRAWS, DAILY_DRAWS = 200, 40
START, DAYS, CUSTOMERS, SEEDS, NULL_SEEDS = date(2001, 2, 7), 14, 20_000, 3, 200
TERMS = Terms.of(stated({"letter": 4, "voucher": 15}, 0.4))  # an order of Ta-Feng's is about 1,000
# For each offer, from a feature's rank: the chance that it brings an order, and that it puts a buyer off.
Rank = Callable[[str], np.ndarray]
OFFERS: dict[str, Callable[[Rank], list[tuple[Any, Any]]]] = {
    "by recency and size": lambda rank: [
        (0.12 * (rank("purchase_days_since_last") > 0.6), 0.25 * (rank("purchase_days_since_last") < 0.3)),
        (0.15 * (rank("purchase_events_per_day") > 0.6), 0.25 * (rank("purchase_events_per_day") < 0.3)),
    ],
    "smoothly, by taste": lambda rank: [
        (0.15 * rank("purchase_mean_price_bucket"), 0.3 * rank("repeat_share")),
        (0.2 * (1 - rank("purchase_mean_price_bucket")) ** 2, 0.25 * rank("purchase_days_since_first")),
    ],
    "weakly": lambda rank: [
        (0.05 * (rank("purchase_days") < 0.5), 0.1 * (rank("purchase_days") > 0.8)),
        (0.06 * (rank("distinct_items") > 0.5), 0.1 * (rank("distinct_items") < 0.5)),
    ],
}


def campaign_intervals(log: Log) -> dict[str, Any]:
    """Nobody is mailed, so the true lift is 0. The plain interval has a plain draw, no adjustment and one look."""
    figures = {}
    for start, days in REPORTED:
        shop = log.shop(start)
        customers = shop.sample.customers
        before, so_far = what_foretells(shop, customers, days, fit_task(Value(), shop)), _spend(log, shop, days)
        sizes, plain, ours, ever = group_sizes(len(customers), 0.2, 1), [], [], []
        for seed in range(DRAWS):
            is_mailed = draw(np.zeros(len(customers)), sizes, seed) > 0
            plain.append(Comparison(is_mailed, [], 0.05).of_spend(so_far[:, -1], seed))
            is_mailed = draw(before["before_predicted"], sizes, seed) > 0
            looks = [
                Comparison(is_mailed, list(before.values()), risk_on(day, days)).of_spend(so_far[:, day - 1], seed)
                for day in range(1 if seed < DAILY_DRAWS else days, days + 1)
            ]
            ours.append(looks[-1])
            ever += [any(not each.low <= 0 <= each.high for each in looks)] * (seed < DAILY_DRAWS)
        figures[f"{start}, {days} days"] = {
            "narrowed": 1 - np.mean([each.high - each.low for each in ours]) / np.mean([b - a for _, a, b in plain]),
            "covers_zero": np.mean([each.low <= 0 <= each.high for each in ours]),
            "misses_on_any_day": np.mean(ever),
        }
    return figures


def targeting(log: Log) -> dict[str, Any]:
    """The share of the gain over the best single offer that the true effects would bring, on the same customers."""
    (features, usual, spend), figures = _histories(log), {}
    amount = features["purchase_amount_per_day"]
    for name, offers in OFFERS.items():
        chances, found = offers(lambda feature: rankdata(np.nan_to_num(features[feature])) / CUSTOMERS), []
        true = TERMS.profit(np.column_stack([usual, *(usual * (1 - off) + on * amount for on, off in chances)]))
        for seed in range(SEEDS):
            rng, arms = np.random.default_rng(seed), draw(usual, group_sizes(CUSTOMERS, 0.2, 2), seed)
            spends = [
                spend * (rng.random(CUSTOMERS) > off) + (rng.random(CUSTOMERS) < on) * amount * _noise(rng)
                for on, off in chances
            ]
            examples = features, arms, np.choose(arms, [spend, *spends]), seed
            judged = Judgement(TERMS, arms, examples[2], cross_predict(*examples))
            policy, single = judged.recommend(Uplift.fit(*examples).predict(features))[0], true.mean(0).max()
            share = (true[np.arange(CUSTOMERS), policy].mean() - single) / (true.max(1).mean() - single)
            found.append({"share_of_the_gain": share, "is_targeted": judged.is_targeted})
        figures[name] = found
    return figures


def false_targeting(log: Log) -> dict[str, Any]:
    """Half of the seeds have no effect. In the rest, each offer just pays for itself, which is the hardest case."""
    (features, usual, spend), claims = _histories(log), []
    for seed in range(NULL_SEEDS):
        rng, arms = np.random.default_rng(seed), draw(usual, group_sizes(CUSTOMERS, 0.2, 2), seed)
        added = (rng.random(CUSTOMERS) < TERMS.costs[arms] / TERMS.margin / 1_000 * (seed % 2)) * 1_000 * _noise(rng)
        judged = Judgement(TERMS, arms, spend + added, cross_predict(features, arms, spend + added, seed))
        claims.append(judged.is_targeted)
    return {"no effect": sum(claims[::2]), "one effect for all": sum(claims[1::2]), "seeds": NULL_SEEDS}


def hillstrom(log: Log) -> dict[str, Any]:
    """Five folds. The two models are LightGBM on the mailed and on the control, as it comes and held back."""
    rows, figures = pl.read_parquet(log.folder / "hillstrom.parquet"), {}
    offers = ["No E-Mail", "Mens E-Mail", "Womens E-Mail"]
    arms, known = rows["segment"].replace_strict(offers, range(3)).to_numpy(), rows[:, :8]
    features = {
        each.name + CODED * (each.dtype == pl.String): codes(each) if each.dtype == pl.String else each.to_numpy()
        for each in known
    }
    matrix = known.to_dummies(pl.selectors.string()).to_numpy()
    for outcome, kind in {"visit": LGBMClassifier, "spend": LGBMRegressor}.items():
        actual = rows[outcome].to_numpy().astype(float)
        effects = {"ours": cross_predict(features, arms, actual, 0)[:, 1:]}
        for name, options in {"two models": {}, "two small models": {"num_leaves": 8, "learning_rate": 0.05}}.items():
            levels = np.zeros((len(rows), 3))
            for seen, tested in StratifiedKFold(5, shuffle=True, random_state=0).split(matrix, arms):
                for arm in range(3):
                    model = kind(verbosity=-1, **options).fit(
                        matrix[seen[arms[seen] == arm]], actual[seen[arms[seen] == arm]]
                    )
                    is_chance = outcome == "visit"
                    levels[tested, arm] = (
                        model.predict_proba(matrix[tested])[:, 1] if is_chance else model.predict(matrix[tested])
                    )
            effects[name] = levels[:, 1:] - levels[:, :1]
        for arm in (1, 2):
            pair = np.isin(arms, (0, arm))
            figures[f"{outcome}, {offers[arm]}"] = {
                name: _qini(each[pair, arm - 1], arms[pair] > 0, actual[pair]) for name, each in effects.items()
            }
    return figures


def _qini(effects: np.ndarray, is_mailed: np.ndarray, actual: np.ndarray) -> float:
    """The mean height of the Qini curve over that of a random order, for each 1,000 customers who are mailed."""
    order = np.lexsort((np.random.default_rng(0).random(len(effects)), -effects))
    mailed, actual = is_mailed[order], actual[order]
    curve = (actual * mailed).cumsum() - (actual * ~mailed).cumsum() * mailed.cumsum() / (~mailed).cumsum().clip(1)
    return float(1_000 * (curve.mean() - curve[-1] / 2) / mailed.sum())


def _histories(log: Log) -> tuple[Features, np.ndarray, np.ndarray]:
    """Some customers' features, their expected spend, and what they really spent."""
    shop = log.shop(START)
    now, customers = shop.now(DAYS), shop.sample.customers
    usual = what_foretells(shop, customers, DAYS, fit_task(Value(), shop))["before_predicted"]
    spend, rows = _spend(log, shop, DAYS)[:, -1], np.random.default_rng(0).permutation(len(customers))[:CUSTOMERS]
    return (
        take_rows(now.statistics.client_features(now.past), rows),
        (usual * spend.sum() / usual.sum())[rows],
        spend[rows],
    )


def _spend(log: Log, shop: Shop, days: int) -> np.ndarray:
    """The sample's, up to each day."""
    is_inside = pl.col("occurred_at").is_between(shop.as_of, shop.as_of + timedelta(days), "left")
    lines = log.events().scan("events").filter(is_inside, pl.col("event_type").is_in(ORDER_EVENTS)).collect()
    lines = lines.join(shop.sample.customers.with_row_index("row"), "client_id")
    spend, day = np.zeros((len(shop.sample.customers), days)), (lines["occurred_at"].dt.date() - shop.as_of)
    np.add.at(spend, (lines["row"].to_numpy(), day.dt.total_days().to_numpy()), lines["amount"].cast(float).to_numpy())
    return spend.cumsum(1)


def _noise(rng: np.random.Generator) -> np.ndarray:
    return rng.lognormal(-0.125, 0.5, CUSTOMERS)
