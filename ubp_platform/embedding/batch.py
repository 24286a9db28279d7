"""What the sequence networks read."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor


class Tokens(NamedTuple):
    """B sequences with T tokens in all, end to end and oldest first, which hold I learned ids in all."""

    lengths: Tensor  # B
    kind: Tensor  # T: the event type
    log_size: Tensor  # T: of the basket
    age_days: Tensor  # T: at the cut-off
    content: Tensor  # T x content width: SVD and text vectors
    ids: Tensor  # I: products, URLs, categories and price buckets
    id_weights: Tensor  # I
    id_offsets: Tensor  # T: where each token's ids begin

    @classmethod
    def of(cls, **arrays: np.ndarray) -> "Tokens":
        return cls(**{name: torch.from_numpy(array) for name, array in arrays.items()})


class Bags(NamedTuple):
    """All that B customers ever did, as C bags each, which hold I learned ids in all."""

    ids: Tensor  # I
    weights: Tensor  # I
    offsets: Tensor  # C * B: where each bag's ids begin
    content: Tensor  # C * B x content width


class NetworkInputs(NamedTuple):
    """What a network reads of B customers at their cut-offs."""

    tokens: Tokens
    bags: Bags
    activity: Tensor  # B x features


class Choices(NamedTuple):
    """The U learned ids that any of B customers met in the horizon, field by field."""

    ids: Tensor  # U
    content: Tensor  # U x content width
    targets: list[Tensor]  # for each field, B x its ids: how much each customer had to do with each
