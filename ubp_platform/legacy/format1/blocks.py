"""Format 1's three trained blocks and its stack, loaded from their folders."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import polars as pl
import torch
from safetensors.torch import load_file
from scipy.special import expit
from torch import nn

from ubp_platform.config.models import Contrastive, Multitask
from ubp_platform.embedding.alignment import Alignment
from ubp_platform.embedding.block import Block, Tables
from ubp_platform.embedding.feature_blocks import BehaviourFeatures
from ubp_platform.embedding.layers import SequenceShape
from ubp_platform.embedding.loading import Load, in_batches
from ubp_platform.embedding.tokens import Tokenizer
from ubp_platform.errors import UbpError
from ubp_platform.features.dataset import Dataset
from ubp_platform.features.label_history import label_history, label_matrix
from ubp_platform.files import read_json
from ubp_platform.legacy.format1 import networks

Network = TypeVar("Network", bound=nn.Module)


def _loaded(network: Network, folder: Path) -> Network:
    weights = load_file(folder / "weights.safetensors")
    network.load_state_dict({name: weights[name] for name in network.state_dict()})
    return network.eval()


def _apply(network: Callable[..., torch.Tensor], load: Load, count: int) -> np.ndarray:
    return in_batches(network, load, count, torch.device("cpu"))


class _Trained(Block):
    def table(self, data: Dataset, snapshots: pl.DataFrame) -> pl.DataFrame:
        return pl.DataFrame({"embedding": self.embed(data, snapshots)})

    def vectors(self, table: pl.DataFrame) -> np.ndarray:
        return table["embedding"].to_numpy(writable=True)


class ContrastiveBlock(_Trained):
    name = "contrastive_embedding"

    def __init__(self, folder: Path) -> None:
        spec = read_json(folder / "spec.json")
        self.settings = Contrastive(**spec["settings"])
        shape, with_lstm = SequenceShape(**spec["shape"]), self.settings.pooling == "lstm"
        self.network = _loaded(networks.ContrastiveNetwork(shape, with_lstm), folder)

    def embed(self, data: Dataset, snapshots: pl.DataFrame) -> np.ndarray:
        tokenizer = Tokenizer(data, self.settings)
        past = data.history.of(snapshots)
        return _apply(self.network, lambda rows: (tokenizer.tokens(past[rows]),), len(snapshots))


class MultitaskBlock(_Trained):
    name = "multitask_embedding"

    def __init__(self, folder: Path) -> None:
        spec = read_json(folder / "spec.json")
        self.settings, shape = Multitask(**spec["settings"]), SequenceShape(**spec["shape"])
        self.network = _loaded(networks.MultitaskNetwork(shape, spec["statistics"], self.settings.fused_width), folder)

    def embed(self, data: Dataset, snapshots: pl.DataFrame) -> np.ndarray:
        tokenizer = Tokenizer(data, self.settings)
        past, statistics = data.history.of(snapshots), BehaviourFeatures().embed(data, snapshots)
        return _apply(self.network, lambda rows: (tokenizer.tokens(past[rows]), statistics[rows]), len(snapshots))


class PropensityBlock(_Trained):
    """Its vector is the logit of buying anything, and then of each candidate label."""

    name = "propensity_embedding"

    def __init__(self, folder: Path) -> None:
        self.network = _loaded(networks.PropensityNetwork(**read_json(folder / "spec.json")["shape"]), folder)

    def embed(self, data: Dataset, snapshots: pl.DataFrame) -> np.ndarray:
        inputs = self.inputs(data, snapshots)
        return _apply(self.network, lambda rows: tuple(tensor[rows] for tensor in inputs), len(snapshots))

    def inputs(self, data: Dataset, snapshots: pl.DataFrame) -> list[torch.Tensor]:
        behaviour, own = BehaviourFeatures(), label_history(data, snapshots, label_matrix(data))
        return [torch.from_numpy(array) for array in (own, *behaviour.groups(behaviour.table(data, snapshots)))]


class Format1Stack:
    def __init__(self, blocks: dict[str, Block], folder: Path) -> None:
        self.blocks = blocks
        self.spec: dict[str, Any] = read_json(folder / "spec.json")
        shape = self.spec["shape"]
        self.network = _loaded(networks.StackNetwork(shape["inputs"], shape["kept"], shape["width"]), folder)

    def aligned(self, alignment: Alignment) -> Callable[[Tables], np.ndarray]:
        return lambda tables: alignment(self.embed(tables))

    def embed(self, tables: Tables) -> np.ndarray:
        for name, columns in self.spec["columns"].items():
            if name not in tables or tables[name].columns != columns:
                raise UbpError(
                    f"The block {name} is gone or has changed since the model was trained. `ubp run` retrains."
                )
        vectors = {name: self.blocks[name].vectors(tables[name]) for name in self.spec["blocks"]}
        joined, bypass = np.hstack(list(vectors.values())), []
        for name in () if self.spec["merged_only"] else vectors:
            if name == BehaviourFeatures.name:
                bypass += BehaviourFeatures().groups(tables[name])
            elif name == PropensityBlock.name:
                bypass += [vectors[name], np.sqrt(expit(vectors[name]))]
        return _apply(self.network, lambda rows: (joined[rows], [part[rows] for part in bypass]), len(joined))
