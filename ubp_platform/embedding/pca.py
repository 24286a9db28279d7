"""The last, linear layer of a vector: it changes nothing that the vector knows, only how easily that is learned."""

import torch
from torch import Tensor, nn

from ubp_platform.embedding.layers import wide_linear

CONSTANT = 0.7  # its length


class PcaProjection(nn.Module):
    """Joins parts, each with a set share of a total variance of 1, and keeps their leading principal components.

    The components are spread evenly over the dimensions, so that every weight of a downstream model helps to read the
    strong ones. A constant is added: a model that normalises its input would otherwise lose how far a
    customer is from the average.
    """

    def __init__(self, inputs: list[int], shares: list[float], width: int) -> None:
        super().__init__()
        self.shares = [share / sum(shares) for share in shares]
        self.mean, self.scale = nn.Buffer(torch.zeros(sum(inputs))), nn.Buffer(torch.ones(sum(inputs)))
        self.axes, self.constant = nn.Buffer(torch.eye(sum(inputs), width)), nn.Buffer(torch.zeros(width))

    @torch.no_grad()
    def fit(self, parts: list[Tensor]) -> None:
        self.rescale(parts)
        width, values = len(self.constant), self._scaled(parts).cpu().double()
        axes = torch.linalg.eigh(values.T @ values).eigenvectors.flip(1)[:, : width - 1]
        spread = torch.linalg.qr(torch.randn(width, width, generator=torch.Generator().manual_seed(0)).double()).Q
        self.axes.copy_(axes @ spread[: axes.shape[1]])
        self.constant.copy_(CONSTANT * spread[-1])

    @torch.no_grad()
    def rescale(self, parts: list[Tensor]) -> None:
        """Centre and scale the parts anew, but keep the axes, and so what each dimension means."""
        spreads = [part.var(0, correction=0).sum().sqrt().expand(part.shape[1]) for part in parts]
        scales = [
            torch.where(each > 1e-4, share**0.5 / each, 0) for each, share in zip(spreads, self.shares, strict=True)
        ]
        self.mean.copy_(torch.cat(parts, 1).mean(0))
        self.scale.copy_(torch.cat(scales))

    def follow_with(self, matrix: Tensor, shift: Tensor) -> None:
        """Take in a linear map of the output, which then costs nothing."""
        self.axes.copy_(self.axes @ matrix)
        self.constant.copy_(self.constant @ matrix + shift)

    def forward(self, parts: list[Tensor]) -> Tensor:
        return wide_linear(self._scaled(parts), self.axes.T, self.constant)

    def _scaled(self, parts: list[Tensor]) -> Tensor:
        return (torch.cat(parts, 1) - self.mean) * self.scale
