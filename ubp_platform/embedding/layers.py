"""Layers that several networks share. B sequences, T tokens in all, L padded length, D width."""

from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ubp_platform.embedding.batch import Tokens

LENGTH_GROUPS = 3
SHORT_SEQUENCE = 12  # up to this length, padding costs less than grouping


@dataclass(frozen=True)
class SequenceShape:
    kinds: int
    ids: int
    content_width: int
    age_edges: list[float]
    width: int
    heads: int
    feed_forward: int
    layers: int


def piecewise_linear(values: Tensor, edges: Tensor) -> Tensor:
    """1 for each bin that a value has passed, a fraction for the bin that it is in, and 0 after."""
    return ((values[:, None] - edges[:-1]) / edges.diff()).clamp(0, 1)


def wide_linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """`F.linear`, for a large layer. To embed on an AMD processor, oneDNN takes half the time of PyTorch's default."""
    if torch.is_grad_enabled() or not (x.is_cpu and len(x) and torch.backends.mkldnn.is_available()):
        return F.linear(x, weight, bias)
    return F.linear(x.to_mkldnn(), weight.contiguous(), bias).to_dense()


class TokenEmbedding(nn.Module):
    def __init__(self, shape: SequenceShape, with_age: bool) -> None:
        super().__init__()
        self.kind = nn.Embedding(shape.kinds, shape.width)
        self.ids = nn.EmbeddingBag(max(shape.ids, 1), shape.width, mode="sum")
        self.content = nn.Linear(shape.content_width, shape.width)
        self.size = nn.Linear(1, shape.width, bias=False)
        self.age = nn.Linear(len(shape.age_edges) - 1, shape.width) if with_age else None
        self.age_edges = nn.Buffer(torch.tensor(shape.age_edges), persistent=False)
        for table in (self.kind, self.ids, self.size):
            nn.init.normal_(table.weight, std=0.05)

    def forward(self, tokens: Tokens) -> Tensor:
        vectors = self.kind(tokens.kind) + self.content(tokens.content) + self.size(tokens.log_size[:, None])
        vectors = vectors + self.ids(tokens.ids, tokens.id_offsets, tokens.id_weights)
        return vectors + self.age(piecewise_linear(tokens.age_days, self.age_edges)) if self.age else vectors


class ProductEmbedding(nn.Module):
    """The sum of a product's learned ids, where -1 is none, and of a projection of its content."""

    def __init__(self, ids: int, content_width: int, width: int) -> None:
        super().__init__()
        self.ids = nn.EmbeddingBag(ids + 1, width, mode="sum", padding_idx=0)
        self.content = nn.Linear(content_width, width)
        nn.init.normal_(self.ids.weight, std=0.02)

    def forward(self, ids: Tensor, content: Tensor) -> Tensor:
        projected = self.content(content)
        return projected + self.ids(ids.flatten(0, -2) + 1).view_as(projected)


class TransformerLayer(nn.Module):
    """Pre-norm, with fused attention. Whatever says where a token stands is in its vector already."""

    def __init__(self, width: int, heads: int, inner: int) -> None:
        super().__init__()
        self.heads = heads
        self.query_key_value = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.merge = nn.Linear(width, width)
        self.feed_forward = feed_forward(width, inner)

    def forward(self, x: Tensor, visible: Tensor) -> Tensor:
        query, key, value = self.query_key_value(x).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(query, key, value, attn_mask=visible)
        x = x + self.merge(attended.transpose(1, 2).flatten(2))
        return x + self.feed_forward(x)

    def first(self, x: Tensor, real: Tensor) -> Tensor:
        """The first token's output alone. One query can be turned to meet the tokens, so that none is projected."""
        norm, linear = cast(tuple[nn.LayerNorm, nn.Linear], self.query_key_value)
        (query, key, value), bias = linear.weight.unflatten(0, (3, self.heads, -1)), linear.bias.view(3, self.heads, -1)
        tokens = norm(x)
        turned = torch.einsum("bhe,hed->bhd", torch.einsum("bd,hed->bhe", tokens[:, 0], query) + bias[0], key)
        weights = (turned @ tokens.mT / key.shape[1] ** 0.5).masked_fill(~real[:, None], -torch.inf).softmax(2)
        x = x[:, 0] + self.merge((torch.einsum("bhd,hed->bhe", weights @ tokens, value) + bias[2]).flatten(1))
        return x + self.feed_forward(x)


