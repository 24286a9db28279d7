"""The Python API. Ids go in and come out as the user wrote them, but for the rules under `[source]`."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from ubp_platform.config import Config
from ubp_platform.config.loader import load_config
from ubp_platform.config.source import IdRules, OwnTask, Table
from ubp_platform.errors import UbpError, UbpWarning
from ubp_platform.files import digest
from ubp_platform.schema import FINAL, PREDICTED_TASKS
from ubp_platform.sources.ids import respell
from ubp_platform.store.versions import require_current
from ubp_platform.warehouse.tables import files_of
from ubp_platform.workspace import Workspace

if TYPE_CHECKING:
    from ubp_platform.serving.campaigns import Campaign
    from ubp_platform.serving.explanation import Explanation
    from ubp_platform.serving.server import Server
    from ubp_platform.warehouse.engine import Warehouse

Id = str | int


@dataclass(frozen=True)
class Audience:
    clients: pl.DataFrame
    seeds_not_found: list[str]


@dataclass(frozen=True)
class Segments:
    clients: pl.DataFrame
    descriptions: pl.DataFrame


class Profiles:
    """One published version: a later publish does not change what this object reads."""

    def __init__(self, workspace: Path, config: Path | None) -> None:
        self._workspace, self._config_file = Workspace(workspace.resolve()), config
        self._version = require_current(self._workspace)

    @property
    def manifest(self) -> dict[str, Any]:
        return self._version.manifest

    def embeddings(self) -> pl.DataFrame:
        """`client_id`, `embedding` and `has_history`."""
        return self._table(FINAL).collect()

    def vectors(self, client_ids: Iterable[Id] | None = None) -> np.ndarray:
        """Float32, a row for each id in the order given; by default, in the order of `embeddings()`."""
        return np.asarray(self._vectors[slice(None) if client_ids is None else self._rows(client_ids)], np.float32)

    def predict(self, task: str, labels: str | Path | None = None, horizon_days: int | None = None) -> pl.DataFrame:
        """`client_id`, `label` and `probability`; for a numeric task, `client_id` and `value`."""
        if own := self._own_task(task, labels, horizon_days):
            with self._serving() as server:
                return server.predict(task, own, self._clients["client_id"], self.vectors())
        if (rows := self._table(f"{task}_predictions").collect()).is_empty():
            raise UbpError(
                f"There is no {task}: the purchases have no {task.removeprefix('propensity_')}, or only one."
            )
        return rows

    def backtest(
        self, task: str, labels: str | Path | None = None, horizon_days: int | None = None, compare_vectors: bool = True
    ) -> dict[str, Any]:
        """A task's out-of-time `scores`, with and without the vectors; and its `warnings` and `model_version`."""
        own = self._own_task(task, labels, horizon_days)
        with self._serving() as server:
            return server.head(task, own, compare_vectors).facts if own else server.backtest_built_in(task)

    def monitor(self) -> pl.DataFrame:
        """The ledger: a row for each task and past as-of date whose horizon has passed. It warns of any decay."""
        from ubp_platform.evaluation.decay import decay
        from ubp_platform.evaluation.findings import Findings
        from ubp_platform.store.ledger import scores_of

        rows, limit = scores_of(self._version), load_config(self._config_file).checks.max_auroc_decay
        for sentence in decay(rows, Findings.read(self._version.model), limit):
            warnings.warn(sentence, UbpWarning, stacklevel=2)
        return rows

    def similar(self, client_id: Id, k: int = 10, exclude: Iterable[Id] = ()) -> pl.DataFrame:
        """`client_id` and `similarity` of the k nearest other clients."""
        self._rows([client_id])
        return self.audience([client_id], k, exclude).clients

    def audience(self, seeds: Iterable[Id], size: int = 1_000, exclude: Iterable[Id] = ()) -> Audience:
        """The clients most like any of the seeds. Seeds, excluded clients and those with no history are left out."""
        from ubp_platform.serving.neighbours import best, likeness

        wanted = list(dict.fromkeys(self._spelt(seeds)))
        is_seed, has_history = self._ids.is_in(wanted).to_numpy(), self._clients["has_history"].to_numpy()
        if not (is_seed & has_history).any():
            raise UbpError(f"None of the {len(wanted):,} seeds is a client with any history.")
        scores = likeness(self._vectors, np.flatnonzero(is_seed & has_history))
        is_excluded = self._ids.is_in(_matched(self._spelt(exclude), self._ids, "customers to exclude")).to_numpy()
        rows = best(scores, has_history & ~is_seed & ~is_excluded, _positive(size))
        found = set(self._ids.filter(is_seed))
        return Audience(
            self._clients[rows].select("client_id", similarity=scores[rows]),
            [each for each in wanted if each not in found],
        )

    def segments(self, count: int = 6) -> Segments:
        from ubp_platform.serving.segments import cluster, describe, named_features

        if _positive(count) > len(self._ids):
            raise UbpError(f"There are only {len(self._ids):,} clients to put in {count:,} segments.")
        clients = self._clients.select("client_id", segment=cluster(self._vectors, count))
        return Segments(clients, describe(*named_features(self._events(), clients)))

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
        clients = (
            self._clients["client_id"] if client_ids is None else self._clients["client_id"][self._rows(client_ids)]
        )
        with self._serving() as server:
            products = server.data.items["product"]
            stocked = (
                None
                if in_stock is None
                else _matched(self._spelt(in_stock, "product_ids"), products, "products in stock")
            )
            excluded = _matched(self._spelt(exclude, "product_ids"), products, "products to exclude")
            return server.recommend(clients.unique(), _positive(k), repeats, stocked, excluded, model)

    def recommendation_scores(self) -> pl.DataFrame:
        """NDCG@10 and Recall@10 on the hold-out, beside the baselines."""
        with self._serving() as server:
            return server.recommendation_scores()

    def explain(self, client_id: Id) -> "Explanation":
        from ubp_platform.serving.explanation import explain

        client = self._clients["client_id"][self._rows([client_id])]
        predictions = {
            task: self._table(f"{task}_predictions").filter(client_id=client[0]).collect() for task in PREDICTED_TASKS
        }
        with self._serving() as server:
            return explain(server.data, server.model.predictor, server.snapshots(client), predictions)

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
        from ubp_platform.serving import campaigns

        rows = customers if isinstance(customers, pl.DataFrame) else pl.DataFrame({"client_id": _texts(customers)})
        if "client_id" not in rows.columns:
            raise UbpError(f"The list needs a column client_id. Its columns are {', '.join(rows.columns)}.")
        written = pl.col("client_id").cast(pl.String)
        if rows["client_id"].dtype == pl.String:
            rows = rows.drop_nulls("client_id")
            rows = rows.with_columns(client_id=pl.Series(self._spelt(rows["client_id"]), dtype=pl.String))
        rows = rows.filter(~written.is_in(self._spelt(self._workspace.forgotten())))
        rows = rows if top is None else campaigns.best_of(rows, _positive(top))
        members = campaigns.split(rows["client_id"], control_share, (name, seed))
        if not members["client_id"].is_in(self._ids.implode()).any():
            raise UbpError(f"None of the listed customers is in the data, such as {members['client_id'][0]!r}.")
        _matched(members["client_id"], self._ids, "listed customers")
        days = self.manifest["horizon_days"] if horizon_days is None else _positive(horizon_days)
        facts = {"name": name, "start": str(start or self._version.as_of), "horizon_days": days}
        facts |= campaigns.plan(members, self.predict("churn"), days / self.manifest["horizon_days"])
        asked = [key for key, value in {"start": start, "horizon_days": horizon_days}.items() if value]
        facts = campaigns.record(self._workspace, facts | {"version": self._version.name}, members, asked)
        mailed = members.filter(group="mailed")["client_id"]
        return campaigns.Campaign(facts, members, rows.filter(written.is_in(mailed.implode())))

    def campaign_report(self, name: str) -> dict[str, Any]:
        """The lift in `purchase_rate` and in `spend`, each with its 95% interval and a `verdict`."""
        from ubp_platform.serving.campaigns import report

        return report(self._workspace, name, self._events(), self._version.as_of)

    def campaigns(self) -> list[dict[str, Any]]:
        from ubp_platform.serving.campaigns import all_campaigns

        return all_campaigns(self._workspace)

    def _require_kept(self) -> None:
        if not self._version.folder.exists():
            raise UbpError(f"Version {self._version.name} is no longer kept. Open the workspace again.")

    def _table(self, name: str) -> pl.LazyFrame:
        self._require_kept()
        return pl.scan_parquet(self._version.tables[name], glob=False)

    @cached_property
    def _clients(self) -> pl.DataFrame:
        return self._table(FINAL).select("client_id", "has_history").collect()

    @cached_property
    def _ids(self) -> pl.Series:
        return self._clients["client_id"].cast(pl.String)

    @cached_property
    def _vectors(self) -> np.ndarray:
        return np.asarray(np.load(self._version.folder / "embeddings.npy", mmap_mode="r"))

    def _spelt(self, ids: Iterable[Id], rules: str = "client_ids") -> list[str]:
        """As this version spells them."""
        return respell(_texts(ids), IdRules(**self.manifest["settings"].get("source", {}).get(rules, {})))

    def _rows(self, client_ids: Iterable[Id]) -> np.ndarray:
        wanted = pl.Series("client_id", self._spelt(client_ids), pl.String).to_frame()
        rows = wanted.join(self._ids.to_frame().with_row_index(), "client_id", "left", maintain_order="left")
        if len(unknown := rows.filter(pl.col("index").is_null())):
            raise UbpError(f"There is no client {unknown['client_id'][0]!r} in version {self._version.name}.")
        return rows["index"].to_numpy()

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
            known = ", ".join([*PREDICTED_TASKS, *tasks])
            raise UbpError(
                f"There is no task '{name}'. The tasks are {known}; declare others under [tasks], or give --labels."
            )
        task = OwnTask(labels=Table(path=Path(labels))) if labels else tasks[name]
        return task if horizon_days is None else task.model_copy(update={"horizon_days": _positive(horizon_days)})

    def _settings(self) -> Config:
        """The version may have come from `--data`, and so from other settings than today's file has."""
        today = load_config(self._config_file)
        return Config.model_validate(self.manifest["settings"] | {"sql": today.sql, "compute": today.compute})

    def _events(self) -> "Warehouse":
        """The data that this version was made from, whatever later runs have read."""
        from ubp_platform.store.version_data import open_published

        self._require_kept()
        return open_published(self._workspace, self._version, self._settings())

    @contextmanager
    def _serving(self) -> Iterator["Server"]:
        from ubp_platform.serving.server import Server
        from ubp_platform.sources.pieces import file_stamp
        from ubp_platform.store.opening import open_backtest_model, open_model

        settings, version = self._settings(), self._version
        with self._workspace.locked(settings.compute.lock_wait_seconds):
            events = self._events()
            stamps = digest([file_stamp(file)[1:] for file in files_of(events.locate("events"))])
            models = open_model(version.model, self.manifest, settings), open_backtest_model(version, settings)
            yield Server(events, *models, self.manifest, self._workspace.heads, stamps)


def _texts(ids: Iterable[Id]) -> list[str]:
    return [ids] if isinstance(ids, str) else list(map(str, ids))


def _matched(ids: Iterable[str], known: pl.Series, what: str) -> list[str]:
    """A list whose ids were respelled, as by a spreadsheet, would otherwise do nothing and say nothing."""
    given = pl.Series(list(ids), dtype=pl.String).unique(maintain_order=True)
    if len(unknown := given.filter(~given.is_in(known.implode()))):
        message = f"{len(unknown):,} of the {len(given):,} {what} are not in the data, such as {unknown[0]!r}."
        warnings.warn(message, UbpWarning, stacklevel=3)
    return given.to_list()


def _positive(count: int) -> int:
    if count < 1:
        raise UbpError(f"A count must be at least 1, and not {count}.")
    return count
