"""A customer's whole history as one vector. B customers, C bags for each, D width."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ubp_platform.embedding.batch import Bags, Choices, NetworkInputs
from ubp_platform.embedding.layers import SequenceEncoder, SequenceShape, Standardise, perceptron

FIELD_WEIGHTS = (1.0, 0.5, 0.5, 0.5)  # of the choice among products, pages, categories and price buckets


@dataclass(frozen=True)
class HistoryShape:
    sequence: SequenceShape
    bags: int
    activity: int

    @classmethod
    def of(cls, described: dict[str, Any]) -> "HistoryShape":
        return cls(SequenceShape(**described["sequence"]), described["bags"], described["activity"])


def softmax_loss(logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """A softmax over the values that the batch's customers chose. Customers by values.

    Each value's popularity in the batch is added to its logits, so these need only say how a customer differs from the
    others in the same weeks. A customer who chose n values counts as the root of n customers.
    """
    targets = targets * weights[:, None] / targets.sum(1, keepdim=True).clamp(min=1).sqrt()
    log_chances = (logits.float() + targets.sum(0).clamp(min=1e-9).log()).log_softmax(1)
    return -(targets * log_chances).sum() / targets.sum().clamp(min=1e-6)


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

    def forward(self, past: NetworkInputs) -> tuple[Tensor, Tensor]:
        """The history's vector, and the vector of the activity features alone."""
        activity = self.activity(self.standardise(past.activity))
        bags = self._embedded(past.bags).view(-1, *activity.shape).transpose(0, 1)  # B x C x D
        summary = (bags * self.gate(activity).view_as(bags).sigmoid()).sum(1)
        latest = self.sequence(past.tokens, summary)
        return summary + self.correction(torch.cat([bags.flatten(1), activity, latest], 1)), activity

    def choice_loss(self, history: Tensor, choices: Choices, weights: Tensor) -> Tensor:
        """How badly the history's vector picks out the ids that the customer met next, in each field."""
        chose = torch.cat(choices.targets, 1).any(1)
        logits = history[chose] @ self.id_vectors(choices.ids, choices.content).T
        by_field = logits.split([targets.shape[1] for targets in choices.targets], 1)
        losses = [
            weight * softmax_loss(field_logits, targets[chose], weights[chose])
            for field_logits, targets, weight in zip(by_field, choices.targets, FIELD_WEIGHTS, strict=True)
        ]
        return torch.stack(losses).sum()

    def id_vectors(self, ids: Tensor, content: Tensor) -> Tensor:
        return F.embedding(ids, self.table) + self.content_vectors(content)

    def content_vectors(self, content: Tensor) -> Tensor:
        return F.linear(content, self.sequence.embedding.content.weight)

    def _embedded(self, bags: Bags) -> Tensor:
        return self.sequence.embedding.ids(bags.ids, bags.offsets, bags.weights) + self.content_vectors(bags.content)
