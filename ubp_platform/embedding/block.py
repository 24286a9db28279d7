"""The interface of a block. Its assets, MLflow run, checks, report row and contract tests follow from it."""

from abc import ABC, abstractmethod
from datetime import date
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl
import torch
from safetensors import numpy as arrays
from safetensors.torch import load_file, save_file
from torch import nn

from ubp_platform.config.models import Training
from ubp_platform.embedding.examples import Examples
from ubp_platform.embedding.loading import Load, choose_device, in_batches, on
from ubp_platform.embedding.training import Budget, Trainer
from ubp_platform.features.dataset import Dataset
from ubp_platform.features.linear import signed_log
from ubp_platform.files import read_json, write_json

Tables = dict[str, pl.DataFrame]  # each block's


class Block(ABC):
    """Gives a vector for a customer at a cut-off, from that customer's events before it alone."""

    name: str
    is_scaled = False  # whether its vectors are already centred and scaled for a downstream model
    stack_share = 0.2  # its weight in the stack's merge when training starts

    @abstractmethod
    def table(self, data: Dataset, snapshots: pl.DataFrame) -> pl.DataFrame:
        """A row for each snapshot, in order and without its keys."""

    @abstractmethod
    def vectors(self, table: pl.DataFrame) -> np.ndarray: ...

    def embed(self, data: Dataset, snapshots: pl.DataFrame) -> np.ndarray:
        return self.vectors(self.table(data, snapshots))

    def for_stack(self, table: pl.DataFrame) -> np.ndarray:
        """What the stack's trained layers read. Nothing in it may be fitted on the labels of the stack's examples."""
        return self.vectors(table)

    def bypass(self, table: pl.DataFrame) -> list[np.ndarray]:
        """Parts that go round the stack's trained layers, and reach the final vector as they are."""
        return []


class FeatureBlock(Block):
    """A block of named columns. Counts are heavy-tailed, so the vector holds their logarithms."""

    stack_share = 0.08

    def vectors(self, table: pl.DataFrame) -> np.ndarray:
        return signed_log(table.cast(pl.Float32).fill_null(0).to_numpy(order="c"))


class Encoder(Block):
    """A block with a trained network. `spec` is all that is needed to build that network again."""

    model_name: str
    section: str
    spec: dict[str, Any]
    network: Any

    def __init__(self) -> None:
        self.tables: dict[str, np.ndarray] = {}  # what is fitted, but not by gradients

    @abstractmethod
    def build(self) -> nn.Module: ...

    @abstractmethod
    def fit(self, data: Dataset, examples: Examples, trainer: Trainer) -> None: ...

    def before(self, cutoff: date) -> Self:
        """The encoder with weights that saw no label from this cut-off on, for any of the stack's cut-offs."""
        return self

    @abstractmethod
    def embed(self, data: Dataset, snapshots: pl.DataFrame) -> np.ndarray: ...

    def table(self, data: Dataset, snapshots: pl.DataFrame) -> pl.DataFrame:
        return pl.DataFrame({"embedding": self.embed(data, snapshots)})

    def vectors(self, table: pl.DataFrame) -> np.ndarray:
        return table["embedding"].to_numpy(writable=True)

    def apply(self, data: Dataset, load: Load, count: int) -> np.ndarray:
        return in_batches(self.network, load, count, self.placed(data))

    def placed(self, data: Dataset) -> torch.device:
        """The device that the settings ask for. The network is moved there, and stays."""
        on(device := choose_device(data.config.compute.device), self.network)
        return device

    def save(self, folder: Path) -> None:
        save_network(folder, self.network, self.spec)
        arrays.save_file(self.tables, folder / "tables.safetensors")

    def load(self, folder: Path) -> None:
        self.spec = read_json(folder / "spec.json")
        self.tables = arrays.load_file(folder / "tables.safetensors")
        self.network = load_weights(self.build(), folder)


def weights_of(network: nn.Module) -> dict[str, torch.Tensor]:
    return {name: tensor.cpu().contiguous().clone() for name, tensor in network.state_dict().items()}


def save_network(folder: Path, network: nn.Module, spec: dict[str, Any]) -> None:
    save_file(weights_of(network), folder / "weights.safetensors")
    write_json(folder / "spec.json", spec)


def load_weights(network: nn.Module, folder: Path) -> Any:
    network.load_state_dict(load_file(folder / "weights.safetensors"))
    return network.eval()


def budget(settings: Training) -> Budget:
    return Budget(settings.epochs, settings.max_steps, settings.batch_size, getattr(settings, "width", 0))
