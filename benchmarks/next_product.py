"""JEPA4Rec under its paper's protocol: a 5-core, with the last product of each sequence left out."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import torch

from benchmarks.logs import Log
from benchmarks.window import SEEDS, Figures, over_seeds
from ubp_platform.config.loader import load_config
from ubp_platform.config.models import Jepa4Rec
from ubp_platform.embedding.loading import in_batches
from ubp_platform.embedding.training import Trainer
from ubp_platform.methods.jepa4rec.encoder import Jepa4RecEncoder
from ubp_platform.methods.jepa4rec.network import FineTuning
from ubp_platform.methods.purchase_examples import BARRED

CORE, K, UNIFORM_NEGATIVES = 5, 10, 512
CPU = torch.device("cpu")
SHARED = {"model": "sentence-transformers/all-MiniLM-L6-v2", "epochs": 10, "pretraining_steps": 50}
SETTINGS = {  # chosen on the validation rows
    "online_retail": Jepa4Rec(
        max_steps=1_000, batch_size=512, learning_rate=0.01, width=128, products=4, max_product_tokens=10, **SHARED
    ),
    "amazon_scientific": Jepa4Rec(
        max_steps=500, batch_size=256, learning_rate=0.004, width=256, products=5, max_product_tokens=20, **SHARED
    ),
}


def leave_one_out(log: Log) -> dict[str, Any]:
    """Where the other shop's file lies beside this one's, the network is also scored on that, as it is: zero-shot."""
    file = load_config(log.folder / "ubp.toml").source.events[0].path
    others = [file.with_name(f"{name}.parquet") for name in SETTINGS if name != log.folder.name]
    own, other = Sequences.read(file), next((Sequences.read(each) for each in others if each.exists()), None)
    block, runs = Jepa4RecEncoder(), []
    block.spec = {"settings": SETTINGS[log.folder.name].model_dump()}
    block.download()
    for seed in SEEDS:
        trainer = Trainer("jepa4rec", seed)
        block.network = trainer.create(block.build).eval()
        before = {"zero_shot_untrained": scored(block, other)["ndcg"]} if other else {}
        before["untrained"] = scored(block, own)["ndcg"]
        train(block, own, trainer)
        runs.append(scored(block, own) | before | ({"zero_shot": scored(block, other)["ndcg"]} if other else {}))
    return {"sequences": len(own.last), "products": len(own.items) - 1, "lines": len(own.flat)} | over_seeds(runs)


@dataclass(frozen=True)
class Sequences:
    """A row is a place in `flat`, and is predicted from its sequence's earlier ones."""

    items: pl.DataFrame
    flat: np.ndarray
    starts: np.ndarray  # of each row's sequence
    last: np.ndarray  # the rows that are scored. Those just before them validate

    @classmethod
    def read(cls, file: Path) -> "Sequences":
        lines = pl.read_parquet(file) if file.suffix == ".parquet" else pl.read_excel(file, infer_schema_length=None)
        if "InvoiceNo" in lines:  # a sequence is an invoice's lines, in the order of the file: they share one time
            lines = _core(lines.select(client_id="InvoiceNo", item="StockCode", name="Description").drop_nulls())
        else:
            lines = lines.sort("client_id", "position")
        lines = lines.with_columns(pl.col("item").rank("dense").cast(int))
        names = lines.group_by("item").agg(text=pl.col("name").first()).sort("item")
        items = pl.concat([names.clear(1), names]).select("text", category=None, price=None)
        sequences = lines.group_by("client_id", maintain_order=True).agg("item")["item"]
        flat, ends = sequences.explode().to_numpy(), sequences.list.len().cast(int).cum_sum().to_numpy()
        return cls(items, flat, np.repeat(np.r_[0, ends[:-1]], np.diff(ends, prepend=0)), ends - 1)

    @property
    def training(self) -> np.ndarray:
        return np.setdiff1d(np.arange(len(self.flat)), np.r_[self.starts, self.last, self.last - 1])

    def histories(self, rows: np.ndarray, count: int) -> np.ndarray:
        places = rows[:, None] - 1 - np.arange(count)
        return self.flat[places] * (places >= self.starts[rows, None])

    def had(self, rows: np.ndarray) -> np.ndarray:
        """Rows by items."""
        had = np.zeros((len(rows), len(self.items)), bool)
        np.put_along_axis(had, self.histories(rows, (rows - self.starts[rows]).max()), True, 1)
        return had


def _core(lines: pl.DataFrame) -> pl.DataFrame:
    kept = lines.filter(pl.len().over("client_id") >= CORE, pl.len().over("item") >= CORE)
    return kept if len(kept) == len(lines) else _core(kept)


def train(block: Jepa4RecEncoder, data: Sequences, trainer: Trainer) -> None:
    sentences, rows, count = block.sentences(data.items), data.training, block.settings.products
    shares = np.bincount(data.flat[rows], minlength=len(data.items)) / len(rows)

    def pairs(batch: np.ndarray) -> tuple[Any, ...]:
        return sentences.of(data.histories(batch, count)), sentences.of(data.flat[batch, None])

    def choices(batch: np.ndarray) -> tuple[Any, ...]:
        others = np.random.default_rng([trainer.seed, *batch]).integers(1, len(shares), UNIFORM_NEGATIVES)
        items, places = np.unique(np.r_[data.flat[batch], others], return_inverse=True)
        offsets = -np.log(-np.expm1(-len(batch) * shares[items] - len(others) / len(shares))).astype(np.float32)
        is_had = data.had(batch)[:, items] & (items != data.flat[batch, None])
        return (
            pairs(batch)[0],
            sentences.of(items[:, None]),
            places[: len(batch), None],
            offsets + np.float32(BARRED) * is_had,
        )

    block.pretrain(trainer, pairs, rows, data.last - 1)
    task = FineTuning(block.network)
    trainer.fit(task, block.optimizer(task), choices, task.losses, rows, data.last - 1, block.budget())


def scored(block: Jepa4RecEncoder, data: Sequences) -> Figures:
    """Over the whole catalogue. `_new` puts the sequence's own products last, so that a repeat is a miss."""
    sentences, count, rows = block.sentences(data.items), block.settings.products, data.last
    users = in_batches(block.network, lambda some: (sentences.of(data.histories(rows[some], count)),), len(rows), CPU)
    scores, figures = users @ block.described(data.items, CPU).T, {}
    for suffix, values in {"": scores, "_new": np.where(data.had(rows), -np.inf, scores)}.items():
        ranks = (values[:, 1:] >= values[np.arange(len(rows)), data.flat[rows], None]).sum(1)  # a tie counts against it
        figures |= {f"ndcg{suffix}": np.mean((ranks <= K) / np.log2(ranks + 1)), f"recall{suffix}": np.mean(ranks <= K)}
    return figures
