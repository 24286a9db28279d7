"""Two towers: a client's past should pick out their own future among everyone else's."""

from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ubp_platform.models.batch import Tokens
from ubp_platform.models.layers import SequenceEncoder, SequenceShape, weighted_mean
from ubp_platform.models.parallel import gathered
from ubp_platform.models.pca import PcaProjection


def nt_xent(past: Tensor, future: Tensor, clients: Tensor, temperature: float) -> Tensor:
    """Each row's loss, in both directions. A client's other examples in the batch are not its negatives."""
    with torch.autocast(past.device.type, enabled=False):  # a low temperature magnifies bf16's rounding
        logits = F.normalize(past.float()) @ F.normalize(future.float()).T / temperature
    own = torch.arange(len(logits), device=logits.device)
    logits = logits.masked_fill((clients[:, None] == clients) & (own[:, None] != own), -torch.inf)
    return (F.cross_entropy(logits, own, reduction="none") + F.cross_entropy(logits.T, own, reduction="none")) / 2


class ContrastiveNetwork(nn.Module):
    def __init__(self, shape: SequenceShape, with_lstm: bool, temperature: float) -> None:
        super().__init__()
        self.past = SequenceEncoder(shape, with_age=True, with_lstm=with_lstm)
        self.future = SequenceEncoder(replace(shape, layers=1), with_age=False, with_lstm=False)
        self.activity = nn.Linear(shape.width, 1)
        self.conditioner = PcaProjection(shape.width, shape.width)
        self.temperature = temperature
        # The towers share no weights, but start with one idea of each product, so that they agree from the first step.
        self.future.embedding.ids.load_state_dict(self.past.embedding.ids.state_dict())
        self.future.embedding.content.load_state_dict(self.past.embedding.content.state_dict())

    def forward(self, past: Tokens) -> Tensor:
        return self.conditioner(self.past(past))

    def losses(self, past: Tokens, future: Tokens, clients: Tensor, weights: Tensor) -> dict[str, Tensor]:
        before, after, active = self.past(past), self.future(future), future.lengths > 0
        activity = F.binary_cross_entropy_with_logits(self.activity(before)[:, 0], active.float(), reduction="none")
        loss = weighted_mean(activity, weights)
        before, after, clients, weights, active = map(gathered, (before, after, clients, weights, active))
        contrast = nt_xent(before[active], after[active], clients[active], self.temperature)
        return {"contrast": weighted_mean(contrast, weights[active]), "activity": loss}
