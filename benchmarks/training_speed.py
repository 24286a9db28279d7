"""Events a second in training the contrastive network, beside the same network trained in the plain way."""

import time
from collections.abc import Iterable
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch.utils.data import DataLoader
from ubp_platform.pipeline.graph import open_build

from benchmarks.logs import Log
from benchmarks.scale import events_at
from ubp_platform.config.loader import load_config
from ubp_platform.config.models import Contrastive
from ubp_platform.models import layers
from ubp_platform.models.batch import Tokens
from ubp_platform.models.contrastive.encoder import ContrastiveEncoder
from ubp_platform.models.loading import Load, precision, prefetch, split
from ubp_platform.models.training import Budget, Trainer
from ubp_platform.workspace import Workspace

STEPS, ROUNDS = 20, 3
EVENTS_READ = Contrastive().max_events_per_token


def training_speed(log: Log) -> dict[str, Any]:
    config = load_config(log.folder / "ubp.toml")
    if not config.source.demo:
        config = config.changed(source={"challenge": events_at(log, 0.1)})
    build, figures = open_build(Workspace(log.folder / "training"), config), {}
    build.ensure(build.steps["contrastive_model"].deps)
    for width in (64, 256):
        build.warehouse.config = config.changed(contrastive={"width": width, "feed_forward": 2 * width})
        stopwatch = _Stopwatch("contrastive")
        ContrastiveEncoder().fit(build.dataset(), stopwatch)
        figures[f"width {width}"] = stopwatch.figures
    return figures


class _Stopwatch(Trainer):
    """Takes the place of the training loop, to be given the encoder's own network, loader and optimizer."""

    def fit(self, network: Any, optimizer: Any, load: Load, losses: Any, rows: Any, _: Any, budget: Budget) -> None:
        batches = split(np.random.default_rng(0).permutation(rows), budget.batch_size)[:STEPS]
        optimizer.train()

        def timed(feed: Iterable[Any], width: int, length_groups: int) -> dict[str, float]:
            events, working, started = 0.0, 0.0, time.monotonic()
            with patch.object(layers, "LENGTH_GROUPS", length_groups):
                for inputs in feed:
                    arrived = time.monotonic()
                    optimizer.zero_grad()
                    with precision(self.device, width):
                        loss = sum(losses(*inputs).values())
                    loss.backward()
                    optimizer.step()
                    events += sum(tokens.log_size.exp().clamp(max=EVENTS_READ).sum().item() for tokens in inputs[:2])
                    working += time.monotonic() - arrived
            seconds = time.monotonic() - started
            return {"events_a_second": events / seconds, "waiting": 1 - working / seconds}

        ways = {
            "ours": lambda: timed(prefetch(load, batches, self.device), budget.width, layers.LENGTH_GROUPS),
            "padded float32": lambda: timed(prefetch(load, batches, self.device), 0, 1),
            "padded float32, plain Dataset": lambda: timed(
                DataLoader(_OneByOne(load), batch_sampler=batches, collate_fn=_collated), 0, 1
            ),
        }
        rounds = [{name: way() for name, way in ways.items()} for _ in range(ROUNDS)]
        self.figures = {
            name: {key: np.median([each[name][key] for each in rounds]) for key in rounds[0][name]} for name in ways
        }


class _OneByOne(torch.utils.data.Dataset):
    def __init__(self, load: Load) -> None:
        self.load = load

    def __getitem__(self, row: int) -> tuple[Any, ...]:
        return self.load(np.array([row]))


def _collated(examples: list[tuple[Any, ...]]) -> tuple[Any, ...]:
    past, future, clients, weights = zip(*examples, strict=True)
    return _joined(past), _joined(future), *(torch.from_numpy(np.concatenate(each)) for each in (clients, weights))


def _joined(sequences: tuple[Tokens, ...]) -> Tokens:
    firsts = np.cumsum([0, *(len(each.ids) for each in sequences[:-1])])
    shifted = [each._replace(id_offsets=each.id_offsets + first) for each, first in zip(sequences, firsts, strict=True)]
    return Tokens(*map(torch.cat, zip(*shifted, strict=True)))
