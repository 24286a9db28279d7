"""The stack: each block through its own linear layer and GELU, and their merge. Its head is for training only."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ubp_platform.embedding.layers import ResidualNetwork, Standardise, label_losses, weighted_mean, wide_linear
from ubp_platform.embedding.pca import PcaProjection

BYPASS_SHARE = 0.15  # of the final vector's variance
OPEN_GELU = 1.0  # a bias from which a GELU passes most of its input on


class Branch(nn.Module):
    """It starts as nearly a rotation, so that what the stack's own tasks don't need still reaches the final vector."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.standardise, self.dropout, self.linear = Standardise(inputs), nn.Dropout(0.2), nn.Linear(inputs, width)
        nn.init.orthogonal_(self.linear.weight, gain=0.5 * max(width / inputs, 1) ** 0.5)
        nn.init.constant_(self.linear.bias, OPEN_GELU)

    def forward(self, block: Tensor) -> Tensor:
        return F.gelu(wide_linear(self.dropout(self.standardise(block)), self.linear.weight, self.linear.bias))


class StackNetwork(nn.Module):
    def __init__(
        self,
        blocks: list[int],
        shares: list[float],
        bypass: list[int],
        width: int,
        head_width: int,
        head_layers: int,
        labels: int,
    ) -> None:
        super().__init__()
        self.branches = nn.ModuleList(Branch(inputs, width) for inputs in blocks)
        self.mix = nn.Parameter((torch.tensor(shares) / sum(shares)).sqrt())
        self.head = ResidualNetwork(width, head_width, head_layers, labels)
        self.label_weights = nn.Buffer(torch.ones(labels))
        variances = [1 - BYPASS_SHARE, *(BYPASS_SHARE / len(bypass) for _ in bypass)]
        self.projection = PcaProjection([width, *bypass], variances, width)

    def forward(self, blocks: list[Tensor], bypass: list[Tensor]) -> Tensor:
        return self.projection([self.merged(blocks), *bypass])

    def fit_scales(self, blocks: list[Tensor], are_scaled: list[bool]) -> None:
        for branch, block, is_scaled in zip(self.branches, blocks, are_scaled, strict=True):
            assert isinstance(branch, Branch)
            branch.standardise.fit(block, together=is_scaled)

    def merged(self, blocks: list[Tensor]) -> Tensor:
        parts = [weight * branch(block) for weight, branch, block in zip(self.mix, self.branches, blocks, strict=True)]
        return sum(parts[1:], parts[0])

    def losses(self, blocks: list[Tensor], targets: Tensor, base_logits: Tensor, weights: Tensor) -> dict[str, Tensor]:
        each = label_losses(self.head(self.merged(blocks)), targets, base_logits) @ self.label_weights
        return {"purchases": weighted_mean(each, weights)}
