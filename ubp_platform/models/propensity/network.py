"""Whether a client will buy each label in the next horizon. B examples, K labels; label 0 is anything at all."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ubp_platform.models.layers import Standardise

WIDTH = 16


class PropensityNetwork(nn.Module):
    """One small network, shared by all labels, reads the client's own history with a label. Tastes add a low-rank term.

    Sharing lets a rarely bought product learn from all the others, and leaves too few weights to memorise clients.
    """

    def __init__(self, labels: int, channels: int, activity: int, tastes: int) -> None:
        super().__init__()
        self.standardise_activity, self.standardise_tastes = Standardise(activity), Standardise(tastes)
        self.context = nn.Sequential(nn.Linear(activity, 2 * WIDTH), nn.GELU(), nn.Linear(2 * WIDTH, WIDTH))
        self.dropout = nn.Dropout(0.2)  # without it, the network leans on the last few days, which soon mislead
        self.own = nn.Linear(2 * channels, WIDTH)
        self.popularity = nn.Linear(1, WIDTH)
        self.label = nn.Parameter(torch.zeros(labels, WIDTH))
        self.shared_out = nn.Linear(WIDTH, 1)
        self.label_out = nn.Linear(WIDTH, labels)
        taste_out = nn.Linear(WIDTH, labels, bias=False)
        self.taste = nn.Sequential(nn.Dropout(0.3), nn.Linear(tastes, WIDTH), taste_out)
        self.base_logits = nn.Buffer(torch.zeros(labels))
        nn.init.zeros_(self.label_out.weight)
        nn.init.zeros_(self.label_out.bias)
        nn.init.normal_(taste_out.weight, std=0.015)

    def forward(self, habits: Tensor, activity: Tensor, tastes: Tensor) -> Tensor:
        context = self.dropout(self.context(self.dropout(self.standardise_activity(activity))))
        label = self.label + self.popularity(self.base_logits[:, None] / 3)
        baskets = habits.float().expm1()
        shares = 2 * (baskets / (baskets[:, :1] + 0.5)).sqrt()  # of the client's baskets, those that held the label
        hidden = F.relu(self.own(torch.cat([habits.float(), shares], 2)) + context[:, None] + label)  # B x K x width
        own = self.shared_out(hidden)[..., 0] + self.label_out(context)
        return self.base_logits + own + self.taste(self.standardise_tastes(tastes))
