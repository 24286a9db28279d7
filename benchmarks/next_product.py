"""JEPA4Rec under its paper's protocol: Online Retail's 5-core, with the last product of each sequence left out."""

from typing import Any

import numpy as np
import polars as pl
import torch

from benchmarks.logs import Log
from benchmarks.window import SEEDS, Figures, over_seeds
from ubp_platform.config.models import Jepa4Rec
from ubp_platform.features.purchases import padded
from ubp_platform.models.jepa4rec.encoder import Jepa4RecEncoder
from ubp_platform.models.loading import in_batches
from ubp_platform.models.training import Trainer

CORE, K = 5, 10


def leave_one_out(log: Log) -> dict[str, Any]:
    """A sequence is an invoice's lines, in the order of the file: they share one time."""
    file = log.backtest().events.config.source.events[0].path
    lines = pl.read_parquet(file) if file.suffix == ".parquet" else pl.read_excel(file, infer_schema_length=None)
    lines = _core(lines.drop_nulls("Description")).with_columns(item=pl.col("StockCode").rank("dense").cast(int))
    names = lines.group_by("item").agg(text=pl.col("Description").first()).sort("item")
    items = pl.concat([names.clear(1), names]).select("text", category=None, price=None)
    sequences = lines.group_by("InvoiceNo", maintain_order=True).agg("item")["item"]
    flat, ends = sequences.explode().to_numpy(), sequences.list.len().cast(int).cum_sum().to_numpy()
    starts = np.repeat(np.r_[0, ends[:-1]], np.diff(ends, prepend=0))
    runs = [_trained_and_scored(items, flat, starts, ends - 1, seed) for seed in SEEDS]
    return {"sequences": len(ends), "products": len(names), "lines": len(flat)} | over_seeds(runs)


def _core(lines: pl.DataFrame) -> pl.DataFrame:
    kept = lines.filter(pl.len().over("InvoiceNo") >= CORE, pl.len().over("StockCode") >= CORE)
    return kept if len(kept) == len(lines) else _core(kept)


def _trained_and_scored(
    items: pl.DataFrame, flat: np.ndarray, starts: np.ndarray, tested: np.ndarray, seed: int
) -> Figures:
    """A row is a place in `flat`, and is predicted from its sequence's earlier ones. The last but one validates."""
    settings, block, cpu = Jepa4Rec(), Jepa4RecEncoder(), torch.device("cpu")

    def pairs(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return padded([flat[starts[row] : row][::-1][: settings.products] for row in rows]), flat[rows, None]

    rows = np.setdiff1d(np.arange(len(flat)), np.r_[starts, tested, tested - 1])
    block.learn(settings, items, Trainer("jepa4rec", seed), pairs, np.arange(1, len(items)), rows, tested - 1)
    sentences = block.sentences(items)
    users = in_batches(block.network, lambda rows: (sentences.of(pairs(tested[rows])[0]),), len(tested), cpu)
    products = in_batches(block.network, lambda rows: (sentences.of(rows[:, None] + 1),), len(items) - 1, cpu)
    scores = users @ products.T
    ranks = (scores >= scores[np.arange(len(tested)), flat[tested] - 1, None]).sum(1)  # a tie counts against it
    return {
        "ndcg": np.mean((ranks <= K) / np.log2(ranks + 1)),
        "recall": np.mean(ranks <= K),
        "mrr": np.mean(1 / ranks),
    }
