"""The baseline to beat: LightGBM on hand-made features of (client, label) pairs, at many past dates.

It shares no code with the predictor. It is what a data scientist would build from a table of purchases in a week:
recency, frequency and rhythm, overall and with the label; the label's sales; and item-to-item similarity.
"""

from datetime import date, timedelta

import lightgbm
import numpy as np
import polars as pl
from scipy import sparse
from sklearn.preprocessing import normalize

DATES, DAYS_APART, PAIRS_PER_SIDE = 16, 7, 15_000
WINDOWS_DAYS = (7, 14, 28, 91, 364)
OPTIONS = {
    "objective": "binary",
    "learning_rate": 0.06,
    "num_leaves": 24,
    "min_data_in_leaf": 150,
    "feature_fraction": 0.5,
    "lambda_l2": 20,
    "max_bin": 63,
    "deterministic": True,
    "force_col_wise": True,
    "verbosity": -1,
}
MIN_ROUNDS, MAX_ROUNDS = 50, 300
AGE = pl.col("age")


def predict(
    purchases: pl.DataFrame, clients: pl.Series, labels: pl.Series | None, as_of: date, horizon_days: int
) -> np.ndarray:
    """Clients by labels: scores that rank who will buy each. With no labels, one column that ranks who will churn.

    `purchases` has `client_id`, `day` (a date) and `label`: the product, category or price bucket of each purchase.
    """
    log = purchases.filter(pl.col("day") < as_of).join(clients.to_frame("client_id").with_row_index("row"), "client_id")
    everything = pl.concat([labels, log["label"]]) if labels is not None else log["label"]
    columns = everything.unique(maintain_order=True).to_frame("label").with_row_index("column")
    log = log.join(columns, "label", nulls_equal=True).group_by("row", "day", "column").len().sort(pl.all())
    shape, count = (len(clients), len(columns)), 1 if labels is None else len(labels)

    rng, windows = np.random.default_rng(0), []
    for back in range(DATES):
        cutoff = as_of - timedelta(horizon_days + back * DAYS_APART)
        past = _before(log, cutoff)
        if past.is_empty():
            break
        future = log.filter(pl.col("day").is_between(cutoff, cutoff + timedelta(horizon_days), "left"))
        bought = _matrix(future, np.ones(len(future)), shape)
        outcomes = bought.sum(1)[:, None] == 0 if labels is None else bought[:, :count].toarray() > 0
        known = np.isin(np.arange(len(clients)), past["row"])[:, None]
        cells = np.concatenate(
            [rng.permutation(np.flatnonzero(known & (outcomes == side)))[:PAIRS_PER_SIDE] for side in (True, False)]
        )
        windows.append((_features(past, shape, labels, *np.divmod(cells, count)), outcomes.ravel()[cells]))

    trees = _train(windows, gap=-(-horizon_days // DAYS_APART))
    today = _features(_before(log, as_of), shape, labels, *np.divmod(np.arange(len(clients) * count), count))
    return np.asarray(trees.predict(today)).reshape(len(clients), count)


def _train(windows: list[tuple[np.ndarray, np.ndarray]], gap: int) -> lightgbm.Booster:
    """The latest window chooses the number of trees, and then all are trained on."""

    def examples(parts: list[tuple[np.ndarray, np.ndarray]]) -> lightgbm.Dataset:
        return lightgbm.Dataset(*map(np.concatenate, zip(*parts, strict=True)))

    rounds = MIN_ROUNDS
    if windows[gap:]:
        stop = lightgbm.early_stopping(20, verbose=False)
        trial = lightgbm.train(OPTIONS, examples(windows[gap:]), MAX_ROUNDS, [examples(windows[:1])], callbacks=[stop])
        rounds = max(rounds, trial.best_iteration)
    return lightgbm.train(OPTIONS, examples(windows), rounds)


def _features(
    past: pl.DataFrame, shape: tuple[int, int], labels: pl.Series | None, rows: np.ndarray, columns: np.ndarray
) -> np.ndarray:
    orders = past.group_by("row", "age").agg(pl.col("len").sum())
    lines = [pl.col("len").filter(days >= AGE).sum().alias(f"lines_{days}") for days in (28, 364)]
    by_client = orders.group_by("row").agg(*_rhythm("client"), *lines, basket=pl.col("len").mean())
    pairs = pl.DataFrame({"row": rows, "column": columns}).cast(pl.UInt32)
    pairs = pairs.join(by_client, "row", "left", maintain_order="left")
    if labels is None:
        return pairs.drop("row", "column").to_numpy().astype(np.float32)

    asked = past.filter(pl.col("column") < len(labels))
    sales = [(days >= AGE).sum().alias(f"sales_{days}") for days in WINDOWS_DAYS]
    by_label = asked.group_by("column").agg(*sales, repeats=pl.len() / pl.col("row").n_unique())
    by_pair = asked.join(pairs, ["row", "column"], "semi").group_by("row", "column").agg(_rhythm("own"))
    pairs = pairs.join(by_label, "column", "left", maintain_order="left")
    pairs = pairs.join(by_pair, ["row", "column"], "left", maintain_order="left")
    pairs = pairs.with_columns(share=pl.col("own_364") / pl.col("client_364")).drop("row", "column")

    similar = []
    for half_life in (14, 120):
        counts = _matrix(past, np.exp2(-past["age"].to_numpy() / half_life), shape).log1p()
        unit = normalize(counts, axis=0)
        cosines = (unit.T @ unit[:, : len(labels)]).toarray()
        np.fill_diagonal(cosines, 0)
        scores = (counts @ cosines)[rows, columns]
        similar += [scores, scores / (counts.sum(1)[rows] + 0.1)]
    return np.column_stack([pairs.to_numpy(), *similar]).astype(np.float32)


def _rhythm(prefix: str) -> list[pl.Expr]:
    """Of rows that are each a day with a purchase."""
    gap = (AGE.max() - AGE.min()) / (pl.len() - 1)
    figures = {str(days): (days >= AGE).sum() for days in WINDOWS_DAYS}
    figures |= {f"decayed_{days}": (0.5 ** (AGE / days)).sum() for days in (7, 30, 120)}
    figures |= {"last": AGE.min(), "first": AGE.max(), "spread": AGE.std(), "gap": gap, "overdue": AGE.min() / gap}
    return [figure.alias(f"{prefix}_{name}") for name, figure in figures.items()]


def _before(log: pl.DataFrame, cutoff: date) -> pl.DataFrame:
    return log.with_columns(age=(cutoff - pl.col("day")).dt.total_days()).filter(AGE > 0)


def _matrix(rows: pl.DataFrame, values: np.ndarray, shape: tuple[int, int]) -> sparse.csr_array:
    return sparse.csr_array((values, (rows["row"].to_numpy(), rows["column"].to_numpy())), shape)
