"""The networks that score a vector: the challenge's own, and a small one of its shape for every run."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from statistics import fmean
from threading import Lock

import numpy as np
import torch
from torch.nn import functional as F

from ubp_platform.embedding.layers import ResidualNetwork
from ubp_platform.embedding.loading import in_batches
from ubp_platform.evaluation.holdout import ProbeTask, ProbeVectors
from ubp_platform.evaluation.metrics import auroc, challenge_scores

BATCH_SIZE = 128
MAX_CHALLENGE_WIDTH = 2048
FEW_POSITIVES, MAX_PROBES, MAX_FITTED_ROWS = 200, 5, 30_000
_DRAWING = Lock()  # probes train side by side, and PyTorch has one generator


@dataclass(frozen=True)
class Protocol:
    width: int
    blocks: int
    epochs: int
    seed: int
    warm: bool  # shuffled rows and a start at the base rates, which the challenge does without


QUICK = Protocol(width=128, blocks=1, epochs=5, seed=0, warm=True)
CHALLENGE = Protocol(width=2048, blocks=3, epochs=3, seed=1278, warm=False)


def quick_logits(vectors: ProbeVectors, task: ProbeTask, device: torch.device) -> list[np.ndarray]:
    """Each probe's last epoch: choosing the best would let the scored window pick the model."""
    found = []
    for probe in range(_probes_for(task)):
        *_, predict = _epochs(vectors, task, replace(QUICK, seed=QUICK.seed + probe), device)
        found.append(predict())
    return found


def quick_protocol(vectors: ProbeVectors, task: ProbeTask, device: torch.device) -> dict[str, float]:
    return {"auroc": fmean(auroc(logits, task.test_labels) for logits in quick_logits(vectors, task, device))}


def challenge_protocol(vectors: ProbeVectors, task: ProbeTask, device: torch.device) -> dict[str, float]:
    epochs = _epochs(vectors, task, CHALLENGE, device)
    results = [challenge_scores(predict(), task.test_labels, task.popularity) for predict in epochs]
    return max(results, key=lambda result: result["score"])


def _probes_for(task: ProbeTask) -> int:
    """With few positives to learn from, the seed alone can move a probe's AUROC by 0.1."""
    is_rare = min(task.train_labels.sum(), (~task.train_labels).sum()) < FEW_POSITIVES
    return int(np.clip(MAX_FITTED_ROWS // len(task.rows), 1, MAX_PROBES)) if is_rare else 1


def _epochs(
    vectors: ProbeVectors, task: ProbeTask, protocol: Protocol, device: torch.device
) -> Iterator[Callable[[], np.ndarray]]:
    """After each epoch, yield a function that gives every row's logits."""
    x, y = torch.tensor(vectors.train[task.rows], device=device), torch.tensor(task.train_labels, device=device)
    with _DRAWING:
        torch.manual_seed(protocol.seed)
        network = ResidualNetwork(x.shape[1], protocol.width, protocol.blocks, y.shape[1]).to(device)
        orders = [torch.randperm(len(x)) if protocol.warm else torch.arange(len(x)) for _ in range(protocol.epochs)]
    if protocol.warm:
        network.leave.bias.data = ((y.sum(0) + 0.5) / (len(y) + 1)).logit()
    optimizer = torch.optim.AdamW(network.parameters(), lr=1e-3, fused=True)
    for order in orders:
        for rows in order.split(BATCH_SIZE):
            optimizer.zero_grad()
            F.binary_cross_entropy_with_logits(network(x[rows].float()), y[rows].float()).backward()
            optimizer.step()
        yield lambda: in_batches(
            network, lambda batch: (vectors.test[task.rows[batch]].astype(np.float32),), len(x), device
        )
