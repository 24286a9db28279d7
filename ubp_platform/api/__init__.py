"""The Python API. Ids go in and come out as the user wrote them, but for the rules under `[source]`."""

import warnings
from collections.abc import Iterable
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from ubp_platform.api.id_lists import matched, to_exclude
from ubp_platform.api.published import Id, positive, texts
from ubp_platform.api.questions import Questions
from ubp_platform.api.vectors import Audience, Segments, Vectors
from ubp_platform.config.loader import load_config
from ubp_platform.config.source import OwnTask, Table
from ubp_platform.errors import UbpError, UbpWarning
from ubp_platform.history.timeline import present_day
from ubp_platform.schema import PREDICTED_TASKS, QUESTIONS

if TYPE_CHECKING:
    from ubp_platform.marketing.campaigns import Campaign
    from ubp_platform.serving.explanation import Explanation

__all__ = ["Audience", "Profiles", "Segments"]
VALUE_HORIZON_DAYS = 180


class Profiles(Vectors, Questions):
    """One published version: a later publish does not change what this object reads."""

    def predict(self, task: str, labels: str | Path | None = None, horizon_days: int | None = None) -> pl.DataFrame:
        """`client_id`, `label` and `probability`; for a numeric task, `client_id` and `value`.

        `net_spend` has an 80% interval too, from `low` to `high`.
        """
        if task == "net_spend" and self._is_question(task, labels):
            with self._answering() as answers:
                return answers.net_spend(self._chosen(None), _horizon(horizon_days, VALUE_HORIZON_DAYS))
        if own := self._own_task(task, labels, horizon_days):
            with self._answering() as answers:
                return answers.own_task(task, own, self._chosen(None))
        if (rows := self._table(f"{task}_predictions").collect()).is_empty():
            raise UbpError(
                f"There is no {task}: the purchases have no {task.removeprefix('propensity_')}, or only one."
            )
        return rows

    def backtest(
        self, task: str, labels: str | Path | None = None, horizon_days: int | None = None, compare_vectors: bool = True
    ) -> dict[str, Any]:
        """A task's out-of-time `scores`, with and without the vectors; and its `warnings` and `model_version`."""
        is_question = self._is_question(task, labels)
        if is_question and horizon_days is not None and task != "net_spend":
            raise UbpError(f"{task} takes no horizon.")
        own = None if is_question else self._own_task(task, labels, horizon_days)
        with self._answering() as answers:
            if own:
                return answers.own_backtest(task, own, compare_vectors)
            return answers.backtest(task, _horizon(horizon_days, VALUE_HORIZON_DAYS))

    def monitor(self) -> pl.DataFrame:
        """The ledger: a row for each task and past as-of date whose horizon has passed. It warns of any decay."""
        from ubp_platform.evaluation.decay import decay
        from ubp_platform.evaluation.findings import Findings
        from ubp_platform.store.ledger import scores_of

        rows, limit = scores_of(self._version), load_config(self._config_file).checks.max_auroc_decay
        for sentence in decay(rows, Findings.read(self._file("model")), limit):
            warnings.warn(sentence, UbpWarning, stacklevel=2)
        return rows

    def recommend(
        self,
        k: int = 10,
        repeats: bool = True,
        in_stock: Iterable[Id] | None = None,
        exclude: Iterable[Id] = (),
        client_ids: Iterable[Id] | None = None,
        model: str | None = None,
    ) -> pl.DataFrame:
        """`client_id`, `rank`, `product_id`, `name` and `score`. `in_stock` and `exclude` are product ids."""
        from ubp_platform.methods.top_products import Wish

        customers, stocked = self._chosen(client_ids), None
        with self._answering() as answers:
            products = answers.version.data.items["product"]
            if in_stock is not None:
                stocked = matched(self._spelt(in_stock, "product_ids"), products, "products in stock")
            excluded = to_exclude(self._spelt(exclude, "product_ids"), products, "products to exclude")
            return answers.recommend(customers, Wish(positive(k), repeats, answers.offered(stocked, excluded)), model)

    def recommendation_scores(self) -> pl.DataFrame:
        """NDCG@10 and Recall@10 on the hold-out, beside the baselines."""
        with self._answering() as answers:
            return answers.recommendation_scores()

    def explain(self, client_id: Id) -> "Explanation":
        from ubp_platform.serving.explanation import explain

        client = self._clients["client_id"][self._rows([client_id])]
        predictions = {
            task: self._table(f"{task}_predictions").filter(client_id=client[0]).collect() for task in PREDICTED_TASKS
        }
        with self._answering() as answers:
            reasons = answers.reasons(client, count=3)
            return explain(answers.version.data, answers.version.snapshots(client), predictions, reasons)

    def create_campaign(
        self,
        name: str,
        customers: pl.DataFrame | Iterable[Id],
        control_share: float = 0.2,
        top: int | None = None,
        start: date | None = None,
        horizon_days: int | None = None,
        seed: int = 0,
    ) -> "Campaign":
        """Split ids, or a frame with `client_id`, at random into a mailed and a control group, and record both."""
        from ubp_platform.marketing import campaigns

        rows = customers if isinstance(customers, pl.DataFrame) else pl.DataFrame({"client_id": texts(customers)})
        if "client_id" not in rows.columns:
            raise UbpError(f"The list needs a column client_id. Its columns are {', '.join(rows.columns)}.")
        written = pl.col("client_id").cast(pl.String)
        if rows["client_id"].dtype == pl.String:
            rows = rows.drop_nulls("client_id")
            rows = rows.with_columns(client_id=pl.Series(self._spelt(rows["client_id"]), dtype=pl.String))
        rows = rows if top is None else campaigns.best_of(rows, positive(top))
        members = campaigns.split(rows["client_id"], control_share, (name, seed))
        # After the draw, so that the same list gives the same groups once somebody on it has been forgotten.
        members = members.filter(~written.is_in(self._spelt(self._workspace.forgotten())))
        matched(members["client_id"], self._ids, "listed customers")
        days = _horizon(horizon_days, self.manifest["horizon_days"])
        facts = {"name": name, "start": str(start or present_day(self.manifest)), "horizon_days": days}
        facts |= campaigns.plan(members, self.predict("churn"), days / self.manifest["horizon_days"])
        asked = [key for key, value in {"start": start, "horizon_days": horizon_days}.items() if value]
        facts = campaigns.record(self._workspace, facts | {"version": self._version.name}, members, asked)
        mailed = members.filter(group="mailed")["client_id"]
        return campaigns.Campaign(facts, members, rows.filter(written.is_in(mailed.implode())))

    def campaign_report(self, name: str) -> dict[str, Any]:
        """The lift in `purchase_rate` and in `spend`, each with its 95% interval and a `verdict`."""
        from ubp_platform.marketing.campaigns import report

        with self._reading() as events:
            return report(self._workspace, name, events, self._version.as_of)

    def campaigns(self) -> list[dict[str, Any]]:
        from ubp_platform.marketing.campaigns import all_campaigns

        return all_campaigns(self._workspace)

    def _own_task(self, name: str, labels: str | Path | None, horizon_days: int | None) -> OwnTask | None:
        """None for a built-in task."""
        if name in PREDICTED_TASKS:
            if labels or horizon_days not in (None, self.manifest["horizon_days"]):
                raise UbpError(
                    f"{name} is built in, for {self.manifest['horizon_days']} days. For other labels or another "
                    "horizon, declare a task under [tasks], with another name."
                )
            return None
        tasks = {"spend": OwnTask(measure="amount"), **load_config(self._config_file).tasks}
        if not labels and name not in tasks:
            known = ", ".join([*PREDICTED_TASKS, "net_spend", *tasks])
            raise UbpError(
                f"There is no task '{name}'. The tasks are {known}; declare others under [tasks], or give --labels."
            )
        task = OwnTask(labels=Table(path=Path(labels))) if labels else tasks[name]
        days = _horizon(horizon_days, task.horizon_days or self.manifest["horizon_days"])
        return task.model_copy(update={"horizon_days": days})

    def _is_question(self, name: str, labels: str | Path | None) -> bool:
        """A task of the user's own keeps its name."""
        return name in QUESTIONS and not labels and name not in load_config(self._config_file).tasks


def _horizon(days: int | None, default: int) -> int:
    return default if days is None else positive(days, "horizon_days")
