"""Progressive Layered Extraction (Tang et al., RecSys 2020) behind a fused sequence and statistics vector.

B examples, K tasks, E experts in a group, D width.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ubp_platform.embedding.batch import Choices, NetworkInputs
from ubp_platform.embedding.history_encoder import HistoryEncoder, HistoryShape
from ubp_platform.embedding.layers import label_losses, weighted_mean
from ubp_platform.embedding.pca import PcaProjection

BINARY_WEIGHT = 0.025
CHOICE_WEIGHT = 0.1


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
    def __init__(self, shape: HistoryShape, tasks: dict[str, int], width: int, experts: int, expert_width: int) -> None:
        super().__init__()
        self.past = HistoryEncoder(shape, with_lstm=False)
        self.fuse = nn.Sequential(nn.Dropout(0.1), nn.Linear(2 * shape.sequence.width, width), nn.GELU())
        self.levels = nn.Sequential(
            ExtractionLevel(len(tasks), experts, width, 2 * expert_width, is_last=False),
            ExtractionLevel(len(tasks), experts, 2 * expert_width, expert_width, is_last=True),
        )
        self.heads = nn.ModuleDict({task: nn.Linear(expert_width, labels) for task, labels in tasks.items()})
        self.projection = PcaProjection([width, shape.sequence.width], [1, 1], width)

    def forward(self, past: NetworkInputs) -> Tensor:
        return self.projection(self.parts(past))

    def parts(self, past: NetworkInputs) -> list[Tensor]:
        """The fused vector, which the tasks narrow down to what they need, and the history's own."""
        history, activity = self.past(past)
        return [self.fuse(torch.cat([history, activity], 1)), history]

    def losses(
        self, past: NetworkInputs, choices: Choices, labels: dict[str, tuple[Tensor, Tensor, Tensor]]
    ) -> dict[str, Tensor]:
        """For each task, `labels` has the targets, their base logits, and which examples count."""
        fused, history = self.parts(past)
        streams = self.levels([fused] * (len(self.heads) + 1))
        losses = {"choice": CHOICE_WEIGHT * self.past.choice_loss(history, choices, history.new_ones(len(history)))}
        for (task, head), stream in zip(self.heads.items(), streams, strict=True):
            targets, base_logits, counted = labels[task]
            each = label_losses(head(stream), targets, base_logits).mean(1)
            losses[task] = weighted_mean(each, counted) * (BINARY_WEIGHT if targets.shape[1] == 1 else 1)
        return losses
