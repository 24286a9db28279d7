"""Two towers whose customer side reads a sample of the history (BUHS, RecSys 2024). B customers, N sampled products."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ubp_platform.embedding.layers import (
    ProductEmbedding,
    Standardise,
    choice_loss,
    perceptron,
    recurrent_states,
    weighted_mean,
)

TEMPERATURE = 0.2
PAST_LOSS_WEIGHT = 3

Products = tuple[Tensor, Tensor]  # learned ids, and content
Client = tuple[Tensor, Products, Tensor]  # features, a sample of the history, and whether there is one


class BuhsNetwork(nn.Module):
    def __init__(self, ids: int, content_width: int, features: int, width: int, pooling: str) -> None:
        super().__init__()
        self.embedding = ProductEmbedding(ids, content_width, width)
        self.standardise = Standardise(features)
        self.features = nn.Linear(features, width)
        self.query = nn.Linear(width, width) if pooling == "attention" else None
        self.gru = nn.GRU(width, width, batch_first=True) if pooling == "gru" else None
        self.client_tower, self.product_tower = perceptron(2 * width, width), perceptron(width, width)

    def forward(self, features: Tensor, sample: Products, has_history: Tensor) -> Tensor:
        client = self.features(self.standardise(features))
        pooled = self.pooled(client, self.embedding(*sample)) * has_history[:, None]
        return F.normalize(pooled + self.client_tower(torch.cat([client, pooled], 1)))

    def pooled(self, client: Tensor, sample: Tensor) -> Tensor:
        """`sample` is B x N x width, oldest first."""
        if self.gru:
            return recurrent_states(self.gru, sample)[:, -1]
        if self.query:
            return F.scaled_dot_product_attention(self.query(client)[:, None], sample, sample)[:, 0]
        return sample.mean(1)

    def product_vectors(self, products: Products) -> Tensor:
        vectors = self.embedding(*products)
        return F.normalize(vectors + self.product_tower(vectors))

    def losses(
        self, client: Client, choices: Products, targets: Tensor, offsets: Tensor, rest: Client, held_out: Products
    ) -> dict[str, Tensor]:
        """`rest` is each customer without one `held_out` product. The others' are its negatives, and since they
        are drawn by popularity, the network learns what popularity does not tell."""
        scores = self(*client) @ self.product_vectors(choices).T / TEMPERATURE
        losses = {"future": choice_loss(scores, targets, offsets)}
        if self.training:  # a validation row's past has been trained on
            chances = (self(*rest) @ self.product_vectors(held_out).T / TEMPERATURE).log_softmax(1).diagonal()
            losses["past"] = -PAST_LOSS_WEIGHT * weighted_mean(chances, rest[2])
        return losses
