"""The contrastive transformer."""

import numpy as np
import polars as pl
import torch
from schedulefree import RAdamScheduleFree

from ubp_platform.config import Contrastive
from ubp_platform.encoders.base import ITEM_INPUTS, Encoder, budget, encoder_examples, sequence_shape
from ubp_platform.features.dataset import Dataset
from ubp_platform.features.tokens import Tokenizer
from ubp_platform.networks.conditioning import sample_of
from ubp_platform.networks.contrastive import ContrastiveNetwork
from ubp_platform.networks.layers import SequenceShape
from ubp_platform.networks.training import Trainer, choose_device, in_batches


class ContrastiveEncoder(Encoder):
    name = "contrastive_embedding"
    model_name = "contrastive_model"
    section = "contrastive"
    description = "A transformer and LSTM, trained so that a client's past picks out their own future."
    inputs = ITEM_INPUTS
    is_conditioned = True
    training_inputs = ("training_snapshots", "client_weights")
    network: ContrastiveNetwork

    def build(self) -> ContrastiveNetwork:
        settings = Contrastive(**self.spec["settings"])
        return ContrastiveNetwork(SequenceShape(**self.spec["shape"]), settings.pooling == "lstm", settings.temperature)

    def fit(self, data: Dataset, trainer: Trainer) -> None:
        settings, device = data.config.contrastive, trainer.device
        snapshots, rows, validation_rows = encoder_examples(data)
        tokenizer = Tokenizer(data, settings)
        past, future = tokenizer.past(snapshots), tokenizer.future(snapshots, data.config.time.horizon_days)
        clients = torch.tensor(snapshots["client_index"].to_numpy(), device=device)
        weighted = snapshots.join(data.warehouse.read("client_weights"), "client_id", "left", maintain_order="left")
        weights = torch.tensor(weighted["weight"].fill_null(1).to_numpy(), device=device)
        if settings.clients == "unweighted":
            weights.fill_(1)
        elif settings.clients == "relevant":
            rows = rows[snapshots["is_requested"].to_numpy()[rows]]

        self.spec = {"settings": settings.model_dump(), "shape": sequence_shape(tokenizer, past[rows], settings)}
        self.network = trainer.create(self.build)

        def losses(batch: np.ndarray) -> dict[str, torch.Tensor]:
            before, after = tokenizer.tokens(past[batch]).to(device), tokenizer.tokens(future[batch]).to(device)
            return self.network.losses(before, after, clients[batch], weights[batch])

        optimizer = RAdamScheduleFree(self.network.parameters(), lr=settings.learning_rate, betas=(0.9, 0.98))
        trainer.fit(self.network, optimizer, losses, rows, validation_rows, budget(settings))
        self.network.conditioner.fit(torch.from_numpy(self.embed(data, snapshots[sample_of(rows)])))

    def embed(self, data: Dataset, snapshots: pl.DataFrame) -> np.ndarray:
        device = choose_device(data.config.compute.device)
        tokenizer, network = Tokenizer(data, Contrastive(**self.spec["settings"])), self.network.to(device)
        past = tokenizer.past(snapshots)
        return in_batches(lambda rows: network(tokenizer.tokens(past[rows]).to(device)), len(snapshots))
