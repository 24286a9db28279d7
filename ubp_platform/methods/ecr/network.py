"""ECR's network. B dialogues, L words, M mentions, N nodes of which the first are the products, D width."""

from collections.abc import Collection
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ubp_platform.embedding.layers import weighted_mean
from ubp_platform.schema import EMOTIONS

HASHED_WORDS = 8_192
BASES, EMOTION_WIDTH, AGES, HEADS = 8, 48, 12, 4
DROPOUT, WORD_DROPOUT, START_SPREAD = 0.3, 0.4, 0.03
PENALTY, BIAS_PENALTY = 6e-4, 2e-4
SHARPNESS = 4  # the vectors stay short, and so would every softmax stay flat
NEVER = -1e4


class Context(NamedTuple):
    """A dialogue so far. A place is a pair: whether the customer spoke, and how many turns ago."""

    words: Any  # B x L hashes, or B x L x the text model's width
    has_word: Any
    word_places: Any
    nodes: Any  # B x M
    has_mention: Any
    mention_places: Any
    emotions: Any  # B x M x 9


class Followers(NamedTuple):
    """The paper's P(i|j): a sparse row over the nodes for each real mention j of a context."""

    nodes: Any
    offsets: Any
    shares: Any


class GraphConvolution(nn.Module):
    """One relational convolution, whose relations are sums of diagonal bases, and then a perceptron."""

    def __init__(self, nodes: int, edges: Tensor, width: int) -> None:
        super().__init__()
        node, relation, neighbour = edges.T.contiguous()
        relations = int(relation.max()) + 1 if len(edges) else 1
        groups, sizes = (node * relations + relation).unique_consecutive(return_counts=True)
        self.neighbours = nn.Buffer(neighbour, persistent=False)
        self.offsets = nn.Buffer(sizes.cumsum(0) - sizes, persistent=False)
        self.group_nodes = nn.Buffer(groups // relations, persistent=False)
        self.group_relations = nn.Buffer(groups % relations, persistent=False)
        self.table = nn.Parameter(START_SPREAD * torch.randn(nodes, width))
        self.coefficients = nn.Parameter(0.3 * (1 + torch.randn(relations, BASES)) / BASES)
        self.bases = nn.Parameter(1 + torch.randn(BASES, width) / 2)
        self.perceptron = Residual(width)

    def forward(self) -> Tensor:
        means = F.embedding_bag(self.neighbours, self.table, self.offsets, mode="mean")
        messages = means * F.embedding(self.group_relations, self.coefficients @ self.bases)
        return self.perceptron(self.table.index_add(0, self.group_nodes, messages.float()))


class Residual(nn.Module):
    """A perceptron that starts as the identity."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(width, width // 2), nn.ReLU(), _zero_linear(width // 2, width))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.layers(x)


class EcrNetwork(nn.Module):
    def __init__(
        self, products: int, nodes: int, edges: Tensor, text_width: int, width: int, without: Collection[str]
    ) -> None:
        super().__init__()
        self.without = without
        self.entities = GraphConvolution(nodes, edges[:0] if "graph" in without else edges, width)
        self.words = nn.Linear(text_width, width, bias=False) if text_width else nn.Embedding(HASHED_WORDS, width)
        nn.init.normal_(self.words.weight, std=START_SPREAD / max(text_width, 1) ** 0.5)
        self.word_perceptron = Residual(width)
        self.fusion = nn.Linear(width, width, bias=False)
        self.emotions = nn.Linear(len(EMOTIONS), EMOTION_WIDTH, bias=False)
        self.emotion_aware = _zero_linear(width + EMOTION_WIDTH, width)
        self.attention = nn.Linear(width, HEADS)
        self.places = nn.Parameter(torch.zeros(3, 2 * AGES, HEADS))  # of words, local vectors and global ones
        self.user = _zero_linear(2 * width, width)
        self.bias = nn.Parameter(torch.zeros(products))

    def forward(self, context: Context, followers: Followers, entities: Tensor) -> Tensor:
        """The customer's vector, B x D."""
        words = F.normalize(context.words.float(), dim=2) / 2 if context.words.dim() == 3 else context.words
        words = self.word_perceptron(self.words(words))
        has_word = self._thinned(context.has_word, WORD_DROPOUT)
        has_mention = self._thinned(context.has_mention, DROPOUT)
        mentions = F.dropout(F.embedding(context.nodes, entities), DROPOUT, self.training)
        affinity = self.fusion(mentions) @ words.mT / words.shape[2]
        fused = mentions + _masked_softmax(affinity, has_word[:, None], 2) @ words
        feelings = self.emotions(context.emotions * ("emotions" not in self.without))

        def emotion_aware(vectors: Tensor) -> Tensor:
            return vectors + self.emotion_aware(torch.cat([vectors, feelings], 2))

        prompts = [fused if "local" in self.without else emotion_aware(fused)]
        if "global" not in self.without:
            related = torch.zeros_like(mentions)
            related[context.has_mention] = F.embedding_bag(
                followers.nodes, entities, followers.offsets, mode="sum", per_sample_weights=followers.shares
            )
            prompts.append(emotion_aware(related))
        offsets = [self._offsets(context.mention_places, 1 + kind) for kind in range(len(prompts))]
        named = self._pooled(torch.cat(prompts, 1), torch.cat(offsets, 1), has_mention.repeat(1, len(prompts)))
        said = self._pooled(words, self._offsets(context.word_places, 0), has_word)
        said, named = (F.dropout(each, DROPOUT, self.training) for each in (said, named))
        return said + named + self.user(torch.cat([said, named], 1))

    def scores(self, context: Context, followers: Followers, entities: Tensor) -> Tensor:
        """B by products."""
        return 2 * self(context, followers, entities) @ entities[: len(self.bias)].T + self.bias

    def losses(
        self, context: Context, followers: Followers, mentioned: Tensor, targets: Tensor, weights: Tensor
    ) -> dict[str, Tensor]:
        """`targets` are each dialogue's shares of the products."""
        scores = self.scores(context, followers, self.entities()).masked_fill(mentioned, NEVER)
        # Unlike weight decay, a penalty in the loss holds a seldom-mentioned product back more than a common one.
        penalty = (
            PENALTY * sum(table.square().sum() for table in self.tables()) + BIAS_PENALTY * self.bias.square().sum()
        )
        return {
            "choice": weighted_mean(F.cross_entropy(scores, targets, reduction="none"), weights),
            "penalty": penalty,
        }

    def tables(self) -> list[Tensor]:
        return [self.entities.table, self.words.weight]

    def _thinned(self, is_real: Tensor, share: float) -> Tensor:
        return F.dropout(is_real.float(), share, self.training) > 0

    def _offsets(self, places: Tensor, kind: int) -> Tensor:
        return F.embedding(places[..., 0] * AGES + places[..., 1].clamp(max=AGES - 1), self.places[kind])

    def _pooled(self, vectors: Tensor, offsets: Tensor, is_real: Tensor) -> Tensor:
        weights = _masked_softmax(SHARPNESS * (self.attention(vectors) + offsets), is_real[..., None], 1)
        return (weights[..., None] * vectors.unflatten(2, (HEADS, -1))).sum(1).flatten(1)


class Blend(nn.Module):
    """The sum of two products of powers of the signals. No power is negative, so evidence never counts against."""

    def __init__(self, signals: int) -> None:
        super().__init__()
        start = torch.full((signals, 2), -1.0)
        start[: signals // 2 + 1, 1] = start[signals // 2 + 1 :, 0] = -2  # so that the two terms part ways
        self.powers, self.sizes = nn.Parameter(start), nn.Parameter(torch.zeros(2))

    def forward(self, log_signals: Tensor) -> Tensor:
        return (log_signals @ F.softplus(self.powers) + self.sizes).logsumexp(-1)


def _zero_linear(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs, bias=False)
    nn.init.zeros_(layer.weight)
    return layer


def _masked_softmax(logits: Tensor, is_real: Tensor, dim: int) -> Tensor:
    """All zeros where nothing is real."""
    return logits.masked_fill(~is_real, NEVER).softmax(dim) * is_real
