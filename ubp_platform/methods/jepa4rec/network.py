"""JEPA4Rec (COLM 2025): products and histories as sentences. B customers, P products in each, T tokens in each."""

from copy import deepcopy
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ubp_platform.embedding.layers import TransformerLayer, choice_loss, perceptron, weighted_mean

TEMPERATURE = 0.05
SIDE_LOSS_WEIGHT = 0.1
HISTORY_MASKING, NEXT_MASKING = 0.15, 0.5
MOMENTUM = (0.99, 0.996)


class Text(NamedTuple):
    """Newest product first."""

    tokens: Tensor  # B x P x T x 2: each token's id and kind. Kind 0 is padding
    meanings: Tensor  # B x P x some: each sentence's vector from a pretrained encoder. With none, it is 0 wide


class Body(nn.Module):
    def __init__(self, tokens: int, places: int, width: int, layers: int) -> None:
        super().__init__()
        self.words, self.mask_token = nn.Embedding(tokens + 1, width), tokens
        self.places = nn.Embedding(places + 1, width)
        self.norm, self.last_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.layers = nn.ModuleList(TransformerLayer(width, 2, 2 * width) for _ in range(layers))
        nn.init.normal_(self.words.weight, std=0.1)
        nn.init.normal_(self.places.weight, std=0.02)

    def forward(self, vectors: Tensor, places: Tensor, real: Tensor, only_first: bool) -> Tensor:
        *earlier, last = cast(list[TransformerLayer], self.layers)
        x = self.norm(vectors + self.places(places))
        for layer in earlier:
            x = layer(x, real[:, None, None])
        return self.last_norm(last.first(x, real)[:, None] if only_first else last(x, real[:, None, None]))


class SentenceEncoder(nn.Module):
    def __init__(self, body: Body, products: int, meaning_width: int = 0) -> None:
        super().__init__()
        self.body, self.width = body, body.words.embedding_dim
        self.kinds, self.product_places = nn.Embedding(3, self.width), nn.Embedding(products + 1, self.width)
        for table in (self.kinds, self.product_places):
            nn.init.normal_(table.weight, std=0.01)
        self.meaning = nn.Linear(meaning_width, self.width, bias=False) if meaning_width else None
        if self.meaning:
            nn.init.normal_(self.meaning.weight, std=0.3)  # so at the start it outweighs the words

    def forward(self, text: Text) -> Tensor:
        return self.encoded(text, only_first=True)[0]

    def encoded(self, text: Text, only_first: bool = False) -> tuple[Tensor, Tensor]:
        """The unit vector of each text, from its CLS; and the output at every real token, in the order of the text."""
        ids, kinds = text.tokens.flatten(1, 2).unbind(2)
        order = (kinds == 0).byte().argsort(dim=1, stable=True)[:, : int((kinds > 0).sum(1).max())]  # padding last
        ids, kinds, (count, length) = ids.gather(1, order), kinds.gather(1, order), text.tokens.shape[1:3]
        products = self.product_places.weight[1 : count + 1].expand(len(ids), -1, -1)
        if self.meaning:
            products = products + self.meaning(text.meanings.float())
        owners = order // length + count * torch.arange(len(ids), device=ids.device)[:, None]
        vectors = self.body.words(ids) + self.kinds(kinds) + F.embedding(owners, products.flatten(0, 1))
        opening = (self.kinds.weight[0] + self.product_places.weight[0]).expand(len(ids), 1, -1)
        places, real = F.pad(order % length + 1, (1, 0)), F.pad(kinds > 0, (1, 0), value=True)
        x = self.body(torch.cat([opening, vectors], 1), places, real, only_first)
        return F.normalize(x[:, 0].float()), x[:, 1:][real[:, 1 : x.shape[1]]]


