"""The networks that score a vector: the challenge's own, and a small one of its shape for every run."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from statistics import fmean
from threading import Lock

import numpy as np
import torch
from scipy.special import entr
from torch.nn import functional as F

from ubp_platform.embedding.layers import ResidualNetwork
from ubp_platform.embedding.loading import in_batches, precision
from ubp_platform.evaluation.holdout import ProbeTask, ProbeVectors
from ubp_platform.evaluation.metrics import auroc, challenge_scores

BATCH_SIZE = 128
MANY_ROWS = 16_000  # from which the quick probe learns as well from batches of twice the size, and sooner
MAX_CHALLENGE_WIDTH = 2048
FEW_POSITIVES, MAX_PROBES, MAX_FITTED_ROWS = 200, 5, 30_000
_DRAWING = Lock()  # probes train side by side, and PyTorch has one generator


@dataclass(frozen=True)
class Protocol:
    width: int
    blocks: int
    epochs: int
    seed: int
    is_quick: bool  # shuffled rows, a start at the base rates and bf16, which the challenge does without


QUICK = Protocol(width=128, blocks=1, epochs=5, seed=0, is_quick=True)
CHALLENGE = Protocol(width=2048, blocks=3, epochs=3, seed=1278, is_quick=False)


def quick_logits(vectors: ProbeVectors, task: ProbeTask, device: torch.device) -> list[np.ndarray]:
    """Each probe's last epoch: choosing the best would let the scored window pick the model."""
    found = []
    for probe in range(_probes_for(task)):
        *_, predict = _epochs(vectors, task.rows, task.train_labels, replace(QUICK, seed=QUICK.seed + probe), device)
        found.append(predict())
    return found


def shared_logits(
    vectors: ProbeVectors, tasks: list[ProbeTask], is_known: np.ndarray, device: torch.device
) -> list[np.ndarray]:
    """For each task, from one probe that learns them all from the known customers. The others' logits are 0."""
    ends = np.cumsum([task.train_labels.shape[1] for task in tasks])
    labels, weights, logits = (np.zeros((len(is_known), ends[-1]), kind) for kind in (bool, np.float32, np.float32))
    for task, own, weight in zip(tasks, np.hsplit(labels, ends[:-1]), np.hsplit(weights, ends[:-1]), strict=True):
        rates = (task.train_labels.sum(0) + 0.5) / (len(task.rows) + 1)
        # Each task's loss starts out alike, or churn's would drown that of the rarely bought products.
        own[task.rows], weight[task.rows] = task.train_labels, 1 / (entr(rates) + entr(1 - rates)).sum()
    *_, predict = _epochs(vectors, np.flatnonzero(is_known), labels[is_known], QUICK, device, weights[is_known])
    logits[is_known] = predict()
    return [own[task.rows] for task, own in zip(tasks, np.hsplit(logits, ends[:-1]), strict=True)]


def quick_protocol(vectors: ProbeVectors, task: ProbeTask, device: torch.device) -> dict[str, float]:
    return {"auroc": fmean(auroc(logits, task.test_labels) for logits in quick_logits(vectors, task, device))}


def challenge_protocol(vectors: ProbeVectors, task: ProbeTask, device: torch.device) -> dict[str, float]:
    epochs = _epochs(vectors, task.rows, task.train_labels, CHALLENGE, device)
    results = [challenge_scores(predict(), task.test_labels, task.popularity) for predict in epochs]
    return max(results, key=lambda result: result["score"])


def _probes_for(task: ProbeTask) -> int:
    """With few positives to learn from, the seed alone can move a probe's AUROC by 0.1."""
    is_rare = min(task.train_labels.sum(), (~task.train_labels).sum()) < FEW_POSITIVES
    return int(np.clip(MAX_FITTED_ROWS // len(task.rows), 1, MAX_PROBES)) if is_rare else 1


def _epochs(
    vectors: ProbeVectors,
    rows: np.ndarray,
    labels: np.ndarray,
    protocol: Protocol,
    device: torch.device,
    weights: np.ndarray | None = None,
) -> Iterator[Callable[[], np.ndarray]]:
    """After each epoch, yield a function that gives every row's logits."""
    x, y = torch.tensor(vectors.train[rows], device=device), torch.tensor(labels, device=device)
    counted = None if weights is None else torch.tensor(weights, device=device)
    with _DRAWING:
        torch.manual_seed(protocol.seed)
        network = ResidualNetwork(x.shape[1], protocol.width, protocol.blocks, y.shape[1]).to(device)
        orders = [(torch.randperm if protocol.is_quick else torch.arange)(len(x)) for _ in range(protocol.epochs)]
    if protocol.is_quick:
        known = len(y) if counted is None else counted.count_nonzero(0)
        network.leave.bias.data = ((y.sum(0) + 0.5) / (known + 1)).logit()
    optimizer = torch.optim.AdamW(network.parameters(), lr=1e-3, fused=True)
    batch_size = BATCH_SIZE * (2 if protocol.is_quick and len(x) >= MANY_ROWS else 1)
    for order in orders:
        for batch in order.to(device).split(batch_size):
            optimizer.zero_grad()
            with precision(device, protocol.width) if protocol.is_quick else nullcontext():
                logits = network(x.index_select(0, batch).float()).float()
            targets = y.index_select(0, batch).float()
            weight = None if counted is None else counted.index_select(0, batch)
            F.binary_cross_entropy_with_logits(logits, targets, weight).backward()
            optimizer.step()
        yield lambda: in_batches(network, lambda some: (vectors.test[rows[some]].astype(np.float32),), len(x), device)
