"""JEPA4Rec (COLM 2025): products and histories as sentences.

A *text* is B x P x T x 2: for B clients and P products, newest first, each of T tokens' id and kind. Kind 0 is padding.
"""

from copy import deepcopy

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ubp_platform.models.layers import TransformerLayer, perceptron, weighted_mean

TEMPERATURE = 0.05
SIDE_LOSS_WEIGHT = 0.1
HISTORY_MASKING, NEXT_MASKING = 0.15, 0.5
MOMENTUM = (0.99, 0.996)
CATALOGUE_STEPS = 25  # between two encodings of the catalogue


class SmallBody(nn.Module):
    """The default encoder. A pretrained one takes its place by having the same members."""

    def __init__(self, tokens: int, places: int, width: int, layers: int) -> None:
        super().__init__()
        self.words, self.mask_token = nn.Embedding(tokens + 1, width), tokens
        self.places, self.norm, self.last_norm = (
            nn.Embedding(places + 1, width),
            nn.LayerNorm(width),
            nn.LayerNorm(width),
        )
        self.layers = nn.ModuleList(TransformerLayer(width, 2, 2 * width) for _ in range(layers))
        nn.init.normal_(self.words.weight, std=0.1)
        nn.init.normal_(self.places.weight, std=0.02)

    def forward(self, vectors: Tensor, places: Tensor, real: Tensor) -> Tensor:
        x = self.norm(vectors + self.places(places))
        for layer in self.layers:
            x = layer(x, real[:, None, None])
        return self.last_norm(x)


class TextEncoder(nn.Module):
    def __init__(self, body: SmallBody, products: int) -> None:
        super().__init__()
        self.body, self.width = body, body.words.embedding_dim
        self.kinds, self.product_places = nn.Embedding(3, self.width), nn.Embedding(products + 1, self.width)
        for table in (self.kinds, self.product_places):
            nn.init.normal_(table.weight, std=0.01)

    def forward(self, text: Tensor) -> Tensor:
        return self.encoded(text)[0]

    def encoded(self, text: Tensor) -> tuple[Tensor, Tensor]:
        """The unit vector of each text, from its CLS; and the output at every real token, in the order of the text."""
        ids, kinds = text.flatten(1, 2).unbind(2)
        order = (kinds == 0).byte().argsort(dim=1, stable=True)[:, : int((kinds > 0).sum(1).max())]  # padding last
        ids, kinds, length = ids.gather(1, order), kinds.gather(1, order), text.shape[2]
        vectors = self.body.words(ids) + self.kinds(kinds) + self.product_places(order // length + 1)
        opening = (self.kinds.weight[0] + self.product_places.weight[0]).expand(len(text), 1, -1)
        x = self.body(
            torch.cat([opening, vectors], 1), F.pad(order % length + 1, (1, 0)), F.pad(kinds > 0, (1, 0), value=True)
        )
        return F.normalize(x[:, 0].float()), x[:, 1:][kinds > 0]


def masked(text: Tensor, share: float, mask_token: int, tokens: int) -> tuple[Tensor, Tensor]:
    """Select a share of the tokens: 80% of them are masked, 10% replaced at random and 10% kept."""
    ids, kinds = text.unbind(-1)
    selected, fate = (
        (torch.rand(ids.shape, device=ids.device) < share) & (kinds > 0),
        torch.rand(ids.shape, device=ids.device),
    )
    changed = torch.where(fate < 0.8, mask_token, torch.where(fate < 0.9, torch.randint_like(ids, tokens), ids))
    return torch.stack([torch.where(selected, changed, ids), kinds], -1), selected


def in_batch_loss(users: Tensor, targets: Tensor, texts: Tensor) -> Tensor:
    """Each client should pick out their own next product. Another's with the same sentence is no negative."""
    own = torch.arange(len(users), device=users.device)
    is_duplicate = (texts[:, None] == texts).flatten(2).all(2) & (own[:, None] != own)
    return F.cross_entropy((users @ targets.T / TEMPERATURE).masked_fill(is_duplicate, -torch.inf), own)


class Pretraining(nn.Module):
    def __init__(self, context: TextEncoder, steps: int, with_mapping: bool) -> None:
        super().__init__()
        self.context, self.target = context, deepcopy(context).requires_grad_(False)
        self.to_masked, self.to_next = (perceptron(2 * context.width, context.width) for _ in range(2))
        self.to_word = nn.Linear(context.width, context.width)
        self.steps, self.with_mapping, self.done = steps, with_mapping, nn.Buffer(torch.zeros(()))

    def losses(self, history: Tensor, following: Tensor) -> dict[str, Tensor]:
        if self.training:
            self._follow()
        users, history_selected, history_words = self._read_masked(history, HISTORY_MASKING)
        glimpse, _, next_words = self._read_masked(following, NEXT_MASKING)
        targets = self.target(following)
        losses = {
            "next": in_batch_loss(users, targets, following),
            "words": SIDE_LOSS_WEIGHT * (history_words + next_words) / 2,
        }
        if self.with_mapping:
            touched, rows = history_selected.any(2), torch.arange(len(history), device=history.device)
            chosen = (touched + torch.rand(touched.shape, device=history.device)).argmax(1)
            guess = self.to_masked(torch.cat([users, self.context.product_places(chosen + 1)], 1))
            past_error = (guess - self.target(history[rows, chosen][:, None])).square().sum(1)
            next_error = (self.to_next(torch.cat([users, glimpse], 1)) - targets).square().sum(1)
            losses["mapping"] = SIDE_LOSS_WEIGHT * (weighted_mean(past_error, touched.any(1)) + next_error.mean())
        return losses

    def _read_masked(self, text: Tensor, share: float) -> tuple[Tensor, Tensor, Tensor]:
        """The masked text's vector, the selected tokens, and the cross-entropy of guessing them."""
        words, real = self.context.body.words, text[..., 1] > 0
        hidden, selected = masked(text, share, self.context.body.mask_token, words.num_embeddings)
        vector, outputs = self.context.encoded(hidden)
        # The choice is among the batch's own tokens: the whole vocabulary would cost more than all else together.
        present, wanted = text[..., 0][real].unique(return_inverse=True)
        logits = self.to_word(outputs[selected[real]]) @ words(present).T
        return vector, selected, F.cross_entropy(logits, wanted[selected[real]], reduction="sum") / max(len(logits), 1)

    @torch.no_grad()
    def _follow(self) -> None:
        momentum = MOMENTUM[0] + (MOMENTUM[1] - MOMENTUM[0]) * min(self.done.item() / self.steps, 1)
        for target, context in zip(self.target.parameters(), self.context.parameters(), strict=True):
            target.lerp_(context, 1 - momentum)
        self.done.add_(1)


class FineTuning(nn.Module):
    def __init__(self, context: TextEncoder, catalogue: Tensor) -> None:
        super().__init__()
        self.context, self.catalogue = context, nn.Buffer(catalogue, persistent=False)
        self.vectors, self.done = nn.Buffer(torch.zeros(len(catalogue), context.width)), nn.Buffer(torch.zeros(()))

    def losses(self, history: Tensor, targets: Tensor) -> dict[str, Tensor]:
        """`targets` are some rows of the catalogue for each client."""
        if self.training:
            if self.done % CATALOGUE_STEPS == 0:
                with torch.no_grad():
                    self.vectors.copy_(torch.cat([self.context(texts) for texts in self.catalogue.split(1024)]))
            self.done.add_(1)
        logits = self.context(history) @ self.vectors.T / TEMPERATURE
        return {"next": -logits.log_softmax(1).gather(1, targets).mean()}
