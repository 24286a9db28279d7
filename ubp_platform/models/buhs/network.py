"""Two towers whose client side reads a sample of the history (BUHS, RecSys 2024). B clients, N sampled products."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ubp_platform.models.layers import ProductEmbedding, Standardise, perceptron, weighted_mean

Products = tuple[Tensor, Tensor]  # learned ids, and content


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
        return self.client_tower(torch.cat([client, pooled], 1))

    def pooled(self, client: Tensor, sample: Tensor) -> Tensor:
        """`sample` is B x N x width, oldest first."""
        if self.gru:
            return self.gru(sample)[1][0]
        if self.query:
            return F.scaled_dot_product_attention(self.query(client)[:, None], sample, sample)[:, 0]
        return sample.mean(1)

    def product_vectors(self, products: Products) -> Tensor:
        return self.product_tower(self.embedding(*products))

    def losses(self, items: Tensor, products: Products, *client: Tensor) -> dict[str, Tensor]:
        """The first B `items` are the clients' targets, and so each other's negatives. The rest are uniform draws."""
        scores = self(*client) @ self.product_vectors(products).T
        count = len(scores)
        hinge, is_other = F.relu(1 - scores.diagonal()[:, None] + scores), items[:count, None] != items
        return {
            "in_batch": weighted_mean(hinge[:, :count], is_other[:, :count]),
            "uniform": weighted_mean(hinge[:, count:], is_other[:, count:]),
        }
