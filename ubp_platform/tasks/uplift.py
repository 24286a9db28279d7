"""What each offer adds to a customer's spend, learned from a randomised test.

It is an R-learner (Nie and Wager, Biometrika 2021). What customers would do anyway is taken out first. Several simple
models then explain what is left by the offer, and are weighed by how well each does so out of sample. So where an offer
does the same for everyone, the effects come out the same for everyone.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy.optimize import lsq_linear
from sklearn.linear_model import RidgeCV

from ubp_platform.features.codes import CODED, common_codes
from ubp_platform.features.customers import Features, take_rows
from ubp_platform.tasks.engine import CUSTOMER_TREES, FittedTask, TrainingSet, fit_examples

FOLDS, INNER_FOLDS = 5, 3
USUAL_TREES = CUSTOMER_TREES | {"rounds": 60, "learning_rate": 0.08, "num_leaves": 6, "random_splits": True}
EFFECT_TREES = CUSTOMER_TREES | {"objective": "regression", "rounds": 50, "learning_rate": 0.07, "num_leaves": 3}
PENALTIES = np.geomspace(30, 1e6, 10)
LEAST_VARIANCE, MAX_ORDERS = 0.03, 6  # so that neither a rare buyer nor one huge order decides
PRIOR = 1.0

Model = Callable[[Features], np.ndarray]


@dataclass(frozen=True)
class Usual:
    """Over all the arms: each customer's chance of buying, and what they spend if they do."""

    buying: FittedTask
    spending: FittedTask

    @classmethod
    def fit(cls, features: Features, spend: np.ndarray, seed: int) -> "Usual":
        buyers = TrainingSet(features, spend).where(spend > 0)
        return cls(
            fit_examples(TrainingSet(features, spend > 0), seed, **USUAL_TREES),
            fit_examples(buyers, seed, objective="gamma", **USUAL_TREES),
        )

    def added_to(self, features: Features) -> Features:
        chance, amount = self.buying.probability(features), np.exp(self.spending.score(features))
        return features | {"chance": chance, "amount": amount, "usual": chance * amount}


@dataclass(frozen=True)
class Effect:
    """Of one offer, against the control."""

    models: list[list[Model]]  # of each kind, one for each inner fold
    centres: np.ndarray
    weights: np.ndarray

    @classmethod
    def fit(cls, features: Features, is_mailed: np.ndarray, spend: np.ndarray, seed: int) -> "Effect":
        """The models learn in units of each customer's own amount, in which large customers are no noisier."""
        chance, amount, arm = features["chance"], features["amount"], is_mailed - is_mailed.mean()
        precision = 1 / (chance + LEAST_VARIANCE)
        # Whether they bought is far less noisy than how much, and is often all that an offer changes.
        left = [(spend > 0) - chance, (spend / amount).clip(-1, MAX_ORDERS) - chance]
        precisions = [1 / (chance * (1 - chance) + LEAST_VARIANCE), precision]
        kinds = [
            (fit, TrainingSet(features, each / arm, arm**2 * weight / np.mean(arm**2 * weight)))
            for each, weight in zip(left, precisions, strict=True)
            for fit in (_trees, _ridge)
        ]
        models: list[list[Model]] = [[] for _ in kinds]
        held_out = np.zeros((len(spend), len(kinds)))
        for is_tested in _folds(is_mailed, INNER_FOLDS, seed):
            for place, (fit, examples) in enumerate(kinds):
                models[place].append(model := fit(examples.where(~is_tested), seed))
                found = model(take_rows(features, np.flatnonzero(is_tested)))
                held_out[is_tested, place] = found - found.mean()
        centres = np.array([np.mean([model(features).mean() for model in each]) for each in models])
        root = np.sqrt(precision)
        outcome = (spend / amount - chance) * root
        parts = _parts(features, held_out) / amount[:, None] * (arm * root)[:, None]
        return cls(models, centres, _blend(parts, outcome))

    def of(self, features: Features) -> np.ndarray:
        found = np.column_stack([np.mean([model(features) for model in each], 0) for each in self.models])
        return np.asarray(_parts(features, found - self.centres) @ self.weights)


