"""Why a customer's score is high or low, in sentences with their own numbers.

The trees' SHAP values are added up by theme. Features that move together can trade their effects, so a theme is given
only where its effect agrees with what its sentence says: fewer orders than usual never *lower* churn.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from ubp_platform.config.source import Source
from ubp_platform.currencies import sign_of
from ubp_platform.features.customers import Features, Past, take_rows
from ubp_platform.tasks.bg_nbd import BgNbd
from ubp_platform.tasks.custom import CustomTask, scale_of
from ubp_platform.tasks.declared import DeclaredTask
from ubp_platform.tasks.engine import FittedTask
from ubp_platform.tasks.next_order import OVERDUE_GAPS
from ubp_platform.tasks.predictor import DayPredictor
from ubp_platform.tasks.shop import Cutoff, Shop
from ubp_platform.tasks.themes import IN_MONEY, THEMES, Facts, Theme, facts_of, figure, theme_of
from ubp_platform.tasks.value import Value, span_features

NO_REASONS = pl.DataFrame(schema={"rank": pl.Int64, "theme": pl.String, "reason": pl.String, "effect": pl.Float64})
TYPICAL_CUSTOMERS, SEARCHED_CUSTOMERS = 1_000, 10_000
MIN_EFFECT, MIN_ATTRIBUTE_EFFECT, MIN_CORRELATION, MIN_DEVIATIONS = 0.02, 0.1, 0.1, 3
MIN_LEAN = 0.2  # a fact in the middle fifth of the customers says nothing, unless it is none at all
NO_REASON = "No one thing stands out"
_GUESSED = "guessed:"  # before the name of a part of the score that the trees did not have to learn
_FACTS_IN_FEATURES = ("purchase_mean_price_bucket", "similar_long_mean", "past_total", "past_periods")


class Described(NamedTuple):
    facts: pl.DataFrame
    effects: np.ndarray  # customers by classes by themes. The last is all that no theme tells
    scores: np.ndarray  # customers by classes


@dataclass(frozen=True)
class Reasons:
    task: str
    fitted: FittedTask
    now: Cutoff
    features: Callable[[pl.DataFrame, Past], tuple[np.ndarray, Features]]  # of those rows that the task is about
    source: Source
    where: str = ""

    @classmethod
    def of_churn(cls, predictor: DayPredictor, source: Source) -> "Reasons":
        def features(customers: pl.DataFrame, past: Past) -> tuple[np.ndarray, Features]:
            buyers = np.flatnonzero(past.activity["purchase_days"])
            return buyers, take_rows(predictor.now.statistics.client_features(past), buyers)

        return cls("churn", predictor.fitted["churn"], predictor.now, features, source)

    @classmethod
    def of_task(cls, name: str, task: CustomTask, fitted: FittedTask, shop: Shop) -> "Reasons":
        now = shop.now(task.horizon_days)

        def features(customers: pl.DataFrame, past: Past) -> tuple[np.ndarray, Features]:
            rows, found = task.features(now, customers, past)
            return rows, task.inputs_of(fitted.state, shop, customers[rows], found) if len(rows) else found

        where = task.outcome.where or "" if isinstance(task, DeclaredTask) else ""
        return cls(name, fitted, now, features, shop.data.warehouse.config.source, where)

    @classmethod
    def of_value(cls, fitted: FittedTask, shop: Shop, days: int) -> "Reasons":
        now, classic = shop.now(Value().horizon_days), BgNbd(**fitted.state["classic"])

        def features(customers: pl.DataFrame, past: Past) -> tuple[np.ndarray, Features]:
            if not len(buyers := np.flatnonzero(past.activity["purchase_days"])):
                return buyers, {}
            found, guess = span_features(now, past, classic, 0, days)
            alive, each = found["alive"].clip(1e-6), found["order_value"]
            # The first guess is a product, so its logarithm is a sum of effects.
            parts = {"alive": alive, "order_value": each, "expected_daily_orders": guess / alive / each}
            return buyers, found | {_GUESSED + name: np.log(values) for name, values in parts.items()}

        return cls("spend", fitted, now, features, shop.data.warehouse.config.source)

    def of(self, customers: pl.DataFrame, count: int) -> pl.DataFrame:
        """`effect` is against the average customer: in log-odds, or for an amount in logarithms.

        The reasons for the side that a customer is on come first. With classes, they are for the likeliest, `label`.
        """
        nobody = customers.select("client_id").clear().hstack(NO_REASONS).with_columns(label=pl.lit(""))
        parts = [nobody]
        if typical := self._typical:
            found = self.now.for_each_chunk(
                customers, lambda chunk, past: (own := self._described(chunk, past)) and self._told(own, typical, count)
            )
            parts += [pl.DataFrame(rows, nobody.schema, orient="row") for rows in found if rows]
        return pl.concat(parts) if self.fitted.state.get("classes") else pl.concat(parts).drop("label")

    @cached_property
    def _themes(self) -> dict[str, Theme]:
        """With one for each attribute, under its own name."""

        def of_attribute(name: str, feature: str) -> Theme:
            def sentence(facts: Facts) -> str:
                return f"{name} is {value if isinstance(value := facts[feature], str) else figure(value)}"

            return Theme(feature, feature, sentence)

        attributes = self.now.shop.data.attributes.feature_names
        return THEMES | {f"attribute {name}": of_attribute(name, feature) for name, feature in attributes.items()}

    @cached_property
    def _typical(self) -> Described | None:
        """A sample of those whom the task is about."""
        shop = self.now.shop
        for size in (TYPICAL_CUSTOMERS, SEARCHED_CUSTOMERS, len(shop.sample.customers)):
            parts = list(filter(None, self.now.for_each_chunk(shop.sample.some(size, shop.seed), self._described)))
            if sum(len(part.facts) for part in parts) >= TYPICAL_CUSTOMERS / 5:
                break
        if not parts:
            return None
        facts, effects, scores = zip(*parts, strict=True)
        return Described(pl.concat(facts, how="vertical_relaxed"), np.concatenate(effects), np.concatenate(scores))

    def _described(self, chunk: pl.DataFrame, past: Past) -> Described | None:
        rows, features = self.features(chunk, past)
        if not len(rows):
            return None
        data, customers, names = self.now.shop.data, chunk[rows], self.fitted.trees.feature_name()
        attributes = {feature: name for name, feature in data.attributes.feature_names.items()}

        def themes_of(*names: str) -> np.ndarray:
            themes = [
                f"attribute {attributes[name]}" if name in attributes else theme_of(name, bool(self.where))
                for name in names
            ]
            return np.equal.outer(np.array(themes, object), np.array([*self._themes, None], object)).astype(float)

        effects = self.fitted.contributions(features, themes_of(*names))
        scores = self.fitted.score(features).reshape(len(rows), -1)
        guesses = {name.removeprefix(_GUESSED): each for name, each in features.items() if name.startswith(_GUESSED)}
        if (scale := scale_of(self.fitted.state, features)) is not None:
            guesses["past_guess"] = np.log(scale)
        for name, guess in guesses.items():
            effects, scores = effects + guess[:, None, None] * themes_of(name), scores + guess[:, None]

        known = data.attributes.at(customers["client_index"].to_numpy(), self.now.date)
        more = {name: features.get(name, np.full(len(rows), np.nan)).astype(float) for name in _FACTS_IN_FEATURES}
        facts = facts_of(data, customers, self.now.date, self.now.horizon_days).with_columns(
            customers["client_id"], **{feature: known[name] for feature, name in attributes.items()}, **more
        )
        if self.source.challenge:  # whose prices are buckets
            facts = facts.with_columns(spend_90=None, order_value=None)
        return Described(
            facts.with_columns(
                past_mean=pl.when(pl.col("past_periods") > 1).then(pl.col("past_total") / pl.col("past_periods"))
            ).fill_nan(None),
            effects,
            scores,
        )

    def _told(self, own: Described, typical: Described, count: int) -> list[tuple[object, ...]]:
        rows, chosen = np.arange(len(own.facts)), own.scores.argmax(1)
        effects = (own.effects - typical.effects.mean(0))[rows, chosen]
        total, effects = effects.sum(1), effects[:, :-1]
        above = np.column_stack([_sides(name, theme, own.facts, typical.facts) for name, theme in self._themes.items()])
        expected = np.stack([self._expected(name, own, typical) for name in self._themes], -1)[rows, chosen]
        agrees = (np.sign(effects) == expected) & (
            abs(effects) > [MIN_EFFECT if name in THEMES else MIN_ATTRIBUTE_EFFECT for name in self._themes]
        )
        order = np.lexsort((-abs(effects), np.sign(effects) != np.sign(total)[:, None], ~agrees))[:, :count]

        classes, themes = self.fitted.state.get("classes") or [""], list(self._themes.items())
        shared = {"task": self.task, "horizon_days": self.now.horizon_days}
        shared["currency"] = sign = sign_of(self.source.currency)
        shared["is_numeric"] = self.fitted.state.get("objective") in ("tweedie", "regression")
        medians = {name: _median(typical.facts[theme.fact]) for name, theme in themes}
        told: list[tuple[object, ...]] = []
        for row, facts in enumerate(own.facts.iter_rows(named=True)):
            if not agrees[row].any():
                told.append((facts["client_id"], 1, "none", NO_REASON, total[row], classes[chosen[row]]))
            for rank, place in enumerate(order[row][agrees[row, order[row]]], 1):
                name, theme = themes[place]
                said = theme.sentence(facts | shared | {"is_above": above[row, place] > 0, "typical": medians[name]})
                if theme.is_compared and (usual := medians[name]) and figure(usual) != figure(facts[theme.fact]):
                    said += f", against {sign * (name in IN_MONEY)}{figure(usual)} for the typical customer"
                said = said if name.startswith("attribute") else said[0].upper() + said[1:]
                told.append(
                    (facts["client_id"], rank, name.split()[0], said, effects[row, place], classes[chosen[row]])
                )
        return told

    def _expected(self, name: str, own: Described, typical: Described) -> np.ndarray:
        """Customers by classes: which way somebody who reads the theme's sentence would take it to move the score."""
        theme, scores = self._themes[name], typical.scores
        if (values := typical.facts[theme.fact]).dtype == pl.String:  # as it clearly is for all who have that value
            deviations = pl.DataFrame((scores - scores.mean(0)) / (scores.std(0) + 1e-9)).group_by(values)
            found = own.facts.select(values.name).join(
                deviations.agg(pl.all().sum() / pl.len().sqrt()), values.name, "left", maintain_order="left"
            )
            leans = found.drop(values.name).fill_null(0).to_numpy()
            return np.asarray(np.sign(leans) * (abs(leans) > MIN_DEVIATIONS))
        sense = _sense(values, scores)
        if name == "returns":  # those who return more also order more, but nobody would take a return for a good sign
            sense = _sense(typical.facts["orders"], scores) * (1 if re.search("= *'return'", self.where) else -1)
        return np.outer(_sides(name, theme, own.facts, typical.facts), sense)


