"""PISA (Tran et al., RecSys 2024): memory activations as attention. B customers, S sessions, K products in each."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ubp_platform.embedding.layers import TransformerLayer, weighted_mean

RANKING_SHARE = 0.9
NEGATIVES = 64
TEMPERATURE = 0.1  # between unit vectors, a lead is too small for the loss to tell a good one from a poor one
UNKNOWN = 1  # the id of all rare and new products; 0 is padding


class PisaNetwork(nn.Module):
    def __init__(self, products: int, width: int, sessions: int, components: list[bool]) -> None:
        """`components` says whether base level, spreading and partial matching count."""
        super().__init__()
        self.products = nn.Embedding(products, width, padding_idx=0)
        self.strengths = nn.Parameter(torch.full((3,), 0.1))
        self.components = nn.Buffer(torch.tensor(components), persistent=False)
        self.has_long_term = components[0]  # it is the products with the highest base level
        self.positions = nn.Parameter(0.02 * torch.randn(sessions, width))
        self.layers = nn.ModuleList(TransformerLayer(width, 2, width) for _ in range(2))
        self.gate = nn.Linear(2 * width, 2)
        self.gate.bias.data = torch.tensor([2.0, 0])  # until it has trained, the short term is noise
        self.negative_weights = nn.Buffer(torch.ones(products))

    def forward(self, products: Tensor, *activations: Tensor) -> Tensor:
        users, _ = self.users(products, self.products(products), *activations)
        last = (products[..., 0] > 0).sum(1) - 1
        return users[torch.arange(len(users), device=users.device), last.clamp(min=0)] * (last >= 0)[:, None]

    def session_vectors(self, products: Tensor, vectors: Tensor, base_levels: Tensor, spreading: Tensor) -> Tensor:
        matching = (vectors * (vectors.sum(2, keepdim=True) - vectors)).sum(3)
        factors = torch.stack([base_levels, spreading, matching], 3).clamp(min=0) * self.components
        weights = ((factors * self.strengths.clamp(min=1e-4)).sum(3) + 1e-6).sqrt() * (products > 0)
        return (F.normalize(weights, p=1, dim=2)[..., None] * vectors).sum(2)

    def users(
        self,
        products: Tensor,
        vectors: Tensor,
        base_levels: Tensor,
        spreading: Tensor,
        remembered: Tensor,
        levels: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """After each session, the customer's vector and the session's own: both B x S x width."""
        session = self.session_vectors(products, vectors, base_levels, spreading)
        count = session.shape[1]
        short, earlier = session + self.positions[:count], torch.ones(count, count, device=session.device).tril().bool()
        for layer in self.layers:
            short = layer(short, earlier)
        weighted = F.embedding_bag(
            remembered.flatten(0, 1),
            self.products.weight,
            mode="sum",
            per_sample_weights=levels.flatten(0, 1),
            padding_idx=0,
        )
        long, short = F.normalize(weighted.view_as(short), dim=2), F.normalize(short, dim=2)
        long = long * self.has_long_term
        gates = self.gate(torch.cat([long, short], 2)).softmax(2)
        return F.normalize(gates[..., :1] * long + gates[..., 1:] * short + session, dim=2), session

    def losses(self, is_target: Tensor, products: Tensor, *activations: Tensor) -> dict[str, Tensor]:
        """Each session that `is_target` is predicted from those before it."""
        vectors = self.products(products)
        users, wanted = self.users(products, vectors, *activations)[0][:, :-1], products[:, 1:] > UNKNOWN
        following = self.session_vectors(products * (products > UNKNOWN), vectors, *activations[:2])[:, 1:]
        is_target = is_target[:, 1:] & wanted.any(2)
        wanted = wanted & is_target[..., None]
        negatives = self.products(torch.multinomial(self.negative_weights, NEGATIVES, replacement=True))
        leads = (users[:, :, None] * vectors[:, 1:]).sum(3)[wanted][:, None] - (users @ negatives.T)[
            wanted.nonzero(as_tuple=True)[:2]
        ]
        distance = 1 - (users * F.normalize(following, dim=2)).sum(2)
        return {
            "ranking": RANKING_SHARE * F.softplus(-leads / TEMPERATURE).sum() / max(leads.numel(), 1),
            "session": (1 - RANKING_SHARE) * weighted_mean(distance, is_target),
        }
