"""The last, linear layer of a vector: it changes nothing that the vector knows, only how easily that is learned."""

import numpy as np
import torch
from torch import Tensor, nn

MAX_ROWS = 4_000


def sample_of(rows: np.ndarray) -> np.ndarray:
    """Enough rows to fit a conditioner, evenly spaced."""
    return rows[:: len(rows) // MAX_ROWS + 1]


class PcaProjection(nn.Module):
    """Keeps the leading principal components, spreads them evenly over the dimensions, and adds a constant.

    Spread evenly, every weight of a downstream model helps to read the strong components. The constant is as long as
    the typical vector: a model that normalises its input would otherwise lose how far a client is from the average.
    """

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.weight, self.bias = nn.Buffer(torch.eye(inputs, width)), nn.Buffer(torch.zeros(width))

    @torch.no_grad()
    def fit(self, values: Tensor, importance: Tensor | float = 1.0) -> None:
        """`importance` scales each input column first."""
        width, values = len(self.bias), values.cpu().double()
        scale = torch.ones(values.shape[1]).double() * importance
        variances, axes = torch.linalg.eigh(torch.cov((values * scale).T))
        variances, axes = variances.flip(0)[: width - 1], axes.flip(1)[:, : width - 1]
        spread = torch.linalg.qr(torch.randn(width, width, generator=torch.Generator().manual_seed(0)).double()).Q
        length = (width / 2) ** 0.5  # so that values are of the order of 1
        weight = scale[:, None] * axes @ spread[: len(variances)] * length / variances.sum().clamp(min=1e-12).sqrt()
        self.weight.copy_(weight)
        self.bias.copy_(spread[-1] * length - values.mean(0) @ weight)

    def forward(self, values: Tensor) -> Tensor:
        return values @ self.weight + self.bias