def _median(values: pl.Series) -> float | None:
    return values.quantile(0.5) if values.dtype.is_numeric() else None


def _sides(name: str, theme: Theme, facts: pl.DataFrame, typical: pl.DataFrame) -> np.ndarray:
    """1 where the customer's fact is above that of most, -1 where it is below, and 0 where it says nothing."""
    if not facts[theme.fact].dtype.is_numeric() or not typical[theme.fact].dtype.is_numeric():
        return np.zeros(len(facts))
    values, others = facts[theme.fact].cast(pl.Float64).to_numpy(), typical[theme.fact].drop_nulls().sort().to_numpy()
    if name == "returns":
        return np.isfinite(values).astype(float)
    below, above = np.searchsorted(others, values), len(others) - np.searchsorted(others, values, "right")
    is_unusual = (abs(below - above) > MIN_LEAN * len(others)) | (values == 0)
    is_typical = (values == others[len(others) // 2]) & (values != 0) if len(others) else True
    sides = np.sign(below - above) * np.isfinite(values) * is_unusual * ~np.asarray(is_typical)
    if name == "recency":
        return np.where(values > OVERDUE_GAPS * facts["gap"].cast(pl.Float64).to_numpy() + 1, 1, sides)
    return np.asarray(sides)


def _sense(values: pl.Series, scores: np.ndarray) -> np.ndarray:
    """For each class, whether customers with more of this have higher scores (1), lower ones (-1) or neither."""
    both = pl.DataFrame(scores).with_columns(fact=values.cast(pl.Float64)).drop_nulls()
    found = both.select(pl.corr(name, "fact", method="spearman") for name in both.columns[:-1]).to_numpy()[0]
    return np.asarray(np.sign(np.nan_to_num(found)) * (abs(found) > MIN_CORRELATION))