def masked(text: Text, share: float, mask_token: int) -> tuple[Text, Tensor]:
    """Select a share of the tokens: 80% of them are masked, 10% replaced at random and 10% kept."""
    ids, kinds = text.tokens.unbind(-1)
    draws, fate = torch.rand(2, *ids.shape, device=ids.device)
    selected = (draws < share) & (kinds > 0)
    changed = torch.where(fate < 0.8, mask_token, torch.where(fate < 0.9, torch.randint_like(ids, mask_token), ids))
    tokens = torch.stack([torch.where(selected, changed, ids), kinds], -1)
    return Text(tokens, text.meanings * ~selected[..., :1]), selected  # a meaning is hidden with the opening token


def in_batch_loss(users: Tensor, targets: Tensor, texts: Tensor) -> Tensor:
    """Each customer should pick out their own next product. Another's with the same sentence is no negative."""
    own = torch.arange(len(users), device=users.device)
    is_duplicate = (texts[:, None] == texts).flatten(2).all(2) & (own[:, None] != own)
    return F.cross_entropy((users @ targets.T / TEMPERATURE).masked_fill(is_duplicate, -torch.inf), own)


class Pretraining(nn.Module):
    def __init__(self, context: SentenceEncoder, steps: int, with_mapping: bool) -> None:
        super().__init__()
        self.context, self.target = context, deepcopy(context).requires_grad_(False)
        self.to_masked, self.to_next = (perceptron(2 * context.width, context.width) for _ in range(2))
        self.to_word = nn.Linear(context.width, context.width)
        self.steps, self.with_mapping, self.done = steps, with_mapping, nn.Buffer(torch.zeros(()))

    def losses(self, history: Text, following: Text) -> dict[str, Tensor]:
        if self.training:
            self._follow()
        users, history_selected, history_words = self._read_masked(history, HISTORY_MASKING)
        glimpse, _, next_words = self._read_masked(following, NEXT_MASKING)
        targets = self.target(following)
        losses = {
            "next": in_batch_loss(users, targets, following.tokens),
            "words": SIDE_LOSS_WEIGHT * (history_words + next_words) / 2,
        }
        if self.with_mapping:
            touched, rows = history_selected.any(2), torch.arange(len(users), device=users.device)
            chosen = (touched + torch.rand(touched.shape, device=users.device)).argmax(1)
            guess = self.to_masked(torch.cat([users, self.context.product_places(chosen + 1)], 1))
            product = Text(*(part[rows, chosen][:, None] for part in history))
            past_error = (guess - self.target(product)).square().sum(1)
            next_error = (self.to_next(torch.cat([users, glimpse], 1)) - targets).square().sum(1)
            losses["mapping"] = SIDE_LOSS_WEIGHT * (weighted_mean(past_error, touched.any(1)) + next_error.mean())
        return losses

    def _read_masked(self, text: Text, share: float) -> tuple[Tensor, Tensor, Tensor]:
        """The masked text's vector, the selected tokens, and the cross-entropy of guessing them."""
        words, real = self.context.body.words, text.tokens[..., 1] > 0
        hidden, selected = masked(text, share, self.context.body.mask_token)
        vector, outputs = self.context.encoded(hidden)
        # The choice is among the batch's own tokens: the whole vocabulary would cost more than all else together.
        present, wanted = text.tokens[..., 0][real].unique(return_inverse=True)
        logits = self.to_word(outputs[selected[real]]) @ words(present).T
        return vector, selected, F.cross_entropy(logits, wanted[selected[real]], reduction="sum") / max(len(logits), 1)

    @torch.no_grad()
    def _follow(self) -> None:
        momentum = MOMENTUM[0] + (MOMENTUM[1] - MOMENTUM[0]) * min(self.done.item() / self.steps, 1)
        for target, context in zip(self.target.parameters(), self.context.parameters(), strict=True):
            target.lerp_(context, 1 - momentum)
        self.done.add_(1)


class FineTuning(nn.Module):
    def __init__(self, context: SentenceEncoder) -> None:
        super().__init__()
        self.context = context

    def losses(self, history: Text, choices: Text, targets: Tensor, offsets: Tensor) -> dict[str, Tensor]:
        """The choices are encoded anew at each step, so that their side learns too."""
        return {"next": choice_loss(self.context(history) @ self.context(choices).T / TEMPERATURE, targets, offsets)}
