"""The predictions' baseline: LightGBM on hand-made features of (customer, label) pairs, at many past dates.

It shares no feature with the predictor. It is what a data scientist would build in a week: recency, frequency and
rhythm, overall and with the label; the label's sales; and item-to-item similarity.
"""

from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse
from sklearn.preprocessing import normalize

from ubp_platform.boosting import fit_trees
from ubp_platform.features.linear import weighted_sums
from ubp_platform.forest import Forest

DATES, DAYS_APART, PAIRS_PER_SIDE = 12, 7, 8_000
PAIRS_AT_ONCE = 350_000
WINDOWS_DAYS = (7, 14, 28, 91, 364)
CHURN_TREES: dict[str, Any] = {"rounds": 100, "num_leaves": 8, "learning_rate": 0.06, "feature_fraction": 0.5}
PAIR_TREES = CHURN_TREES | {"rounds": 150, "num_leaves": 24, "min_data_in_leaf": 100}
AGE, IS_PURCHASE = pl.col("age"), pl.col("event_type") == "purchase"


def baseline_scores(
    log: pl.DataFrame, clients: pl.Series, labels: pl.Series | None, as_of: date, horizon_days: int, seed: int
) -> np.ndarray | None:
    """Customers by labels: scores that rank who will buy each. With no labels, one column that ranks who will churn.

    `log` has `client_id`, `day`, `known_on`, `event_type` and `label`: each event's product, category or price bucket.
    The trees learn from all of its customers. There are no scores if it has no finished window to learn from.
    """
    pairs = _Pairs.of(log.filter(pl.col("known_on") < as_of), clients, labels)
    rng, features, targets = np.random.default_rng(seed), [], []
    for back in range(DATES):
        cutoff = as_of - timedelta(horizon_days + back * DAYS_APART)
        is_known, outcomes = pairs.outcomes(cutoff, horizon_days)
        sides = (np.flatnonzero(is_known & (outcomes == side)) for side in (True, False))
        if len(cells := np.concatenate([rng.permutation(side)[:PAIRS_PER_SIDE] for side in sides])):
            features.append(pairs.features(cutoff, cells))
            targets.append(outcomes.ravel()[cells])
    if not features:
        return None
    options = CHURN_TREES if labels is None else PAIR_TREES
    trees = fit_trees(np.vstack(features), np.concatenate(targets), seed, **options)
    forest, asked = Forest(trees), np.arange(len(clients) * max(1, pairs.labels))
    parts = np.array_split(asked, len(asked) // PAIRS_AT_ONCE + 1)
    return np.concatenate([forest.scores(list(pairs.features(as_of, part).T)) for part in parts]).reshape(
        len(clients), -1
    )


@dataclass(frozen=True)
class _Pairs:
    """Customers are numbered as rows, and labels as columns. Those that were asked for come first."""

    log: pl.DataFrame  # a row for each customer, day, label and event type
    days: pl.DataFrame  # the same without the label
    shape: tuple[int, int]
    labels: int  # that were asked for

    @classmethod
    def of(cls, log: pl.DataFrame, clients: pl.Series, labels: pl.Series | None) -> "_Pairs":
        def numbered(column: str, first: pl.Series, name: str) -> pl.DataFrame:
            values = pl.concat([first, log[column].unique().sort()]).unique(maintain_order=True)
            return values.to_frame(column).with_row_index(name)

        asked = log["label"].clear() if labels is None else labels
        rows, columns = numbered("client_id", clients, "row"), numbered("label", asked, "column")
        log = log.join(rows, "client_id").join(columns, "label", nulls_equal=True)
        log = log.group_by("row", "day", "column", "event_type", "known_on").len().sort(pl.all())
        days = log.group_by("row", "day", "event_type", "known_on", maintain_order=True).agg(pl.col("len").sum())
        return cls(log, days, (len(rows), len(columns)), len(asked))

    def outcomes(self, cutoff: date, horizon_days: int) -> tuple[np.ndarray, np.ndarray]:
        """Which rows were known at the cut-off, and what followed for each pair."""
        past = _before(self.days, cutoff)
        is_known = np.isin(np.arange(self.shape[0]), (past if self.labels else past.filter(IS_PURCHASE))["row"])
        window = pl.col("day").is_between(cutoff, cutoff + timedelta(horizon_days), "left")
        bought = self._matrix(self.log.filter(window, IS_PURCHASE), np.inf, cutoff)
        outcomes = bought[:, : self.labels].toarray() > 0 if self.labels else bought.sum(1)[:, None] == 0
        return is_known[:, None], outcomes

    def features(self, cutoff: date, cells: np.ndarray) -> np.ndarray:
        rows, columns = np.divmod(cells, max(1, self.labels))
        pairs = pl.DataFrame({"row": rows, "column": columns}).cast(pl.UInt32)
        days, own = _before(self.days, cutoff), _before(self.log, cutoff).filter(pl.col("column") < self.labels)
        lines = [pl.col("len").filter(span >= AGE).sum().alias(f"lines_{span}") for span in (28, 364)]
        tables = [
            days.filter(IS_PURCHASE).group_by("row").agg(*lines, lines=pl.col("len").sum(), basket=pl.col("len").mean())
        ]
        for kind in self.days["event_type"].unique().sort():
            tables.append(days.filter(event_type=kind).group_by("row").agg(_rhythm(f"client_{kind}")))
            if self.labels:
                of_pairs = own.filter(event_type=kind).join(pairs, ["row", "column"], "semi")
                tables.append(of_pairs.group_by("row", "column").agg(_rhythm(f"own_{kind}")))
        if self.labels:
            sales = [(span >= AGE).sum().alias(f"sales_{span}") for span in WINDOWS_DAYS]
            repeats = pl.len() / pl.col("row").n_unique()
            tables.append(own.filter(IS_PURCHASE).group_by("column").agg(*sales, repeats=repeats))
        for table in tables:
            pairs = pairs.join(table, [key for key in ("row", "column") if key in table], "left", maintain_order="left")
        if not self.labels:
            return pairs.drop("row", "column").cast(pl.Float32).to_numpy()
        pairs = pairs.with_columns(share=pl.col("own_purchase_364") / pl.col("client_purchase_364"))
        named = pairs.drop("row", "column").cast(pl.Float32).to_numpy()
        return np.column_stack([named, *self._similarities(cutoff, rows, columns)])

    def _similarities(self, cutoff: date, rows: np.ndarray, columns: np.ndarray) -> list[np.ndarray]:
        similar, past = [], self.log.filter(pl.col("known_on") < cutoff)
        for half_life_days in (14, 120):
            counts = self._matrix(past, half_life_days, cutoff).log1p()
            unit = normalize(counts, axis=0)
            cosines = weighted_sums(unit.T.tocsr(), unit[:, : self.labels].toarray())
            np.fill_diagonal(cosines, 0)
            scores = weighted_sums(counts, cosines)[rows, columns]
            similar += [scores, scores / (counts.sum(1)[rows] + 0.1)]
        return similar

    def _matrix(self, log: pl.DataFrame, half_life_days: float, cutoff: date) -> sparse.csr_array:
        weights = np.exp2((log["day"] - cutoff).dt.total_days().to_numpy() / half_life_days).astype(np.float32)
        return sparse.csr_array((weights, (log["row"].to_numpy(), log["column"].to_numpy())), self.shape)


def _rhythm(prefix: str) -> list[pl.Expr]:
    """Of rows that are each a day with an event."""
    gap = (AGE.max() - AGE.min()) / (pl.len() - 1)
    figures = {str(days): (days >= AGE).sum() for days in WINDOWS_DAYS}
    figures |= {f"decayed_{days}": (0.5 ** (AGE / days)).sum() for days in (7, 30, 120)}
    figures |= {"last": AGE.min(), "first": AGE.max(), "spread": AGE.std(), "gap": gap, "overdue": AGE.min() / gap}
    return [figure.alias(f"{prefix}_{name}") for name, figure in figures.items()]


def _before(log: pl.DataFrame, cutoff: date) -> pl.DataFrame:
    return log.filter(pl.col("known_on") < cutoff).with_columns(age=(cutoff - pl.col("day")).dt.total_days())
