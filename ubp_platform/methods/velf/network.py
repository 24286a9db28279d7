"""VELF (Xu et al., WWW 2022): each id is a Gaussian, tied to a prior that is predicted from its attributes."""

import torch
from torch import Tensor, nn

from ubp_platform.embedding.layers import ProductEmbedding, choice_loss, perceptron

START_LOG_SIGMA = -2.0


def gaussian_kl(mu_q: Tensor, log_sigma_q: Tensor, mu_p: Tensor, log_sigma_p: Tensor) -> Tensor:
    spread = ((2 * log_sigma_q).exp() + (mu_q - mu_p) ** 2) / (2 * (2 * log_sigma_p).exp())
    return (log_sigma_p - log_sigma_q + spread - 0.5).sum(-1)


class GaussianIds(nn.Module):
    """Id 0 is one that training never saw. `prior` is "learned", or one of the paper's ablations."""

    def __init__(self, ids: int, width: int, prior: str, trust_after: float) -> None:
        super().__init__()
        self.kind, self.trust_after = prior, trust_after
        self.posterior = nn.Embedding(ids, 2 * width)
        self.prior = perceptron(width, 2 * width)
        self.counts = nn.Buffer(torch.zeros(ids))
        nn.init.normal_(self.posterior.weight, std=0.01)

    def forward(self, ids: Tensor, attributes: Tensor) -> Tensor:
        """The more often an id was seen, the more its own mean counts against its prior's."""
        (mu_q, _), (mu_p, _) = self._gaussians(ids, attributes)
        counts = self.counts[ids][..., None]
        trust = (counts > 0) * (1 if self.kind == "none" else (counts - self.trust_after).sigmoid())
        return trust * mu_q + (1 - trust) * mu_p

    def sampled(self, ids: Tensor, attributes: Tensor) -> tuple[Tensor, Tensor]:
        """One draw for each id, and the mean divergence."""
        (mu_q, log_sigma_q), (mu_p, log_sigma_p) = self._gaussians(ids, attributes)
        is_known, zero = self.counts[ids] > 0, torch.zeros((), device=ids.device)
        if self.kind == "none":
            return mu_q * is_known[..., None], zero
        divergence = gaussian_kl(mu_q, log_sigma_q, mu_p, log_sigma_p) * is_known
        if self.kind == "learned":
            divergence = divergence + gaussian_kl(mu_p, log_sigma_p, zero, zero)
        draw = mu_q + log_sigma_q.exp() * torch.randn_like(mu_q)
        return torch.where(is_known[..., None], draw, mu_p), divergence.mean()

    def _gaussians(self, ids: Tensor, attributes: Tensor) -> list[tuple[Tensor, Tensor]]:
        (mu_q, log_sigma_q), (mu_p, log_sigma_p) = self.posterior(ids).chunk(2, -1), self.prior(attributes).chunk(2, -1)
        prior = (
            (torch.zeros_like(mu_p),) * 2 if self.kind in ("fixed", "none") else (mu_p, log_sigma_p + START_LOG_SIGMA)
        )
        return [(mu_q, log_sigma_q + START_LOG_SIGMA), (prior[0], prior[1])]


class VelfNetwork(nn.Module):
    """The click model is a factorisation machine beside two deep towers: a dot product, which can rank a catalogue."""

    def __init__(
        self,
        clients: int,
        products: int,
        traits: int,
        ids: int,
        text_width: int,
        width: int,
        prior: str,
        trust_after: float,
        alpha: float,
    ) -> None:
        super().__init__()
        self.alpha = alpha
        self.clients, self.products = (GaussianIds(count, width, prior, trust_after) for count in (clients, products))
        self.client_attributes, self.context = nn.Linear(traits, width), nn.Linear(2, width)
        self.product_attributes = ProductEmbedding(ids, text_width, width)
        self.client_tower, self.product_tower = perceptron(3 * width, width), perceptron(2 * width, width)

    def forward(self, ids: Tensor, traits: Tensor, context: Tensor) -> Tensor:
        attributes = self.client_attributes(traits)
        return self._client(self.clients(ids, attributes), attributes, context)

    def product_vectors(self, ids: Tensor, *described: Tensor) -> Tensor:
        attributes = self.product_attributes(*described)
        return self._product(self.products(ids, attributes), attributes)

    def losses(
        self, client: list[Tensor], product: list[Tensor], targets: Tensor, offsets: Tensor
    ) -> dict[str, Tensor]:
        traits, attributes = self.client_attributes(client[1]), self.product_attributes(*product[1:])
        if self.training:
            own, own_divergence = self.clients.sampled(client[0], traits)
            their, their_divergence = self.products.sampled(product[0], attributes)
            divergence = self.alpha * (own_divergence + their_divergence)
        else:  # training stops by how well the vectors that will be used predict
            own, their = self.clients(client[0], traits), self.products(product[0], attributes)
            divergence = torch.zeros((), device=targets.device)
        scores = self._client(own, traits, client[2]) @ self._product(their, attributes).T
        return {"choice": choice_loss(scores, targets, offsets), "divergence": divergence}

    def _client(self, z: Tensor, attributes: Tensor, context: Tensor) -> Tensor:
        fields = torch.cat([z, attributes, self.context(context)], -1)
        return torch.cat([fields, self.client_tower(fields)], -1)

    def _product(self, z: Tensor, attributes: Tensor) -> Tensor:
        """Laid out so that each of the customer's three fields meets both of the product's."""
        return torch.cat([(z + attributes).tile(3) / 3, self.product_tower(torch.cat([z, attributes], -1))], -1)
