"""Why a customer's score is high or low, in sentences with their own numbers.

The trees' SHAP values are added up by theme. Features that move together can trade their effects, so a theme is given
only where its effect agrees with what its sentence says: fewer orders than usual never *lower* churn.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from ubp_platform.features.customers import Features, Past, take_rows
from ubp_platform.tasks.custom import CustomTask, scale_of
from ubp_platform.tasks.declared import DeclaredTask
from ubp_platform.tasks.engine import FittedTask
from ubp_platform.tasks.next_order import OVERDUE_GAPS
from ubp_platform.tasks.predictor import DayPredictor
from ubp_platform.tasks.shop import Cutoff, Shop
from ubp_platform.tasks.themes import THEMES, Facts, Theme, facts_of, figure, theme_of

COLUMNS = pl.Schema({"rank": pl.Int64, "theme": pl.String, "reason": pl.String, "effect": pl.Float64})
TYPICAL_CUSTOMERS, SEARCHED_CUSTOMERS = 1_000, 10_000
MIN_EFFECT, MIN_CORRELATION = 0.01, 0.05
MIN_LEAN = 0.2  # a fact in the middle fifth of the customers says nothing, unless it is none at all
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
    has_where: bool = False

    @classmethod
    def of_churn(cls, predictor: DayPredictor) -> "Reasons":
        def features(customers: pl.DataFrame, past: Past) -> tuple[np.ndarray, Features]:
            buyers = np.flatnonzero(past.activity["purchase_days"])
            return buyers, take_rows(predictor.now.statistics.client_features(past), buyers)

        return cls("churn", predictor.fitted["churn"], predictor.now, features)

    @classmethod
    def of_task(cls, name: str, task: CustomTask, fitted: FittedTask, shop: Shop) -> "Reasons":
        now = shop.now(task.horizon_days)

        def features(customers: pl.DataFrame, past: Past) -> tuple[np.ndarray, Features]:
            rows, found = task.features(now, customers, past)
            return rows, task.inputs_of(fitted.state, shop, customers[rows], found) if len(rows) else found

        return cls(name, fitted, now, features, isinstance(task, DeclaredTask) and bool(task.outcome.where))

    def of(self, customers: pl.DataFrame, count: int) -> pl.DataFrame:
        """`effect` is against the average customer: in log-odds, or for an amount in logarithms.

        The reasons for the side that a customer is on come first. With classes, they are for the likeliest, `label`.
        """
        nobody = customers.select("client_id").clear().hstack(COLUMNS.to_frame()).with_columns(label=pl.lit(""))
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
        values, scores = self.fitted.contributions(features), self.fitted.score(features).reshape(len(rows), -1)
        if (scale := scale_of(self.fitted.state, features)) is not None:
            guess = np.log(scale)[:, None]
            names, values, scores = [*names, "guess"], np.dstack([values, guess]), scores + guess
        attributes = {feature: name for name, feature in data.attributes.feature_names.items()}
        themes = [
            f"attribute {attributes[name]}" if name in attributes else theme_of(name, self.has_where) for name in names
        ]
        effects = values @ np.equal.outer(np.array(themes, object), np.array([*self._themes, None], object))

        known = data.attributes.at(customers["client_index"].to_numpy(), self.now.date)
        more = {name: features.get(name, np.full(len(rows), np.nan)).astype(float) for name in _FACTS_IN_FEATURES}
        facts = facts_of(data, customers, self.now.date, self.now.horizon_days).with_columns(
            customers["client_id"], **{feature: known[name] for feature, name in attributes.items()}, **more
        )
        return Described(
            facts.with_columns(past_mean=pl.col("past_total") / pl.col("past_periods")).fill_nan(None), effects, scores
        )

    def _told(self, own: Described, typical: Described, count: int) -> list[tuple[object, ...]]:
        rows, chosen = np.arange(len(own.facts)), own.scores.argmax(1)
        effects = (own.effects - typical.effects.mean(0))[rows, chosen]
        side, effects = np.sign(effects.sum(1)), effects[:, :-1]
        above = np.column_stack([_sides(name, theme, own.facts, typical.facts) for name, theme in self._themes.items()])
        expected = np.stack([_expected(name, self._themes, own, typical) for name in self._themes], -1)[rows, chosen]
        agrees = (np.sign(effects) == expected) & (abs(effects) > MIN_EFFECT)
        order = np.lexsort((-abs(effects), np.sign(effects) != side[:, None], ~agrees))[:, :count]

        classes, themes = self.fitted.state.get("classes") or [""], list(self._themes.items())
        shared = {"task": self.task, "horizon_days": self.now.horizon_days}
        shared["is_numeric"] = self.fitted.state.get("objective") in ("tweedie", "regression")
        usual = {name: _usual(theme, typical.facts) for name, theme in themes}
        told: list[tuple[object, ...]] = []
        for row, facts in enumerate(own.facts.iter_rows(named=True)):
            for rank, place in enumerate(order[row][agrees[row, order[row]]], 1):
                name, theme = themes[place]
                said = theme.sentence(facts | shared | {"is_above": above[row, place] > 0})
                if usual[name] and usual[name] != figure(facts[theme.fact]):
                    said += f", against {usual[name]} for the typical customer"
                said = said if name.startswith("attribute") else said[0].upper() + said[1:]
                told.append(
                    (facts["client_id"], rank, name.split()[0], said, effects[row, place], classes[chosen[row]])
                )
        return told


def _usual(theme: Theme, typical: pl.DataFrame) -> str | None:
    median = typical[theme.fact].quantile(0.5) if theme.is_compared and typical[theme.fact].dtype.is_numeric() else None
    return figure(median) if median else None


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


def _expected(name: str, themes: dict[str, Theme], own: Described, typical: Described) -> np.ndarray:
    """Customers by classes: which way somebody who reads the theme's sentence would take it to move the score."""
    values = typical.facts[themes[name].fact]
    if values.dtype == pl.String:  # as it is for all who have that value
        means = pl.DataFrame(typical.scores - typical.scores.mean(0)).group_by(values).mean()
        found = own.facts.select(values.name).join(means, values.name, "left", maintain_order="left")
        return np.asarray(np.sign(found.drop(values.name).to_numpy()))
    # Those who return more also order more, but nobody would take a return for a good sign.
    sense = -_sense(typical.facts["orders"], typical.scores) if name == "returns" else _sense(values, typical.scores)
    return np.outer(_sides(name, themes[name], own.facts, typical.facts), sense)


def _sense(values: pl.Series, scores: np.ndarray) -> np.ndarray:
    """For each class, whether customers with more of this have higher scores (1), lower ones (-1) or neither."""
    both = pl.DataFrame(scores).with_columns(fact=values.cast(pl.Float64)).drop_nulls()
    found = both.select(pl.corr(name, "fact", method="spearman") for name in both.columns[:-1]).to_numpy()[0]
    return np.asarray(np.sign(np.nan_to_num(found)) * (abs(found) > MIN_CORRELATION))
