"""The PLE multi-task model."""

from typing import Any

import numpy as np
import polars as pl
import torch

from ubp_platform.config.models import Multitask
from ubp_platform.embedding.block import budget
from ubp_platform.embedding.examples import Examples
from ubp_platform.embedding.history_encoder import HistoryShape
from ubp_platform.embedding.multitask.network import MultitaskNetwork
from ubp_platform.embedding.reader import HistoryReader
from ubp_platform.embedding.training import Trainer
from ubp_platform.embedding.walk_forward import Stages, WalkForwardEncoder
from ubp_platform.features.dataset import Dataset
from ubp_platform.features.labels import BaseLogits
from ubp_platform.progress import log

TABLE_SPEEDUP = 10  # an id's row starts at zero, and few batches hold it

# Each task's event type, and which labels of it are predicted.
TASKS = {
    "churn": ("purchase", "any"),
    "any_cart": ("cart", "any"),
    **{
        f"{event_type}_{label}": (event_type, f"propensity_{label}")
        for event_type in ("purchase", "cart")
        for label in ("sku", "category", "price")
    },
}


class MultitaskEncoder(WalkForwardEncoder):
    name = "multitask_embedding"
    model_name = "multitask_model"
    section = "multitask"
    is_scaled = True
    stack_share = 0.6
    network: MultitaskNetwork

    @property
    def settings(self) -> Multitask:
        return Multitask(**self.spec["settings"])

    def build(self) -> MultitaskNetwork:
        settings, shape = self.settings, HistoryShape.of(self.spec["shape"])
        return MultitaskNetwork(
            shape, self.spec["tasks"], settings.fused_width, settings.experts, settings.expert_width
        )

    def fit(self, data: Dataset, examples: Examples, trainer: Trainer) -> None:
        settings, snapshots = data.growth.applied(data.config.multitask), examples.snapshots
        stages = Stages.of(snapshots, (snapshots["role"] == "encoder").to_numpy(), data.config.time.horizon_days)
        reader, labels = HistoryReader(data, settings, snapshots), self._labels(examples)
        future = reader.spans.following(data.config.time.horizon_days)
        self.spec = {
            "settings": settings.model_dump(),
            "shape": reader.shape(stages.first),
            "tasks": {task: targets.shape[1] for task, (targets, _, _) in labels.items()},
        }
        self.network = network = trainer.create(self.build)
        network.past.standardise.fit(torch.from_numpy(reader.activity[stages.first]))

        def load(rows: np.ndarray) -> tuple[Any, ...]:
            by_task = {task: [each[rows] for each in parts] for task, parts in labels.items()}
            return reader.thinned(rows)[0], reader.choices(future[rows].events()), by_task

        def optimizer() -> torch.optim.Optimizer:
            groups: list[dict[str, Any]] = [
                {"params": [weight for weight in network.parameters() if weight is not network.past.table]},
                {"params": [network.past.table], "lr": settings.learning_rate * TABLE_SPEEDUP},
            ]
            return torch.optim.AdamW(groups, lr=settings.learning_rate, fused=True)

        steps = budget(settings)
        self.walk_forward(examples, stages, trainer, optimizer, load, lambda rows: (reader.past(rows),), steps)

    def embed(self, data: Dataset, snapshots: pl.DataFrame) -> np.ndarray:
        reader = HistoryReader(data, self.settings, snapshots)
        return self.apply(data, lambda rows: (reader.past(rows),), len(snapshots))

    def _labels(self, examples: Examples) -> dict[str, tuple[np.ndarray, BaseLogits, np.ndarray]]:
        """For each task that the log supports: the targets, their base logits, and which examples count."""
        snapshots, labels = examples.snapshots, {}
        for task, (event_type, label) in TASKS.items():
            matrix = examples.labels.matrix(snapshots, label, event_type)
            if task != "churn" and (not matrix.any() or (label != "any" and matrix.shape[1] < 2)):
                log.info(f"{self.model_name}: no {task} task, since the log has no such labels")
                continue
            targets = ~matrix if task == "churn" else matrix
            counted = (examples.labels.matrix(snapshots, "any", event_type)[:, 0] | (label == "any")).astype(np.float32)
            labels[task] = targets, BaseLogits(snapshots, targets, counted), counted
        return labels
