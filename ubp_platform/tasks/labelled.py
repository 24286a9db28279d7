"""A task whose labels come from a file. Its dates may be many, so it reads nothing that is shop-wide."""

from dataclasses import dataclass, field
from datetime import date

import numpy as np
import polars as pl

from ubp_platform.config.tasks import OwnTask
from ubp_platform.errors import UbpError
from ubp_platform.exports import unescaped
from ubp_platform.features.customers import Features, Past, concat, take_rows
from ubp_platform.files import digest
from ubp_platform.history.timeline import DAY, window_end
from ubp_platform.schema import KEYS
from ubp_platform.sources.aliases import published_customers
from ubp_platform.sources.lists import TRUTH, label_values, read_labels
from ubp_platform.tasks.custom import MIN_EXAMPLES, CustomTask
from ubp_platform.tasks.engine import TrainingSet
from ubp_platform.tasks.population import is_among
from ubp_platform.tasks.shop import Cutoff, Shop

MAX_LABELS = 14_000  # each is embedded
MAX_CLASSES = 50
TESTED_SHARE = 0.1


@dataclass(frozen=True)
class LabelFile:
    snapshots: pl.DataFrame = field(repr=False)  # with each one's `target`, in the order of their dates
    content: str  # a digest of them
    kind: str
    unknown: int  # labels of customers that the data does not have

    @classmethod
    def read(cls, shop: Shop, definition: OwnTask, horizon_days: int) -> "LabelFile":
        assert definition.labels
        rows = read_labels(definition.labels, shop.data.warehouse.config.source)
        latest: date = rows.select(pl.col("cutoff").max()).item()
        if window_end(latest, horizon_days) > shop.as_of:
            raise UbpError(
                f"The label window from {latest} has not finished: it runs for {horizon_days} days, and the data ends "
                f"on {shop.as_of - DAY}. Leave those labels out, or give the task its true horizon_days."
            )
        customers = shop.data.clients.select("client_id", "client_index", written=pl.col("client_id").cast(pl.String))
        written = unescaped(rows["client_id"], lambda: customers["written"])
        rows = rows.with_columns(written=published_customers(shop.data.warehouse, written))
        known = rows.drop("client_id").join(customers, "written").drop("written")
        if known.select(KEYS).is_duplicated().any():
            raise UbpError(f"{definition.labels.path} has labels of one date for several ids of the same customer.")
        if known.is_empty():
            raise UbpError(f"None of the customer ids in {definition.labels.path} is in the data.")
        if (wanted := known.filter(is_among(shop.data, definition.among, known))).is_empty():
            raise UbpError(f"No label in {definition.labels.path} is of a customer who then met {definition.among!r}.")
        snapshots = _sampled(wanted, shop.seed)
        targets = label_values(snapshots, kind := definition.kind or _kind(snapshots))
        if kind == "multiclass" and (classes := targets.n_unique()) > MAX_CLASSES:
            raise UbpError(
                f"The labels have {classes:,} classes, such as {targets[0]!r}, and the limit is {MAX_CLASSES}."
            )
        snapshots = snapshots.select(*KEYS, "client_index", target=targets)
        return cls(snapshots, digest(snapshots.rows()), kind, len(rows) - len(known))


@dataclass(frozen=True)
class LabelledTask(CustomTask):
    labels: LabelFile = field(kw_only=True)

    max_classes = MAX_CLASSES

    @property
    def kind(self) -> str:
        return self.labels.kind

    def cutoffs(self, shop: Shop) -> list[int]:
        return self._finished(shop)["day"].unique().sort().to_list()

    def examples(self, at: Cutoff, rng: np.random.Generator) -> TrainingSet:
        return _examples(at, self._finished(at.shop).filter(day=at.day))

    def features(self, at: Cutoff, customers: pl.DataFrame, past: Past) -> tuple[np.ndarray, Features]:
        rows = np.flatnonzero(is_among(at.shop.data, self.definition.among, customers))
        return rows, take_rows(past.activity, rows)

    def tested_window(self, shop: Shop) -> tuple[date, int]:
        """The latest date is tested, or as many as make up a share of the labels."""
        dates = self.labels.snapshots["cutoff"].tail(max(int(len(self.labels.snapshots) * TESTED_SHARE), MIN_EXAMPLES))
        return max(dates[0], shop.data.timeline.first_day + DAY), self.horizon_days

    def split(self, before: Shop, today: Shop) -> tuple[TrainingSet, TrainingSet]:
        dates = self._finished(today).filter(pl.col("cutoff") >= before.as_of).partition_by("day")
        return self.drawn(before), TrainingSet.concat(
            [_examples(Cutoff(today, rows["day"][0], self.horizon_days), rows) for rows in dates]
        )

    def warnings(self, today: Shop, days: int) -> list[str]:
        unknown = f"{self.labels.unknown:,} labels are of customers that the data does not have."
        return [unknown] * bool(self.labels.unknown) + super().warnings(today, days)

    def _finished(self, shop: Shop) -> pl.DataFrame:
        """The labels that were known on the shop's date, each with its `day`."""
        rows = self.labels.snapshots.filter(pl.col("cutoff") <= shop.as_of - self.horizon_days * DAY)
        return rows.with_columns(day=np.searchsorted(shop.calendar.open_dates, rows["cutoff"].cast(pl.Int64)))


def _examples(at: Cutoff, snapshots: pl.DataFrame) -> TrainingSet:
    features = concat(at.for_each_chunk(snapshots, lambda _, past: past.activity))
    return TrainingSet(features, snapshots["target"].to_numpy(), snapshots=snapshots)


def _kind(rows: pl.DataFrame) -> str:
    numbers = rows["number"]
    if rows["label"].str.to_lowercase().is_in(TRUTH).all():
        return "binary"
    is_measure = not numbers.has_nulls() and (numbers.n_unique() > 10 or (numbers % 1 != 0).any())
    return "numeric" if is_measure else "multiclass"


def _sampled(snapshots: pl.DataFrame, seed: int) -> pl.DataFrame:
    """The latest date, on which the task is tested, gets up to a quarter of the room."""
    snapshots = snapshots.sort(*KEYS, "label").sample(fraction=1, shuffle=True, seed=seed)
    is_first = (pl.col("cutoff") == pl.col("cutoff").max()) & (pl.int_range(pl.len()).over("cutoff") < MAX_LABELS // 4)
    kept = snapshots.sort(is_first, descending=True, maintain_order=True).head(MAX_LABELS)
    return kept.sort("cutoff", "client_id", maintain_order=True)