class SequenceEncoder(nn.Module):
    """Tokens to one vector a sequence: a transformer, then an LSTM's final state or a masked mean."""

    def __init__(self, shape: SequenceShape, with_age: bool, with_lstm: bool) -> None:
        super().__init__()
        self.embedding = TokenEmbedding(shape, with_age)
        self.opening = nn.Parameter(torch.zeros(1, shape.width))  # every sequence has it, so none is empty
        self.layers = nn.ModuleList(
            TransformerLayer(shape.width, shape.heads, shape.feed_forward) for _ in range(shape.layers)
        )
        self.norm = nn.LayerNorm(shape.width)
        self.lstm = averaging_lstm(shape.width) if with_lstm else None

    def forward(self, tokens: Tokens, summary: Tensor | None = None) -> Tensor:
        """`summary`, of what came before each sequence, is added to its opening token."""
        count = len(tokens.lengths)
        openings = self.opening.expand(count, -1) if summary is None else self.opening + summary
        vectors = torch.cat([openings, self.embedding(tokens)])
        starts = count + tokens.lengths.cumsum(0) - tokens.lengths
        # Lengths are very skewed, so sequences are padded only to the longest of their own group. A GPU takes as long
        # for each group as for all.
        order = tokens.lengths.argsort(stable=True)
        groups = order.chunk(LENGTH_GROUPS if vectors.is_cpu and tokens.lengths.max() > SHORT_SEQUENCE else 1)
        pooled = [self._pooled(vectors, rows, starts[rows], tokens.lengths[rows]) for rows in groups]
        return torch.cat(pooled)[order.argsort()]

    def _pooled(self, vectors: Tensor, openings: Tensor, starts: Tensor, lengths: Tensor) -> Tensor:
        place = torch.arange(int(lengths.max()) + 1, device=lengths.device)
        real = place <= lengths[:, None]  # B x L
        x = F.embedding(torch.where(real & (place > 0), starts[:, None] + place - 1, openings[:, None]), vectors)
        for layer in self.layers:
            x = layer(x, real[:, None, None])
        x = self.norm(x)
        if self.lstm:
            return recurrent_states(self.lstm, x)[torch.arange(len(x), device=x.device), lengths]
        return (x * real[..., None]).sum(1) / (lengths[:, None] + 1)


class Standardise(nn.Module):
    """Zero mean and unit variance, as fitted. A column that never varied in training stays 0."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.mean, self.scale = nn.Buffer(torch.zeros(width)), nn.Buffer(torch.ones(width))

    def fit(self, values: Tensor, together: bool = False) -> None:
        """With `together`, the columns share one scale, and so keep their relative sizes."""
        spread, mean = torch.std_mean(values, 0, correction=0)
        if together:
            spread = spread.square().mean().sqrt().expand_as(spread)
        self.mean.copy_(mean)
        self.scale.copy_(torch.where(spread > 1e-6, 1 / spread, 0))

    def forward(self, values: Tensor) -> Tensor:
        return ((values - self.mean) * self.scale).clamp(-8, 8)


class ResidualNetwork(nn.Module):
    """The shape of the challenge's evaluator: in, residual blocks that double the width inside, out."""

    def __init__(self, inputs: int, width: int, blocks: int, outputs: int) -> None:
        super().__init__()
        self.enter = nn.Sequential(nn.Linear(inputs, width), nn.LayerNorm(width))
        self.blocks = nn.ModuleList(feed_forward(width, 2 * width) for _ in range(blocks))
        self.norm = nn.LayerNorm(width)
        self.leave = nn.Linear(width, outputs)

    def forward(self, x: Tensor) -> Tensor:
        x = self.enter(x)
        for block in self.blocks:
            x = x + block(x)
        return self.leave(self.norm(x))


def recurrent_states(layer: nn.RNNBase, x: Tensor) -> Tensor:
    """On a GPU it is float32: under autocast cuDNN would take float16, whose gradients vanish with no scaler."""
    with torch.autocast("cuda", enabled=False):
        return layer(x.float() if x.is_cuda else x)[0]


def averaging_lstm(width: int, longest_memory: int = 32) -> nn.LSTM:
    """An LSTM that starts out as running averages of its input over many spans (Tallec and Ollivier, ICLR 2018).

    With the usual start it remembers two or three tokens, and a CPU's few steps are spent unlearning that.
    """
    lstm = nn.LSTM(width, width, batch_first=True)
    with torch.no_grad():
        input_gate, forget_gate, _, _ = lstm.get_parameter("bias_ih_l0").chunk(4)
        forget_gate.uniform_(1, longest_memory).log_()
        input_gate.copy_(-forget_gate)
        lstm.get_parameter("weight_ih_l0").chunk(4)[2].copy_(0.7 * torch.eye(width))
    return lstm


def feed_forward(width: int, inner: int) -> nn.Module:
    return nn.Sequential(nn.LayerNorm(width), nn.Linear(width, inner), nn.GELU(), nn.Linear(inner, width))


def perceptron(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, 2 * outputs), nn.GELU(), nn.Linear(2 * outputs, outputs))


def label_losses(logits: Tensor, targets: Tensor, base_logits: Tensor) -> Tensor:
    """B x labels. `logits` say how a customer differs from `base_logits`, which are each label's in that window."""
    return F.binary_cross_entropy_with_logits(logits + base_logits, targets.float(), reduction="none")


def weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    return (values * weights).sum() / weights.sum().clamp(min=1e-6)


def choice_loss(scores: Tensor, targets: Tensor, offsets: Tensor) -> Tensor:
    """The cross-entropy of each customer's targets, which are columns of `scores`."""
    return -(scores + offsets).log_softmax(1).gather(1, targets).mean()
