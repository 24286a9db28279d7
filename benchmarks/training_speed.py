"""Events a second in training the contrastive network, beside the same network trained in the plain way."""

import time
from collections.abc import Iterable
from itertools import islice
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch.utils._pytree import tree_map
from torch.utils.data import DataLoader

from benchmarks.logs import Log
from benchmarks.scale import events_at
from ubp_platform.config.loader import load_config
from ubp_platform.config.models import Contrastive
from ubp_platform.embedding import layers
from ubp_platform.embedding.batch import Bags, Choices, NetworkInputs, Tokens
from ubp_platform.embedding.contrastive.encoder import ContrastiveEncoder
from ubp_platform.embedding.examples import Examples
from ubp_platform.embedding.loading import Load, choose_device, precision, prefetch, repeatably
from ubp_platform.embedding.training import Budget, Trainer
from ubp_platform.features.vocabulary import Vocabulary
from ubp_platform.sources.events import read_events

STEPS, ROUNDS = 20, 3
EVENTS_READ = Contrastive().max_events_per_token


def training_speed(log: Log) -> dict[str, Any]:
    config = load_config(log.folder / "ubp.toml")
    if not config.source.demo:
        config = config.changed(source={"challenge": events_at(log, 0.1)})
    events, figures = read_events(config, log.folder / "scratch"), {}
    until = events.timeline.holdout_end
    data = Vocabulary.fit(events, until, config).dataset(events, config)
    examples = Examples.draw(data, until)
    for width in (64, 256):
        data.config = config.changed(contrastive={"width": width, "feed_forward": 2 * width})
        try:
            ContrastiveEncoder().fit(
                data, examples, _Stopwatch("contrastive", device=choose_device(config.compute.device))
            )
        except _Timed as timed:
            figures[f"width {width}"] = timed.args[0]
    return figures


class _Timed(Exception):
    """Ends the training after its first stage, with the figures."""


class _Stopwatch(Trainer):
    """Takes the place of the training loop, to be given the encoder's own network, loader and optimizer."""

    def fit(
        self, network: Any, optimizer: Any, load: Load, losses: Any, rows: Any, _: Any, budget: Budget, draw: Any
    ) -> int:
        batches = list(islice(draw(rows, budget.batch_size, np.random.default_rng(0)), STEPS))
        optimizer.train()

        def timed(feed: Iterable[Any], width: int, length_groups: int) -> dict[str, float]:
            events, working, started = 0.0, 0.0, time.monotonic()
            with patch.object(layers, "LENGTH_GROUPS", length_groups), repeatably(self.device):
                for inputs in feed:
                    arrived = time.monotonic()
                    optimizer.zero_grad()
                    with precision(self.device, width):
                        loss = sum(losses(*inputs).values())
                    loss.backward()
                    optimizer.step()
                    events += sum(
                        tokens.log_size.exp().clamp(max=EVENTS_READ).sum().item()
                        for tokens in (inputs[0].tokens, inputs[2])
                    )
                    working += time.monotonic() - arrived
            seconds = time.monotonic() - started
            return {"events_a_second": events / seconds, "waiting": 1 - working / seconds}

        def moved(inputs: Any) -> Any:
            return tree_map(lambda value: value.to(self.device), inputs)

        ways = {
            "ours": lambda: timed(prefetch(load, batches, self.device), budget.width, layers.LENGTH_GROUPS),
            "padded float32": lambda: timed(prefetch(load, batches, self.device), 0, 1),
            "padded float32, plain Dataset": lambda: timed(
                map(moved, DataLoader(_OneByOne(load), batch_sampler=batches, collate_fn=_collated)), 0, 1
            ),
        }
        rounds = [{name: way() for name, way in ways.items()} for _ in range(ROUNDS)]
        raise _Timed(
            {name: {key: np.median([each[name][key] for each in rounds]) for key in rounds[0][name]} for name in ways}
        )


class _OneByOne(torch.utils.data.Dataset):
    def __init__(self, load: Load) -> None:
        self.load = load

    def __getitem__(self, row: int) -> tuple[Any, ...]:
        return self.load(np.array([row]))


def _collated(examples: list[tuple[Any, ...]]) -> tuple[Any, ...]:
    pasts, hidden, futures, choices, *arrays = zip(*examples, strict=True)
    tokens, bags, activity = zip(*pasts, strict=True)
    past = NetworkInputs(_joined(tokens), _joined_bags(bags), torch.cat(activity))
    return (
        past,
        _joined_choices(hidden),
        _joined(futures),
        _joined_choices(choices),
        *(torch.from_numpy(np.concatenate(each)) for each in arrays),
    )


def _joined_bags(clients: tuple[Bags, ...]) -> Bags:
    """The first bag of every client, then the second, and so on."""

    def by_bag(values: str) -> list[torch.Tensor]:
        parts = [getattr(each, values).tensor_split(each.offsets[1:]) for each in clients]
        return [part for same_bag in zip(*parts, strict=True) for part in same_bag]

    offsets = torch.tensor([0, *map(len, by_bag("ids")[:-1])]).cumsum(0)
    content = torch.stack([each.content for each in clients], 1).flatten(0, 1)
    return Bags(torch.cat(by_bag("ids")), torch.cat(by_bag("weights")), offsets, content)


def _joined_choices(clients: tuple[Choices, ...]) -> Choices:
    ids, first, columns = np.unique(torch.cat([each.ids for each in clients]), return_index=True, return_inverse=True)
    targets = torch.zeros(len(clients), len(ids))
    rows = np.repeat(np.arange(len(clients)), [len(each.ids) for each in clients])
    targets[rows, columns] = torch.cat([field[0] for each in clients for field in each.targets])
    fields = np.concatenate([np.full(field.shape[1], at) for each in clients for at, field in enumerate(each.targets)])
    by_field = targets.split(np.bincount(fields[first], minlength=len(clients[0].targets)).tolist(), 1)
    return Choices(torch.from_numpy(ids), torch.cat([each.content for each in clients])[first], list(by_field))


def _joined(sequences: tuple[Tokens, ...]) -> Tokens:
    firsts = np.cumsum([0, *(len(each.ids) for each in sequences[:-1])])
    shifted = [each._replace(id_offsets=each.id_offsets + first) for each, first in zip(sequences, firsts, strict=True)]
    return Tokens(*map(torch.cat, zip(*shifted, strict=True)))
