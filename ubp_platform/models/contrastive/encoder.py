"""The contrastive transformer."""

from typing import Any

import numpy as np
import polars as pl
import torch
from schedulefree import RAdamScheduleFree

from ubp_platform.config.models import Contrastive
from ubp_platform.features.dataset import Dataset
from ubp_platform.models.block import Encoder, budget, sequence_shape
from ubp_platform.models.contrastive.network import ContrastiveNetwork
from ubp_platform.models.contrastive.relevance import client_weights
from ubp_platform.models.layers import SequenceShape
from ubp_platform.models.pca import sample_of
from ubp_platform.models.splits import Examples, encoder_examples
from ubp_platform.models.tokens import Tokenizer
from ubp_platform.models.training import Trainer


class ContrastiveEncoder(Encoder):
    name = "contrastive_embedding"
    model_name = "contrastive_model"
    section = "contrastive"
    description = "A transformer and LSTM, trained so that a client's past picks out their own future."
    is_scaled = True
    network: ContrastiveNetwork

    def build(self) -> ContrastiveNetwork:
        settings = Contrastive(**self.spec["settings"])
        return ContrastiveNetwork(SequenceShape(**self.spec["shape"]), settings.pooling == "lstm", settings.temperature)

    def fit(self, data: Dataset, examples: Examples, trainer: Trainer) -> None:
        settings = data.config.contrastive
        snapshots, rows, validation_rows = encoder_examples(examples)
        tokenizer = Tokenizer(data, settings)
        past, future = tokenizer.past(snapshots), tokenizer.future(snapshots, data.config.time.horizon_days)
        clients = snapshots["client_index"].to_numpy()
        weighted = snapshots.join(client_weights(data, examples), "client_id", "left", maintain_order="left")
        weights = weighted["weight"].fill_null(1).to_numpy()
        if settings.clients == "unweighted":
            weights = np.ones_like(weights)
        elif settings.clients == "relevant":
            rows = rows[snapshots["is_requested"].to_numpy()[rows]]

        self.spec = {"settings": settings.model_dump(), "shape": sequence_shape(tokenizer, past[rows], settings)}
        self.network = trainer.create(self.build)

        def load(batch: np.ndarray) -> tuple[Any, ...]:
            return tokenizer.tokens(past[batch]), tokenizer.tokens(future[batch]), clients[batch], weights[batch]

        optimizer = RAdamScheduleFree(self.network.parameters(), lr=settings.learning_rate, betas=(0.9, 0.98))
        trainer.fit(self.network, optimizer, load, self.network.losses, rows, validation_rows, budget(settings))
        self.network.conditioner.fit(torch.from_numpy(self.embed(data, snapshots[sample_of(rows)])))

    def embed(self, data: Dataset, snapshots: pl.DataFrame) -> np.ndarray:
        tokenizer = Tokenizer(data, Contrastive(**self.spec["settings"]))
        past = tokenizer.past(snapshots)
        return self.apply(data, lambda rows: (tokenizer.tokens(past[rows]),), len(snapshots))
