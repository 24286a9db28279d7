"""Tasks, built in or the user's own: their predictions, backtests and reasons, and how they turned out."""

import json
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl
from pydantic import ValidationError

from ubp_platform.api.published import Id, Published, positive
from ubp_platform.config.loader import load_config
from ubp_platform.config.source import Table
from ubp_platform.config.tasks import CHURN, OwnTask, table_name
from ubp_platform.errors import UbpError, UbpWarning
from ubp_platform.schema import (
    FORECAST_DAYS,
    MAX_FORECAST_DAYS,
    PREDICTED_TASKS,
    QUESTIONS,
    VALUE_HORIZON_DAYS,
    VALUE_TASKS,
)

ASKED = "asked"


@dataclass(frozen=True)
class Asked:
    predictions: pl.DataFrame
    """As `Profiles.predict` gives them."""
    base_rate: float | dict[str, float] | None
    """In the backtest's window: the share for whom it came true, the mean value, or the share of each class."""
    backtest: dict[str, Any] | None
    """None if there is too little history for one."""
    settings: str
    """The lines for `ubp.toml` that make it a nightly task."""


class Tasks(Published):
    def ask(
        self, target: str, horizon_days: int | None = None, where: str | None = None, among: str | None = None
    ) -> Asked:
        """Answer a question that is given as SQL expressions, as a task's are."""
        given = {"target": target, "where": where, "among": among}
        asked = {key: value for key, value in given.items() if value is not None}
        days = horizon(horizon_days, self.manifest["horizon_days"])
        try:
            task = OwnTask.model_validate(asked | {"horizon_days": days})
        except ValidationError as error:
            wrong = error.errors()[0]
            raise UbpError(f"Cannot use {wrong['loc'][0]}: {wrong['msg']}.") from None
        with self._answering() as answers:
            rows, backtest = answers.own_task(ASKED, task, self._chosen(None)), None
            try:
                backtest = answers.own_backtest(ASKED, task, compare_vectors=False)
            except UbpError as error:
                warnings.warn(f"There is no backtest. {error}", UbpWarning, stacklevel=2)
        lines = (
            f"{key} = {json.dumps(value, ensure_ascii=False)}"
            for key, value in (asked | {"horizon_days": days}).items()
        )
        return Asked(rows, backtest and backtest["base_rate"], backtest, "\n".join(["[tasks.my_task]", *lines]))

    def predict(
        self, task: str, labels: str | Path | None = None, horizon_days: int | None = None, among: str | None = None
    ) -> pl.DataFrame:
        """`client_id`, `label` and `probability`; or `client_id`, `value`, and an 80% interval from `low` to `high`."""
        if days := self._value_days(task, labels, horizon_days):
            from ubp_platform.serving.revenue import Revenue

            with self._serving() as version:
                return Revenue(version).value(days, among).drop("guess")
        if own := self._own_task(task, labels, horizon_days, among):
            with self._answering() as answers:
                return answers.own_task(task, own, self._chosen(None))
        if (rows := self._table(f"{task}_predictions").collect()).is_empty():
            raise UbpError(
                f"There is no {task}: the purchases have no {task.removeprefix('propensity_')}, or only one."
            )
        return rows

    def backtest(
        self,
        task: str,
        labels: str | Path | None = None,
        horizon_days: int | None = None,
        compare_vectors: bool = True,
        among: str | None = None,
    ) -> dict[str, Any]:
        """A task's out-of-time `scores`, with and without the vectors; and its `warnings` and `model_version`."""
        days, is_question = self._value_days(task, labels, horizon_days), self._is_question(task, labels, among)
        if is_question and task == "forecast":
            days = forecast_days(horizon_days)
        if is_question and horizon_days is not None and not days:
            raise UbpError(f"{task} takes no horizon.")
        own = None if is_question else self._own_task(task, labels, horizon_days, among)
        with self._answering() as answers:
            return answers.own_backtest(task, own, compare_vectors) if own else answers.backtest(task, days)

    def reasons(
        self,
        client_ids: Iterable[Id] | None = None,
        k: int = 3,
        task: str = "churn",
        labels: str | Path | None = None,
        horizon_days: int | None = None,
    ) -> pl.DataFrame:
        """`client_id`, `rank`, `theme`, `reason` and `effect`: what moves each customer's score most."""
        days = self._value_days(task, labels, horizon_days)
        own = None if days else self._own_task(task, labels, horizon_days, None)
        if not (own or days or task == "churn"):
            raise UbpError(
                f"{task} has a score for each of many labels. For the reasons behind one, declare it as a task, such "
                "as with where = \"category = 'COFFEE'\"."
            )
        with self._answering() as answers:
            return answers.reasons(self._chosen(client_ids), positive(k), task, own, days)

    def attributes(self) -> pl.DataFrame:
        """`client_id`, and each attribute as it is on the as-of date."""
        from ubp_platform.features.attributes import attributes_today

        with self._reading() as events:
            return attributes_today(events)

    def monitor(self) -> pl.DataFrame:
        """The ledger: a row for each task and past as-of date whose horizon has passed. It warns of any decay."""
        from ubp_platform.evaluation.decay import decay
        from ubp_platform.evaluation.findings import Findings
        from ubp_platform.store.ledger import scores_of

        rows, limit = scores_of(self._version), load_config(self._config_file).checks.max_auroc_decay
        for sentence in decay(rows, Findings.read(self._file("model")), limit):
            warnings.warn(sentence, UbpWarning, stacklevel=2)
        return rows

    def challengers(self) -> pl.DataFrame:
        """A row for each challenger and past as-of date: its score beside ours, and that of a blend of the two."""
        from ubp_platform.store.ledger import CHALLENGERS, scores_of

        return scores_of(self._version, CHALLENGERS)

    def _own_task(
        self, name: str, labels: str | Path | None, horizon_days: int | None, among: str | None
    ) -> OwnTask | None:
        """None for a built-in task, as it is published."""
        usual_days, is_built_in = self.manifest["horizon_days"], name in PREDICTED_TASKS
        if is_built_in and not (labels or among) and horizon_days in (None, usual_days):
            return None
        if is_built_in and (labels or name != "churn"):
            raise UbpError(
                f"{name} is built in, for {usual_days} days. For other labels, customers or another horizon, use "
                "`ubp ask`, or declare a task under [tasks], with another name."
            )
        tasks = {"churn": CHURN} | load_config(self._config_file).own_tasks
        name = name if name in tasks else {table_name(each): each for each in tasks}.get(table_name(name), name)
        if not labels and name not in tasks:
            known = ", ".join(dict.fromkeys([*PREDICTED_TASKS, *VALUE_TASKS, *tasks]))
            raise UbpError(
                f"There is no task '{name}'. The tasks are {known}; declare others under [tasks], or give --labels."
            )
        task = OwnTask(labels=Table(path=Path(labels))) if labels else tasks[name]
        changes = {"horizon_days": horizon(horizon_days, task.horizon_days or usual_days), "among": among or task.among}
        return task.model_copy(update=changes)

    def _value_days(self, name: str, labels: str | Path | None, horizon_days: int | None) -> int:
        """The horizon, if that is the customers' value; and otherwise 0."""
        if name not in VALUE_TASKS or not self._is_question(name, labels, None):
            return 0
        return horizon(horizon_days, VALUE_HORIZON_DAYS if name == "net_spend" else self.manifest["horizon_days"])

    def _is_question(self, name: str, labels: str | Path | None, among: str | None) -> bool:
        """A task of the user's own keeps its name."""
        is_question = (
            name in (*QUESTIONS, *VALUE_TASKS, "forecast")
            and not labels
            and name not in load_config(self._config_file).tasks
        )
        if is_question and among:
            raise UbpError(f"The backtest of {name} is of all past buyers, and takes no among.")
        return is_question


def horizon(days: int | None, default: int) -> int:
    return default if days is None else positive(days, "horizon_days")


def forecast_days(days: int | None) -> int:
    if (days := horizon(days, FORECAST_DAYS)) > MAX_FORECAST_DAYS:
        raise UbpError(f"A forecast reaches up to {MAX_FORECAST_DAYS} days, and not {days:,}.")
    return days
