"""One version as a server holds it: loaded once, shared by its threads, and fitting nothing while they wait."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import date
from functools import cached_property, partial
from operator import methodcaller
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from ubp_platform.api import Plan, Profiles
from ubp_platform.api.background import Job, Pending, noting
from ubp_platform.api.published import Id
from ubp_platform.currencies import sign_of
from ubp_platform.errors import UbpError
from ubp_platform.files import digest
from ubp_platform.history.timeline import present_day
from ubp_platform.marketing.audiences.customers import FITTED, VALUE, CustomerTable
from ubp_platform.marketing.audiences.look_alikes import LookAlikes
from ubp_platform.schema import EXPLAINED_REASONS
from ubp_platform.serving.answers import Answers
from ubp_platform.serving.loaded_version import LoadedVersion
from ubp_platform.sources.staging import table_stamp
from ubp_platform.warehouse.engine import Warehouse

PATIENCE_SECONDS = 0.3  # for what may well be ready by then
OPT_OUT_SECONDS = 5  # for which a database's list is taken to be unchanged
KEPT_JOBS, MAX_DAYS_AHEAD = 8, 366


class Found(NamedTuple):
    facts: dict[str, Any]  # their row of the table
    vector: np.ndarray
    has_history: bool


class Served(Profiles):
    """What is not ready raises `Pending`."""

    def __init__(self, workspace: Path, config: Path | None) -> None:
        super().__init__(workspace, config)
        self.settings = self._given_settings = self._settings()
        self.version, self.as_of, self.currency = (
            self._version.name,
            self._version.as_of,
            sign_of(self._source.currency),
        )
        self.forgotten = frozenset(self._workspace.forgotten())
        self._lock, self._jobs = threading.RLock(), dict[str, dict[object, Job[Any]]]()
        self.segmented = self.segments(self.settings.nightly.segments)
        self.segment_names: dict[int, str] = dict(self.segmented.summary["segment", "name"].rows())
        self._table_so_far = self._unfitted_table().with_segments(self.segmented.clients)
        self._row_of = dict(zip(self._ids, range(len(self._ids)), strict=True))
        self._fits: dict[str, Job[pl.DataFrame]] = {}
        self.failures: dict[str, str] = {}  # why a column cannot be had
        self._last_opt_outs: tuple[object, list[str]] = None, []

    def prepare(self) -> None:
        """Begin all that requests will need."""
        for name in self._fitted_names:
            if self._is_nightly(name):
                self._table_so_far = self._table_so_far.with_fitted(name, self._fitted_table(name))
            else:
                self._fits[name] = self._fit("_fitted_table", name)
        for begin in (self._look_alikes_job, self._recommender_job, self._embedder_job, self._revenue_job):
            begin()
        for column in self.explained:
            self._reasons_job(column)

    def close(self) -> None:
        with self._lock:
            for job in [*self._fits.values(), *(job for jobs in self._jobs.values() for job in jobs.values())]:
                job.future.cancel()

    @property
    def table(self) -> CustomerTable:
        """With the fits that have ended."""
        with self._lock:
            for name in [name for name, job in self._fits.items() if job.future.done() and not job.future.cancelled()]:
                try:
                    with noting():
                        self._table_so_far = self._table_so_far.with_fitted(name, self._fits.pop(name).result())
                except UbpError as error:
                    self.failures |= dict.fromkeys(FITTED[name], str(error))
            return self._table_so_far

    def pending(self, table: CustomerTable) -> list[str]:
        """The columns that it has yet to get."""
        had = {*table.rows.columns, *self.failures}
        return [column for name in self._fitted_names for column in FITTED[name] if column not in had]

    @property
    def explained(self) -> list[str]:
        """The columns that have reasons."""
        return [name for name, column in self.table.columns.items() if column.task or name in ("churn", "value")]

    @property
    def today(self) -> date:
        return present_day(self.manifest)

    @property
    def has_prices(self) -> bool:
        return VALUE in self._fitted_names

    @property
    def margin(self) -> float | None:
        return self._marketing().margin

    def found(self, client_id: str, table: CustomerTable) -> Found | None:
        """By the id that they are published under. It reads no file."""
        if (row := self._row_of.get(client_id)) is None or client_id in self.forgotten:
            return None
        return Found(table.rows.row(row, named=True), self._mapped_vectors[row], self._clients["has_history"][row])

    def published_ids(self, client_ids: list[str]) -> list[str]:
        others = [each for each in client_ids if each not in self._row_of]
        spelt = dict(zip(others, self._spelt(others), strict=True)) if others else {}
        return [spelt.get(each, each) for each in client_ids]

    def has_opted_out(self, client_id: str) -> bool:
        return client_id in self._opted_out()

    def reasons_for(self, client_id: str, column: str) -> pl.DataFrame:
        self._reasons_job(column).result(PATIENCE_SECONDS)
        return self._reasons(self._chosen([client_id]), column)

    def recommended(self, client_id: str, k: int) -> pl.DataFrame:
        """Only a model of an earlier release has trees to fit for it."""
        self._recommender_job().result(None if self._models[0].recommender else PATIENCE_SECONDS)
        return self.recommend(k, client_ids=[client_id])

    def embedded(self, events: pl.DataFrame, as_of: date | None) -> pl.DataFrame:
        self._embedder_job().result(None)
        return self.embed(events, as_of)

    def revenue(self) -> tuple[pl.DataFrame, dict[str, Any]]:
        """By week, and the forecast's total."""
        return self._revenue_job().result(PATIENCE_SECONDS)

    def report(self, name: str) -> dict[str, Any]:
        work = partial(self.campaign_report, name)
        return self._job("report", (name, digest(self.campaigns())), lambda: Job(work)).result(PATIENCE_SECONDS)

    def plan(self, name: str, budget: float | None) -> Plan:
        key = name, budget, digest(self.campaigns(), self._opted_out(), self.today)
        return self._job("plan", key, lambda: self._fit("campaign_plan", name, budget)).result()

    def start_campaign(self, name: str, customers: pl.DataFrame, **terms: Any) -> Job[Any]:
        """It is drawn from whichever version is current when its turn comes."""
        from ubp_platform.marketing.campaigns.offers import stated
        from ubp_platform.store.campaign_files import Record

        self.require_writable()
        if Record.named(self._workspace, name).folder.exists():
            raise UbpError(f"There is already a campaign {name}. Choose another name.")
        stated(terms["offers"], terms["margin"] or self.margin)
        if (start := terms.get("start", self.as_of)) < self.as_of:
            raise UbpError(
                f"The day of the mailing cannot be before {self.as_of}: its result would count earlier orders."
            )
        if (start - self.today).days > MAX_DAYS_AHEAD:
            raise UbpError(f"The day of the mailing, {start}, is more than a year away.")
        create = methodcaller("create_campaign", name, customers, **terms)
        return Job(partial(_ask, self._workspace.root, self._config_file, create), is_fit=True)

    def _job(self, kind: str, key: object, begin: Callable[[], Job[Any]]) -> Job[Any]:
        with self._lock:
            jobs = self._jobs.setdefault(kind, {})
            if key not in jobs:
                jobs[key] = begin()
            if kind in ("report", "plan") and len(jobs) > KEPT_JOBS:
                jobs.pop(next(iter(jobs))).future.cancel()
            return jobs[key]

    def _fit(self, method: str, *arguments: object) -> Job[Any]:
        """In this reader's scratch folder, so that the trees are found again even on a read-only workspace."""
        question, place = methodcaller(method, *arguments), (self._version.folder.name, self._scratch)
        return Job(partial(_ask, self._workspace.root, self._config_file, question, place), is_fit=True)

    def _look_alikes_job(self) -> Job[LookAlikes]:
        return self._job("look-alikes", None, lambda: Job(lambda: LookAlikes(self._vectors)))

    def _recommender_job(self) -> Job[pl.DataFrame]:
        return self._job("recommender", None, lambda: Job(lambda: self.recommend(client_ids=self._ids[:1])))

    def _embedder_job(self) -> Job[object]:
        return self._job("embedder", None, lambda: Job(lambda: self._embedder))

    def _revenue_job(self) -> Job[tuple[pl.DataFrame, dict[str, Any]]]:
        days = self.settings.nightly.forecast_horizon_days
        return self._job("revenue", None, lambda: Job(lambda: (self.revenue_by_week(days), self.forecast_total(days))))

    def _reasons_job(self, column: str) -> Job[pl.DataFrame]:
        return self._job("reasons", column, lambda: Job(lambda: self._reasons(self._clients["client_id"][:1], column)))

    def _reasons(self, ids: pl.Series, column: str) -> pl.DataFrame:
        answers = Answers(self._loaded)
        if task := self.table.columns[column].task:
            return answers.reasons(ids, EXPLAINED_REASONS, task, self.settings.own_tasks[task])
        if column == "value":
            task, days = VALUE.removesuffix("_predictions"), self.settings.nightly.value_horizon_days
            return answers.reasons(ids, EXPLAINED_REASONS, task, days=days)
        return answers.reasons(ids, EXPLAINED_REASONS)

    # The rest stands in for what `Profiles` would read or work out anew at each call.

    @cached_property
    def _events(self) -> Warehouse:
        with super()._reading() as events:
            return events

    @cached_property
    def _loaded(self) -> LoadedVersion:
        with super()._serving() as version:
            return version

    @contextmanager
    def _reading(self) -> Iterator[Warehouse]:
        try:
            yield self._events
        finally:
            self._require_kept()

    @contextmanager
    def _serving(self) -> Iterator[LoadedVersion]:
        with self._reading():
            yield self._loaded

    def _rows(self, client_ids: Iterable[Id]) -> np.ndarray:
        rows = [self._row_of.get(str(each)) for each in client_ids]
        return super()._rows(client_ids) if None in rows else np.array(rows, int)

    def _look_alikes(self) -> LookAlikes:
        return self._look_alikes_job().result(None)

    def _customer_table(self, columns: set[str] | None) -> CustomerTable:
        table = self.table
        if failed := (columns or set()) & self.failures.keys():
            raise UbpError(self.failures[min(failed)])
        if (columns or set()) & set(self.pending(table)):
            raise Pending
        return table

    def _opted_out(self, also_known: pl.Series | None = None) -> list[str]:
        if also_known is not None:
            return super()._opted_out(also_known)
        table, last = self._marketing().opt_outs, self._last_opt_outs
        stamp = table, table and table_stamp(table, str(time.time() // OPT_OUT_SECONDS)), self._workspace.forgotten()
        if stamp != last[0]:
            with noting():  # what is amiss with the list is for whoever runs the nights
                last = self._last_opt_outs = stamp, super()._opted_out()
        return last[1]


def _ask(
    workspace: Path, config: Path | None, question: Callable[[Profiles], Any], place: tuple[str, Path] | None = None
) -> Any:
    """In a process of its own. `place` is the version that it must be of, and the folder for its fits."""
    profiles = Profiles(workspace, config)
    if place:
        folder, profiles._scratch = place
        if folder != profiles._version.folder.name:
            raise Pending
    return question(profiles)