@dataclass(frozen=True)
class Uplift:
    usual: Usual
    effects: list[Effect]

    @classmethod
    def fit(cls, features: Features, arms: np.ndarray, spend: np.ndarray, seed: int) -> "Uplift":
        """Arm 0 is the control, and the offers count from 1."""
        usual, effects = Usual.fit(features, spend, seed), []
        features = usual.added_to(features)
        for offer in range(1, arms.max() + 1):
            rows = np.flatnonzero(np.isin(arms, (0, offer)))
            effects.append(Effect.fit(take_rows(features, rows), arms[rows] > 0, spend[rows], seed))
        return cls(usual, effects)

    def predict(self, features: Features) -> np.ndarray:
        """A row for each customer: their usual spend, and what each offer adds to that."""
        features = self.usual.added_to(features)
        return np.column_stack([features["usual"], *(each.of(features) for each in self.effects)])


def cross_predict(features: Features, arms: np.ndarray, spend: np.ndarray, seed: int) -> np.ndarray:
    """As `Uplift.predict`, for each customer by a model that has not seen them."""
    found = np.zeros((len(arms), arms.max() + 1))
    for is_tested in _folds(arms * 2 + (spend > 0), FOLDS, seed):
        seen, tested = np.flatnonzero(~is_tested), np.flatnonzero(is_tested)
        fitted = Uplift.fit(take_rows(features, seen), arms[seen], spend[seen], seed)
        found[tested] = fitted.predict(take_rows(features, tested))
    return found


def _folds(groups: np.ndarray, count: int, seed: int) -> Iterator[np.ndarray]:
    """Each has its share of every group."""
    order = np.lexsort((np.random.default_rng(seed).random(len(groups)), groups))
    return (np.argsort(order) % count == fold for fold in range(count))


def _parts(features: Features, effects: np.ndarray) -> np.ndarray:
    """What an effect is a sum of: the same money for all, the same chance, the same share of spend, and the models."""
    amount = features["amount"]
    return np.column_stack([np.ones(len(amount)), amount, features["usual"], effects * amount[:, None]])


def _blend(parts: np.ndarray, outcome: np.ndarray) -> np.ndarray:
    """No model counts against itself, or for much more than it says."""
    sizes, models = np.linalg.norm(parts, axis=0) + 1e-9, parts.shape[1] - 3
    held = np.diag(np.r_[sizes[:3] * 0.1, np.full(models, PRIOR * outcome.std())])
    bounds = np.r_[np.full(3, -np.inf), np.zeros(models)], np.r_[np.full(3, np.inf), np.full(models, 2)]
    return np.asarray(lsq_linear(np.vstack([parts, held]), np.r_[outcome, np.zeros(len(held))], bounds, "bvls").x)


def _trees(examples: TrainingSet, seed: int) -> Model:
    return fit_examples(examples, seed, **EFFECT_TREES).score


def _ridge(examples: TrainingSet, seed: int) -> Model:
    """On each number's rank, and on whether a text is each of its common values."""
    steps = np.linspace(0, 1, 21)
    known = {
        name: common_codes(values) if name.endswith(CODED) else np.quantile(np.nan_to_num(values), steps)
        for name, values in examples.features.items()
    }

    def matrix(features: Features) -> np.ndarray:
        return np.column_stack(
            [
                features[name][:, None] == each
                if name.endswith(CODED)
                else np.searchsorted(each, np.nan_to_num(features[name])) / 6
                for name, each in known.items()
            ]
        ).astype(np.float32)

    fitted = RidgeCV(PENALTIES).fit(matrix(examples.features), examples.target, examples.weight)
    return lambda features: fitted.predict(matrix(features))
