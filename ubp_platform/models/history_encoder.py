"""A client's whole history as one vector. B clients, C bags for each, D width."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ubp_platform.models.batch import Bags, Past
from ubp_platform.models.layers import SequenceEncoder, SequenceShape, Standardise, perceptron


@dataclass(frozen=True)
class HistoryShape:
    sequence: SequenceShape
    bags: int
    activity: int

    @classmethod
    def of(cls, described: dict[str, Any]) -> "HistoryShape":
        return cls(**described | {"sequence": SequenceShape(**described["sequence"])})


class HistoryEncoder(nn.Module):
    """Decayed bags sum up every event. Their gated sum opens the sequence of the latest baskets, which corrects it."""

    def __init__(self, shape: HistoryShape, with_lstm: bool) -> None:
        super().__init__()
        width = shape.sequence.width
        self.sequence = SequenceEncoder(shape.sequence, with_age=True, with_lstm=with_lstm)
        self.standardise = Standardise(shape.activity)
        self.activity = perceptron(shape.activity, width)
        self.gate = nn.Linear(width, shape.bags * width)
        self.correction = nn.Sequential(
            nn.Linear((shape.bags + 2) * width, 2 * width), nn.GELU(), nn.Dropout(0.1), nn.Linear(2 * width, width)
        )
        # A row that no gradient reaches stays zero, and so adds nothing wherever it is read.
        nn.init.zeros_(self.table)

    @property
    def table(self) -> Tensor:
        """A vector for each learned id. Bags, tokens and scores all share it."""
        return self.sequence.embedding.ids.weight

    def forward(self, past: Past) -> tuple[Tensor, Tensor]:
        """The history's vector, and the vector of the activity features alone."""
        activity = self.activity(self.standardise(past.activity))
        bags = self._embedded(past.bags).view(-1, *activity.shape).transpose(0, 1)  # B x C x D
        summary = (bags * self.gate(activity).view_as(bags).sigmoid()).sum(1)
        latest = self.sequence(past.tokens, summary)
        return summary + self.correction(torch.cat([bags.flatten(1), activity, latest], 1)), activity

    def content_vectors(self, content: Tensor) -> Tensor:
        return F.linear(content, self.sequence.embedding.content.weight)

    def _embedded(self, bags: Bags) -> Tensor:
        return self.sequence.embedding.ids(bags.ids, bags.offsets, bags.weights) + self.content_vectors(bags.content)
