"""The forward passes of format 1's networks. The parts that only their training used are left out."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ubp_platform.embedding.batch import Tokens
from ubp_platform.embedding.layers import SequenceEncoder, SequenceShape, Standardise

PROPENSITY_WIDTH = 16


class Projection(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.weight, self.bias = nn.Buffer(torch.empty(inputs, width)), nn.Buffer(torch.empty(width))

    def forward(self, values: Tensor) -> Tensor:
        return values @ self.weight + self.bias


class ContrastiveNetwork(nn.Module):
    def __init__(self, shape: SequenceShape, with_lstm: bool) -> None:
        super().__init__()
        self.past = SequenceEncoder(shape, with_age=True, with_lstm=with_lstm)
        self.conditioner = Projection(shape.width, shape.width)

    def forward(self, past: Tokens) -> Tensor:
        return self.conditioner(self.past(past))


class MultitaskNetwork(nn.Module):
    def __init__(self, shape: SequenceShape, statistics: int, width: int) -> None:
        super().__init__()
        self.sequence = SequenceEncoder(shape, with_age=True, with_lstm=False)
        self.standardise = Standardise(statistics)
        self.fuse = nn.Sequential(nn.Identity(), nn.Linear(shape.width + statistics, width), nn.GELU())
        self.conditioner = Projection(width, width)

    def forward(self, tokens: Tokens, statistics: Tensor) -> Tensor:
        return self.conditioner(self.fuse(torch.cat([self.sequence(tokens), self.standardise(statistics)], 1)))


class PropensityNetwork(nn.Module):
    def __init__(self, labels: int, channels: int, activity: int, tastes: int) -> None:
        super().__init__()
        width = PROPENSITY_WIDTH
        self.standardise_activity, self.standardise_tastes = Standardise(activity), Standardise(tastes)
        self.context = nn.Sequential(nn.Linear(activity, 2 * width), nn.GELU(), nn.Linear(2 * width, width))
        self.own, self.popularity = nn.Linear(2 * channels, width), nn.Linear(1, width)
        self.label = nn.Parameter(torch.empty(labels, width))
        self.shared_out, self.label_out = nn.Linear(width, 1), nn.Linear(width, labels)
        self.taste = nn.Sequential(nn.Identity(), nn.Linear(tastes, width), nn.Linear(width, labels, bias=False))
        self.base_logits = nn.Buffer(torch.empty(labels))

    def forward(self, history: Tensor, activity: Tensor, factors: Tensor) -> Tensor:
        context = self.context(self.standardise_activity(activity))
        label = self.label + self.popularity(self.base_logits[:, None] / 3)
        baskets = history.float().expm1()
        shares = 2 * (baskets / (baskets[:, :1] + 0.5)).sqrt()
        hidden = F.relu(self.own(torch.cat([history.float(), shares], 2)) + context[:, None] + label)
        own = self.shared_out(hidden)[..., 0] + self.label_out(context)
        return self.base_logits + own + self.taste(self.standardise_tastes(factors))


class StackNetwork(nn.Module):
    def __init__(self, inputs: int, kept: int, width: int) -> None:
        super().__init__()
        self.standardise = Standardise(inputs)
        self.merge = nn.Sequential(nn.Identity(), nn.Linear(inputs, width), nn.GELU())
        self.conditioner = Projection(width + kept, width)

    def forward(self, blocks: Tensor, kept: list[Tensor]) -> Tensor:
        return self.conditioner(torch.cat([self.merge(self.standardise(blocks)), *kept], 1))
