"""Two towers: a customer's past should pick out their own future among everyone else's."""

from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ubp_platform.embedding.batch import Choices, NetworkInputs, Tokens
from ubp_platform.embedding.history_encoder import HistoryEncoder, HistoryShape
from ubp_platform.embedding.layers import SequenceEncoder, weighted_mean
from ubp_platform.embedding.parallel import gathered
from ubp_platform.embedding.pca import PcaProjection

LOSS_WEIGHTS = {"contrast": 0.3, "activity": 1.0, "size": 0.4, "choice": 1.0, "hidden": 1.0, "prior": 1.0}
ACTIVITY_SHARE = 1 / 3  # of the vector's variance


def nt_xent(past: Tensor, future: Tensor, clients: Tensor, temperature: float) -> Tensor:
    """Each row's loss, in both directions. A customer's other examples in the batch are not its negatives."""
    with torch.autocast(past.device.type, enabled=False):  # a low temperature magnifies bf16's rounding
        logits = F.normalize(past.float()) @ F.normalize(future.float()).T / temperature
    own = torch.arange(len(logits), device=logits.device)
    logits = logits.masked_fill((clients[:, None] == clients) & (own[:, None] != own), -torch.inf)
    return (F.cross_entropy(logits, own, reduction="none") + F.cross_entropy(logits.T, own, reduction="none")) / 2


class ContrastiveNetwork(nn.Module):
    table_penalty = 0.0

    def __init__(self, shape: HistoryShape, with_lstm: bool, temperature: float) -> None:
        super().__init__()
        width, self.temperature = shape.sequence.width, temperature
        self.past = HistoryEncoder(shape, with_lstm)
        self.future = SequenceEncoder(replace(shape.sequence, layers=1), with_age=False, with_lstm=False)
        # The towers share their idea of each product, so that they agree from the first step.
        self.future.embedding.ids = self.past.sequence.embedding.ids
        self.future.embedding.content.load_state_dict(self.past.sequence.embedding.content.state_dict())
        self.to_future = nn.Linear(width, width)
        self.dropout = nn.Dropout(0.3)
        # The logits of any event and of a purchase in the horizon, and the logarithm of how many events if any.
        self.activity = nn.Sequential(nn.Linear(2 * width, width), nn.GELU(), nn.Linear(width, 3))
        self.projection = PcaProjection([width, 3], [1 - ACTIVITY_SHARE, ACTIVITY_SHARE], width)

    def forward(self, past: NetworkInputs) -> Tensor:
        return self.projection(self.parts(past))

    def parts(self, past: NetworkInputs) -> list[Tensor]:
        """What a customer would choose, and how active they will be."""
        history, activity = self.past(past)
        # The history could memorise who buys, so the head leans on the activity features.
        return [history, self.activity(torch.cat([activity, 0.3 * self.dropout(history)], 1))]

    def losses(
        self,
        past: NetworkInputs,
        hidden: Choices,
        future: Tokens,
        choices: Choices,
        outcomes: Tensor,
        clients: Tensor,
        weights: Tensor,
    ) -> dict[str, Tensor]:
        """`hidden` is what `past` has been thinned of, and `outcomes` are what the activity head predicts."""
        (before, predicted), after, active = self.parts(past), self.future(future), future.lengths > 0
        activity = F.binary_cross_entropy_with_logits(predicted[:, :2], outcomes[:, :2], reduction="none").sum(1)
        losses = {
            "activity": weighted_mean(activity, weights),
            "size": weighted_mean((predicted[:, 2] - outcomes[:, 2]).square(), weights * active),
            "choice": self.past.choice_loss(before, choices, weights),
        }
        expected = self.to_future(before)
        if self.training:  # these two keep the ids from overfitting, and validation is about the future alone
            losses["hidden"] = self.past.choice_loss(before + expected, hidden, weights)
            losses["prior"] = self.table_penalty * self.past.table.square().sum()
        before, after, clients, weights, active = map(gathered, (expected, after, clients, weights, active))
        contrast = nt_xent(before[active], after[active], clients[active], self.temperature)
        losses["contrast"] = weighted_mean(contrast, weights[active])
        return {name: LOSS_WEIGHTS[name] * loss for name, loss in losses.items()}
