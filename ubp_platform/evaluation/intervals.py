"""The one bootstrap. A *case* is what is drawn again: usually a customer, and sometimes a product or an order."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

SAMPLES = 100
Estimate = dict[str, float]  # a figure, with the `low` and `high` ends of its 95% interval
Metric = Callable[[Any, Any, np.ndarray], np.ndarray]  # from predictions, outcomes and draws: a score for each draw


def draws(cases: int, seed: int) -> np.ndarray:
    """Cases by draws: how often each is drawn. The first draw has each case once, and so gives the figure itself."""
    samples = np.random.default_rng(seed).poisson(1, (cases, SAMPLES))
    return np.column_stack([np.ones(cases), samples]).astype(np.float32)


def estimate(name: str, values: np.ndarray) -> Estimate:
    """From a value for each draw. NumPy's default rule would cover 93% from 100 samples, and Weibull's covers 95%."""
    low, high = np.nanpercentile(values[1:], [2.5, 97.5], method="weibull")
    return {name: float(values[0]), "low": float(low), "high": float(high)}


def standing(lead: Estimate) -> str:
    """A difference counts only if its whole interval is on one side of zero."""
    return "ahead" if lead["low"] > 0 else "behind" if lead["high"] < 0 else "within noise"


@dataclass(frozen=True)
class Trial:
    """What some models said of the same cases, and what then happened. The first metric is the main one."""

    predicted: dict[str, np.ndarray]  # for each model, a row for each case
    actual: Any
    metrics: Mapping[str, Metric]
    base_rate: float | dict[str, float] | None = None  # the mean outcome, or the share of each class

    def scores(self, model: str) -> dict[str, float]:
        """Without any that does not apply to the model."""
        predicted = self.predicted[model]
        once = np.ones((len(predicted), 1), np.float32)
        scores = {name: float(metric(predicted, self.actual, once)[0]) for name, metric in self.metrics.items()}
        return {name: score for name, score in scores.items() if np.isfinite(score)}

    def resampled(self, seed: int) -> dict[str, np.ndarray]:
        """Each model's main score in each draw. All meet the same draws, so their differences are paired."""
        metric = next(iter(self.metrics.values()))
        drawn = draws(len(next(iter(self.predicted.values()))), seed)
        return {name: metric(each, self.actual, drawn) for name, each in self.predicted.items()}
