"""The one backtest: fit before a date, predict from it, and score that beside the plain rules."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from datetime import date
from typing import Any

import numpy as np

from ubp_platform.errors import UbpError
from ubp_platform.evaluation.intervals import Trial, estimate
from ubp_platform.evaluation.metrics import AUDIENCE_METRICS
from ubp_platform.forecasting.totals import FAR_OFF
from ubp_platform.tasks.shop import Shop


@dataclass(frozen=True)
class BacktestResult:
    kind: str
    horizon_days: int
    tested_from: str
    tested_examples: int
    base_rate: float | dict[str, float] | None  # of an own task: the mean outcome, or the share of each class
    scores: dict[str, dict[str, float]]  # for each model. `profile` is the one that is served
    leads: dict[str, dict[str, Any]]  # its lead over each rule in the main score, with a paired interval
    uses_vectors: bool
    vector_gain: dict[str, Any] | None
    warnings: list[str]


class Question(ABC):
    """Whatever can be tested out of time."""

    @property
    def kind(self) -> str:
        return "ranking"

    @property
    def uses_vectors(self) -> bool:
        return False

    def tested_window(self, shop: Shop) -> tuple[date, int]:
        """Its first day and its length. By default, the hold-out."""
        timeline = shop.data.timeline
        return timeline.holdout_start, (timeline.holdout_end - timeline.holdout_start).days

    @abstractmethod
    def trial(self, before: Shop, today: Shop, days: int) -> Trial:
        """Our answers, as `profile`, and each rule's. They are made from `before`; only the outcomes read `today`."""

    def warnings(self, today: Shop, days: int) -> list[str]:
        return []


def backtest(question: Question, today: Shop) -> BacktestResult:
    start, days = question.tested_window(today)
    trial = question.trial(today.on(start), today, days)
    scores = {name: trial.scores(name) for name in trial.predicted}
    main = next(iter(trial.metrics))
    if main not in scores["profile"]:
        raise UbpError(f"There is nothing to test on: every case from {start} on has the same outcome.")
    resampled = trial.resampled(today.seed)

    def difference(name: str, one: str, other: str) -> dict[str, Any]:
        return {"score": main, **estimate(name, resampled[one] - resampled[other])}

    rules = [name for name in scores if name not in ("profile", "with_vectors", "without_vectors")]
    return BacktestResult(
        kind=question.kind,
        horizon_days=days,
        tested_from=str(start),
        tested_examples=len(trial.predicted["profile"]),
        base_rate=trial.base_rate,
        scores=scores,
        leads={rule: difference("lead", "profile", rule) for rule in rules},
        uses_vectors=question.uses_vectors,
        vector_gain=difference("gain", "with_vectors", "without_vectors") if "with_vectors" in scores else None,
        warnings=question.warnings(today, days) + _far_off(question, trial, start),
    )


def _far_off(question: Question, trial: Trial, start: date) -> list[str]:
    """A good ranking may still have a wrong total."""
    if question.kind not in ("binary", "numeric"):
        return []
    expected, actual = trial.predicted["profile"].ravel(), trial.actual.ravel().astype(float)
    if abs(error := expected.sum() - actual.sum()) <= max(
        FAR_OFF * abs(actual.sum()), 2 * np.linalg.norm(expected - actual)
    ):
        return []
    totals = f"{expected.sum():,.0f} against {actual.sum():,.0f}"
    return [f"In the backtest from {start}, the total was too {'high' if error > 0 else 'low'}: {totals}."]


def audience_trial(scores: dict[str, np.ndarray], bought: np.ndarray) -> Trial:
    """Each matrix is customers by products. A product that only some of them bought is a case."""
    is_case = bought.any(0) & ~bought.all(0)
    return Trial({name: values.T[is_case] for name, values in scores.items()}, bought.T[is_case], AUDIENCE_METRICS)
