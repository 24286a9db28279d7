"""The stack: blocks merged under a GELU, which for training only feed a network of the evaluator's shape."""

import torch
from torch import Tensor, nn

from ubp_platform.models.layers import ResidualNetwork, Standardise
from ubp_platform.models.pca import PcaProjection


class StackNetwork(nn.Module):
    def __init__(self, inputs: int, kept: int, width: int, head_width: int, head_layers: int, labels: int) -> None:
        super().__init__()
        self.standardise = Standardise(inputs)
        # One matrix over the joined blocks is the sum of one projection for each.
        self.merge = nn.Sequential(nn.Dropout(0.3), nn.Linear(inputs, width), nn.GELU())
        self.head = ResidualNetwork(width, head_width, head_layers, labels)
        self.conditioner = PcaProjection(width + kept, width)

    def forward(self, blocks: Tensor, kept: list[Tensor]) -> Tensor:
        return self.conditioner(torch.cat([self.merged(blocks), *kept], 1))

    def merged(self, blocks: Tensor) -> Tensor:
        return self.merge(self.standardise(blocks))
