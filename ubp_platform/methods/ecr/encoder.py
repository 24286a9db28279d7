"""ECR as a block: what a customer said in their latest conversations, and how they felt."""

from datetime import date
from pathlib import Path

import numpy as np
import polars as pl
from torch import nn

from ubp_platform.embedding.block import Encoder
from ubp_platform.embedding.examples import Examples
from ubp_platform.embedding.training import Trainer
from ubp_platform.features.dataset import Dataset
from ubp_platform.methods.ecr.corpus import Corpus
from ubp_platform.methods.ecr.recommender import EcrRecommender
from ubp_platform.schema import EMOTIONS
from ubp_platform.sources.conversations import kept

MAX_TURNS, HALF_LIFE_DAYS = 40, 21


class EcrEncoder(Encoder):
    name, model_name, section = "ecr_embedding", "ecr_block_model", "ecr"
    recommender: EcrRecommender

    def build(self) -> nn.Module:
        return self.recommender.network

    def fit(self, data: Dataset, examples: Examples, trainer: Trainer) -> None:
        """Later conversations tell of purchases that are the stack's labels."""
        corpus = Corpus.read(data.warehouse, data.config.ecr, until=examples.stack_start)
        self.recommender, self.spec = EcrRecommender.fit(corpus, corpus.conversations, data.config.ecr, trainer), {}

    def embed(self, data: Dataset, snapshots: pl.DataFrame) -> np.ndarray:
        """The network's vector, the emotions and a 1, which all fade with the days. With no conversation, zeros."""
        vectors = np.zeros((len(snapshots), self.recommender.settings.width + len(EMOTIONS) + 1), np.float32)
        wanted = snapshots.select("client_id", "cutoff").with_row_index("snapshot")
        turns = kept(data.warehouse, "conversations").join(wanted.lazy(), "client_id", "semi").collect()
        for (cutoff,), clients in wanted.group_by("cutoff"):
            earlier = turns.join(clients, "client_id", "semi").filter(pl.col("occurred_at") < cutoff)
            if len(earlier):
                found = clients.join(self._vectors(earlier, cutoff), "client_id")
                vectors[found["snapshot"]] = found["vector"].to_numpy()
        return vectors

    def save(self, folder: Path) -> None:
        self.recommender.save(folder)

    def load(self, folder: Path) -> None:
        self.recommender, self.spec = EcrRecommender.load(folder), {}

    def _vectors(self, turns: pl.DataFrame, cutoff: date) -> pl.DataFrame:
        turns = turns.sort("client_id", pl.col("occurred_at").max().over("conversation_id"), "conversation_id", "turn")
        dialogues = self.recommender.reader.read(turns.group_by("client_id", maintain_order=True).tail(MAX_TURNS))
        days = (pl.lit(cutoff).cast(pl.Datetime) - pl.col("occurred_at")).dt.total_seconds() / 86_400
        freshness = 0.5 ** (days / HALF_LIFE_DAYS)
        clients = dialogues.turns.group_by("client_id", maintain_order=True).agg(
            (pl.col(EMOTIONS) * freshness).max(), start=pl.min("row"), end=pl.max("row") + 1, freshness=freshness.max()
        )
        said = self.recommender.vectors(dialogues, clients["start"].to_numpy(), clients["end"].to_numpy())
        parts = [said * clients.select("freshness").to_numpy(), clients.select(*EMOTIONS, "freshness").to_numpy()]
        return clients.select("client_id", vector=np.hstack(parts))
