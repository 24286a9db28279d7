"""Progressive Layered Extraction (Tang et al., RecSys 2020) behind a fused sequence and statistics vector.

B examples, K tasks, E experts in a group, D width.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ubp_platform.models.batch import Tokens
from ubp_platform.models.layers import SequenceEncoder, SequenceShape, Standardise, weighted_mean
from ubp_platform.models.pca import PcaProjection

BINARY_WEIGHT = 0.025


class ExtractionLevel(nn.Module):
    """K tasks' streams and the shared one, in and out. The last level has no shared stream to pass on."""

    def __init__(self, tasks: int, experts: int, inputs: int, width: int, is_last: bool) -> None:
        super().__init__()
        self.width = width
        self.experts = nn.ModuleList(nn.Linear(inputs, experts * width) for _ in range(tasks + 1))
        self.gates = nn.ModuleList(nn.Linear(inputs, 2 * experts) for _ in range(tasks))
        self.shared_gate = None if is_last else nn.Linear(inputs, (tasks + 1) * experts)

    def forward(self, streams: list[Tensor]) -> list[Tensor]:
        *own, shared = (  # each B x E x D
            F.gelu(experts(stream)).unflatten(1, (-1, self.width))
            for experts, stream in zip(self.experts, streams, strict=True)
        )
        mixed = [_mix(gate(streams[task]), [own[task], shared]) for task, gate in enumerate(self.gates)]
        return [*mixed, _mix(self.shared_gate(streams[-1]), [*own, shared])] if self.shared_gate else mixed


def _mix(gate: Tensor, experts: list[Tensor]) -> Tensor:
    return (gate.softmax(1)[..., None] * torch.cat(experts, 1)).sum(1)


class MultitaskNetwork(nn.Module):
    def __init__(
        self, shape: SequenceShape, statistics: int, tasks: dict[str, int], width: int, experts: int, expert_width: int
    ) -> None:
        super().__init__()
        self.sequence = SequenceEncoder(shape, with_age=True, with_lstm=False)
        self.standardise = Standardise(statistics)
        self.fuse = nn.Sequential(nn.Dropout(0.1), nn.Linear(shape.width + statistics, width), nn.GELU())
        self.levels = nn.Sequential(
            ExtractionLevel(len(tasks), experts, width, 2 * expert_width, is_last=False),
            ExtractionLevel(len(tasks), experts, 2 * expert_width, expert_width, is_last=True),
        )
        self.heads = nn.ModuleDict({task: nn.Linear(expert_width, labels) for task, labels in tasks.items()})
        self.conditioner = PcaProjection(width, width)

    def forward(self, tokens: Tokens, statistics: Tensor) -> Tensor:
        return self.conditioner(self.fused(tokens, statistics))

    def fused(self, tokens: Tokens, statistics: Tensor) -> Tensor:
        return self.fuse(torch.cat([self.sequence(tokens), self.standardise(statistics)], 1))

    def losses(
        self, tokens: Tokens, statistics: Tensor, targets: dict[str, Tensor], counted: dict[str, Tensor]
    ) -> dict[str, Tensor]:
        """`counted` says which examples count for each task."""
        streams = self.levels([self.fused(tokens, statistics)] * (len(self.heads) + 1))
        losses = {}
        for (task, head), stream in zip(self.heads.items(), streams, strict=True):
            each = F.binary_cross_entropy_with_logits(head(stream), targets[task].float(), reduction="none").mean(1)
            losses[task] = weighted_mean(each, counted[task]) * (BINARY_WEIGHT if targets[task].shape[1] == 1 else 1)
        return losses
