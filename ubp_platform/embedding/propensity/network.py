"""Whether a customer will buy each label in the next horizon. B examples, K labels; label 0 is anything at all."""

import torch
from torch import Tensor, nn

from ubp_platform.embedding.layers import Standardise, label_losses, weighted_mean
from ubp_platform.embedding.pca import PcaProjection

WIDTH = 16
VECTOR_WIDTH = 256


class PropensityNetwork(nn.Module):
    """One small network, shared by all labels, reads the customer's own history with a label.

    Sharing lets a rarely bought product learn from all the others, and leaves too few weights to memorise customers.
    """

    def __init__(self, labels: int, channels: int, activity: int) -> None:
        super().__init__()
        self.standardise = Standardise(activity)
        self.context = nn.Sequential(nn.Linear(activity, 2 * WIDTH), nn.GELU(), nn.Linear(2 * WIDTH, WIDTH))
        self.dropout = nn.Dropout(0.2)  # without it, the network leans on the last few days, which soon mislead
        self.own = nn.Linear(2 * channels, WIDTH)
        self.popularity = nn.Linear(1, WIDTH)
        self.label = nn.Parameter(torch.zeros(labels, WIDTH))
        self.shared_out = nn.Linear(WIDTH, 1)
        self.label_out = nn.Linear(WIDTH, labels)
        self.usual_logits, self.label_weights = nn.Buffer(torch.zeros(labels)), nn.Buffer(torch.ones(labels))
        self.projection = PcaProjection([labels, labels], [1, 1], VECTOR_WIDTH)
        nn.init.zeros_(self.label_out.weight)
        nn.init.zeros_(self.label_out.bias)

    def forward(self, history: Tensor, activity: Tensor) -> Tensor:
        return self.projection(self.parts(history, activity))

    def parts(self, history: Tensor, activity: Tensor) -> list[Tensor]:
        """Logits spread out the unlikely buyers, and roots of probabilities the likely ones."""
        logits = self.usual_logits + self.lifts(history, activity)
        return [logits, logits.sigmoid().sqrt()]

    def lifts(self, history: Tensor, activity: Tensor) -> Tensor:
        """B x K: how far the customer's logit is above the label's."""
        context = self.dropout(self.context(self.dropout(self.standardise(activity))))
        label = self.label + self.popularity(self.usual_logits[:, None] / 3)
        without_history = self.shared_out((context[:, None] + (label + self.own.bias)).relu_()).flatten()

        # Most customers never met most labels.
        cells = history.half().view(torch.int16).amax(2).flatten().nonzero()[:, 0]  # integers compare faster
        clients, labels = cells // len(label), cells % len(label)
        own = history.flatten(0, 1).index_select(0, cells).float()
        baskets = history[:, 0].float().expm1().index_select(0, clients)
        shares = 2 * (own.expm1() / (baskets + 0.5)).sqrt()  # of the customer's baskets, those that held the label
        hidden = (
            self.own(torch.cat([own, shares], 1)) + context.index_select(0, clients) + label.index_select(0, labels)
        )
        shared = without_history.scatter(0, cells, self.shared_out(hidden.relu_())[:, 0])
        return shared.view(len(history), len(label)) + self.label_out(context)

    def losses(
        self, history: Tensor, activity: Tensor, targets: Tensor, base_logits: Tensor, weights: Tensor
    ) -> dict[str, Tensor]:
        each = label_losses(self.lifts(history, activity), targets, base_logits) @ self.label_weights
        return {"purchases": weighted_mean(each, weights)}
